// `pick`: the items of a step are candidates. Of those that pass, exactly one is chosen and lands.

import { toSingleLine } from "../../base/text";
import type { Evidence } from "../../engine/evidence";
import { getUnfinishedTasks } from "../../engine/job";
import { countsAsFailure } from "../../engine/resume";
import type { Template } from "../../formats/templates/template";
import { getValueAtPath, toText } from "../../formats/value";
import { formatEvidenceLines } from "../../jobs/evidence-text";
import { readMaskedText } from "../../store/outputs";
import { readRawData } from "../../store/result-data";
import {
  createFailedResult,
  getBlockingReason,
  getStepState,
  type InstanceResult,
  logRunMessage,
  type StepInstance,
  type VisibleStepResult,
} from "../context";
import { computeDigest } from "../digest";
import { authorizeStepOutput } from "../effects/file-access";
import { discardOtherAttempts } from "../isolation/step-worktree";
import { readStepDiff } from "../outputs/changes";
import { saveOutput } from "../outputs/output-files";
import type { CompiledStep } from "../planning/compile-step";
import type { PlanStep } from "../planning/plan";
import judgePrompt from "../prompts/judge.md" with { type: "text" };
import { type InstanceWork, keepOrRunInstance, recordPlannedChildren } from "../resume/keep-or-run";
import type { AccessServices, EffectServices, WorktreesProvider } from "../services";
import { runItems } from "./items";

/** The maximum number of characters that a judge receives: of all diffs together, and of each candidate's answer. */
const MAX_JUDGE_DIFF_LENGTH = 200_000;
const DIFF_READ_MARGIN_BYTES = 64 * 1024;
const MAX_JUDGE_ANSWER_LENGTH = 2000;
const NUMBER_PATTERN = /(?<![\w.])-?(?:\d{1,3}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d+)?(?:e[+-]?\d+)?/i;

interface PickCandidate {
  instance: StepInstance;
  result: VisibleStepResult;
}

export interface PickOptions {
  items: unknown[];
  runItem(item: StepInstance): Promise<VisibleStepResult>;
  /** Executes one instance: the winner (of which only the landing remains), a score command, or the judge. */
  performWork: InstanceWork;
}

/**
 * Runs a step's items as candidates, chooses one by the step's `pick`, and lands it. The choice is journaled before
 * anything lands, so that a resume lands the same candidate.
 */
export async function runPick(
  services: AccessServices & EffectServices,
  instance: StepInstance,
  options: PickOptions,
): Promise<InstanceResult> {
  const candidates = await runCandidates(services, instance, options);
  const blockingReason = getBlockingReason(instance);
  if (blockingReason) return { state: "interrupted", text: "", cause: blockingReason };
  const winner =
    candidates.find(({ instance: { key } }) => key === getStepState(instance)?.picked) ??
    (await chooseWinner(services.getWorktrees, instance, candidates, options.performWork));
  if ("state" in winner) return winner;
  recordPick(instance, winner.instance);
  for (const loser of candidates)
    if (loser !== winner) await discardOtherAttempts(services.getWorktrees, loser.instance, undefined, "passed-over");
  const result = await options.performWork(winner.instance, false);
  if (result.state !== "completed") {
    instance.scope.run.job.record({ type: "step.ended", step: winner.instance.key, result });
    return {
      ...result,
      unstarted: undefined,
      cause: `${getCandidateLabel(winner)} was picked, but did not land. ${result.cause}`,
    };
  }
  const file = await authorizeStepOutput(services, instance);
  if (file) saveOutput(file, result);
  return { ...result, file: file ?? result.file, picked: { data: winner.instance.locals.item } };
}

async function runCandidates(
  services: AccessServices,
  instance: StepInstance,
  { items, runItem }: PickOptions,
): Promise<PickCandidate[]> {
  const { job } = instance.scope.run;
  const candidates: PickCandidate[] = [];
  const isLosingCandidate = (step = ""): boolean => {
    const picked = getStepState(instance)?.picked;
    return picked !== undefined && step.startsWith(`${instance.key}[`) && !step.startsWith(picked);
  };
  const stopLosingCandidates = (): void => {
    for (const { id, step } of getUnfinishedTasks(job.state))
      if (isLosingCandidate(step)) services.manager.getLiveTask(id)?.stop(LOST_PICK_REASON);
  };
  // A losing candidate may be between two attempts when the winner passes.
  const stopListening = job.onEvent(
    (event) => event.type === "task.queued" && isLosingCandidate(event.step) && stopLosingCandidates(),
  );
  await runItems(services, instance, items, async (item) => {
    const isDecided = getStepState(instance)?.picked !== undefined;
    const result = isDecided ? getKeptCandidateResult(item) : await runItem({ ...item, isCandidate: true });
    candidates[Number(item.locals.index)] = { instance: item, result };
    if (
      instance.step.spec.pick === "first" &&
      hasCompletedWithChanges(result) &&
      getStepState(instance)?.picked === undefined
    ) {
      recordPick(instance, item);
      stopLosingCandidates();
    }
    return result;
  }).finally(stopListening);
  return candidates.filter(Boolean);
}

