import { beforeEach, expect, test } from "bun:test";
import { rmSync } from "node:fs";
import { getSandboxSupport } from "../../../src/base/process/sandbox";
import { resolveAppDirectories } from "../../../src/config/directories";
import { JobStore } from "../../../src/store/job-store";
import {
  callToolInSession,
  createDelegationScript,
  createGate,
  createHostToolCalls,
  createTaskCall,
  extractTaskIds,
  getBriefName,
  getChildRequests,
  getParentRequests,
  runSyncTask,
} from "../../support/delegation";
import { waitUntil } from "../../support/driver";
import { createToolCall } from "../../support/model";
import { describeEachHost } from "../../support/suite";

const isConflictPrompt = ({ lastUser }) => lastUser.includes("Conflicts:");
const LINES = "one\n\n\n\ntwo\n\n\n\nthree\n";

describeEachHost("parallel writers", { files: { "shared.txt": LINES, ".gitignore": "*.log\n" } }, (host) => {
  const tools = createHostToolCalls(host);
  const createWriterTask = (name, args = {}) => createTaskCall(name, { agent: "general", sync: true, ...args });
  const readSharedFile = () => host.sandbox.read("shared.txt");
  const userContent = LINES.replace("three", "mine");
  beforeEach(() => host.sandbox.write({ "shared.txt": userContent }));

  /** Runs two isolated tasks that both start before either ends. Returns the parent session and the tasks' results. */
  async function runTwoWriters(edits, resolveConflict?) {
    const session = await host.createSession();
    const taskCalls = Object.keys(edits).map((name) => createWriterTask(name, { isolate: true }));
    host.model.script(
      createDelegationScript(taskCalls, async (request) => {
        if (isConflictPrompt(request)) return resolveConflict();
        await waitUntil(() => getChildRequests(host, "a").length && getChildRequests(host, "b").length);
        return request.step === 0 ? tools.edit("shared.txt", ...edits[getBriefName(request)]) : "Edited.";
      }),
    );
    await host.prompt(session, "go");
    return {
      session,
      results: getParentRequests(host)
        .at(-1)
        .toolResults.map(({ text }) => text),
    };
  }

  test("isolated edits to one file are all merged, and one can be reverted separately", async () => {
    const { session, results } = await runTwoWriters({ a: ["one", "by a"], b: ["two", "by b"] });
    expect(readSharedFile()).toBe(userContent.replace("one", "by a").replace("two", "by b"));
    const revert = createToolCall("background_cancel", { task_id: extractTaskIds(results[0])[0], revert: true });
    expect(await callToolInSession(host, session, revert)).toMatch(/Reverted bg_\w+: shared.txt/);
    expect(readSharedFile()).toBe(userContent.replace("two", "by b"));
    expect(host.sandbox.git("diff", "--cached")).toBe("");
    expect(host.sandbox.git("worktree", "list").split("\n")).toHaveLength(1);
  });

  test("a conflict goes back to the task, which resolves it in its own session", async () => {
    const resolvedContent = userContent.replace("two", "by both");
    const replies = [tools.read("shared.txt"), tools.write("shared.txt", resolvedContent), "Resolved."];
    const { results } = await runTwoWriters({ a: ["two", "by a"], b: ["two", "by b"] }, () => replies.shift());
    expect(results.map((text) => text.includes('state="completed"'))).toEqual([true, true]);
    const [conflictRequest, requestAfterRead] = getChildRequests(host).filter(isConflictPrompt);
    expect(conflictRequest.lastUser).toContain("shared.txt (lines 5");
    expect(requestAfterRead.newResults[0].text).toMatch(/<<<<<<<.*by [ab].*=======.*by [ab].*>>>>>>>/s);
    expect(readSharedFile()).toBe(resolvedContent);
  });

  test("a shell command that targets the checkout is denied, with the worktree's path", async () => {
    const checkoutCommand = tools.shell(`echo x > ${host.sandbox.project}/stray.txt`);
    await callToolInSession(host, await host.createSession(), createWriterTask("a", { isolate: true }), ({ step }) =>
      step ? "Done." : checkoutCommand,
    );
    expect(getChildRequests(host).at(-1).newResults[0].text).toContain("This task works on its own copy");
    expect(host.sandbox.exists("stray.txt")).toBe(false);
  });

  test("a task that is continued after its worktree was deleted still has its changes", async () => {
    const session = await host.createSession();
    const writeThenFail = (request) => (request.step === 0 ? tools.write("half.txt", "x") : { error: { status: 401 } });
    const firstResult = await callToolInSession(host, session, createWriterTask("a", { isolate: true }), writeThenFail);
    rmSync(firstResult.match(/kept in (\S+)\./)[1], { recursive: true });
    const continueCall = createToolCall("background_task", {
      session_id: extractTaskIds(firstResult)[0],
      prompt: "Go on.",
      sync: true,
    });
    expect(await callToolInSession(host, session, continueCall)).toContain("Merged: half.txt");
  });

  test("the result says where a task's git-ignored files are", async () => {
    const writeLogFile = (request) => (request.step === 0 ? tools.write("run.log", "logged") : "Done.");
    const result = await callToolInSession(
      host,
      await host.createSession(),
      createWriterTask("a", { isolate: true }),
      writeLogFile,
    );
    expect(host.sandbox.exists("run.log")).toBe(false);
    expect(host.sandbox.read(`${result.match(/Copies are in (\S+)\./)[1]}/run.log`)).toBe("logged");
  });

  test.each([
    ["an edit", false, () => tools.edit("shared.txt", "two", "by b"), /bg_\w+/],
    ["git reset --hard", false, () => tools.shell("git reset --hard"), /bg_\w+/],
    ["git stash", false, () => tools.shell("git stash && git reset"), /stash/],
    ["git stash in a worktree", true, () => tools.shell("git stash"), /uncommitted work that is not yours/],
  ])("%s cannot discard a running sibling's work", async (_, isolate, createDestructiveCall, expectedDenial) => {
    const [editGate, attemptGate] = [createGate(), createGate()];
    host.model.script(
      createDelegationScript([createWriterTask("a"), createWriterTask("b", { isolate })], async (request) => {
        if (getBriefName(request) === "a" && request.step === 0) return tools.edit("shared.txt", "one", "by a");
        if (getBriefName(request) === "b" && request.step === 0) return editGate.opened.then(createDestructiveCall);
        (getBriefName(request) === "a" ? editGate : attemptGate).open();
        return attemptGate.opened.then(() => "Done.");
      }),
    );
    await host.prompt(await host.createSession(), "go");
    expect(getChildRequests(host, "b").at(-1).newResults[0].text).toMatch(expectedDenial);
    expect(readSharedFile()).toBe(userContent.replace("one", "by a"));
    expect(host.sandbox.git("stash", "list")).toBe("");
  });
});

