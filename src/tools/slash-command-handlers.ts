// The handlers of the slash commands. The user typed the command, so unlike a model's tool call it may answer questions
// on the user's behalf.

import { prepareGardenPrompt } from "../actions/prompts";
import type { App } from "../app/app";
import { stripControlCharacters, toSingleLine, truncateLines } from "../base/text";
import { UserError } from "../base/user-error";
import { setPreset } from "../config/preset";
import type { Variable } from "../formats/schemas/fields";
import { getValueAtPath } from "../formats/value";
import { findRestVariableName, parseArgumentText } from "../formats/variables/arguments";
import { bindVariables, excludeInternalVariables } from "../formats/variables/binding";
import type { PromptReply } from "../hosts/host";
import type { SlashCommandResult } from "../hosts/plugin";
import type { Caller } from "../jobs/caller";
import { formatUserReport, REPORT_SHOWN_NOTE } from "../jobs/user-report";
import { requireLibraryEntry } from "../library/library";
import { describeAnswer, submitAnswer } from "../operations/answer";
import { describeLibrary, renderLibraryPrompt } from "../operations/browse";
import { cancelForUser } from "../operations/cancel";
import { describeChangeActionResult, getChangeDiff, performChangeAction } from "../operations/changes";
import { handleLaunchRequest } from "../operations/launch/request";
import { startRun } from "../operations/start-run";
import { describeSessionJobs, requireVisibleJobOrTask } from "../tasks/lookup";
import { respondWithJob } from "../tasks/results";
import { MissingVariablesError, prepareRun, type RunRequest } from "../workflow/launch/prepare";
import { planWorkflow } from "../workflow/planning/plan";

/** The diff is limited because a note stays in the session's transcript. */
const MAX_DIFF_LINES = 200;

const USAGE = `/opun run NAME [value | name=value]…      start a workflow
/opun prompt NAME [value | name=value]…   send a prompt from the garden
/opun list [words]                        search the library
/opun status                              this session's tasks and runs
/opun cancel ID
/opun resume ID [STEP]                    go on with a run, or run it again from a step
/opun approve ID [text]                   answer what is waiting
/opun reject ID [text]
/opun diff | apply | discard | revert ID  for isolated work
/opun preset NAME`;

/**
 * Handles the `/opun` slash command: dispatches on the first word of `text`, and returns the usage text for an unknown
 * or incomplete subcommand.
 */
export async function handleOpunCommand(app: App, caller: Caller, text: string): Promise<SlashCommandResult> {
  const [, verb = "", quotedSubject, bareSubject = "", rest = ""] =
    /^\s*(\S*)\s*(?:"([^"]*)"|(\S*))\s*(.*)$/s.exec(text) ?? [];
  const subject = quotedSubject ?? bareSubject;
  const action = verb.toLowerCase();
  switch (action) {
    case "list":
      return {
        note: stripControlCharacters(
          describeLibrary((await app.loadSnapshot()).library, { text: `${subject} ${rest}` }),
        ),
      };
    case "status":
      return { note: describeSessionJobs(app, caller.session) };
  }
  if (!subject) return { note: USAGE };
  switch (action) {
    case "run":
      return handleWorkflowCommand(app, caller, subject, rest);
    case "prompt":
      return handlePromptCommand(app, caller, subject, rest);
    case "resume":
      return startRunFromCommand(app, caller, {
        resume: subject,
        fromStep: rest.replace(/^(--)?from[-_]step[ =]/, "").trim() || undefined,
      });
    case "approve":
      return handleAnswerCommand(app, caller, subject, { allow: true, text: rest.trim() || undefined });
    case "reject":
      return handleAnswerCommand(app, caller, subject, { allow: false, text: rest.trim() || undefined });
    case "cancel":
      return { note: await cancelForUser(app, requireVisibleJobOrTask(app, caller, subject)) };
    case "diff":
      return handleDiffCommand(app, caller, subject);
    case "apply":
    case "discard":
    case "revert":
      return {
        note: describeChangeActionResult(
          await performChangeAction(app, action, requireVisibleJobOrTask(app, caller, subject)),
        ),
      };
    case "preset":
      return {
        note: `The next task uses the preset ${toSingleLine(subject)}, set in ${setPreset(app.directories, subject)}.`,
      };
    case "request":
      return { note: await handleLaunchRequest(app, caller, subject) };
    default:
      return { note: USAGE };
  }
}

/**
 * Handles a workflow's slash command: starts the workflow `name` with variables parsed from `text`. If required
 * variables are missing and the user is present, returns a prompt that makes the model ask for them.
 */
