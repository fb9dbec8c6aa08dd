// Runs one batch as a task, and records each item's answer and files in that item's attempt.
import { onAbort } from "../../base/clock";
import { formatCount } from "../../base/text";
import type { StepResult } from "../../engine/run";
import type { Task } from "../../engine/task";
import { formatModelRef } from "../../formats/model";
import type { ToolUse } from "../../hosts/host";
import type { LiveTask } from "../../jobs/live-task";
import { readRawText } from "../../store/outputs";
import type { AgentTaskRequest } from "../../tasks/agent-task";
import { renderBuiltInPrompt } from "../../tasks/prompt-template";
import { appendVerifyNote } from "../agent/agent-notes";
import { buildAgentRequest } from "../agent/agent-step";
import type { BatchMember, StepInstance } from "../context";
import { runStepTask } from "../effects/effect";
import { renderMaxRunCost } from "../effects/run-budget";
import { mayWrite } from "../isolation/overlap";
import { runAndLandStep } from "../isolation/step-worktree";
import batchAnswerPrompt from "../prompts/batch-answer.md" with { type: "text" };
import batchEditsPrompt from "../prompts/batch-edits.md" with { type: "text" };
import lastEditsPrompt from "../prompts/batch-last-edits.md" with { type: "text" };
import continuePrompt from "../prompts/continue.md" with { type: "text" };
import type { StepServices } from "../services";
import { attributeEdits, type ItemEdits } from "./attribute-edits";
import { listItemPaths, toRelativePath } from "./batch-member";
import { alignPrompts, formatBatchPrompt, listOwnValues, parseBatchAnswers } from "./batch-text";

const SYSTEM_NOTE = "The task has several items. Any rule on the form of your answer applies to each item's answer.";
/** The weight of an item's answer in its share of the usage, in tokens. */
const ANSWER_WEIGHT = 300;
/** The longest delay that a timer supports, rounded down. */
const MAX_TIMEOUT_SECONDS = 24 * 24 * 3600;
/** An output limit that every current model accepts. */
const SAFE_MAX_TOKENS = 8192;

export interface BatchItem {
  member: BatchMember;
  /** The size of the item's own text and attachments. */
  tokens: number;
  /** The files that it receives and that not all items do. */
  fileNames: string[];
}

/** Whether the item's edits are a change of their own, as opposed to being made in the user's files. */
export function needsWorktree({ instance: { step, scope }, role }: BatchMember): boolean {
  return step.spec.isolate || (scope.shared !== undefined && mayWrite(step, role.agent));
}

/** Returns the batch that was editing the user's files for the item. Only its session knows what is done. */
export function findInterruptedSession({
  instance: { scope, step },
  role,
  previousTask,
}: BatchMember): Task | undefined {
  const batchTask = scope.run.job.state.tasks.get(previousTask?.batch?.task ?? "");
  const canContinue = batchTask?.session && !batchTask.worktree && batchTask.agent === role.agent.name;
  return canContinue && !scope.shared && !step.spec.isolate ? batchTask : undefined;
}

/** Runs `items` in one session, listed under the step `instance`. `first` has the settings that they all share. */
export async function runBatchSession(
  services: StepServices,
  instance: StepInstance,
  first: BatchMember,
  items: BatchItem[],
): Promise<void> {
  const { job } = instance.scope.run;
  const { agent, models } = first.role;
  const itemTimeout = instance.step.spec.settings.timeout ?? agent.timeout ?? services.manager.getLimits().timeout;
  const maxRunCost = renderMaxRunCost(first.instance);
  const request = {
    agent: agent.name,
    prompt: items.map(({ member }) => member.task.state?.title).join("\n"),
    provider: models[0]?.provider ?? "",
    timeout: Math.min(itemTimeout * items.length, MAX_TIMEOUT_SECONDS),
    describeExceededBudget: () => instance.scope.limits.getBudgetOverrun(maxRunCost),
    usageWeights: new Map(items.map(({ member, tokens }) => [member.task.id, tokens + ANSWER_WEIGHT])),
  };
  const title = `${instance.title}: a batch of ${formatCount(items.length, "item")}`;
  const listLiveMembers = (): BatchMember[] =>
    items.flatMap(({ member }) => (member.task.signal.aborted ? [] : member));
  const { state, cause } = await runStepTask(services.manager, { ...instance, title }, request, async (task) => {
    using cleanups = new DisposableStack();
    const previousTask = findInterruptedSession(first);
    const model = models[0] && formatModelRef(models[0]);
    if (previousTask?.session) {
      const { session, cli } = previousTask;
      job.record({ type: "task.session", task: task.id, session, model: previousTask.model ?? "", cli });
    }
    for (const { task: itemTask } of listLiveMembers()) {
      job.record({ type: "task.batched", task: itemTask.id, batch: { task: task.id }, model });
      itemTask.setActivity({ state: "running", detail: `in the batch ${task.id}` });
      cleanups.defer(onAbort(itemTask.signal, () => listLiveMembers().length > 0 || task.stop(itemTask.signal.reason)));
    }
    const { result, edits } = await converse(services, task, first, items, previousTask);
    if (result.state === "completed") recordAnswers(task, items, readRawText(result), edits);
    return result;
  });
  for (const { task } of listLiveMembers()) {
    if (state === "cancelled") task.stop({ state, cause: cause ?? "Its batch was cancelled." });
    else if (state !== "completed") task.addNote("retry", `Its batch failed, so it runs alone: ${cause}`);
  }
}

