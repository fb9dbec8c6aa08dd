// The state of a workflow run, folded from its journal. Views and resumes read only this state.
//
// Steps form a tree, and a key identifies a node:
// - `port`: a step
// - `port[3f2a…]`: one item of its `for_each`, identified by the item's value
// - `review#2`: a `repeat` round
// - `ship/open`: a step of the workflow that `ship` calls
import type { Output, StoredOutput } from "./output";
import type { FinalState } from "./task";

export type StepKind = "agent" | "shell" | "approval" | "workflow";

export interface StepHeader {
  key: string;
  /** The key of the step that this is an item, round or nested step of. */
  parent?: string;
  /** The display text: the step's name, the item's value or the round's number. */
  title: string;
  kind: StepKind;
  /** The keys of the sibling steps that must end before this step starts. */
  needs: string[];
  /** The step has `continue_on_error`, so its failure is expected. */
  mayFail?: true;
  /** The step has `revise`, so a rejection with a note asks for a revision. */
  canRevise?: true;
}

/** One of these fields is set if a result has data. Read it with store/result-data.ts. */
export interface ResultData {
  /** The value that matched `output_schema`, or a list with one value for each item. */
  data?: unknown;
  /** `data` as stored JSON, if it is long or contains a credential. */
  storedData?: StoredOutput;
  /** A stored list of the items' results, if any of those results is stored. */
  storedItems?: StoredOutput;
}

export interface StepResult extends Output, ResultData {
  /** `interrupted` is also used for a step that needs user input in an unattended run. */
  state: FinalState;
  cause?: string;
  exitCode?: number;
  /** The absolute path of the step's output file. */
  file?: string;
  /** The step completed, but a child failed under `continue_on_error`. */
  flawed?: boolean;
  /** Set for an item that the user cancelled individually. The parent step continues without it. */
  dropped?: true;
  /** For a workflow that failed only because of its steps: the keys of the failed steps. */
  failedSteps?: string[];
  /** See `Outcome`. */
  isDeclined?: true;
  /** The step failed because it exhausted its attempts at `verify` or `output_schema`. */
  rejected?: true;
  /** The approval question is asked again, because the content that it showed was edited in the meantime. */
  wasEdited?: true;
  /** Set for a step that ran in a worktree. */
  changes?: StepChanges;
  /** The item that `pick` chose. */
  picked?: { data: unknown };
}

export interface StepChanges {
  /** The key of the step's worktree. Absent if the step had several. */
  key?: string;
  files: string[];
  branches: string[];
  /** The paths of the files that hold the step's diff. */
  patches: string[];
}

/** Hashes of the parts of a step's definition. */
export interface DefinitionHashes {
  /** The prompt, command or workflow, with its variables and schema. */
  definition: string;
  /** All other keys that affect the result. */
  details?: string;
  /** The variables of `until`, and the defaults of nested workflows. */
  values?: string;
  /** The source of the step's items. When it changes, finished items are still kept. */
  list?: string;
  /** The model and limits. A change to these alone does not rerun a finished step. */
  settings?: string;
}

/** A step is `skipped` by its condition, or `blocked` by another step's failure. */
export type NotRunState = "skipped" | "blocked";

export interface Attempt {
  /** The id of the task, which holds the rendered prompt or command, the session, the cost and the timestamps. */
  task: string;
  /** The step's `inputs` hash when the attempt started. */
  inputs: string;
  /** The first-choice model. The task records which model ran last. */
  model?: string;
  /** A hash of the whole request: rendered prompt, attached files, agent, model and settings. */
  hash: string;
  /** Set once the attempt's changes in a worktree have passed their checks, and only the merge remains. */
  merging?: StepResult;
  /** Set when the agent has answered and only `verify` remains. */
  answer?: StepResult;
  /** The step has since restarted from scratch, so no later attempt continues this one. */
  superseded?: true;
}

export interface Step extends StepHeader, Partial<DefinitionHashes> {
  state: "pending" | "running" | NotRunState | FinalState;
  /** Why the step was skipped or blocked. */
  reason?: string;
  /** A hash of the condition that last skipped the step. */
  skippedBy?: string;
  /** The step's `state` and `reason` before a resume reset it to pending. */
  stateBeforeResume?: Pick<Step, "state" | "reason">;
  /** Retained when a resume resets `state`. engine/resume.ts decides whether it is still valid. */
  result?: StepResult;
  /**
   * The sequence number of the step's last start among all starts in the run. It shows which steps ran later, even
   * across crashes.
   */
  startSequence?: number;
  /** The sequence number at which the user requested a rerun of the step. */
  resetSequence?: number;
  /** The user's feedback on a returned answer. Cleared when the step completes again. */
  note?: string;
  /** Each `note` since the step last started from scratch, oldest first. */
  notes?: string[];
  /** A hash of the variables, the item and the results that the step reads. */
  inputs?: string;
  /** The approval question and, if the user granted it, the text that the user added. */
  approval?: { question: string; inputs: string; granted: boolean; text?: string };
  /** The key of the item that `pick` chose. */
  picked?: string;
  /** The number of hooks that have run for `result`. */
  completedHookCount: number;
  /** The tasks of those among them that are commands and succeeded. */
  hookTasks?: string[];
  attempts: Attempt[];
  children: string[];
  startedAt?: number;
  endedAt?: number;
}