export async function handleWorkflowCommand(
  app: App,
  caller: Caller,
  name: string,
  text: string,
): Promise<SlashCommandResult> {
  const { library } = await app.loadSnapshot();
  const workflow = requireLibraryEntry(library, "workflow", name).value;
  const { variables } = planWorkflow(workflow, library);
  const { values, rest } = parseArgumentText(text, getPublicVariableNames(variables), findRestVariableName(variables));
  if (rest) throw new UserError(`The workflow "${workflow.name}" has no variable for "${toSingleLine(rest)}".`);
  return startRunFromCommand(app, caller, { name: workflow.name, variables: values }).catch((error) => {
    if (!(error instanceof MissingVariablesError) || !caller.attended) throw error;
    const toolCall = `workflow_run ${JSON.stringify({ name: workflow.name, variables: values })}`;
    return createMissingValuesPrompt(
      error.variables,
      `Then add my answers to the variables of this call, and make it: ${toolCall}`,
    );
  });
}

/**
 * Handles a prompt's slash command: renders the library prompt `name` with variables parsed from `text`, for sending to
 * the model. If required variables are missing and the user is present, returns a prompt that makes the model ask for
 * them.
 */
export async function handlePromptCommand(
  app: App,
  caller: Caller,
  name: string,
  text: string,
): Promise<SlashCommandResult> {
  const { library } = await app.loadSnapshot();
  const { variables } = prepareGardenPrompt(library, name);
  const { values, rest } = parseArgumentText(text, getPublicVariableNames(variables), findRestVariableName(variables));
  const { missing } = bindVariables(variables, (variableName) => getValueAtPath(values, [variableName]));
  if (missing.length > 0 && caller.attended) {
    const toolCall = `opun_library ${JSON.stringify({ kind: "prompt", name, variables: values })}`;
    return createMissingValuesPrompt(
      missing,
      `Then add my answers to the variables of this call, and do what its result says: ${toolCall}`,
    );
  }
  return { prompt: [await renderLibraryPrompt(app, caller, library, name, values), rest].filter(Boolean).join("\n\n") };
}

async function startRunFromCommand(app: App, caller: Caller, request: RunRequest): Promise<SlashCommandResult> {
  const prepared = await prepareRun(app, { ...caller, isSlashCommand: true }, request);
  const job = startRun(prepared, request);
  // A headless OpenCode process exits when its command returns, so the command waits for the run.
  if (!caller.attended || !caller.background) {
    const { text } = await respondWithJob(app, job, caller, true);
    return { note: formatUserReport(job.state), context: `${text}\n${REPORT_SHOWN_NOTE}` };
  }
  // The job's title already has the value of the variable with `rest`.
  const variableLabels = Object.entries(request.variables ?? {})
    .filter(([name]) => name !== findRestVariableName(prepared.plan.variables))
    .map(([name, value]) => ` ${name}=${toSingleLine(JSON.stringify(value), 60)}`);
  return {
    note: [prepared.resumed?.summary, `Started ${job.id}: ${toSingleLine(job.state.title)}${variableLabels.join("")}`]
      .filter(Boolean)
      .join("\n"),
  };
}

async function handleAnswerCommand(
  app: App,
  caller: Caller,
  id: string,
  reply: PromptReply,
): Promise<SlashCommandResult> {
  const result = await submitAnswer(app, requireVisibleJobOrTask(app, caller, id), reply);
  return "resume" in result ? startRunFromCommand(app, caller, result) : { note: describeAnswer(result) };
}

async function handleDiffCommand(app: App, caller: Caller, id: string): Promise<SlashCommandResult> {
  const lines = stripControlCharacters(
    (await getChangeDiff(app, requireVisibleJobOrTask(app, caller, id))).maskedDiff,
  ).split("\n");
  const advice = ` lines. /tasks shows them all, and so does: opun runs diff ${id}`;
  return { note: truncateLines(lines, MAX_DIFF_LINES, advice).join("\n") };
}

function getPublicVariableNames(variables: Variable[]): string[] {
  return excludeInternalVariables(variables).map(({ name }) => name);
}

function createMissingValuesPrompt(missing: Variable[], followUpInstruction: string): SlashCommandResult {
  const lines = missing.map(({ name, description, enum: choices }) =>
    [`- ${name}`, description && `: ${toSingleLine(description, 300)}`, choices && ` (${choices.join(", ")})`]
      .filter(Boolean)
      .join(""),
  );
  return { prompt: ["Ask me for these values; do not guess them.", ...lines, followUpInstruction].join("\n") };
}
