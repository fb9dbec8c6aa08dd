// Tests the text sent to models: subagent and step guidance for the orchestrator, and worktree and `verify` notes for
// workers.
import { describe, expect, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import {
  buildAgentRegistry,
  formatAgentListPrompt,
  mergeHostAgents,
  requireSubagent,
} from "../../../src/agents/agent-registry";
import { getBuiltInTool } from "../../../src/tools/built-in";
import { createGate } from "../../support/delegation";
import { waitUntil } from "../../support/driver";
import { execGit } from "../../support/repository";
import { useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const callTool = async (project, name, input, caller = project.caller) =>
  (await getBuiltInTool(name).run(project.app, input, caller)).text;

describe("a worker's prompt", () => {
  test("has the verify command after the task text", async () => {
    const project = await createProject();
    await project.run({ steps: [{ for_each: ["a"], prompt: "Port {{item}}", verify: "test -n {{item}}" }] });
    expect(project.prompts()[0]).toMatch(/^Port a\n\n.*run for you:\n\ntest -n a\n\n.+$/);
  });

  test("has the unrendered verify command if that refers to the worker's own output", async () => {
    const project = await createProject();
    const run = await project.run({ steps: [{ id: "a", prompt: "Write", verify: "test -s {{a.file}}" }] });
    expect(run.state).toBe("completed");
    expect(project.prompts()[0]).toContain("\ntest -s {{a.file}}\n");
  });

  test("mentions the worktree only when isolated, in the same text for all siblings", async () => {
    const project = await createProject({ files: { "a.txt": "a" } });
    execGit(project.directory, "init", "-q");
    await project.run({ steps: [{ prompt: "Here" }, { for_each: [1, 2], prompt: "There {{item}}", isolate: true }] });
    const [nonIsolated, first, second] = project.host.turns.map(({ system }) => system);
    expect([nonIsolated, first, second]).toEqual([undefined, expect.stringContaining("git worktree"), first]);
  });

  test("says that output_schema replaces the subagent's own answer format", async () => {
    const project = await createProject({ script: () => "[]" });
    const step = { prompt: "Review", subagent: "oracle" };
    await project.run({ steps: [step, { ...step, output_schema: { type: "array" } }] });
    expect(project.host.turns.map(({ system }) => system)).toEqual([undefined, expect.stringContaining("It replaces")]);
  });
});

describe("the orchestrator", () => {
  test("is offered opun-step instead of the host's general agent, which stays available by name", async () => {
    const { config } = await (await createProject()).app.loadSnapshot();
    const general = { name: "general", mode: "subagent", native: true, hidden: false, rules: [] };
    const createRegistry = (description) =>
      mergeHostAgents(buildAgentRegistry(config, []), { agents: [{ ...general, description }] }, config, []);
    const defaultRegistry = createRegistry("General-purpose agent for researching complex questions");
    expect(formatAgentListPrompt(defaultRegistry)).toContain("- opun-step:");
    expect(formatAgentListPrompt(defaultRegistry)).not.toContain("- general");
    expect(requireSubagent(defaultRegistry, "general").source).toBe("host");
    expect(formatAgentListPrompt(createRegistry("Knows our schema"))).toContain("- general: Knows our schema");
  });

  test("sees which of the user's agents are read-only", async () => {
    const auditor = "---\ndescription: Audits\npermission: { edit: deny, bash: deny }\n---\nAudit it.";
    const project = await createProject({ files: { ".opencode/opun/subagents/auditor.md": auditor } });
    expect(formatAgentListPrompt(project.app.initialSettings.agentRegistry)).toContain("- auditor: Audits; read-only");
  });

  test("can select a step's subagent with `agent`, as for a task", async () => {
    const project = await createProject();
    await callTool(project, "workflow_run", { steps: [{ agent: "explore", prompt: "Look" }], sync: true });
    expect(project.host.turns.map(({ spec }) => spec.agent)).toEqual(["explore"]);
  });

  test("sees each built-in workflow listed with variables that exist", async () => {
    const project = await createProject();
    const jobs = [...getBuiltInTool("workflow_run").description.matchAll(/^([a-z-]+)(?:\((.*?)\))?: /gm)];
    expect(jobs.map(([, name]) => name)).toEqual([
      "ship",
      "follow-up",
      "backlog",
      "review-diff",
      "fix-tests",
      "migrate",
      "best-of",
    ]);
    for (const [, name, variables = ""] of jobs) {
      const description = await callTool(project, "opun_library", { name });
      for (const variable of variables.match(/\w+/g) ?? []) expect(description).toContain(`Variable ${variable} `);
    }
  });

  test("can read the guide that workflow_run names, and the guide's example is valid", async () => {
    const project = await createProject();
    const [, name] = /opun_library name=([\w-]+)/.exec(getBuiltInTool("workflow_run").description);
    const [example] = /^\[\{"id".*\}\]$/ms.exec(await callTool(project, "opun_library", { name }));
    expect(await callTool(project, "workflow_run", { steps: JSON.parse(example), dry_run: true })).toContain(
      "verify: @checks",
    );
  });
});

describe("a result for a model", () => {
  async function createRepositoryProject() {
    const project = await createProject({ files: { "a.txt": "a" } });
    execGit(project.directory, "init", "-q");
    return project;
  }
  const runSteps = (project, steps) => callTool(project, "workflow_run", { steps, sync: true });
  const writeStep = { id: "w", for_each: ["x", "y"], isolate: true, run: "echo new > {{item}}" };

  test("reports that verify passed and that the changes were merged", async () => {
    const text = await runSteps(await createRepositoryProject(), [{ ...writeStep, verify: "test -s {{item}}" }]);
    expect(text).toMatch(/- w: completed .*verify passed;/);
    expect(text).toMatch(/Merged into the user's files: [xy], [xy]\. Each part passed its verify/);
  });

  test("does not mention verify if the step has none", async () => {
    const text = await runSteps(await createRepositoryProject(), [writeStep]);
    expect(text).toContain("Merged into the user's files");
    expect(text).not.toContain("verify");
  });

  test("reports that known failures remain", async () => {
    const testCommand = "echo 'not ok 1 - old'; false";
    const baselineStep = { id: "before", run: testCommand, settings: { continue_on_error: true } };
    const text = await runSteps(await createRepositoryProject(), [
      baselineStep,
      { prompt: "Fix", verify: testCommand, known_failures: "before" },
    ]);
    expect(text).toContain("verify passed but for known failures");
  });

  test("names the tool that applies held changes, not the CLI command", async () => {
    const project = await createRepositoryProject();
    project.host.script = ({ spec }) => {
      writeFileSync(join(spec.directory, "b.txt"), "b");
      return "done";
    };
    const text = await callTool(project, "background_task", {
      agent: "opun-step",
      prompt: "Write",
      land: "hold",
      sync: true,
    });
    expect(text).toContain('background_output with "apply":true');
    expect(text).not.toContain("opun runs");
  });
});

describe("a synchronous call", () => {
  async function startSyncCall(background) {
    const completionGate = createGate();
    const project = await createProject({ script: () => completionGate.opened.then(() => "the answer") });
    const taskArguments = { agent: "explore", prompt: "look", sync: true };
    const resultPromise = callTool(project, "background_task", taskArguments, { ...project.caller, background });
    await waitUntil(() => project.host.turns.length === 1);
    return { p: project, answer: resultPromise, finish: completionGate };
  }

  test("returns early on a user message, and the result is delivered later", async () => {
    const { p: project, answer: resultPromise, finish: completionGate } = await startSyncCall(true);
    const [job] = project.app.manager.getSessionLiveJobs(project.caller.session);
    await project.app.delivery.onUserMessage(project.caller.session);
    expect(await resultPromise).toContain("waits no longer");
    completionGate.open();
    await job.done;
    expect((await project.app.delivery.onUserMessage(project.caller.session)).text).toContain("the answer");
  });

  test("keeps waiting on another session's message, or if the result cannot be delivered later", async () => {
    for (const background of [true, false]) {
      const { p: project, answer: resultPromise, finish: completionGate } = await startSyncCall(background);
      await project.app.delivery.onUserMessage(background ? "another" : project.caller.session);
      completionGate.open();
      expect(await resultPromise).toContain("the answer");
    }
  });
});