const LOST_PICK_REASON = { state: "cancelled", cause: "Another candidate passed first." } as const;

function getKeptCandidateResult(item: StepInstance): VisibleStepResult {
  const { job } = item.scope.run;
  const { result, state } = getStepState(item) ?? {};
  const hasEnded = result && result.state !== "interrupted";
  if (hasEnded && state !== result.state) job.record({ type: "step.ended", step: item.key, result });
  if (!hasEnded) job.record({ type: "step.passed", step: item.key, state: "skipped", reason: "Another was picked." });
  return hasEnded ? result : { state: "skipped", text: "" };
}

function recordPick(instance: StepInstance, winner: StepInstance): void {
  if (getStepState(instance)?.picked === winner.key) return;
  instance.scope.run.job.record({ type: "step.picked", step: instance.key, item: winner.key });
  logRunMessage(instance, "info", `Picked ${getCandidateLabel({ instance: winner })}.`);
}

/** A candidate that changed nothing passes any test that passed before, so it wins only if no other has changes. */
function hasCompletedWithChanges({ state, changes }: VisibleStepResult): boolean {
  return state === "completed" && changes?.files.length !== 0;
}

async function chooseWinner(
  getWorktrees: WorktreesProvider,
  instance: StepInstance,
  candidates: PickCandidate[],
  performWork: InstanceWork,
): Promise<PickCandidate | InstanceResult> {
  const { score, judge } = instance.step;
  const interruptedCandidate = candidates.find(({ result }) => result.state === "interrupted");
  if (interruptedCandidate) return { state: "interrupted", text: "", cause: interruptedCandidate.result.cause };
  const passed = candidates.filter(({ result }) => result.state === "completed");
  const changedCandidates = passed.filter(({ result }) => hasCompletedWithChanges(result));
  const finalists = changedCandidates.length > 0 ? changedCandidates : passed.slice(0, 1);
  if (finalists.length === 0) {
    const firstFailed = candidates.find(({ result }) => countsAsFailure(result));
    const cause = firstFailed ? ` ${getCandidateLabel(firstFailed)}: ${firstFailed.result.cause}` : "";
    return createFailedResult(`None of the ${candidates.length} candidates passed.${cause}`);
  }
  const bestCandidates =
    score && finalists.length > 1
      ? await findLowestScoring(getWorktrees, instance, finalists, score, performWork)
      : finalists;
  if (!Array.isArray(bestCandidates)) return bestCandidates;
  const countFailures = (candidate: PickCandidate): number => getEvidence(candidate)?.knownFailures.length ?? 0;
  const lowestFailureCount = Math.min(...bestCandidates.map(countFailures));
  const tiedCandidates = bestCandidates.filter((candidate) => countFailures(candidate) === lowestFailureCount);
  const [first, second] = tiedCandidates;
  if (!first)
    return createFailedResult("pick.run printed no number for any candidate. The run's log says what it did.");
  return judge && second ? runJudge(getWorktrees, instance, tiedCandidates, judge, performWork) : first;
}

/** Scores the candidates one at a time, so that they do not affect each other's measurements. */
async function findLowestScoring(
  getWorktrees: WorktreesProvider,
  instance: StepInstance,
  finalists: PickCandidate[],
  template: Template,
  performWork: InstanceWork,
): Promise<PickCandidate[] | InstanceResult> {
  const scores = new Map<PickCandidate, number>();
  for (const candidate of finalists) {
    const result = await runScoreCommand(getWorktrees, instance, candidate, template, performWork);
    const blockingReason = getBlockingReason(instance);
    if (blockingReason) return { state: "interrupted", text: "", cause: blockingReason };
    const score = result.state === "completed" ? parseScore(readMaskedText(result)) : undefined;
    if (score !== undefined) scores.set(candidate, score);
    else
      logRunMessage(
        instance,
        "warn",
        `${getCandidateLabel(candidate)} is excluded: ${result.cause ?? "pick.run printed no number."}`,
      );
  }
  const isTie = scores.size > 1 && new Set(scores.values()).size === 1;
  for (const [candidate, score] of scores)
    logRunMessage(instance, isTie ? "debug" : "info", `${getCandidateLabel(candidate)} scores ${score}.`);
  const lowestScore = Math.min(...scores.values());
  return finalists.filter((candidate) => scores.get(candidate) === lowestScore);
}

/** Runs `pick.run` as a separate step instance, in the candidate's worktree. */
function runScoreCommand(
  getWorktrees: WorktreesProvider,
  instance: StepInstance,
  { instance: item, result }: PickCandidate,
  run: Template,
  performWork: InstanceWork,
): Promise<InstanceResult> {
  const { spec } = instance.step;
  const withoutValidation = { output: undefined, output_schema: undefined, verify: undefined };
  const step: PlanStep = {
    ...instance.step,
    ...{ kind: "shell", run, prompt: undefined, inner: undefined, output: undefined, verify: undefined },
    hasProjectChecks: false,
    spec: {
      ...spec,
      ...withoutValidation,
      isolate: false,
      pick: undefined,
      settings: { ...spec.settings, retry_count: 0 },
    },
  };
  const scoreInstance: StepInstance = { ...item, step, key: `${item.key}#score`, title: `${item.title}: score` };
  recordPlannedChildren(
    { ...instance, step },
    [{ key: scoreInstance.key, title: `score of ${toText(item.locals.item)}` }],
    true,
  );
  return keepOrRunInstance(
    getWorktrees,
    scoreInstance,
    { inputs: computeDigest(result.changes, spec.pick) },
    (startedInstance) =>
      withCandidateWorktree(getWorktrees, item.scope.directory, result.changes?.key, (directory) =>
        performWork({ ...startedInstance, scope: { ...item.scope, directory, shared: undefined } }, true),
      ),
  );
}

