// The cases of the section `scale`: the library, tasks, long workflows and history through each interface that has them.
import { createWorkflowActions, defineCases, defineCliCase, type ScaleCase } from "./define-cases";
import type { ScaleInputs } from "./project";

export const INPUTS: ScaleInputs = {
  library: { small: 10, large: 1000, unit: "library files" },
  steps: { small: 10, large: 10_000, unit: "steps" },
  result: { small: 1, large: 5000, unit: "KB of result" },
  history: { small: 10, large: 5000, unit: "past runs" },
  repository: { small: 10, large: 20_000, unit: "tracked files" },
};

const COMPLETED = /completed|finished|Done\./;
const createTaskArguments = (brief: string, agent = "explore"): object => ({
  prompt: `brief:${brief}`,
  agent,
  sync: true,
});

export const CASES: ScaleCase[] = [
  // First, while nothing in the project has changed.
  defineCases(
    "`review-diff`, with nothing to review",
    "repository",
    /Nothing to review/,
    createWorkflowActions("review-diff"),
  ),
  defineCases("List the library", "library", /item-\d/, {
    tool: (project) => project.callTool("opun_library", {}),
    slash: (project) => project.runSlashCommand("opun", "list"),
    CLI: (project) => project.runCli("list"),
    MCP: async (project) => JSON.stringify(await (await project.getMcpClient()).listTools()),
  }),
  defineCases("Search the library", "library", /item-3/, {
    tool: (project) => project.callTool("opun_library", { query: "item-3" }),
    slash: (project) => project.runSlashCommand("opun", "list item-3"),
    CLI: (project) => project.runCli("list --search item-3"),
  }),
  defineCases("Render a prompt", "library", /Look at refunds/, {
    tool: (project) =>
      project.callTool("opun_library", { kind: "prompt", name: "item-1", variables: { topic: "refunds" } }),
    slash: (project) => project.runSlashCommand("item-1", "refunds"),
    CLI: (project) => project.runCli("prompt item-1 refunds"),
    MCP: (project) => project.callMcpTool("prompt_item-1", { topic: "refunds" }),
  }),
  defineCases("Run a user's tool", "library", /area 9/, {
    tool: (project) => project.callTool("item-9", {}),
    MCP: (project) => project.callMcpTool("action_item-9"),
  }),
  defineCases("Run a task", "library", /Done\./, {
    tool: (project) => project.callTool("background_task", createTaskArguments("small")),
    CLI: (project) => project.runAttachedCli("subagent execute explore brief:small"),
    MCP: (project) => project.callMcpTool("task", { agent: "explore", task: "brief:small" }),
  }),
  defineCases("Run a one-step workflow", "library", /finished/, createWorkflowActions("short")),
  defineCases("Run a long workflow", "steps", /finished/, createWorkflowActions("long")),
  defineCliCase("runs show last", "steps", /last/),
  defineCases("Resume from a step", "steps", /finished/, {
    CLI: (project) => project.runAttachedCli("run --resume last --from-step last"),
  }),
  defineCliCase("test --save last", "steps", /long/, { once: true }),
  defineCliCase("test", "steps", /0 failed/),
  defineCliCase("graph long", "steps", /last/),
  defineCases("Dry run", "steps", /s1\b/, {
    tool: (project) => project.callTool("workflow_run", { name: "long", dry_run: true }),
    CLI: (project) => project.runAttachedCli("run long --dry-run"),
  }),
  defineCases("A task's result", "result", /A finding/, {
    tool: (project) => project.callTool("background_task", createTaskArguments("result")),
    CLI: (project) => project.runAttachedCli("subagent execute explore brief:result"),
    MCP: (project) => project.callMcpTool("task", { agent: "explore", task: "brief:result" }),
  }),
  defineCases("A workflow's result", "result", /A finding/, createWorkflowActions("bulky")),
  defineCliCase("runs show last --json", "result", /A finding/),
  defineCases("List runs", "history", /has started none|completed/, {
    tool: (project) => project.callTool("background_output", {}),
    slash: (project) => project.runSlashCommand("opun", "status"),
    CLI: (project) => project.runCli("runs list"),
  }),
  defineCases("Read an old run", "history", /completed/, {
    tool: (project) => project.callTool("background_output", { task_id: project.oldRunId }),
    CLI: (project) => project.runCli(`runs show ${project.oldRunId}`),
    MCP: (project) => project.callMcpTool("task_status", { task_id: project.oldRunId }),
  }),
  defineCases("Cancel a run that has ended", "history", /already/, {
    tool: (project) => project.callTool("background_cancel", { task_id: project.oldRunId }),
    slash: (project) => project.runSlashCommand("opun", `cancel ${project.oldRunId}`),
    CLI: (project) => project.runCli(`runs cancel ${project.oldRunId}`),
    MCP: (project) => project.callMcpTool("task_cancel", { task_id: project.oldRunId }),
  }),
  defineCliCase("runs cost", "history", /./),
  defineCliCase("runs watch --exit", "history", /./),
  defineCliCase("runs prune --all --dry-run", "history", /./),
  defineCases("An isolated task", "repository", /notes\d/, {
    tool: (project) =>
      project.callTool("background_task", { ...createTaskArguments("edit", "document-writer"), isolate: true }),
  }),
  defineCases("An isolated step", "repository", COMPLETED, createWorkflowActions("editing")),
  defineCases(
    "Hold a run's work",
    "repository",
    /./,
    { CLI: (project) => project.runAttachedCli("run editing --land hold") },
    { once: true },
  ),
  defineCliCase("runs diff last", "repository", /A note/),
  defineCliCase("runs apply last", "repository", /./, { once: true }),
  defineCliCase("runs revert last", "repository", /./, { once: true }),
  defineCases("Commit a run to a branch", "repository", /./, {
    CLI: (project) => project.runAttachedCli("run editing --land branch"),
  }),
  defineCases(
    "`run --changed`, first",
    "repository",
    COMPLETED,
    { CLI: (project) => project.runAttachedCli("run searching --changed") },
    { once: true },
  ),
  defineCases("`run --changed`, again", "repository", /reused/i, {
    CLI: (project) => project.runAttachedCli("run searching --changed"),
  }),
  defineCliCase("run short --detach", "library", /run_/, { once: true }),
  defineCliCase("show ship", "library", /name: ship/),
  defineCliCase("check", "library", /./),
  defineCliCase("capability list", "library", /item-1/),
  defineCliCase("capability search billing", "library", /item-1/),
  defineCliCase("subagent list", "library", /item-8/),
  defineCliCase("subagent info item-8", "library", /area 8/),
  defineCliCase("completion bash", "library", /complete/),
  defineCliCase("complete -- run item", "library", /item-4/),
  defineCliCase("refactor --workflow short", "library", /finished/),
  defineCases("`doctor`", "library", /explore/, { CLI: (project) => project.runAttachedCli("doctor") }, { once: true }),
  defineCliCase("subagent execute explore brief:small", "library", /Done\./, { once: true }),
  defineCliCase("add workflow --path extra.yaml", "library", /extra/, { once: true }),
  defineCliCase("update workflow extra --path extra.yaml", "library", /extra/, { once: true }),
  defineCliCase("delete workflow extra --force", "library", /extra/, { once: true }),
  defineCliCase("subagent create --name helper --description Helps --prompt Help", "library", /helper/, { once: true }),
  defineCliCase("subagent delete helper --force", "library", /helper/, { once: true }),
  defineCliCase("add --path kit.yaml --yes", "library", /kit/, { once: true }),
  defineCliCase("manifest list", "library", /kit/),
  defineCliCase("manifest show kit", "library", /shared/),
  defineCliCase("manifest update kit --yes", "library", /kit/, { once: true }),
  defineCliCase("manifest remove kit --force", "library", /kit/, { once: true }),
  defineCliCase("setup --yes", "library", /./, { once: true }),
].flat();
