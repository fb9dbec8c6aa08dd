// Starting, continuing and steering a background task.

import { getCallerAccess, isDeniedForCaller, isDeniedForTask } from "../actions/permissions/access";
import type { Agent } from "../agents/agent";
import { requireSubagent } from "../agents/agent-registry";
import { withDefaultTemperature } from "../agents/model-resolution";
import { WRITING_ACTIONS } from "../agents/permissions";
import { routeToAgent } from "../agents/routing";
import type { App, SettingsSnapshot } from "../app/app";
import type { OperationResult } from "../app/operation";
import { isPlaceholder } from "../app/tool-arguments";
import { toSingleLine } from "../base/text";
import { UserError } from "../base/user-error";
import { getTaskState, type Outcome, type Task } from "../engine/task";
import { isWorktreePending } from "../engine/worktree-changes";
import { formatModelRef } from "../formats/model";
import type { Attachment } from "../hosts/host";
import { type Caller, getCallerEnv } from "../jobs/caller";
import type { LiveJob } from "../jobs/live-job";
import { SecretMasker } from "../jobs/secret-masker";
import { sendMessageToTask } from "../jobs/task-message";
import { type AgentTaskRequest, authorizeAgents, resolveAgentModels, runAgentTask } from "./agent-task";
import { getDefaultBranchName, type ResolvedBranch, resolveBranch } from "./branch-name";
import { prependWorktreeUpdate, requireContinuableTask } from "./continuation";
import { runIsolated } from "./isolation";
import type { LandMode } from "./isolation-plan";
import { createJobNotFoundError, findVisibleJobOrTask, requireVisibleJobOrTask } from "./lookup";
import { respondWithJob } from "./results";

/** The agent that receives the user's pasted attachments, since a model cannot forward an image itself. */
const MULTIMODAL_AGENT = "multimodal-looker";
const ID_PATTERN = /^((bg|run)_[0-9a-z]{8}|ses_\w{20})/;

export interface BackgroundTaskRequest {
  description?: string;
  prompt: string;
  /** An agent's name, or `auto`. */
  agent?: string;
  model?: string;
  files?: string[];
  isolate?: boolean;
  /** `land`, `branch` and `onto` each imply `isolate`. */
  land?: LandMode;
  branch?: string;
  onto?: string;
  /** A command that must pass, or "@checks". */
  verify?: string;
  /** In seconds. */
  timeout?: number;
}

/**
 * Starts a background task or, with `session_id`, continues an ended task or sends the prompt to a running one. Returns
 * the job's ID at once or, with `sync`, its result.
 */
export async function handleBackgroundTask(
  app: App,
  caller: Caller,
  request: BackgroundTaskRequest & { sync?: boolean; session_id?: string },
): Promise<OperationResult> {
  const previousTask =
    request.session_id === undefined ? undefined : findLatestTaskInSession(app, caller, request.session_id);
  if (previousTask && !previousTask.outcome) return steerTask(app, caller, previousTask, request.prompt);
  const { job, summary } = await startBackgroundTask(app, caller, request, previousTask);
  return respondWithJob(app, job, caller, request.sync, summary);
}

/**
 * Validates `request` and queues a background task, in the session of `previousTask` if it is given. All validation
 * happens before the task exists. Returns the job and a summary of its agent and model.
 */