/** Calls `action` with the directory of the candidate `key`. A replayed run has no worktrees, and uses `defaultDirectory`. */
async function withCandidateWorktree<T>(
  getWorktrees: WorktreesProvider,
  defaultDirectory: string,
  key: string | undefined,
  action: (directory: string) => Promise<T>,
): Promise<T> {
  if (key === undefined) return action(defaultDirectory);
  const worktrees = await getWorktrees();
  return worktrees.withLeases([key], async () => {
    const { directory } = await worktrees.openPending(key);
    const change = worktrees.store.getPending(key);
    // Files that the command writes must not become part of the candidate's change.
    if (change) await worktrees.checkoutMergeCandidate(change, change.tree);
    const result = await action(directory);
    await worktrees.commit(key);
    await worktrees.keepWorktree(key);
    return result;
  });
}

/** Returns the first number on the last line that has one, as in `42 src/app.js` or `took 1.5s`. */
function parseScore(output: string): number | undefined {
  const line = output.split("\n").findLast((outputLine) => NUMBER_PATTERN.test(outputLine));
  const [match] = NUMBER_PATTERN.exec(line ?? "") ?? [];
  return match === undefined ? undefined : Number(match.replaceAll(",", ""));
}

async function runJudge(
  getWorktrees: WorktreesProvider,
  instance: StepInstance,
  finalists: PickCandidate[],
  judge: CompiledStep,
  performWork: InstanceWork,
): Promise<PickCandidate | InstanceResult> {
  const winnerSchema = { type: "integer", minimum: 1, maximum: finalists.length };
  const output_schema = {
    type: "object",
    properties: { reason: { type: "string" }, winner: winnerSchema },
    required: ["winner"],
  };
  const step = { ...judge, needs: [], handles: new Set<number>(), spec: { ...judge.spec, output_schema } };
  const sections = finalists.map((candidate, index) =>
    formatCandidate(candidate, index + 1, MAX_JUDGE_DIFF_LENGTH / finalists.length),
  );
  const promptSuffix = [judgePrompt.trim(), ...sections].join("\n\n");
  const judgeInstance: StepInstance = {
    ...instance,
    step,
    key: `${instance.key}#judge`,
    title: `${instance.title}: judge`,
    promptSuffix,
  };
  recordPlannedChildren({ ...instance, step }, [{ key: judgeInstance.key, title: "judge" }], true);
  const result = await keepOrRunInstance(
    getWorktrees,
    judgeInstance,
    { inputs: computeDigest(promptSuffix) },
    performWork,
  );
  const winner =
    result.state === "completed" ? finalists[Number(getValueAtPath(readRawData(result), ["winner"])) - 1] : undefined;
  if (!winner) return { ...result, unstarted: undefined, cause: `The judge did not choose. ${result.cause}` };
  const reason = getValueAtPath(readRawData(result), ["reason"]);
  if (reason) logRunMessage(instance, "info", `The judge: ${toSingleLine(toText(reason), 1000)}`);
  return winner;
}

function formatCandidate(candidate: PickCandidate, number: number, maxDiffLength: number): string {
  const { changes } = candidate.result;
  // A character has up to 4 bytes. The margin lets a secret that spans the cut be masked.
  const diff = readStepDiff(changes, 4 * maxDiffLength + DIFF_READ_MARGIN_BYTES);
  const truncationNote =
    diff.length > maxDiffLength ? `\n(Cut short. The whole diff is in ${changes?.patches.join(" and ")}.)` : "";
  return [
    `<candidate number="${number}">`,
    `<item>${toSingleLine(toText(candidate.instance.locals.item), 500)}</item>`,
    `<said>${readMaskedText(candidate.result, MAX_JUDGE_ANSWER_LENGTH).trim()}</said>`,
    ...formatEvidenceLines(getEvidence(candidate)),
    `<diff>\n${candidate.instance.scope.run.secrets.mask(diff).slice(0, maxDiffLength)}${truncationNote}</diff>`,
    "</candidate>",
  ].join("\n");
}

function getEvidence({ instance }: PickCandidate): Evidence | undefined {
  return instance.scope.run.job.state.tasks.get(getStepState(instance)?.attempts.at(-1)?.task ?? "")?.evidence;
}

function getCandidateLabel({ instance }: Pick<PickCandidate, "instance">): string {
  return `"${instance.scope.run.secrets.maskAndTruncate(toText(instance.locals.item))}"`;
}
