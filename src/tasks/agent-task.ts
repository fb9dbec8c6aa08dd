// Runs an agent's task, whether a model or a workflow requested it.

import { extendRulesToWorktree, getCallerAccess, getCheckoutRoot } from "../actions/permissions/access";
import type { AccessContext } from "../actions/permissions/authorize";
import type { Agent, ModelSpecifier } from "../agents/agent";
import { STEP_AGENT } from "../agents/built-ins";
import { resolveModels } from "../agents/model-resolution";
import {
  buildChildSessionRules,
  buildUnusedToolDenyRules,
  buildUserToolRules,
  type ChildPermissionContext,
  evaluateDelegationPermission,
} from "../agents/permissions";
import type { App, SettingsSnapshot } from "../app/app";
import { UserError } from "../base/user-error";
import type { Job } from "../engine/job";
import type { Outcome, Task } from "../engine/task";
import type { Budget } from "../engine/usage";
import { getWorktreeChanges } from "../engine/worktree-changes";
import { formatModelRef, type ModelRef } from "../formats/model";
import { narrowRules, type PermissionRule } from "../formats/permissions/rules";
import { describeMissingCli, getUnsupportedSettings } from "../hosts/acp/clis";
import type { Attachment, ToolUse } from "../hosts/host";
import { createConfirmationRequest } from "../hosts/plugin";
import { formatMovedPrefix } from "../hosts/shared-prefix";
import { type Caller, getCallerEnv, getCallerRules } from "../jobs/caller";
import { formatUnappliedLine } from "../jobs/change-text";
import type { LiveTask } from "../jobs/live-task";
import { createMessageRecorder } from "./commit-message";
import { Conversation, type ConversationOptions } from "./conversation";
import { attachExpectedFiles } from "./expected-files";
import worktreePrompt from "./prompts/worktree.md" with { type: "text" };
import { getToolDenialReason } from "./tool-guard";
import { createTaskPathMapper } from "./worktree-path-mapper";

const QUALITY_MODES = new Map<string, string>([
  [
    "deep-think",
    "Think the problem through in depth, weigh alternatives and check your conclusions before you answer.",
  ],
  ["thorough", "Be thorough: cover every case, and verify each claim before you make it."],
  ["standard", "Balance care and speed."],
  ["quick", "Be quick: take the most direct route and answer briefly."],
  ["creative", "Be inventive: consider unusual options as well as the obvious one."],
]);

const ALLOW_ALL: PermissionRule = { action: "*", resource: "*", effect: "allow" };

type AgentOverrides = Pick<Agent, "temperature" | "maxTokens" | "qualityMode" | "tools" | "mcpServers">;

/** These settings override the agent's, except that allow-lists apply in addition to the agent's own. */
export interface AgentTaskRequest extends AgentOverrides, Pick<ConversationOptions, "isCompleteAnswer"> {
  agent: Agent;
  /** From `resolveAgentModels`. */
  models: ModelRef[];
  prompt: string;
  /** Says how the answer must end. It follows `prompt` and every note, since a model obeys the last such rule. */
  answerFormat?: string;
  /** Patterns of shell commands that the agent may not run. */
  deniedCommands?: string[];
  files?: Attachment[];
  /**
   * Names of files that the agent would read first. Those that it may read without a permission prompt are attached.
   */
  expectedFiles?: string[];
  /** The leading whole lines of `prompt` that sibling tasks share. */
  sharedPromptPrefix?: string;
  /** The task is one of many, which must not ask the user questions. */
  isNonInteractive?: boolean;
  /** See `ConversationOptions`. */
  isAnswerParsed?: boolean;
  /** The budgets of the enclosing workflows. */
  budgets?: Budget[];
  /** An earlier task whose session to continue. */
  previousTask?: Pick<Task, "session" | "cli">;
  /**
   * An answer that has already been given. It is passed to `review`. Without `previousTask`, it is another session's, and
   * `prompt` is sent only if a follow-up message is.
   */
  existingAnswer?: Outcome;
  system?: string;
  /**
   * Awaited before a tool runs, if the runner asks first, and called again once the tool has started. Never rejects.
   */
  onTool?(use: ToolUse): unknown;
  /** Receives the completed first answer, and may send follow-up messages in the same session. */
  review?(outcome: Outcome, sendMessage: (text: string) => Promise<Outcome>): Promise<Outcome>;
}

/**
 * Returns the models to try for `agent`, in order. A `specifier` with a model or provider replaces the agent's first
 * choice.
 */