export async function startBackgroundTask(
  app: App,
  caller: Caller,
  request: BackgroundTaskRequest,
  previousTask?: Task,
): Promise<{ job: LiveJob; summary: string }> {
  if (previousTask) requireContinuableTask(app, caller, previousTask);
  const snapshot = await app.loadSnapshot();
  const { agent: selectedAgent, routingReason } = chooseAgent(snapshot, request, previousTask);
  const agent = request.model ? selectedAgent : withDefaultTemperature(selectedAgent, getCallerEnv(app, caller));
  const models = resolveAgentModels(app, snapshot, caller, agent, { model: request.model });
  const [primaryModel] = models;
  if (!primaryModel) throw new UserError(`${agent.name} has no model.`, "no-model");
  if (previousTask && previousTask.cli !== (primaryModel.cli && primaryModel.provider)) {
    throw new UserError(
      `${previousTask.id} ran on ${previousTask.model}, and ${formatModelRef(primaryModel)} cannot continue that session. ` +
        "Start a new task.",
    );
  }
  const landingOptions = await resolveLandingOptions(app, request, previousTask);
  if (previousTask && landingOptions && !previousTask.worktree) {
    throw new UserError(
      `${previousTask.id} ran in the user's checkout and cannot move to a worktree. Start a new task.`,
    );
  }
  await authorizeAgents(snapshot, caller, [agent]);
  const verify = request.verify ?? previousTask?.verify;
  const verification =
    verify && (await import("./checks/background-checks")).prepareVerification(app, snapshot, caller, verify);
  const files = await loadAttachments(app, caller, request.files);
  if (agent.name === MULTIMODAL_AGENT && !previousTask)
    files.push(...(await app.host.getPastedAttachments(caller.root)));

  const title =
    request.description ??
    previousTask?.title ??
    toSingleLine(new SecretMasker(getCallerEnv(app, caller)).mask(request.prompt), 60);
  const job = app.manager.openJob("bg", title, caller);
  const timeout = request.timeout ?? agent.timeout;
  const taskRequest = {
    title,
    agent: agent.name,
    prompt: request.prompt,
    provider: primaryModel.provider,
    timeout,
    verify,
  };
  void app.manager.runTask(job, taskRequest, async (task) => {
    if (routingReason) task.addNote("routing", `Routed to ${agent.name}: ${routingReason}.`);
    const checkedTask = verification ? await verification(task, landingOptions !== undefined) : undefined;
    const runAgent =
      checkedTask?.runAgent ?? ((agentRequest: AgentTaskRequest) => runAgentTask(app, snapshot, task, agentRequest));
    const runPrompt = (prompt: string): Promise<Outcome> => runAgent({ agent, models, prompt, files, previousTask });
    if (!landingOptions) return runPrompt(request.prompt);
    const previousWorktree = previousTask?.worktree;
    const roots = previousWorktree?.roots ?? [];
    const { result } = await runIsolated(app, task, {
      key: previousWorktree && isWorktreePending(previousWorktree) ? previousWorktree.key : job.id,
      predecessorKey: previousWorktree?.key,
      ...landingOptions,
      branch:
        landingOptions.branch ?? (landingOptions.land === "branch" ? getDefaultBranchName(title, job.id) : undefined),
      // OpenCode is slow to start in a new directory, and can move a session. An agent CLI cannot move one.
      isPooled: previousTask ? previousTask.cli === undefined && roots.length > 0 : !models.some(({ cli }) => cli),
      previousRoots: roots,
      perform: () => runPrompt(prependWorktreeUpdate(request.prompt, previousWorktree, task.state?.worktree)),
      repair: (prompt) => runAgent({ agent, models, prompt, previousTask: task.state }),
      checks: checkedTask && { queues: new Map(), verifier: checkedTask.verifier },
    });
    return result;
  });
  return {
    job,
    summary: `${agent.name} on ${formatModelRef(primaryModel)}${routingReason ? `: ${routingReason}` : ""}`,
  };
}

async function loadAttachments(app: App, caller: Caller, names: string[] = []): Promise<Attachment[]> {
  if (names.length === 0) return [];
  const { resolveAttachments } = await import("../actions/attachments");
  return resolveAttachments(names, {
    access: getCallerAccess(app, caller),
    directory: caller.directory,
    home: app.directories.home,
  });
}

/**
 * Returns the land mode and branch, or undefined for a task that is not isolated. A continued task keeps its previous
 * mode unless `request` overrides it.
 */
