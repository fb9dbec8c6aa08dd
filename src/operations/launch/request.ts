// The receiving side of a launch: handles another process's request in the process that has the host.
import { setTimeout as sleep } from "node:timers/promises";
import type { HostModel } from "../../agents/agent";
import type { App } from "../../app/app";
import { getErrorMessage, getUserErrorCode, UserError, type UserErrorCode } from "../../base/user-error";
import type { Diagnostic } from "../../formats/diagnostic";
import { formatModelRef } from "../../formats/model";
import type { Variable } from "../../formats/schemas/fields";
import { CONFIRM_ACTION, evaluatePermissionRequest, type PermissionPrompter } from "../../hosts/plugin";
import { type Caller, getCallerRules } from "../../jobs/caller";
import type { LiveJob } from "../../jobs/live-job";
import { Channel } from "../../store/channel";
import { resolveAgentModels } from "../../tasks/agent-task";
import { type BackgroundTaskRequest, startBackgroundTask } from "../../tasks/background-task";
import type { RunRequest } from "../../workflow/launch/prepare";
import { USER_ACTOR } from "../cancel";

export const CHANNEL_POLL_INTERVAL_MS = 50;

/** Serialized as JSON between processes. */
export type JobStartRequest = { run: RunRequest } | { task: BackgroundTaskRequest };
export type LaunchRequest = JobStartRequest | { dryRun: RunRequest } | { survey: true };

/** The host's name, and the models that each agent would use on that host. */
export interface HostInfo {
  host: string;
  agents: { name: string; source: string; models: string[]; problem?: string }[];
  mcpServers: string[];
  /** The models of the connected providers. Absent if an older version of the plugin responded. */
  models?: HostModel[];
}

export interface LaunchResponse {
  id?: string;
  /** The text of a dry run, or the description of what a resume keeps and reruns. */
  text?: string;
  survey?: HostInfo;
  warnings?: Diagnostic[];
  /** The error message, if the request was rejected. */
  refusal?: string;
  code?: UserErrorCode;
  /** The required variables that have no value, if they are the cause of the error. */
  missing?: Variable[];
}

/**
 * Handles the launch request stored under `token`, at most once, and writes the response to its channel. Returns a line
 * for the session's transcript.
 */
export async function handleLaunchRequest(app: App, sessionCaller: Caller, token: string): Promise<string> {
  const channel = new Channel(app.store.database, token.trim());
  const envelope = await channel.take<{ order: LaunchRequest; attended: boolean; waitsForQuota?: boolean }>("order");
  if (!envelope)
    throw new UserError('No pending request has this token. "/opun request" is for internal use by the opun command.');
  // The job outlives the slash command, and its result goes to the requesting process.
  const { attended, waitsForQuota, order: launchRequest } = envelope;
  const caller: Caller = {
    ...sessionCaller,
    attended,
    waitsForQuota,
    background: false,
    signal: new AbortController().signal,
  };
  caller.ask = attended ? createChannelPrompt(channel, caller) : undefined;
  const response = await dispatchLaunchRequest(app, caller, launchRequest, channel).catch(
    async (error): Promise<LaunchResponse> => {
      const { MissingVariablesError } = await import("../../workflow/launch/prepare");
      const missingVariables = error instanceof MissingVariablesError ? error.variables : undefined;
      return { refusal: getErrorMessage(error), code: getUserErrorCode(error), missing: missingVariables };
    },
  );
  if (!(await channel.put("served", response)) && response.id)
    await app.manager.submitRequest({ type: "cancel", id: response.id, by: USER_ACTOR });
  return response.id
    ? `Started ${response.id} for the opun command.`
    : (response.refusal ?? "Answered the opun command.");
}

async function dispatchLaunchRequest(
  app: App,
  caller: Caller,
  launchRequest: LaunchRequest,
  channel: Channel,
): Promise<LaunchResponse> {
  if ("survey" in launchRequest) return { survey: await collectHostInfo(app, caller) };
  if ("dryRun" in launchRequest)
    return { text: await (await import("../dry-run")).describeDryRun(app, caller, launchRequest.dryRun) };
  if ("task" in launchRequest)
    return registerStartedJob(app, caller, (await startBackgroundTask(app, caller, launchRequest.task)).job);
  const [{ prepareRun }, { startRun }] = await Promise.all([
    import("../../workflow/launch/prepare"),
    import("../start-run"),
  ]);
  const prepared = await prepareRun(app, caller, launchRequest.run);
  if (!channel.isOpen()) throw new UserError("The requesting opun command has exited, so nothing was started.");
  const { warnings, resumed } = prepared;
  return {
    ...registerStartedJob(app, caller, startRun(prepared, launchRequest.run)),
    warnings,
    text: resumed?.summary,
  };
}

function registerStartedJob(app: App, caller: Caller, job: LiveJob): LaunchResponse {
  // Mark the result as read, so that no notification resumes the session.
  const markRead = async (): Promise<void> => app.delivery.markRead(caller.session, await job.done);
  void app.delivery.withNotificationsPaused(caller.session, [job.id], markRead);
  return { id: job.id };
}

async function collectHostInfo(app: App, caller: Caller): Promise<HostInfo> {
  const snapshot = await app.loadSnapshot();
  const agents = snapshot.agentRegistry.map((agent) => {
    const { name, source } = agent;
    try {
      return { name, source, models: resolveAgentModels(app, snapshot, caller, agent).map(formatModelRef) };
    } catch (error) {
      return { name, source, models: [], problem: getErrorMessage(error) };
    }
  });
  return { host: app.host.name, agents, mcpServers: snapshot.catalog.mcpServers, models: snapshot.catalog.models };
}

/** Returns an `PermissionPrompter` that applies the caller's permission rules and sends undecided requests to the other process. */
function createChannelPrompt(channel: Channel, caller: Caller): PermissionPrompter {
  let questionCount = 0;
  return async (request, resolvedElsewhere) => {
    const { action, detail } = request;
    const effect = evaluatePermissionRequest(getCallerRules(caller), request);
    if (effect !== "ask") return effect === "allow";
    // A question that can be resolved elsewhere is also recorded as a task's wait. The user answers it there, and must
    // not be asked twice.
    if (resolvedElsewhere) return new Promise<never>(() => {});
    const questionIndex = questionCount++;
    try {
      await channel.put(`ask.${questionIndex}`, action === CONFIRM_ACTION ? detail : `${action}: ${detail}`);
      for (; channel.isOpen(); await sleep(CHANNEL_POLL_INTERVAL_MS)) {
        const isAllowed = await channel.take<boolean>(`answer.${questionIndex}`);
        if (isAllowed !== undefined) return isAllowed;
      }
    } catch {
      // A question that cannot be stored is declined.
    }
    return false;
  };
}
