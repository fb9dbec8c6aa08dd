// The tools that let an MCP client run and manage subagent tasks.
import * as z from "zod";
import { getSelectableSubagents } from "../agents/agent-registry";
import { createArgumentParser, namedValuesSchema, optionalNameSchema } from "../app/tool-arguments";
import { toSingleLine } from "../base/text";
import { getErrorMessage, UserError } from "../base/user-error";
import { getJobId, type Job } from "../engine/job";
import { toText } from "../formats/value";
import { cancelTargets } from "../operations/cancel";
import { followJob } from "../operations/launch/follow";
import type { Launcher } from "../operations/launch/launcher";
import type { JobStartRequest } from "../operations/launch/request";
import { type CatalogTool, CONSERVATIVE_HINTS, type McpCallContext, READ_ONLY_HINTS, type ToolResult } from "./catalog";
import { CANCELLED_BY_CLIENT, formatJobProgress, formatJobResult, runJob } from "./jobs";

const MAX_BATCH_SIZE = 200;
const CANCEL_HINTS = { readOnlyHint: false, destructiveHint: true, idempotentHint: true, openWorldHint: false };

const taskInputShape = {
  task: z.string().regex(/\S/).describe("All that the subagent needs to know"),
  agent: optionalNameSchema.describe("From list_agents. Without it, the best match is chosen"),
  context: namedValuesSchema.describe("Facts to add to the task").optional(),
};

type TaskInput = z.output<z.ZodObject<typeof taskInputShape>>;

export function createTaskTools(launcher: Launcher): CatalogTool[] {
  return [
    defineTool(
      { name: "task", title: "Run a subagent task", hints: CONSERVATIVE_HINTS },
      "Give a task to a subagent and get its result.",
      { ...taskInputShape, parallel: z.boolean().describe("Return an id for task_status at once").optional() },
      async (input, call) => {
        if (!input.parallel) return runJob(launcher, toTaskRequest(input), call);
        const launched = await launcher.launch(toTaskRequest(input), { promptHandler: call.promptUser });
        call.trackJob(launched.id);
        // Suppress the rejection: `task_status` reads the result from the journal, and reports a missing journal.
        launched.done.catch(() => {});
        await launcher.store.sync();
        if (call.signal.aborted) launched.cancel(CANCELLED_BY_CLIENT);
        return { text: `Started ${launched.id}. Get its result with task_status.` };
      },
    ),
    defineTool(
      { name: "task_batch", title: "Run subagent tasks in parallel", hints: CONSERVATIVE_HINTS },
      "Run several tasks side by side and get all their results, in order.",
      { tasks: z.array(z.strictObject(taskInputShape)).min(1).max(MAX_BATCH_SIZE) },
      ({ tasks }, call) => runBatch(launcher, tasks, call),
    ),
    defineTool(
      { name: "task_status", title: "Get the status of a task or run", hints: READ_ONLY_HINTS },
      "Get the state of a task or run, and its result once it has ended.",
      { task_id: z.string(), wait: z.boolean().describe("Wait until it ends, or for most of a minute").optional() },
      async ({ task_id, wait }, { signal: cancellation, deadline, reportProgress, trackJob }) => {
        const signal = AbortSignal.any([cancellation, deadline]);
        const job = await requireJob(launcher, task_id);
        if (wait) trackJob(job.id);
        const onProgress = (currentJob: Job): void => reportProgress(formatJobProgress(currentJob));
        return {
          text: formatJobResult(wait ? await followJob(launcher.store, job.id, { signal, onProgress }) : job).text,
        };
      },
    ),
    defineTool(
      { name: "task_cancel", title: "Cancel a task or run", hints: CANCEL_HINTS },
      "Cancel a task or run.",
      { task_id: z.string() },
      async ({ task_id }, { signal }) => {
        const job = await requireJob(launcher, task_id);
        if (job.outcome) return { text: `It had already ended.\n${formatJobResult(job).text}` };
        const [cancelled] = await cancelTargets(await launcher.getLocalApp(), [{ job }], {
          by: CANCELLED_BY_CLIENT,
          signal,
        });
        return { text: formatJobResult(cancelled?.job ?? job).text };
      },
    ),
    defineTool(
      { name: "task_resume", title: "Resume a workflow run", hints: CONSERVATIVE_HINTS },
      "Go on with a workflow run. Finished steps are kept.",
      {
        task_id: z.string().describe("The run's id"),
        from_step: optionalNameSchema.describe("Run this step again, and all that comes after it"),
        variables: namedValuesSchema.describe("Those to change").optional(),
      },
      ({ task_id, from_step, variables }, call) =>
        runJob(launcher, { run: { resume: task_id, fromStep: from_step, variables } }, call),
    ),
    defineTool(
      { name: "list_agents", title: "List subagents", hints: READ_ONLY_HINTS },
      "List the subagents that can take a task.",
      {},
      async () => {
        const { agentRegistry } = await (await launcher.getLocalApp()).loadSnapshot();
        const lines = getSelectableSubagents(agentRegistry).map(
          ({ name, description, provider, model, capabilities }) => {
            const attributes = [provider, model, ...capabilities].filter(Boolean).join(", ");
            return `${name}: ${toSingleLine(description, 240)}${attributes && ` (${attributes})`}`;
          },
        );
        return { text: lines.join("\n") };
      },
    ),
  ];
}

function defineTool<Shape extends z.ZodRawShape>(
  metadata: Pick<CatalogTool, "name" | "title" | "hints">,
  description: string,
  shape: Shape,
  execute: (input: z.output<z.ZodObject<Shape>>, call: McpCallContext) => Promise<ToolResult>,
): CatalogTool {
  const { schema, parse } = createArgumentParser(metadata.name, shape);
  return {
    ...metadata,
    description,
    getInputSchema: () => schema,
    execute: async (input, call) => execute(parse(input), call),
  };
}

function toTaskRequest({ task, agent, context = {} }: TaskInput): JobStartRequest {
  const contextLines = Object.entries(context).map(([key, value]) => `${key}: ${toText(value)}`);
  return {
    task: { agent, prompt: contextLines.length > 0 ? `${task}\n\nContext:\n${contextLines.join("\n")}` : task },
  };
}

/** A task that is rejected or fails does not affect the other tasks. */
async function runBatch(launcher: Launcher, taskInputs: TaskInput[], call: McpCallContext): Promise<ToolResult> {
  let finishedCount = 0;
  const reportProgress = (): void => call.reportProgress(`${finishedCount}/${taskInputs.length} tasks ended`);
  const results = await Promise.all(
    taskInputs.map(async (taskInput) => {
      const result = await runJob(launcher, toTaskRequest(taskInput), { ...call, reportProgress }).catch(
        (error): ToolResult => ({ text: `Not started: ${getErrorMessage(error)}`, isError: true }),
      );
      finishedCount++;
      reportProgress();
      return result;
    }),
  );
  const text = results.map((result, index) => `## Task ${index + 1}\n${result.text}`).join("\n\n");
  return { text, isError: results.some(({ isError }) => isError) };
}

async function requireJob({ store }: Launcher, taskId: string): Promise<Job> {
  await store.importOldJobs();
  const id = store.resolveId(taskId.trim());
  const job = store.read(id);
  if (job) return store.sync([job]).then(() => job);
  const hint =
    id === getJobId(id) ? "`opun runs` lists them." : `Give the run's own id, ${toSingleLine(getJobId(id))}.`;
  throw new UserError(`There is no task or run "${toSingleLine(taskId)}" in this project. ${hint}`, "not-found");
}