async function resolveLandingOptions(
  app: App,
  request: BackgroundTaskRequest,
  previousTask?: Task,
): Promise<({ land: LandMode } & ResolvedBranch) | undefined> {
  const previousWorktree = previousTask?.worktree;
  const hasBranch = (request.branch ?? request.onto) !== undefined;
  const requestedMode = request.land ?? (hasBranch ? "branch" : undefined);
  if (!requestedMode && !request.isolate && !previousWorktree) return undefined;
  const land =
    requestedMode ??
    (previousWorktree?.land === "candidate" || previousWorktree?.land === "discard"
      ? "hold"
      : previousWorktree?.land) ??
    "merge";
  if (request.branch !== undefined && land !== "branch")
    throw new UserError(`"branch" requires land: "branch", but land is "${land}". Remove "branch" or "land".`);
  if (request.onto !== undefined && land === "merge")
    throw new UserError('"onto" cannot be combined with land: "merge". Remove "onto" or "land".');
  if (land === "merge" || (land === "hold" && !hasBranch && !previousWorktree?.isOnto)) return { land };
  const previousRequest = { [previousWorktree?.isOnto ? "onto" : "branch"]: previousWorktree?.branch };
  return {
    land,
    ...(await resolveBranch(app.directories, hasBranch ? request : previousRequest, () => [previousWorktree])),
  };
}

function chooseAgent(
  { agentRegistry }: SettingsSnapshot,
  request: BackgroundTaskRequest,
  previousTask?: Task,
): { agent: Agent; routingReason?: string } {
  const name = request.agent ?? "auto";
  const shouldRoute =
    name.toLowerCase() === "auto" || (isPlaceholder(name) && !agentRegistry.some((agent) => agent.name === name));
  if (!shouldRoute) return { agent: requireSubagent(agentRegistry, name) };
  if (previousTask) return { agent: requireSubagent(agentRegistry, previousTask.agent) };
  return routeToAgent(agentRegistry, { text: `${request.description ?? ""}\n${request.prompt}` });
}

/**
 * Returns the latest task in the session that `id` identifies. Returns undefined for an obvious placeholder: `new`, or
 * an `id` that does not match `ID_PATTERN` when the caller's session has started no job.
 */
function findLatestTaskInSession(app: App, caller: Caller, id: string): Task | undefined {
  const lookupResult = findVisibleJobOrTask(app, caller, id);
  if (!lookupResult) {
    const isPlaceholderId =
      /^new$/i.test(id) || (!ID_PATTERN.test(id) && app.store.listJobIds(caller.session).length === 0);
    if (isPlaceholderId) return undefined;
    throw createJobNotFoundError(app, caller, id, "To start a new task, leave session_id out.");
  }
  const { job, task } = lookupResult;
  if (!task) throw new UserError(`${job.id} is a workflow run. To go on with it: workflow_run {"resume":"${job.id}"}`);
  if (task.session) return requireVisibleJobOrTask(app, caller, task.session).task ?? task;
  if (task.outcome) throw new UserError(`${task.id} ended before it had a session. Start a new task.`);
  return task;
}

async function steerTask(app: App, caller: Caller, task: Task, text: string): Promise<OperationResult> {
  const liveTask = app.manager.getLiveTask(task.id);
  if (!liveTask) throw new UserError(`${task.id} is running in another process. Wait for it, or cancel it.`);
  if (!liveTask.callsModel)
    throw new UserError(`${task.id} (${task.agent}) does not run an agent, so it cannot receive messages.`);
  const { caller: originalCaller } = liveTask.job.origin;
  const exceedsCallerPermission = (action: string): boolean =>
    isDeniedForCaller(caller, action) &&
    !isDeniedForCaller(originalCaller, action) &&
    !isDeniedForTask(liveTask, action);
  if (WRITING_ACTIONS.some(exceedsCallerPermission)) {
    throw new UserError(
      `The agent ${caller.agent} cannot send a message to ${task.id}, ` +
        `which has write permissions that ${caller.agent} lacks. Switch agent.`,
    );
  }
  if (!(await sendMessageToTask(liveTask, text))) {
    throw new UserError(
      `${task.id} (${getTaskState(task)}) cannot receive a message now. Continue it after its result arrives.`,
    );
  }
  return {
    title: `${toSingleLine(task.title)}: steered`,
    text: `Passed on to ${task.id}. Its result will arrive by itself.`,
  };
}