export type LogLevel = "debug" | "info" | "warn" | "error";

export interface LogLine {
  at: number;
  level: LogLevel;
  text: string;
  step?: string;
}

export interface RunHeader {
  workflow: string;
  /** Where a resume reloads the workflow from: a file, or the original inline steps. */
  source: { file: string } | { steps: unknown[] };
  /** The variables that the caller passed, without defaults. */
  variables: Record<string, unknown>;
  /** A hash of each variable's default, by which a resume detects an edited default. */
  defaults?: Record<string, string>;
  /** The raw `source` and `variables` as JSON, if the journal holds them masked. */
  storedGiven?: StoredOutput;
  model?: string;
  /** Overrides the workflow's own setting, as do `branch` and `onto`. */
  land?: "merge" | "hold" | "branch";
  branch?: string;
  onto?: string;
  /** The value of `--max-cost`, in dollars. A resume keeps it unless it is given another. */
  maxCost?: number;
  /** The user's files when the run began, if a step checks its work against those. Without git, it is only a name. */
  baseTree?: string;
  timestamp: string;
  outputFolder: string;
}

export type RunEvent =
  /** Written again by each resume. */
  | ({ type: "run.started" } & RunHeader)
  | ({ type: "run.logged" } & Omit<LogLine, "at">)
  /** Lists all children of `parent`, or the top-level steps. With `more`, appends to the list instead. */
  | { type: "steps.planned"; parent?: string; steps: Omit<StepHeader, "parent">[]; more?: true }
  /** With `isRebuild`, the step only writes its ignored files again, which does not outdate its successors. */
  | ({
      type: "step.started";
      step: string;
      inputs: string;
      afresh?: true;
      asksAgain?: true;
      isRebuild?: true;
    } & DefinitionHashes)
  /** A resume will rerun this finished step. `reset` means that the user requested the rerun. */
  | { type: "step.reopened"; step: string; reset?: true }
  /** The user has returned the step's answer with feedback. */
  | { type: "step.returned"; step: string; text: string }
  /** Applies to the step's last attempt. Without `result`, the agent is running again. */
  | { type: "step.answered"; step: string; result?: StepResult }
  | ({ type: "step.attempted"; step: string } & Attempt)
  | ({ type: "step.asked"; step: string } & NonNullable<Step["approval"]>)
  /** Applies to the step's last attempt. Without `result`, the changes were returned to the agent. */
  | { type: "step.merging"; step: string; result?: StepResult }
  | { type: "step.picked"; step: string; item: string }
  | { type: "step.ended"; step: string; result: StepResult }
  | { type: "step.passed"; step: string; state: NotRunState; reason: string; skippedBy?: string }
  /** The edits of the step's nested steps were lost, so their results are invalid. */
  | { type: "step.emptied"; step: string }
  /** `commandTask` is set for a command that succeeded. */
  | { type: "step.hooked"; step: string; commandTask?: string };

export interface Run extends RunHeader {
  /** The keys of the top-level steps, in file order. */
  topLevelKeys: string[];
  /** Also holds steps that a later plan dropped, so traverse from `topLevelKeys` to display a run. */
  steps: Map<string, Step>;
  log: LogLine[];
  /** The last start sequence number that was assigned to a step. */
  lastSequence: number;
}

/**
 * Applies a run or step event to `run` in place and returns the run. `run.started` creates the run if it does not exist
 * yet.
 */
export function applyRunEvent(run: Run | undefined, event: RunEvent, timestamp: number): Run | undefined {
  if (event.type === "run.started") {
    const { type: _, ...header } = event;
    for (const key of run?.topLevelKeys ?? []) resetStepToPending(run?.steps, key);
    const { storedGiven } = header;
    const baseRun = run ?? { topLevelKeys: [], steps: new Map<string, Step>(), log: [], lastSequence: 0 };
    return Object.assign(baseRun, header, { storedGiven });
  }
  if (!run) return undefined;
  if (event.type === "run.logged")
    run.log.push({ at: timestamp, level: event.level, text: event.text, step: event.step });
  else if (event.type === "steps.planned") applyStepsPlanned(run, event);
  else if (event.type === "step.emptied") clearNestedSteps(run.steps, event.step);
  else if (event.type === "step.reopened") reopenFinishedStep(run, event);
  else {
    const step = run.steps.get(event.step);
    if (step && event.type === "step.started" && !event.isRebuild) step.startSequence = ++run.lastSequence;
    // A step ends without starting when a resume keeps its failure.
    if (event.type === "step.ended" && step?.state === "pending") restoreStepState(run.steps, step);
    applyStepEvent(step, event, timestamp);
  }
  return run;
}