/** In a worktree, `edits` has each item's part of the change, which itself is discarded. */
async function converse(
  services: StepServices,
  task: LiveTask,
  first: BatchMember,
  items: BatchItem[],
  previousTask: Task | undefined,
): Promise<{ result: StepResult; edits?: ItemEdits[] }> {
  const sections = alignPrompts(items.map(({ member }) => member.prompt.segments));
  const verifyNote = appendVerifyNote(services, first.instance, "").trim();
  const prompt = [
    previousTask && renderBuiltInPrompt(continuePrompt, { cause: previousTask.outcome?.cause ?? "" }),
    formatBatchPrompt(
      sections,
      items.map(({ fileNames }) => fileNames),
    ),
    verifyNote && `Each item is checked as the first is. ${verifyNote}`,
  ]
    .filter(Boolean)
    .join("\n\n");
  const mayEdit = mayWrite(first.instance.step, first.role.agent);
  const answerFormat = [batchAnswerPrompt, needsWorktree(first) && batchEditsPrompt, mayEdit && lastEditsPrompt]
    .flatMap((text) => (text ? text.trim() : []))
    .join(" ");
  const runAgent = async (review: AgentTaskRequest["review"]): Promise<StepResult> =>
    services.runAgentTask(task, {
      ...(await combineRequests(services, task, first, items)),
      prompt,
      answerFormat,
      isCompleteAnswer: (text) => parseBatchAnswers(text, items.length).size === items.length,
      previousTask,
      review,
    });
  if (!needsWorktree(first)) return { result: await runAgent(async (outcome) => outcome) };

  let edits: ItemEdits[] = [];
  const references = items.map(({ member, fileNames }, index) => ({
    paths: [...listItemPaths(member), ...fileNames],
    // A longer value is usually an inserted file, which mentions paths that the item does not change.
    text: listOwnValues(sections, index)
      .filter((value) => !value.trim().includes("\n"))
      .join("\n"),
  }));
  // The batch starts from the same files or branch as its items.
  const scratchServices: StepServices = {
    ...services,
    runIsolated: (isolatedTask, plan) => services.runIsolated(isolatedTask, { ...plan, land: "discard" }),
  };
  const result = await runAndLandStep(scratchServices, first.instance, task, {
    key: task.id,
    perform: () =>
      runAgent(async (outcome, sendMessage) => {
        const keepsIgnoredFiles = !first.instance.step.spec.isolate;
        edits = await attributeEdits(services, task, {
          references,
          reply: outcome.text,
          keepsIgnoredFiles,
          sendMessage,
        });
        return outcome;
      }),
  });
  return { result, edits };
}

/** Returns the settings of `first` with the attachments of all `items`, each once. */
async function combineRequests(
  services: StepServices,
  task: LiveTask,
  first: BatchMember,
  items: BatchItem[],
): Promise<Omit<AgentTaskRequest, "prompt">> {
  const request = await buildAgentRequest(services, first.instance, task, first);
  const requests = [request];
  for (const { member } of items.slice(1))
    requests.push(await buildAgentRequest(services, member.instance, task, member));
  const expectedFiles = [...new Set(requests.flatMap((other) => other.expectedFiles ?? []))];
  const files = new Map(requests.flatMap((other) => other.files ?? []).map((file) => [file.name + file.url, file]));
  const { maxTokens } = request;
  // `--changed` attributes an attachment or an edit to the items that name its file, and any other tool use to all.
  const onTool = (use: ToolUse): Promise<unknown> => {
    const paths = use.paths.map((path) => toRelativePath(task.directory, path));
    const members = items.map(({ member }) => member);
    const isOwn = (member: BatchMember): boolean => paths.every((path) => listItemPaths(member).includes(path));
    const owners = use.access === "edit" || expectedFiles.includes(use.call) ? members.filter(isOwn) : [];
    return Promise.all((owners.length > 0 ? owners : members).map((member) => member.onTool?.(use)));
  };
  return {
    ...request,
    files: [...files.values()],
    expectedFiles,
    system: [request.system, SYSTEM_NOTE].filter(Boolean).join("\n\n"),
    maxTokens: maxTokens && Math.max(maxTokens, Math.min(maxTokens * items.length, SAFE_MAX_TOKENS)),
    isAnswerParsed: true,
    onTool,
  };
}

function recordAnswers(batchTask: LiveTask, items: BatchItem[], reply: string, edits: ItemEdits[] = []): void {
  const { job } = batchTask;
  const answers = parseBatchAnswers(reply, items.length);
  for (const [index, { member }] of items.entries()) {
    const { task, instance } = member;
    if (task.signal.aborted) continue;
    const text = answers.get(index)?.text;
    const { files = [], problem } = edits[index] ?? {};
    const reason = !text ? "The batch gave it no answer." : task.inbox.length > 0 ? "It has a message." : problem;
    if (!text || reason) {
      task.addNote("retry", `It runs alone. ${reason}`);
      continue;
    }
    const batch = { task: batchTask.id, files };
    job.record({ type: "task.batched", task: task.id, batch, model: batchTask.state?.model });
    job.record({ type: "step.answered", step: instance.key, result: { state: "completed", text } });
  }
}