export function resolveAgentModels(
  app: App,
  snapshot: SettingsSnapshot,
  caller: Caller,
  agent: Agent,
  specifier: ModelSpecifier = {},
): ModelRef[] {
  const { provider, model, variant } =
    specifier.model || specifier.provider ? specifier : { ...agent, variant: specifier.variant ?? agent.variant };
  return resolveModels(
    { provider, model, variant, fallback: agent.fallback },
    {
      catalog: snapshot.catalog,
      providers: snapshot.config.providers,
      tiers: snapshot.config.models,
      callerModel: caller.model,
      describeMissingCli: (name) => describeMissingCli(name, getCallerEnv(app, caller)),
      env: getCallerEnv(app, caller),
    },
  );
}

/**
 * Throws a `UserError` unless the config is valid and the `task` permission rules, or the user when prompted, allow
 * `caller` to start `agents`.
 */
export async function authorizeAgents(snapshot: SettingsSnapshot, caller: Caller, agents: Agent[]): Promise<void> {
  if (snapshot.config.blocked) throw new UserError(snapshot.config.blocked);
  for (const name of new Set(agents.map((agent) => agent.name))) {
    const effect = evaluateDelegationPermission(getCallerRules(caller), name);
    if (effect === "allow") continue;
    const detail = `Start the subagent ${name}`;
    if (effect === "ask" && (await caller.ask?.(createConfirmationRequest(detail)))) continue;
    throw new UserError(`The "task" permission does not let ${caller.agent} start ${name}. Do the work yourself.`);
  }
}

/**
 * Sends the request's prompt to its agent in a child session, applies any review, and returns the outcome. Closes the
 * session and releases the task's file locks afterwards.
 */
export async function runAgentTask(
  app: App,
  snapshot: SettingsSnapshot,
  task: LiveTask,
  request: AgentTaskRequest,
): Promise<Outcome> {
  const childContext = createChildContext(app, snapshot, task, request);
  const models = selectModelsWithinBudget(snapshot, task, request.models, [
    app.manager.getLimits(),
    ...(request.budgets ?? []),
  ]);
  const conversation = new Conversation(
    app,
    task,
    createConversationOptions(app, snapshot, task, { ...request, models }, childContext),
  );
  try {
    const pathMapper = createTaskPathMapper(app.directories, task);
    if (pathMapper) task.processes.getExtraEnvironment = (env) => pathMapper.getEnvironmentOverrides(env);
    task.processes.sandbox = pathMapper?.getSandboxPolicy();
    const recorder = await createMessageRecorder(app, task, request.isNonInteractive === true);
    const isRepair = request.previousTask === task.state;
    const fullPrompt = [request.prompt, !isRepair && recorder?.note, request.answerFormat].filter(Boolean).join("\n\n");
    const prompt = pathMapper?.mapText(fullPrompt) ?? fullPrompt;
    const files = (request.files ?? []).map((file) => pathMapper?.mapAttachment(file) ?? file);
    if (request.expectedFiles?.length)
      files.push(...(await loadExpectedFiles(app, task, { ...request, files }, childContext)));
    const send = (text: string, attachments?: Attachment[]): Promise<Outcome> =>
      conversation.send(text, attachments).then((answer) => recorder?.record(answer) ?? answer);
    const outcome = request.existingAnswer ?? (await send(prompt, files));
    const review = request.review ?? (request.agent.answersInJson ? requireJsonAnswer : undefined);
    if (outcome.state !== "completed" || !review) return outcome;
    let isPromptSent = !request.existingAnswer || request.previousTask !== undefined;
    return await review(outcome, (text) => {
      if (isPromptSent) return send(text);
      isPromptSent = true;
      return send(`${prompt}\n\n<your_answer>\n${outcome.text}\n</your_answer>\n\n${text}`, files);
    });
  } finally {
    app.edits.end((call) => call.startsWith(`${task.id} `));
    app.fileLocks.release(task.id);
    await conversation.close();
    if (request.agent.coordinator) logPendingChanges(app, task);
  }
}

/**
 * A cost limit cannot stop a model without a price. Unless a token limit applies too, this throws a `UserError` if the
 * first of `models` has no price, and omits such fallbacks.
 */
function selectModelsWithinBudget(
  { catalog }: SettingsSnapshot,
  task: LiveTask,
  models: ModelRef[],
  budgets: Budget[],
): ModelRef[] {
  if (budgets.every(({ cost }) => cost === undefined) || budgets.some(({ tokens }) => tokens !== undefined))
    return models;
  return models.filter((model, index) => {
    const isUnpriced = model.cli
      ? model.provider !== "claude"
      : catalog.models.some(
          ({ provider, id, isUnpriced }) => isUnpriced && provider === model.provider && id === model.id,
        );
    if (!isUnpriced) return true;
    const cause = `${formatModelRef(model)} has no known price, so the cost limit cannot be enforced.`;
    if (index === 0)
      throw new UserError(
        `${cause} Add a token limit (limits.tokens in the config, or settings.budget.tokens in a workflow), set the model's "cost" in opencode.json, or remove the cost limit.`,
      );
    task.addNote("info", `${cause} It is not used as a fallback.`);
    return false;
  });
}

