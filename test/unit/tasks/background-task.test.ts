// Tests background tasks on a fake host: which callers may steer and continue them, coordinators, and subagent
// settings.
import { describe, expect, test } from "bun:test";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { requireSubagent } from "../../../src/agents/agent-registry";
import { evaluatePermission } from "../../../src/formats/permissions/rules";
import { runAgentTask } from "../../../src/tasks/agent-task";
import { handleBackgroundTask, startBackgroundTask } from "../../../src/tasks/background-task";
import { createGate } from "../../support/delegation";
import { waitUntil } from "../../support/driver";
import { hangForever } from "../../support/fake-host";
import { execGit } from "../../support/repository";
import { ALLOW_ALL, useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const providerFailure = { ok: false, reason: "provider", cause: "Bad key.", text: "" } as const;
const PLAN_CALLER = { agent: "plan", agentRules: [ALLOW_ALL, { action: "edit", resource: "*", effect: "deny" }] };
const createSubagentFiles = (settings) => ({
  ".opencode/opun/subagents/helper.yaml": JSON.stringify({ name: "helper", ...settings }),
});

async function runHelperTask(project, request = {}) {
  const { job } = await startBackgroundTask(project.app, project.caller, { agent: "helper", prompt: "go", ...request });
  return (await job.done).outcome;
}

describe("a read-only caller", () => {
  test("cannot steer a running writer, but can steer its own child", async () => {
    const project = await createProject({ script: hangForever });
    const planCaller = { ...project.caller, ...PLAN_CALLER };
    const request = { agent: "document-writer", prompt: "write" };
    const [writerTask, ownChild] = [
      await startBackgroundTask(project.app, project.caller, request),
      await startBackgroundTask(project.app, planCaller, request),
    ];
    await waitUntil(() => project.host.turns.length === 2);
    const steerTask = ({ job }) =>
      handleBackgroundTask(project.app, planCaller, { session_id: job.id, prompt: "also this" });
    await expect(steerTask(writerTask)).rejects.toThrow("has write permissions that plan lacks");
    expect((await steerTask(ownChild)).text).toContain("Passed on");
  });

  test("cannot merge a writer's kept worktree by continuing it", async () => {
    const project = await createProject({ files: { "a.txt": "a" } });
    execGit(project.directory, "init", "-q");
    project.host.script = ({ spec }) => {
      writeFileSync(join(spec.directory, "b.txt"), "b");
      return providerFailure;
    };
    const { job } = await startBackgroundTask(project.app, project.caller, {
      agent: "document-writer",
      prompt: "write",
      isolate: true,
    });
    await job.done;
    project.host.script = () => "done";
    const continueTask = (caller) =>
      handleBackgroundTask(project.app, caller, { session_id: job.id, prompt: "finish", sync: true });
    expect((await continueTask({ ...project.caller, ...PLAN_CALLER })).text).toContain("plan may not edit files");
    expect(existsSync(join(project.directory, "b.txt"))).toBe(false);
    await continueTask(project.caller);
    expect(project.read("b.txt")).toBe("b");
  });
});

test("a message to a step that has no agent is rejected, not dropped", async () => {
  const project = await createProject();
  const live = await project.start({ steps: [{ approve: "Go?" }] });
  const { id } = await waitUntil(() => [...live.state.tasks.values()][0]);
  await expect(handleBackgroundTask(project.app, project.caller, { session_id: id, prompt: "yes" })).rejects.toThrow(
    "does not run an agent",
  );
});

test("a coordinator shows its child's wait despite its own progress events, and forwards the answer", async () => {
  const project = await createProject({ files: createSubagentFiles({ type: "coordinator" }) });
  const answerGate = createGate();
  project.host.script = async ({ text, session, signal, onProgress }) => {
    if (text === "inner") {
      onProgress({ type: "blocked", request: "r", kind: "permission", detail: "bash rm" });
      await answerGate.opened;
      onProgress({ type: "unblocked", request: "r" });
      return hangForever();
    }
    const caller = await project.app.resolveCaller({ session, agent: "helper", signal });
    return (await handleBackgroundTask(project.app, caller, { agent: "explore", prompt: "inner" })).text;
  };
  const { job } = await startBackgroundTask(project.app, project.caller, { agent: "helper", prompt: "outer" });
  const task = job.state.tasks.get(job.id);
  await waitUntil(() => task.activity.state === "waiting");
  project.host.turns[0].onProgress({ type: "tool-ended", call: "another" });
  expect(task.activity).toMatchObject({ state: "waiting", detail: "bash rm" });
  await project.app.manager.submitRequest({ type: "answer", id: job.id, allow: true });
  expect(project.host.replies).toMatchObject([{ session: project.host.turns[1].session, request: "r", allow: true }]);
  answerGate.open();
  await waitUntil(() => task.activity.state === "running");
});

describe("on an agent CLI", () => {
  const claude = { provider: "claude", id: "sonnet", cli: true };
  async function startAgentTask(project, models) {
    project.app.getRunner = async () => project.host;
    const snapshot = await project.app.loadSnapshot();
    const work = { agent: requireSubagent(snapshot.agentRegistry, "explore"), models, prompt: "look" };
    const job = project.app.manager.openJob("bg", "look", project.caller);
    const taskRequest = { title: "look", agent: "explore", prompt: "look", provider: models[0].provider };
    void project.app.manager.runTask(job, taskRequest, (task) => runAgentTask(project.app, snapshot, task, work));
    await waitUntil(() => project.host.turns.length > 0);
    return job;
  }

  test("a fallback model receives the task's steering messages", async () => {
    const steeringGate = createGate();
    const project = await createProject({
      script: ({ model }) => (model.cli ? "done" : steeringGate.opened.then(() => providerFailure)),
    });
    const job = await startAgentTask(project, [project.caller.model, claude]);
    await handleBackgroundTask(project.app, project.caller, { session_id: job.id, prompt: "only in src" });
    steeringGate.open();
    await job.done;
    expect(project.prompts()).toEqual(["look", "look\n\nonly in src"]);
  });

  test("a permission prompt is aborted when its request is answered elsewhere or the turn ends", async () => {
    const promptSignals: AbortSignal[] = [];
    const project = await createProject({
      script: hangForever,
      caller: { ask: (_, signal) => new Promise(() => promptSignals.push(signal)) },
    });
    const job = await startAgentTask(project, [claude]);
    const [{ onProgress }] = project.host.turns;
    for (const request of ["a", "b"]) onProgress({ type: "blocked", request, kind: "permission", detail: "bash" });
    onProgress({ type: "unblocked", request: "a" });
    expect(promptSignals.map((signal) => signal?.aborted)).toEqual([true, false]);
    await project.app.manager.submitRequest({ type: "cancel", id: job.id });
    await job.done;
    expect(promptSignals[1].aborted).toBe(true);
  });
});

describe("a subagent's", () => {
  test("tool allow list, like a step's, still allows reading", async () => {
    const project = await createProject({ files: createSubagentFiles({ tools: ["search-code"] }) });
    await runHelperTask(project);
    await project.run({ steps: [{ prompt: "audit", settings: { tools: ["search-code"] } }] });
    const getEffects = ({ spec }) =>
      ["read", "grep", "edit", "bash"].map((action) => evaluatePermission([ALLOW_ALL, ...spec.rules], action, "a.ts"));
    expect(project.host.turns.map(getEffects)).toEqual(Array(2).fill(["allow", "allow", "deny", "deny"]));
  });

  test("max_retries retries in the same session, but not after the user rejects a request", async () => {
    const project = await createProject({ files: createSubagentFiles({ max_retries: 2 }) });
    project.host.script = () => (project.host.turns.length < 3 ? providerFailure : "third time");
    expect(await runHelperTask(project)).toEqual({ state: "completed", text: "third time" });
    expect(new Set(project.host.turns.map(({ session }) => session)).size).toBe(1);
    for (const [reason, expectedTurnCount] of [
      ["provider", 3],
      ["rejected", 1],
    ] as const) {
      project.host.turns.length = 0;
      project.host.script = () => ({ ...providerFailure, reason });
      expect([(await runHelperTask(project)).state, project.host.turns.length]).toEqual(["failed", expectedTurnCount]);
    }
  });

  test("output_format json is extracted from prose, repaired or fails, also in a step", async () => {
    const project = await createProject({ files: createSubagentFiles({ output_format: "json" }) });
    project.host.script = () => (project.host.turns.length === 1 ? "All is well." : 'Here: {"ok": true}');
    expect(JSON.parse((await runHelperTask(project)).text)).toEqual({ ok: true });
    expect((await project.run({ steps: [{ id: "a", subagent: "helper", prompt: "go" }] })).result("a").data).toEqual({
      ok: true,
    });
    project.host.script = () => "No.";
    expect(await runHelperTask(project)).toMatchObject({
      state: "failed",
      cause: expect.stringContaining("output_format"),
    });
  });

  test("output_path is written by the agent, under its own permissions", async () => {
    const project = await createProject({ files: createSubagentFiles({ output_path: "reports/last.md" }) });
    expect(project.app.initialSettings.library.diagnostics).toEqual([]);
    expect(project.app.initialSettings.agentRegistry.find(({ name }) => name === "helper").prompt).toContain(
      "reports/last.md",
    );
  });
});
