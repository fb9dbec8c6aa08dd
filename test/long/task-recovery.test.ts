import { expect, test } from "bun:test";
import { renameSync, rmSync, writeFileSync } from "node:fs";
import { resolveAppDirectories } from "../../src/config/directories";
import { JobStore } from "../../src/store/job-store";
import {
  callToolInSession,
  countOccurrences,
  createDelegationScript,
  createGate,
  createHostToolCalls,
  createTaskCall,
  extractTaskIds,
  getBriefName,
  getChildRequests,
  getParentRequests,
  isChildRequest,
  runSyncTask,
  waitForParentText,
} from "../support/delegation";
import { waitUntil } from "../support/driver";
import { createDriver } from "../support/harness";
import { combineToolCalls, createToolCall, NO_RESPONSE } from "../support/model";
import { describeEachHost } from "../support/suite";

describeEachHost("task recovery", {}, (host) => {
  const getDataDirectory = () => resolveAppDirectories(host.sandbox.project, host.sandbox.env).data;
  const readOutput = (session, task_id) =>
    callToolInSession(host, session, createToolCall("background_output", { task_id }));

  test.each([
    ["omits them", "## Objective\nNothing of note."],
    ["is empty", ""],
  ])(
    "after a compaction whose summary %s, the parent still knows its tasks and gets their results",
    async (_, summary) => {
      const childGate = createGate();
      const session = await host.createSession();
      let isLaunched = false;
      host.model.script((request) => {
        if (request.compaction) return summary;
        if (isChildRequest(request) && !request.tools.includes("background_task"))
          return childGate.opened.then(() => `result-${getBriefName(request)}`);
        if (isLaunched) return "noted";
        isLaunched = true;
        return combineToolCalls(createTaskCall("a"), createTaskCall("b"), createTaskCall("c"));
      });
      await host.prompt(session, "go");
      const ids = extractTaskIds(getParentRequests(host).at(-1).transcript);
      await host.compact(session);
      await host.prompt(session, "where were we?");
      const requestAfterCompaction = host.model.requests.findLast(({ transcript }) =>
        transcript.includes("where were we?"),
      );
      for (const id of ids)
        expect(requestAfterCompaction.system + requestAfterCompaction.transcript).toMatch(
          new RegExp(`${id} (running|queued): [abc]`),
        );
      childGate.open();
      expect(
        countOccurrences(
          (await waitUntil(() => host.model.requests.find(({ transcript }) => transcript.includes("result-c"))))
            .transcript,
          "result-",
        ),
      ).toBe(3);
    },
  );

  test("a result that arrives during a tool call that fails is delivered once", async () => {
    const childGate = createGate();
    host.model.script(async (request) => {
      if (isChildRequest(request)) return childGate.opened.then(() => "the result");
      if (request.step === 0) return createTaskCall("a");
      if (request.step > 1) return "noted";
      childGate.open();
      await waitUntil(() => new JobStore(getDataDirectory()).read(extractTaskIds(request.transcript)[0]).outcome);
      return createHostToolCalls(host).read("missing.txt");
    });
    await host.prompt(await host.createSession(), "go");
    expect(countOccurrences((await waitForParentText(host, "the result")).transcript, "<opun-task")).toBe(1);
  });

  test("a result reads the same twice, by task or session id, and after a reload", async () => {
    const session = await host.createSession();
    const firstResult = await callToolInSession(host, session, createTaskCall("a", { sync: true }));
    const [child] = await host.children(session);
    expect(await readOutput(session, extractTaskIds(firstResult)[0])).toBe(firstResult);
    await host.reload();
    expect(await readOutput(session, child.id)).toBe(firstResult);
    expect(getParentRequests(host).at(-1).transcript).not.toContain("Background results");
  });

  test("a task that is running during a reload is reported once", async () => {
    const childGate = createGate();
    const session = await host.createSession();
    host.model.script(createDelegationScript([createTaskCall("a")], () => childGate.opened.then(() => "the result")));
    await host.prompt(session, "go");
    await waitUntil(() => getChildRequests(host).length);
    await host.reload();
    childGate.open();
    // OpenCode 1.x ends every session on a reload; 2.x lets them run.
    if (host.version === 2) await waitForParentText(host, "the result");
    await host.prompt(session, "and?");
    await host.prompt(session, "anything else?");
    const { transcript } = getParentRequests(host).at(-1);
    expect(countOccurrences(transcript, "<opun-task")).toBe(1);
    expect(transcript).toContain(host.version === 2 ? 'state="completed"' : 'state="interrupted"');
  });

  test("after SIGKILL a finished result is delivered, an interrupted task continues, and a second host is unaffected", async () => {
    const secondHost = await createDriver(host.version, host.sandbox);
    const childGate = createGate();
    host.model.script(async (request) => {
      const name = getBriefName(request);
      if (name === "done")
        return waitUntil(() => getParentRequests(host).filter(({ step }) => step === 1).length === 2).then(
          () => "finished result",
        );
      if (name === "cut") return NO_RESPONSE;
      if (name === "neighbour") return childGate.opened.then(() => "neighbour's result");
      if (request.step > 0) return "noted";
      return request.firstUser === "second"
        ? createTaskCall("neighbour")
        : combineToolCalls(createTaskCall("done"), createTaskCall("cut"));
    });
    await secondHost.start();
    try {
      await secondHost.prompt(await secondHost.createSession(), "second");
      const session = await host.createSession();
      await host.prompt(session, "first");
      const [completedId, interruptedId] = extractTaskIds(getParentRequests(host).at(-1).transcript);
      await waitUntil(
        () => new JobStore(getDataDirectory()).read(completedId).outcome && getChildRequests(host, "cut").length,
      );
      await host.kill();
      await host.start();
      await host.prompt(session, "what happened?");
      const { transcript } = getParentRequests(host).at(-1);
      expect(countOccurrences(transcript, "finished result")).toBe(1);
      expect(transcript).toMatch(new RegExp(`id="${interruptedId}".*state="interrupted"`));
      childGate.open();
      expect((await waitForParentText(host, "neighbour's result")).firstUser).toBe("second");
      expect(await readOutput(session, completedId)).toContain("finished result");
      const continueCall = createToolCall("background_task", {
        session_id: interruptedId,
        prompt: "go on",
        sync: true,
      });
      expect(
        await callToolInSession(host, session, continueCall, (request) => `continued ${getBriefName(request)}`),
      ).toContain("continued cut");
    } finally {
      await secondHost.stop();
    }
  });

  test("a journal that cannot be written rejects new tasks, and loses no running task's answer", async () => {
    const jobsDirectory = `${getDataDirectory()}/jobs`;
    const makeJournalUnwritable = () => {
      renameSync(jobsDirectory, `${jobsDirectory}.away`);
      writeFileSync(jobsDirectory, "");
    };
    await runSyncTask(host, () => "fine");
    try {
      const result = await runSyncTask(host, () => {
        makeJournalUnwritable();
        return "an answer";
      });
      expect(result).toContain("an answer");
      expect(await runSyncTask(host, () => "unused")).toMatch(
        /Nothing was started. The journal in .* cannot be written/,
      );
    } finally {
      rmSync(jobsDirectory);
      renameSync(`${jobsDirectory}.away`, jobsDirectory);
    }
  });
});