/** Logs the unmerged changes of a coordinator's tasks, since the reader of its result does not see their results. */
function logPendingChanges({ store: snapshotRepository, manager }: App, task: LiveTask): void {
  const { session } = task.state ?? {};
  const jobs = [...new Set(session === undefined ? [] : snapshotRepository.listJobIds(session))].flatMap(
    (id) => manager.readJob(id) ?? [],
  );
  for (const job of jobs.filter(({ parent }) => parent.task === task.id)) {
    for (const change of getWorktreeChanges(job.tasks.values())) {
      if (change.state === "held" || change.state === "kept") task.addNote("info", formatUnappliedLine(change));
    }
  }
}

/**
 * Returns the expected files as attachments. An agent CLI gets none, since it edits only files that it has read itself.
 */
async function loadExpectedFiles(
  app: App,
  task: LiveTask,
  request: AgentTaskRequest,
  childContext: ChildPermissionContext,
): Promise<Attachment[]> {
  const { expectedFiles = [], files = [], models, previousTask, onTool } = request;
  if (previousTask || models[0]?.cli) return [];
  const { directory } = task;
  const getReaders = (): AccessContext[] => {
    const callerAccess = getCallerAccess(app, task.job.origin.caller, directory);
    const childAccessRules = extendRulesToWorktree(app.directories, directory, [
      ...childContext.childHostRules,
      ...buildChildSessionRules(childContext),
    ]);
    return [callerAccess, { ...callerAccess, rules: childAccessRules }];
  };
  return attachExpectedFiles(expectedFiles, { directory, attached: files, getReaders, onRead: onTool });
}

async function requireJsonAnswer(
  firstOutcome: Outcome,
  sendMessage: (text: string) => Promise<Outcome>,
): Promise<Outcome> {
  const { extractJson } = await import("../formats/schemas/json-schema");
  const outcome = extractJson(firstOutcome.text, {}).ok
    ? firstOutcome
    : await sendMessage("Answer again with only valid JSON.");
  if (outcome.state !== "completed") return outcome;
  const extraction = extractJson(outcome.text, {});
  if (extraction.ok) return { ...outcome, text: JSON.stringify(extraction.value, null, 2) };
  return { ...outcome, state: "failed", cause: "output_format is json, but the answer contains no valid JSON." };
}

function createChildContext(
  app: App,
  snapshot: SettingsSnapshot,
  task: LiveTask,
  request: AgentTaskRequest,
): ChildPermissionContext {
  const { agent } = request;
  const { caller } = task.job.origin;
  const hostAgent = resolveHostAgentName(app, snapshot, agent);
  const getHostRules = (name: string): PermissionRule[] =>
    snapshot.catalog.agents.find((hostEntry) => hostEntry.name === name)?.rules ?? [];
  return {
    // When another host agent substitutes for this agent, the user's rules for this agent still apply.
    child:
      hostAgent === agent.name
        ? agent
        : { ...agent, rules: [...agent.rules, ...narrowRules([ALLOW_ALL, ...agent.rules], getHostRules(agent.name))] },
    childHostRules: getHostRules(hostAgent),
    parentSessionRules: [
      ...caller.sessionRules,
      ...(request.deniedCommands ?? []).map(
        (resource): PermissionRule => ({ action: "bash", resource, effect: "deny" }),
      ),
    ],
    parentAgentRules: caller.agentRules,
    tools: request.tools,
    mcpServers: request.mcpServers,
    hostServers: snapshot.catalog.mcpServers,
    mayDelegate: agent.coordinator && task.job.origin.depth < app.manager.getLimits().depth,
  };
}

