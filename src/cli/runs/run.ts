// `opun run`, `opun refactor` and `opun runs resume`

import { cpSync, existsSync } from "node:fs";
import { resolve } from "node:path";
import { detectVariableValues } from "../../actions/test-command";
import { toSingleLine } from "../../base/text";
import { UserError } from "../../base/user-error";
import type { AppDirectories } from "../../config/directories";
import type { Job } from "../../engine/job";
import { buildStepTree, flattenStepTree } from "../../engine/run-view";
import { isError } from "../../formats/diagnostic";
import { formatRunSummary } from "../../jobs/run-summary";
import { createDiagnosticsError } from "../../library/library";
import { loadLibrary } from "../../library/load";
import { JobStore } from "../../store/job-store";
import type { RunRequest } from "../../workflow/launch/prepare";
import { planWorkflow } from "../../workflow/planning/plan";
import { type RunOptions, rejectAmbiguousFlags, separateVariableFlags, toRunRequest } from "../arguments/run-options";
import { selectWorkflow } from "../arguments/select-item";
import { getJobDirectories, selectJobOrTask } from "../arguments/select-job";
import {
  type ParsedArguments,
  parseAssignmentList,
  parseVariableArguments,
  promptForMissingValues,
  resolveArgumentValues,
} from "../arguments/variables";
import { runInForeground, withLauncher } from "../terminal/foreground";
import { printOutput } from "../terminal/print-output";
import { getCurrentDirectories, printJson, printStderr, printStdout, UsageError } from "../terminal/terminal";
import { toJobJson } from "./job-json";
import { formatNextSteps } from "./next-steps";

/**
 * Implements `opun run`: starts the workflow that `words` names, with the remaining words as variables. With
 * `--resume`, resumes that run instead.
 */
export async function runWorkflowCommand(words: string[], options: RunOptions): Promise<void> {
  const { positional, namedValues } = parseVariableArguments(words);
  if (options.resume === undefined)
    await startWorkflowRun(positional[0], { positional: positional.slice(1), namedValues }, options);
  else await resumeWorkflowRun(options.resume, { positional, namedValues }, options);
}

/**
 * Implements `opun runs resume`: resumes the run whose id is the first of `words`, with the remaining words as changed
 * variables.
 */
export async function runResumeCommand(words: string[], options: RunOptions): Promise<void> {
  const { positional, namedValues } = parseVariableArguments(words);
  await resumeWorkflowRun(positional[0], { positional: positional.slice(1), namedValues }, options);
}

/**
 * Implements `opun refactor`: runs the workflow `options.workflow`, then copies its step outputs to `options.output` if
 * that is set.
 */
export async function runRefactorCommand(
  words: string[],
  options: RunOptions & { workflow: string; output?: string; enableMcp?: boolean; mcpPort?: string },
): Promise<void> {
  if (options.detach && options.output)
    throw new UsageError("--output cannot be combined with --detach, because it copies the files after the run ends.");
  if (options.enableMcp || options.mcpPort)
    printStderr('--enable-mcp and --mcp-port have no effect: steps always get your MCP servers. See "opun mcp serve".');
  const outputDirectory = (await startWorkflowRun(options.workflow, parseVariableArguments(words), options))?.run
    ?.outputFolder;
  if (
    !options.output ||
    !outputDirectory ||
    !existsSync(outputDirectory) ||
    resolve(options.output) === outputDirectory
  )
    return;
  cpSync(outputDirectory, options.output, { recursive: true });
  printStderr(`The outputs are in ${options.output}.`);
}

