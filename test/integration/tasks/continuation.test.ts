// Tests how a model continues, reads, applies, discards and reverts isolated work with its tools.
import { expect, test } from "bun:test";
import { submitAnswer } from "../../../src/operations/answer";
import { backgroundTools } from "../../../src/tools/background";
import { waitUntil } from "../../support/driver";
import { useIsolatedProjects } from "../../support/isolated-project";
import { writeFileTree } from "../../support/repository";
import { ALLOW_ALL } from "../../support/workflows";

const createIsolatedProject = useIsolatedProjects();
const COORDINATOR_FILES = {
  ".opencode/opun/subagents/lead.yaml": "name: lead\ntype: coordinator\ndescription: Delegates\n",
};

/**
 * Creates a project whose scripted agent writes each file that its prompt lists as `+FILE`. The agent then fails if the
 * prompt contains `FAIL`, and blocks until it is aborted if the prompt contains `HANG`. A prompt with `LEAD` first
 * calls `lead` with the coordinator's `Caller`.
 */
async function createProject(workflow = [{ run: "true" }], { lead, ...options } = {}) {
  const project = await createIsolatedProject(workflow, {
    files: COORDINATOR_FILES,
    ...options,
    async script({ text, spec, session, signal }) {
      if (text.includes("LEAD")) await lead(await project.app.resolveCaller({ session, agent: "lead", signal }));
      for (const [, file] of text.matchAll(/\+(\S+)/g)) writeFileTree(spec.directory, { [file]: file });
      if (text.includes("HANG")) await waitUntil(() => signal.aborted);
      return text.includes("FAIL") ? { ok: false, reason: "error", cause: "It broke.", text: "" } : "Done.";
    },
  });
  const callTool = (name, input, caller = project.caller) =>
    backgroundTools
      .find((tool) => tool.name === `background_${name}`)
      .run(project.app, input, caller)
      .then(({ text }) => text)
      .catch(({ message }) => `Refused: ${message}`);
  async function runTask(prompt, extraArguments = {}, caller = project.caller) {
    const agent = extraArguments.session_id ? undefined : "document-writer";
    const text = await callTool("task", { prompt, agent, description: "Write", sync: true, ...extraArguments }, caller);
    return { text, id: text.match(/bg_\w{8}/)?.[0] };
  }
  return Object.assign(project, { callTool, runTask, getGitStatus: () => project.git("status", "--porcelain") });
}

test.each([
  [{ settings: { land: "branch" }, agents: [{ prompt: "+a FAIL" }] }, 2, "worktree of its workflow"],
  [{ settings: { land: "hold" }, agents: [{ prompt: "+a", isolate: true }] }, 2, "worktree of its workflow"],
  [[{ prompt: "+a", isolate: true, verify: "false", max_attempts: 1 }], 1, "has to pass a verify"],
  [[{ prompt: "+a", land: "hold", verify: "true" }], 1, "Apply or discard it first"],
])(
  "a step of %j cannot be continued outside its worktree or without its check",
  async (workflow, taskNumber, expectedError) => {
    const project = await createProject(workflow);
    const taskId = `${(await project.run({ name: "w" })).id}.${taskNumber}`;
    expect(await project.callTool("output", { task_id: taskId })).not.toContain("session_id");
    expect((await project.runTask("+b", { session_id: taskId })).text).toContain(expectedError);
    expect(project.getGitStatus()).toBe("");
  },
);

test("an isolated step with no check is continued with its unfinished work", async () => {
  const project = await createProject([{ prompt: "+a FAIL", isolate: true }]);
  const { id } = await project.run({ name: "w" });
  expect((await project.runTask("+b", { session_id: `${id}.1` })).text).toContain("Merged: a, b");
  expect(project.view(id).text).not.toContain("Unfinished");
});

test("an isolated coordinator's held tasks are reported, and only it can continue its tasks", async () => {
  const results = {};
  const project = await createProject(undefined, {
    async lead(caller) {
      results.held = await project.runTask("+held", { land: "hold" }, caller);
      results.merged = await project.runTask("+merged", { isolate: true }, caller);
      results.plain = await project.runTask("+plain", {}, caller);
      await project.runTask("+more", { session_id: results.plain.id }, caller);
      results.revert = await project.callTool("cancel", { task_id: results.merged.id, revert: true }, caller);
    },
  });
  const { id, text } = await project.runTask("LEAD", { agent: "lead", branch: "topic" });
  expect(text).toContain(`Held, not in your files: Write (${results.held.id}): held`);
  expect(text).toContain("Committed to the branch topic: merged, more, plain");
  expect(results.revert).toContain(`the worktree of ${id}`);
  expect((await project.runTask("+late", { session_id: results.plain.id })).text).toContain(`Continue ${id}`);
  expect(project.getGitStatus()).toBe("");
});