function resetStepToPending(steps: Map<string, Step> | undefined, key: string, includeCompleted = false): void {
  const step = steps?.get(key);
  if (!step || (step.state === "completed" && !includeCompleted)) return;
  if (step.state !== "pending") step.stateBeforeResume = { state: step.state, reason: step.reason };
  Object.assign(step, { state: "pending", reason: undefined });
  for (const child of step.children) resetStepToPending(steps, child, includeCompleted);
}

function reopenFinishedStep(run: Run, { step: key, reset }: { step: string; reset?: true }): void {
  resetStepToPending(run.steps, key, true);
  const step = run.steps.get(key);
  if (!step || !reset) return;
  step.resetSequence = ++run.lastSequence;
  // Clear the ancestors' results, so that the resume re-enters them to reach the step.
  for (let ancestor = run.steps.get(step.parent ?? ""); ancestor; ancestor = run.steps.get(ancestor.parent ?? "")) {
    ancestor.result = undefined;
  }
}

function restoreStepState(steps: Map<string, Step>, step: Step | undefined): void {
  if (step?.state !== "pending") return;
  Object.assign(step, step.stateBeforeResume);
  for (const child of step.children) restoreStepState(steps, steps.get(child));
}

function clearNestedSteps(steps: Map<string, Step>, parent: string): void {
  for (const step of steps.values()) {
    if (!step.key.startsWith(`${parent}/`)) continue;
    Object.assign(step, {
      state: "pending",
      reason: undefined,
      stateBeforeResume: undefined,
      result: undefined,
      inputs: undefined,
      startSequence: undefined,
      picked: undefined,
      approval: undefined,
    });
    for (const attempt of step.attempts) attempt.superseded = true;
  }
}

function applyStepsPlanned(run: Run, { parent, steps, more }: Extract<RunEvent, { type: "steps.planned" }>): void {
  const keys = parent === undefined ? run.topLevelKeys : (run.steps.get(parent)?.children ?? []);
  if (!more) keys.length = 0;
  for (const header of steps) {
    const step = run.steps.get(header.key) ?? {
      state: "pending" as const,
      completedHookCount: 0,
      attempts: [],
      children: [],
    };
    run.steps.set(header.key, Object.assign(step, { mayFail: undefined, canRevise: undefined }, header, { parent }));
    keys.push(header.key);
  }
}

function applyStepEvent(step: Step | undefined, event: RunEvent, timestamp: number): void {
  if (!step) return;
  switch (event.type) {
    case "step.started":
      applyStepStarted(step, event, timestamp);
      return;
    case "step.returned":
      Object.assign(step, { state: "pending", note: event.text, result: undefined });
      step.notes = [...(step.notes ?? []), event.text];
      return;
    case "step.answered":
      for (const attempt of step.attempts.slice(-1)) attempt.answer = event.result;
      return;
    case "step.attempted":
      step.attempts.push({ task: event.task, inputs: event.inputs, model: event.model, hash: event.hash });
      return;
    case "step.merging":
      for (const attempt of step.attempts.slice(-1)) attempt.merging = event.result;
      return;
    case "step.picked":
      step.picked = event.item;
      return;
    case "step.asked":
      step.approval = { question: event.question, inputs: event.inputs, granted: event.granted, text: event.text };
      return;
    case "step.ended":
      Object.assign(step, { state: event.result.state, result: event.result, reason: undefined });
      step.endedAt ??= timestamp;
      if (event.result.state === "completed") step.note = undefined;
      return;
    case "step.passed":
      Object.assign(step, { state: event.state, reason: event.reason, skippedBy: event.skippedBy });
      return;
    case "step.hooked":
      step.completedHookCount++;
      if (event.commandTask) step.hookTasks = [...(step.hookTasks ?? []), event.commandTask];
  }
}

function applyStepStarted(step: Step, event: Extract<RunEvent, { type: "step.started" }>, timestamp: number): void {
  const isUnchanged =
    step.inputs === event.inputs && step.definition === event.definition && step.details === event.details;
  if (!isUnchanged) step.picked = undefined;
  const { definition, details, values, list, settings, inputs } = event;
  Object.assign(step, { definition, details, values, list, settings, inputs });
  Object.assign(step, { state: "running", completedHookCount: 0, startedAt: timestamp });
  step.result = step.reason = step.endedAt = undefined;
  if (event.asksAgain) step.approval = undefined;
  if (!event.afresh) return;
  step.note = step.notes = step.picked = undefined;
  for (const attempt of step.attempts) attempt.superseded = true;
}