async function startWorkflowRun(
  nameOrPath: string | undefined,
  parsedArguments: ParsedArguments,
  options: RunOptions,
): Promise<Job | undefined> {
  const directories = getCurrentDirectories();
  const library = await loadLibrary(directories);
  const { workflow, file } = await selectWorkflow(library, nameOrPath);
  const plan = planWorkflow(workflow, library);
  const errors = plan.diagnostics.filter(isError);
  if (errors.length > 0) throw createDiagnosticsError(`The workflow "${workflow.name}" cannot start.`, errors);
  const variableNames = plan.variables.map(({ name }) => name);
  const { runOptions, variableValues } = separateVariableFlags(options, variableNames);
  const values = resolveArgumentValues(
    plan.variables,
    { ...parsedArguments, namedValues: [...parsedArguments.namedValues, ...variableValues] },
    options.var,
  );
  rejectAmbiguousFlags(variableNames, values, runOptions);
  const detectedEntries = Object.entries(detectVariableValues(plan.variables, directories));
  const variables = await promptForMissingValues(
    plan.variables,
    new Map([...detectedEntries, ...values]),
    options.interactive,
  );
  return executeRunRequest(directories, { ...(file ? { file } : { name: workflow.name }), variables }, runOptions);
}

async function resumeWorkflowRun(
  id: string | undefined,
  { positional, namedValues }: ParsedArguments,
  options: RunOptions,
): Promise<void> {
  // A completed run may contain failed steps. An explicitly named run is not filtered: the resume decides whether it
  // can continue.
  const isEligible = id === undefined && options.fromStep === undefined ? isResumable : undefined;
  const { job } = await selectJobOrTask(await JobStore.open(getCurrentDirectories().data), id, {
    runsOnly: true,
    isEligible,
  });
  if (!job.run)
    throw new UserError(`${job.id} is not a workflow run. Continue a task from the chat session that started it.`);
  const { workflow, source } = job.run;
  // Accept the command that started the run, repeated with --resume added.
  const matchesWorkflow = (word: string): boolean =>
    word === workflow || ("file" in source && resolve(word) === source.file);
  const extraArgument = positional.find((word) => !matchesWorkflow(word));
  if (extraArgument)
    throw new UsageError(
      `Unexpected argument "${toSingleLine(extraArgument)}": ${job.id} is a run of "${workflow}". ` +
        "When resuming, pass variables as --name=value.",
    );
  const pairs = (options.var ?? []).flatMap((pair) =>
    parseAssignmentList("--var", pair, (name) => Object.hasOwn(job.run?.variables ?? {}, name)),
  );
  // `--from-step` exists only for a resume, so here it is never a variable.
  const { fromStep, ...otherOptions } = options;
  const flags = separateVariableFlags(otherOptions, Object.keys(job.run.variables));
  const variables = Object.fromEntries([...pairs, ...namedValues, ...flags.variableValues]);
  await executeRunRequest(getJobDirectories(job), { resume: job.id, variables }, { ...flags.runOptions, fromStep });
}

function isResumable(job: Job): boolean {
  if (!job.outcome) return false;
  return (
    job.outcome.state !== "completed" || flattenStepTree(buildStepTree(job)).some(({ state }) => state === "failed")
  );
}

/**
 * Executes a run request as `options` specifies (dry run, detached or in the foreground) and prints the result. Returns
 * the job only for a foreground run.
 */
export async function executeRunRequest(
  directories: AppDirectories,
  baseRequest: RunRequest,
  options: RunOptions,
): Promise<Job | undefined> {
  const request = { ...baseRequest, ...toRunRequest(options) };
  if (options.dryRun) {
    const text = await withLauncher(directories, options.attach, (launcher) => launcher.dryRun(request));
    if (options.json) printJson({ dryRun: true, text });
    else printStdout(text);
    return undefined;
  }
  if (options.detach) {
    await (await import("./detach")).startDetachedRun(directories, { run: request }, options);
    return undefined;
  }
  const job = await runInForeground(directories, options.attach, { run: request });
  if (options.json) printJson(toJobJson(job));
  else if (job.outcome) await printOutput(job.outcome);
  // Piped output is exact, and may lack a final newline. Where both streams go to one log, the summary needs one.
  if (!options.json && !process.stdout.isTTY && /[^\n]$/.test(job.outcome?.text ?? "")) printStderr("");
  const nextSteps =
    formatNextSteps(job) || (!job.outcome && `${job.id} was interrupted. To go on: opun run --resume ${job.id}`);
  for (const text of [formatRunSummary(job, "user"), nextSteps]) if (text) printStderr(text);
  return job;
}