test("a continuation reports and reverts only the changes that it landed", async () => {
  const project = await createProject();
  const first = await project.runTask("+a", { branch: "topic" });
  const second = await project.runTask("+b", { session_id: first.id, land: "merge" });
  expect(second.text).toContain("Merged: b\n");
  expect(project.prompts().at(-1)).toContain("they are on the branch topic");
  const heldTask = await project.runTask("+c", { session_id: first.id, land: "hold" });
  expect(await project.callTool("cancel", { task_id: heldTask.id, revert: true })).toContain("no merged changes");
  await project.callTool("output", { task_id: heldTask.id, apply: true });
  await project.callTool("cancel", { task_id: heldTask.id, revert: true });
  expect(project.getGitStatus()).toBe("?? b");
  expect(await project.callTool("output", { task_id: heldTask.id })).toContain(
    "Since then, its work has been reverted.",
  );
  const listedStates = (await project.callTool("output", {})).match(/(?<=its work is ).*/g);
  expect(listedStates).toEqual(["reverted", "merged", "committed to its branch"]);
  expect(new Set(project.host.turns.map(({ spec }) => spec.directory)).size).toBe(1);
});

test("after a discard, the agent is notified and the old diff stays readable", async () => {
  const project = await createProject();
  const { id } = await project.runTask("+a", { land: "hold" });
  await project.callTool("cancel", { task_id: id, discard: true });
  await project.runTask("+b", { session_id: id });
  expect(project.prompts().at(-1)).toStartWith("Your earlier edits are not in these files: they were discarded.");
  expect(await project.callTool("output", { task_id: id, diff: true })).toContain("+++ b/a");
});

test("a task is not continued onto a branch that has been deleted", async () => {
  const project = await createProject();
  const { id } = await project.runTask("+a", { branch: "topic" });
  project.git("branch", "-D", "topic");
  expect((await project.runTask("+b", { session_id: id })).text).toContain(
    "The branch topic, which had the earlier work, no longer exists",
  );
});

test("an earlier task id does not bypass a permission, and a running task can be discarded", async () => {
  const project = await createProject();
  const first = await project.runTask("+a", { land: "hold" });
  const second = await project.runTask("+secrets/key HANG", { session_id: first.id, sync: false });
  await waitUntil(() => project.prompts().length === 2);
  const restrictedCaller = {
    ...project.caller,
    agentRules: [ALLOW_ALL, { action: "read", resource: "secrets/*", effect: "deny" }],
  };
  expect(await project.callTool("output", { task_id: first.id, diff: true }, restrictedCaller)).toContain(
    "needs the read permission",
  );
  expect(await project.callTool("cancel", { task_id: second.id, discard: true })).toContain("Discarded");
  expect([first, second].map(({ id }) => project.lookUpJob(id).task.worktree.state)).toEqual([
    "discarded",
    "discarded",
  ]);
});

test("a task interrupted by a restart reports that its changes are not merged", async () => {
  const project = await createProject();
  const { id } = await project.runTask("+a HANG", { isolate: true, sync: false });
  await waitUntil(() => project.prompts().length === 1);
  await project.restart();
  expect(await project.callTool("output", { task_id: id })).toContain("Any changes that it made are not merged.");
});

test.each([{ isolate: true }, { branch: "topic" }, { land: "hold" }])(
  "a step with %j is revised in its original session, even if its worktree has moved",
  async (landing) => {
    const agents = [
      { id: "s", prompt: "+a", ...landing },
      { id: "ok", approve: "OK? {{s.output}}", revise: "s" },
    ];
    const project = await createProject(agents, { caller: { attended: false } });
    const { id, job } = await project.run({ name: "w" });
    await project.runTask("+other FAIL", { isolate: true });
    const { result } = await project.run(await submitAnswer(project.app, { job }, { allow: false, text: "Also +b" }));
    const [first, , revision] = project.host.turns;
    expect([revision.session, revision.text]).toEqual([first.session, expect.stringContaining("worktree has moved")]);
    expect([result("s").changes.files, project.lookUpJob(id).job.run.steps.get("s").state]).toEqual([
      ["a", "b"],
      "completed",
    ]);
  },
);
