// Converts a real run into an offline test. The answers come from the journal, and the prompts from a replay of those
// answers.

import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Environment } from "../base/environment";
import { isInside, toPortableRelativePath } from "../base/paths";
import { toSingleLine, truncateLines } from "../base/text";
import { UserError } from "../base/user-error";
import type { AppDirectories } from "../config/directories";
import { mapFreeText } from "../engine/free-text";
import type { Job } from "../engine/job";
import type { Run } from "../engine/run";
import { buildStepTree, flattenStepTree, type StepView } from "../engine/run-view";
import { getFileNameProblem } from "../formats/file-name";
import { SecretMasker } from "../jobs/secret-masker";
import { findLibraryEntry } from "../library/library";
import { loadLibrary } from "../library/load";
import { readMaskedText } from "../store/outputs";
import { readMaskedData } from "../store/result-data";
import { computeDigest } from "../workflow/digest";
import { readStepDiff } from "../workflow/outputs/changes";
import { collectPlans, type WorkflowPlan } from "../workflow/planning/plan";
import { type OfflineSetup, planOfflineWorkflow } from "./offline";
import { createPortableTextConverter, replaceSecretsWithPlaceholders, StepNames } from "./portable-names";
import { replayWorkflow, type ScriptedAnswer, toTestStepState } from "./replay";
import { getTestsDirectory, type TestStep, writeTestFile } from "./test-file";

export interface SaveTestOptions {
  /** Defaults to the workflow's name. */
  name?: string;
  /** Environment values for the test, for a workflow whose path depends on them. */
  env?: Record<string, string>;
  force?: boolean;
}

/**
 * Writes an offline test that reproduces the run `job`, and returns the file's path. Throws if the current workflow
 * would not take the same path again.
 */
export async function saveRunAsTest(
  directories: AppDirectories,
  env: Environment,
  job: Job,
  options: SaveTestOptions = {},
): Promise<string> {
  const { id, run, outcome } = job;
  if (!run) throw new UserError(`${id} is not a workflow run.`);
  if (outcome?.state !== "completed" && outcome?.state !== "failed")
    throw new UserError(`${id} is ${outcome?.state ?? "still running"}. Save a run that has completed or failed.`);
  const file = resolveNewTestPath(directories, options.name ?? run.workflow, options.force);
  // A journal of format 1 may hold credentials.
  const secrets = new SecretMasker(env, run.variables);
  const toPortable = createPortableTextConverter(directories, job);
  const makePortable = <T>(data: T): T =>
    mapFreeText({ data }, (text) => toPortable(replaceSecretsWithPlaceholders(secrets, text))).data;
  const variables = omitIfEmpty(makePortable(secrets.maskVariables(run.variables)));
  const source = { ...(await getTestSource(directories, id, run)), variables };
  const { plan } = await planOfflineWorkflow(directories, source);
  const setup = { ...source, env: omitIfEmpty({ ...createEnvPlaceholders(plan, env), ...options.env }) };
  const keepsDiffs = isDiffUsed(plan);

  const positions = StepNames.fromItemIndexes(job);
  const views = flattenStepTree(buildStepTree(job));
  // Which steps a failure blocks depends on which had ended before it.
  if (views.some(({ state }) => state === "blocked" || state === "pending"))
    views.sort((a, b) => (a.step.endedAt ?? Number.MAX_VALUE) - (b.step.endedAt ?? Number.MAX_VALUE));
  const recordedSteps = new Map(
    views.map((view, rank) => [
      positions.getName(view.step.key),
      { view, rank, scriptedAnswer: makePortable(toScriptedAnswer(view, keepsDiffs)) },
    ]),
  );
  const { steps, outcome: replayOutcome } = await replayWorkflow(directories, setup, ({ position }) =>
    recordedSteps.get(position),
  );

  const replayedSteps = new Map(steps.map((step) => [step.position, step]));
  const mismatches = [...new Set([...recordedSteps.keys(), ...replayedSteps.keys()])].flatMap((position) => {
    const [{ view } = {}, replayedStep] = [recordedSteps.get(position), replayedSteps.get(position)];
    const [recordedState, state] = [view ? toTestStepState(view) : "not run", replayedStep?.state ?? "not run"];
    const name = replayedStep?.name ?? position;
    if (recordedState !== state)
      return `- ${name} was ${recordedState}, and would be ${state}. ${toSingleLine(replayedStep?.reason ?? "", 300)}`.trimEnd();
    return replayedStep?.definition && replayedStep.definition !== view?.step.definition
      ? `- ${name} has been edited since.`
      : [];
  });
  if (replayOutcome !== outcome.state) mismatches.push(`- The run ${outcome.state}, and would be ${replayOutcome}.`);
  if (mismatches.length > 0) {
    const fix = "Run the workflow again and save that. If the path depends on the environment, add --env NAME=value.";
    throw new UserError(
      [`A replay of ${id} differs from the recorded run:`, ...truncateLines(mismatches), fix].join("\n"),
    );
  }
  const testSteps = [...recordedSteps].flatMap(([position, { scriptedAnswer }]): TestStep[] => {
    const step = replayedSteps.get(position);
    if (!step) return [];
    const data =
      computeDigest(step.extractedData) === computeDigest(scriptedAnswer.data) ? undefined : scriptedAnswer.data;
    const { approved, reply } = scriptedAnswer;
    return [
      {
        step: step.name,
        state: step.state,
        ...step.rendered,
        ...(step.definition ? { ...scriptedAnswer, data } : { approved, reply }),
      },
    ];
  });
  writeTestFile(file, { ...setup, outcome: outcome.state, steps: testSteps });
  return file;
}

