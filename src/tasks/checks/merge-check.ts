// Runs a check for the merge queue, on changes that are combined with each other and with their destination.
import type { CheckedCombination } from "../../changes/merge/merge-queue";
import { combineEvidence, createEvidence } from "../../engine/evidence";
import { isWorkStanding } from "../../jobs/evidence-text";
import { listNestedTasks } from "../nested-tasks";
import { type Check, type CheckFailure, getCheckId, readTaskChecks } from "./check";
import type { CheckRunner } from "./check-runner";
import type { CheckTarget } from "./check-target";
import { runCheck } from "./run-check";

/** Runs `check` in `directory`, which has the files of `combination`, and updates the evidence of the tasks that have it. */
export async function runMergeCheck(
  runner: CheckRunner,
  check: Check,
  directory: string,
  combination: CheckedCombination,
): Promise<CheckFailure | undefined> {
  const { job, task: liveTask } = runner.context;
  const { tree, destinationTree, changes, deferredAttempts, isFinal, needsFreshRun } = combination;
  const [firstChange] = changes;
  const tasks = changes.flatMap(({ attempt }) => job.tasks.get(attempt) ?? []);
  const nestedTasks = tasks.flatMap((task) =>
    listNestedTasks(job, task).filter(
      (nested) =>
        isWorkStanding(job, nested) &&
        nested.worktree?.into === task.worktree?.key &&
        nested.worktree?.state === "merged",
    ),
  );
  const subjects = changes.flatMap(({ attempt, ...edit }) => {
    const task = job.tasks.get(attempt);
    const hasCheck = readTaskChecks(task).some((ownCheck) => getCheckId(ownCheck) === getCheckId(check));
    const canGoBack = deferredAttempts.includes(attempt) && task?.model !== undefined;
    return hasCheck ? { taskId: attempt, edit, needsProof: !task?.evidence?.isCompared, canGoBack } : [];
  });
  let hasEditedFiles = false;
  const target: CheckTarget = {
    ...{ tree, subjects, isFinal },
    base: { tree: destinationTree, sourceKey: firstChange?.destination.into, branch: firstChange?.destination.branch },
    earlierBaseTree: firstChange?.base,
    declarations: [...tasks, ...nestedTasks].flatMap(readTaskChecks).flatMap(({ declarations = [] }) => declarations),
    earlierTests: nestedTasks.flatMap(({ evidence }) =>
      evidence ? [...evidence.addedTests, ...evidence.fixedTests] : [],
    ),
    confirmedFailures: new Set(),
    cleanCopyFailures: new Set(),
    maskSecrets: (text) => liveTask?.job.secrets.mask(text) ?? text,
    async run(command, isRepeat) {
      const earlierRun = isRepeat || needsFreshRun ? undefined : await runner.findRun(command, tree);
      if (earlierRun && !earlierRun.failure) return earlierRun;
      const run = await runner.run(command, directory, { role: "verify", tree });
      hasEditedFiles ||= run.hasEditedFiles === true;
      return run;
    },
  };
  const verdict = await runCheck(runner, check, target);
  if ("cause" in verdict) return verdict;
  // A check that formats, or updates snapshots, has to run in each change's own worktree for its edits to land.
  if (hasEditedFiles && deferredAttempts.length > 0 && !("project" in check))
    return { cause: "verify edits files.", feedback: "", returnedAttempts: deferredAttempts };
  for (const [index, { taskId, needsProof }] of subjects.entries()) {
    const { passedTestCount, knownFailures = [], flakyTests = [] } = verdict[index] ?? {};
    const evidence = (needsProof && verdict[index]) || createEvidence({ passedTestCount, knownFailures, flakyTests });
    const data = combineEvidence([job.tasks.get(taskId)?.evidence ?? [], evidence].flat());
    const batchTree = deferredAttempts.includes(taskId) ? tree : undefined;
    liveTask?.job.record({ type: "task.proved", task: taskId, data: { ...data, batchTree } });
  }
  return undefined;
}