const permission = {
  edit: { "*": "allow", "secrets/**": "deny", "drafts/**": "ask" },
  bash: { "*": "allow", "touch denied": "deny" },
};

const homeFiles = {
  ".opun/tools/overwrite.yaml": { command: "sh overwrite.sh" },
  ".opun/subagents/writer.yaml": { description: "Writes.", tools: ["bash", "write", "overwrite"] },
};

describeEachHost("path permission rules", { config: { permission }, homeFiles }, (host) => {
  const createWriteScript = (path) => (request) =>
    request.step === 0 ? createHostToolCalls(host).write(path, "x") : "Done.";

  test("a deny rule applies in a worktree", async () => {
    for (const path of ["secrets/key", "open/key"])
      await runSyncTask(host, createWriteScript(path), { agent: "general", isolate: true });
    expect([host.sandbox.exists("secrets/key"), host.sandbox.exists("open/key")]).toEqual([false, true]);
  });

  test.skipIf(!getSandboxSupport().tool)(
    "the checkout is read-only for an isolated agent's shell and tools",
    async () => {
      const tools = createHostToolCalls(host);
      const overwriteScript = `ln -sfn "${host.sandbox.project}" link; echo changed > link/original.txt`;
      host.sandbox.write({ "original.txt": "original", "overwrite.sh": overwriteScript });
      const command = `sh overwrite.sh; printf %s 'it'"'"'s $HOME' > quoted.txt`;
      const calls = [
        tools.shell(command),
        createToolCall("overwrite", {}),
        tools.write("link/original.txt", "changed"),
        tools.shell("touch denied"),
        tools.shell("rm link"),
      ];
      await runSyncTask(host, ({ step }) => calls[step] ?? "Done.", { agent: "writer", isolate: true });
      const childRequests = getChildRequests(host);
      for (const { text } of childRequests.at(-1).toolResults.slice(0, 3))
        expect(text).toMatch(/read-only|not permitted/i);
      expect(childRequests.at(-1).transcript).not.toMatch(/bwrap|sandbox-exec|\/shells\//);
      expect([host.sandbox.read("original.txt"), host.sandbox.read("quoted.txt")]).toEqual(["original", "it's $HOME"]);
      expect(host.sandbox.exists("denied")).toBe(false);
      await callToolInSession(host, await host.createSession(), tools.shell("echo parent > original.txt"));
      expect(host.sandbox.read("original.txt")).toBe("parent\n");
    },
  );

  test("an ask rule applies in a worktree", async () => {
    host.model.script(
      createDelegationScript(
        [createTaskCall("a", { agent: "general", isolate: true })],
        createWriteScript("drafts/one"),
      ),
    );
    await host.prompt(await host.createSession(), "go");
    const [id] = extractTaskIds(getParentRequests(host).at(-1).transcript);
    const store = new JobStore(resolveAppDirectories(host.sandbox.project, host.sandbox.env).data);
    const getActivity = () => store.read(id).tasks.get(id).activity;
    await waitUntil(() => getActivity().state === "waiting");
    expect(getActivity()).toMatchObject({ on: "permission", detail: expect.stringContaining("drafts/one") });
    expect(host.sandbox.exists("drafts/one")).toBe(false);
  });
});