function resolveNewTestPath(directories: AppDirectories, requestedName: string, force?: boolean): string {
  const name = requestedName.replace(/\.ya?ml$/i, "");
  const problem = getFileNameProblem(name);
  if (problem) throw new UserError(`A test cannot be named "${toSingleLine(name)}": ${problem}. Give another name.`);
  const file = join(getTestsDirectory(directories), `${name}.yaml`);
  if (existsSync(file) && !force) throw new UserError(`${file} exists. Give another name, or --force to replace it.`);
  return file;
}

async function getTestSource(
  directories: AppDirectories,
  id: string,
  { workflow, source }: Run,
): Promise<OfflineSetup> {
  if (!("file" in source))
    throw new UserError(
      `${id} ran inline steps. Keep them with "opun runs save", run that workflow, and save its run.`,
    );
  if (findLibraryEntry(await loadLibrary(directories), "workflow", workflow)?.file === source.file) return { workflow };
  if (isInside(directories.project, source.file))
    return { workflow, file: toPortableRelativePath(directories.project, source.file) };
  throw new UserError(
    `${source.file} is outside the project and its library. Add it with "opun add", and run it by name.`,
  );
}

/** Returns a placeholder for each environment variable that the workflow reads and that is set or required. */
function createEnvPlaceholders(plan: WorkflowPlan, env: Environment): Record<string, string> {
  const usedVariables = collectPlans(plan).flatMap((innerPlan) =>
    innerPlan.env.filter(({ name, required }) => required || env[name]),
  );
  return Object.fromEntries(usedVariables.map(({ name }) => [name, `<env.${name}>`]));
}

/**
 * A diff can be long, so a test includes diffs only if the workflow reads one. The judge of a `pick` reads those of its
 * candidates.
 */
function isDiffUsed(plan: WorkflowPlan): boolean {
  const steps = collectPlans(plan).flatMap((innerPlan) => innerPlan.steps);
  return steps.some(({ spec }) => spec.pick !== undefined || /\.diff\b/.test(JSON.stringify(spec)));
}

/** Returns the step's last result. Earlier attempts are omitted, because they do not change the path. */
function toScriptedAnswer({ step: { kind, result, approval }, state }: StepView, keepsDiff: boolean): ScriptedAnswer {
  if (!result || state === "skipped" || state === "blocked") return {};
  if (approval?.granted === false) return { approved: false, reply: approval.text };
  const answer = readMaskedText(result) || undefined;
  const approvalFields = approval && {
    approved: true,
    reply: approval.text === "Approved." ? undefined : approval.text,
  };
  const { changes } = result;
  const changeFields = changes && {
    files: changes.files,
    diff: (keepsDiff && readStepDiff(changes)) || undefined,
    branch: changes.branches[0],
  };
  if (result.state === "completed") return { ...approvalFields, answer, data: readMaskedData(result), ...changeFields };
  const output = kind === "shell" ? { answer, exit_code: result.exitCode, data: readMaskedData(result) } : {};
  return { ...approvalFields, ...output, fail: result.cause ?? "It failed." };
}

function omitIfEmpty<T extends object>(map: T): T | undefined {
  return Object.keys(map).length > 0 ? map : undefined;
}
