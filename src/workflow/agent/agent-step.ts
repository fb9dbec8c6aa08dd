// Runs an agent step: renders its prompt, then sends follow-up turns until the answer passes validation.

import { existsSync, readFileSync } from "node:fs";
import { basename, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import type { AttachmentContext } from "../../actions/attachments";
import { getCallerAccess } from "../../actions/permissions/access";
import { type PreparedPrompt, renderPrompt } from "../../actions/prompts";
import { ignoreErrorCode } from "../../base/system-error";
import type { Output } from "../../engine/output";
import type { StepResult } from "../../engine/run";
import type { Outcome, Task } from "../../engine/task";
import { extractJson } from "../../formats/schemas/json-schema";
import type { TemplateContext } from "../../formats/templates/template";
import type { ToolUse } from "../../hosts/host";
import type { LiveTask } from "../../jobs/live-task";
import { readRawText } from "../../store/outputs";
import type { AgentTaskRequest } from "../../tasks/agent-task";
import type { CheckFailure } from "../../tasks/checks/check";
import { repairUntilValid } from "../../tasks/checks/repair-loop";
import { prependWorktreeUpdate } from "../../tasks/continuation";
import { renderBuiltInPrompt } from "../../tasks/prompt-template";
import { getStepState, listDeniedCommands, type StepInstance, type StepPrompt, type TemplateValues } from "../context";
import { renderMaxRunCost } from "../effects/run-budget";
import { converseWithUser, createPermissionPrompter } from "../effects/user-prompts";
import { getVerifier, renderChecks } from "../effects/verify";
import { type OutputFile, saveOutput } from "../outputs/output-files";
import { createTemplateSources, getExplicitOutputPath } from "../outputs/template-values";
import type { PlanStep } from "../planning/plan";
import type { AgentRole } from "../planning/roles";
import batchAlonePrompt from "../prompts/batch-alone.md" with { type: "text" };
import continuePrompt from "../prompts/continue.md" with { type: "text" };
import escalatePrompt from "../prompts/escalate.md" with { type: "text" };
import outputPrompt from "../prompts/output.md" with { type: "text" };
import repairPrompt from "../prompts/repair.md" with { type: "text" };
import revisePrompt from "../prompts/revise.md" with { type: "text" };
import schemaPrompt from "../prompts/schema.md" with { type: "text" };
import type { AccessServices, AgentServices, CommandServices } from "../services";
import { appendVerifyNote, buildSystemNotes, isOwnResultVerified } from "./agent-notes";
import { createSiblingLookup, getSharedPrefix } from "./shared-prefix";
import { renderSkillsPreamble } from "./skills";
import { getItemFileNames, loadStepAttachments } from "./step-attachments";

export interface AgentAttempt {
  role: AgentRole;
  prompt: StepPrompt;
  outputFile: OutputFile;
  /** The earlier attempt whose session this attempt continues. */
  previousTask?: Task;
  /** The answer of `previousTask` or of a batch. If set, only validation remains. */
  previousAnswer?: StepResult;
  /** A batch's session has worked on the item. */
  wasBatched?: boolean;
  /** The failure cause of the model that this attempt escalates from. */
  escalationCause?: string;
  /** Why the step's finished work did not land. */
  feedback?: string;
  onTool?(use: ToolUse): unknown;
}

/** Returns the permissions and base directories with which a step's prompt reads files in `directory`. */
export function createAttachmentContext(
  services: AccessServices,
  instance: StepInstance,
  directory: string,
  task?: LiveTask,
): AttachmentContext {
  const { caller } = instance.scope.run;
  return {
    access: {
      ...getCallerAccess(services, caller, directory),
      ask: createPermissionPrompter(services.manager, instance, task),
    },
    directory,
    home: services.directories.home,
  };
}

/** Renders an agent step's prompt with its skills and output instructions, and collects the files to attach. */
export async function renderStepPrompt(
  instance: StepInstance<TemplateValues>,
  prompt: PreparedPrompt,
  attachmentContext: AttachmentContext,
  adaptSources = (sources: TemplateContext): TemplateContext => sources,
): Promise<StepPrompt> {
  const attachedOutputs = new Map<string, Output>();
  const sources = createTemplateSources(instance, "prompt", (file, output) => attachedOutputs.set(file, output));
  const siblingLookup = createSiblingLookup(instance);
  const { text, masked, files, segments, sharedPrefix } = await renderPrompt(prompt, {
    ...adaptSources(sources),
    ...attachmentContext,
    siblingLookup,
  });
  const attachments = await loadStepAttachments(instance, attachmentContext);
  const attachmentPaths = attachments.flatMap(({ url }) => (url.startsWith("file:") ? fileURLToPath(url) : []));
  const outputPath = getExplicitOutputPath(instance);
  const notes = [
    instance.promptSuffix,
    outputPath && renderBuiltInPrompt(outputPrompt, { path: outputPath }),
    formatSchemaNote(instance.step),
  ];
  const skills = await renderSkillsPreamble(instance.step.skills, attachmentContext);
  const withNotes = (body: string): string => [skills + body.trimEnd(), ...notes.filter(Boolean)].join("\n\n");
  return {
    text: withNotes(text),
    masked: withNotes(masked),
    segments: [skills, ...segments, ...notes.flatMap((note) => (note ? `\n\n${note}` : []))],
    attachedOutputs,
    attachments,
    readPaths: [...files, ...attachmentPaths],
    sharedPrefix: siblingLookup && getSharedPrefix(skills + sharedPrefix, skills + text),
    expectedFiles: getItemFileNames(instance.locals.item, text).filter(
      (name) => !files.includes(resolve(attachmentContext.directory, name)),
    ),
  };
}

function formatSchemaNote({ spec: { output_schema: schema } }: PlanStep): string | undefined {
  return schema && renderBuiltInPrompt(schemaPrompt, { schema: JSON.stringify(schema) });
}

/** Returns the agent, settings and attachments with which a step's prompt is sent from the directory of `task`. */
export async function buildAgentRequest(
  services: AccessServices,
  instance: StepInstance,
  task: LiveTask,
  { role, prompt }: Pick<AgentAttempt, "role" | "prompt">,
): Promise<Omit<AgentTaskRequest, "prompt">> {
  const { settings } = instance.step.spec;
  for (const [file, output] of prompt.attachedOutputs) if (!existsSync(file)) saveOutput(file, output);
  const outputAttachments = [...prompt.attachedOutputs.keys()].map((file) => ({
    name: basename(file),
    url: pathToFileURL(file).href,
  }));
  const { directory } = task;
  // In a worktree, attach the worktree's copies of the files, which are the ones that the agent edits.
  const attachments =
    directory === instance.scope.directory
      ? prompt.attachments
      : await loadStepAttachments(instance, createAttachmentContext(services, instance, directory, task));
  return {
    agent: { ...role.agent, rules: [...role.agent.rules, ...instance.step.skills.flatMap(({ rules }) => rules)] },
    models: role.models,
    files: [...outputAttachments, ...attachments],
    expectedFiles: prompt.expectedFiles,
    sharedPromptPrefix: prompt.sharedPrefix,
    isNonInteractive: "item" in instance.locals && !settings.interactive,
    system: buildSystemNotes(instance.step.spec, role.agent.name, instance.scope.run.caller.attended),
    temperature: settings.temperature,
    maxTokens: settings.max_tokens,
    qualityMode: settings.quality_mode,
    tools: settings.tools,
    mcpServers: settings.mcp_servers,
    deniedCommands: listDeniedCommands(instance.scope),
    isAnswerParsed: isAnswerParsed(instance),
    budgets: [...instance.scope.limits.budgets, { cost: renderMaxRunCost(instance) }],
  };
}

/**
 * Runs one attempt of an agent step in `task`, including the conversation with the user and the repair turns for
 * `verify` and `output_schema`.
 */
export async function runAgentAttempt(
  services: AgentServices,
  instance: StepInstance,
  task: LiveTask,
  attempt: AgentAttempt,
): Promise<StepResult> {
  const { previousTask, previousAnswer, feedback } = attempt;
  const { settings } = instance.step.spec;
  if (previousTask?.session) {
    // Transfer the session to this task now, because the task may end without another turn.
    const { session, model = "", cli } = previousTask;
    task.job.record({ type: "task.session", task: task.id, session, model, cli });
  }
  const request = await buildAgentRequest(services, instance, task, attempt);
  const message = buildOpeningMessage(services, instance, attempt);
  let reviewedResult: StepResult | undefined;
  const outcome = await services.runAgentTask(task, {
    ...request,
    ...message,
    prompt: prependWorktreeUpdate(message.prompt, previousTask?.worktree, task.state?.worktree),
    existingAnswer: previousAnswer && { state: previousAnswer.state, text: readRawText(previousAnswer) },
    // A session that receives feedback already has the attachments.
    files: feedback !== undefined && previousTask ? [] : request.files,
    previousTask,
    onTool: attempt.onTool,
    async review(firstOutcome, sendMessage) {
      const acceptedOutcome =
        settings.interactive && !previousAnswer && feedback === undefined
          ? await converseWithUser(instance, task, firstOutcome, sendMessage)
          : firstOutcome;
      reviewedResult = await retryUntilValid(services, instance, task, attempt, acceptedOutcome, sendMessage);
      return reviewedResult;
    },
  });
  return reviewedResult ?? outcome;
}

/**
 * Returns the attempt's first message. A continued session receives the full prompt too, because a crash may have
 * preceded the host's storing it.
 */
function buildOpeningMessage(
  services: AccessServices,
  instance: StepInstance,
  { prompt, previousTask, escalationCause, outputFile, feedback, wasBatched }: AgentAttempt,
): Pick<AgentTaskRequest, "prompt" | "answerFormat"> {
  const answerFormat = formatSchemaNote(instance.step);
  const toMessage = (...paragraphs: (string | false | undefined)[]) => ({
    prompt: paragraphs.filter(Boolean).join("\n\n"),
    answerFormat,
  });
  const taskText =
    answerFormat && prompt.text.endsWith(answerFormat)
      ? prompt.text.slice(0, -answerFormat.length).trimEnd()
      : prompt.text;
  const fullPrompt = appendVerifyNote(services, instance, taskText);
  const batchNote = wasBatched && batchAlonePrompt.trim();
  if (feedback !== undefined) return previousTask ? { prompt: feedback } : toMessage(fullPrompt, batchNote, feedback);
  const note = getStepState(instance)?.note;
  if (note !== undefined) {
    const revision = renderBuiltInPrompt(revisePrompt, { note });
    if (previousTask) return { prompt: revision };
    // A new session has not seen the rejected answer, which is still in the output file.
    const answer = ignoreErrorCode("ENOENT", () => readFileSync(outputFile.path, "utf8")) ?? "";
    const editsNote = "Any edits that you made for that answer are in the files already.";
    return toMessage(fullPrompt, `<your_answer>\n${answer}\n</your_answer>`, `${editsNote} ${revision}`);
  }
  if (escalationCause !== undefined)
    return toMessage(fullPrompt, renderBuiltInPrompt(escalatePrompt, { cause: escalationCause }));
  if (!previousTask) return toMessage(fullPrompt, batchNote);
  const cause = previousTask.outcome?.cause;
  return toMessage(renderBuiltInPrompt(continuePrompt, { cause: cause ?? "" }), fullPrompt);
}

/**
 * Whether a program may parse the step's answer. Only a model reads it if just prompts and approvals use it, or if it
 * is the result of steps that a model planned.
 */
function isAnswerParsed({ scope, step }: StepInstance): boolean {
  if (step.spec.output_schema || step.spec.output) return true;
  const uses = scope.plan.usesByName.get(step.id);
  return uses ? uses.some(({ key }) => key !== "prompt" && key !== "approve") : !scope.isInline;
}

function retryUntilValid(
  services: CommandServices,
  instance: StepInstance,
  task: LiveTask,
  attempt: AgentAttempt,
  firstOutcome: Outcome,
  sendMessage: (text: string) => Promise<Outcome>,
): Promise<StepResult> {
  const { spec, verify } = instance.step;
  const { previousAnswer, previousTask, feedback } = attempt;
  const recordAnswer = (result?: StepResult): void => {
    if (verify) instance.scope.run.job.record({ type: "step.answered", step: instance.key, result });
  };
  let notice = previousAnswer && previousTask ? feedback : undefined;
  return repairUntilValid(task, firstOutcome, {
    maxAttempts: spec.max_attempts,
    isFirstAnswerFree: previousAnswer !== undefined && notice === undefined,
    stopsWhenStuck: spec.settings.stop_when_stuck,
    validate(outcome) {
      recordAnswer(outcome);
      return validateAnswer(services, instance, task, attempt, outcome.text);
    },
    sendFeedback(text) {
      recordAnswer(undefined);
      const message = (notice ?? "") + text;
      notice = undefined;
      return sendMessage(message);
    },
  });
}

async function validateAnswer(
  services: CommandServices,
  instance: StepInstance,
  task: LiveTask,
  { outputFile, role }: AgentAttempt,
  answer: string,
): Promise<StepResult | CheckFailure> {
  const { verify, spec } = instance.step;
  const schema = spec.output_schema ?? (role.agent.answersInJson ? {} : undefined);
  const parsedAnswer = schema && extractJson(answer, schema);
  const parsedFile =
    schema && parsedAnswer?.ok === false && parsedAnswer.isAbsent
      ? extractJson(readRawText(outputFile.readIfWritten() ?? { text: answer }), schema)
      : undefined;
  const extraction = parsedFile?.ok ? parsedFile : parsedAnswer;
  if (extraction && !extraction.ok) {
    const fault = `the answer does not fit output_schema: ${extraction.problems.join("; ")}`;
    return { cause: fault, feedback: renderBuiltInPrompt(repairPrompt, { problems: extraction.problems.join("\n") }) };
  }
  const text = extraction && typeof extraction.value !== "string" ? JSON.stringify(extraction.value, null, 2) : answer;
  const result: StepResult = { state: "completed", text, data: extraction?.value };
  if (!verify) return result;
  const needsOutputFile = spec.output || isOwnResultVerified(instance.step);
  const ownResult = needsOutputFile ? { ...result, ...outputFile.finalize(result), file: outputFile.path } : undefined;
  const checks = renderChecks(services, { ...instance, ownResult });
  return (await getVerifier(services, instance, task).verify(checks, answer)) ?? result;
}