function createConversationOptions(
  app: App,
  snapshot: SettingsSnapshot,
  task: LiveTask,
  request: AgentTaskRequest,
  childContext: ChildPermissionContext,
): ConversationOptions {
  const { agent, previousTask, models } = request;
  const { caller } = task.job.origin;
  const hostAgent = resolveHostAgentName(app, snapshot, agent);
  const pathMapper = createTaskPathMapper(app.directories, task);
  const prefixOptions = {
    worktree: pathMapper && getCheckoutRoot(app.directories, task.directory),
    previousWorktrees: task.state?.worktree?.roots?.slice(0, -1),
    sharedPrefix:
      pathMapper?.getPrefixBeforeCheckoutPath(request.sharedPromptPrefix ?? "") ?? request.sharedPromptPrefix,
  };
  const unusedToolRules =
    agent.name === STEP_AGENT ? buildUnusedToolDenyRules(childContext, request.isNonInteractive === true) : [];
  task.getUserToolRules = () => buildUserToolRules(childContext);
  const settings = {
    temperature: request.temperature ?? agent.temperature,
    maxTokens: request.maxTokens ?? agent.maxTokens,
  };
  const mode = request.qualityMode ?? agent.qualityMode;
  const qualityPrompt = mode && `Quality mode: ${mode}. ${QUALITY_MODES.get(mode) ?? ""}`.trim();
  const worktreeInstructions = task.directory !== app.directories.directory && worktreePrompt.trim();
  return {
    models,
    retries: agent.retries,
    isAnswerParsed: request.isAnswerParsed || agent.answersInJson,
    isCompleteAnswer: request.isCompleteAnswer,
    existing: previousTask?.session ? { session: previousTask.session, cli: previousTask.cli } : undefined,
    async createSessionSpec(model) {
      const ignoredSettings = getUnsupportedSettings(model, agent.source === "built-in" ? request : settings);
      if (ignoredSettings.length > 0)
        task.addNote("info", `The ${model.provider} CLI cannot take ${ignoredSettings.join(" or ")}.`);
      const session = {
        parent: caller.root,
        title: task.state?.title ?? agent.name,
        directory: task.directory,
        env: caller.env,
      };
      if (!model.cli)
        return { ...session, agent: hostAgent, rules: [...buildChildSessionRules(childContext), ...unusedToolRules] };
      const { prepareCliSession } = await import("./cli-servers");
      const { notes, ...cliSetup } = prepareCliSession(
        { directories: app.directories, env: getCallerEnv(app, caller) },
        snapshot,
        {
          childContext,
          model,
          directory: task.directory,
        },
      );
      for (const note of notes) task.addNote("info", note);
      return { ...session, agent: agent.name, ...cliSetup };
    },
    getTurnSettings(model) {
      const prompt = model.cli || hostAgent !== agent.name || agent.source === "host" ? agent.prompt : undefined;
      const movedPrefix = formatMovedPrefix({ ...prefixOptions, model });
      const system =
        [prompt, worktreeInstructions, request.system, qualityPrompt, movedPrefix].filter(Boolean).join("\n\n") ||
        undefined;
      // The host applies a registered agent's temperature itself, where the user's config can override it.
      const registeredAgent = app.initialSettings.agentRegistry.find(({ name }) => name === hostAgent);
      const isDefaultTemperature =
        request.temperature === undefined && settings.temperature === registeredAgent?.temperature;
      return {
        ...settings,
        ...prefixOptions,
        system,
        temperature: isDefaultTemperature ? undefined : settings.temperature,
      };
    },
    async guardToolUse(use) {
      const denialReason = getToolDenialReason(app, task, use);
      if (denialReason !== undefined) return denialReason;
      if (task.directory === app.directories.directory) {
        if (use.access === "edit") app.edits.begin(getRootJob(app, task), `${task.id} ${use.call}`, use.paths);
        // MCP tools and the user's own tools can write files too.
        if (use.access === "shell" || use.access === "other") app.edits.recordCommand(getRootJob(app, task));
      }
      await request.onTool?.(use);
      return undefined;
    },
    onTool: (use) => request.onTool?.(use),
    onToolEnd: (endedCall) => app.edits.end((call) => call === `${task.id} ${endedCall}`),
  };
}

/** Returns the job that a main session started and that `task` descends from. */
function getRootJob(app: App, task: LiveTask): Job {
  const parentTask = app.manager.getLiveTask(task.job.origin.caller.task ?? "");
  return parentTask ? getRootJob(app, parentTask) : task.job.state;
}

/**
 * Returns the host agent that runs `agent`. The host does not know an agent that was added or changed since start-up,
 * so `STEP_AGENT` substitutes for it.
 */
function resolveHostAgentName(app: App, { catalog }: SettingsSnapshot, agent: Agent): string {
  const isKnown = catalog.agents.some(({ name }) => name === agent.name);
  const registeredAgent = app.initialSettings.agentRegistry.find(({ name }) => name === agent.name);
  const isCurrent = agent.source === "host" || agent.source === "built-in" || registeredAgent?.prompt === agent.prompt;
  return isKnown && isCurrent ? agent.name : STEP_AGENT;
}
