// Starts jobs from a process outside OpenCode: in that process if no step needs OpenCode, otherwise through the plugin
// in an OpenCode server.
import { setTimeout as sleep } from "node:timers/promises";
import type { App } from "../../app/app";
import { onAbort } from "../../base/clock";
import type { Environment } from "../../base/environment";
import { toSingleLine } from "../../base/text";
import { getErrorMessage, isHostSpecificError, UserError } from "../../base/user-error";
import type { AppDirectories } from "../../config/directories";
import type { Job } from "../../engine/job";
import {
  attachToOpenCodeServer,
  findOpenCode,
  OPENCODE_NOT_INSTALLED_MESSAGE,
  type OpenCodeServer,
  startOpenCodeServer,
} from "../../hosts/opencode-server";
import type { Caller } from "../../jobs/caller";
import { Channel } from "../../store/channel";
import { JobStore } from "../../store/job-store";
import { MissingVariablesError, type RunRequest } from "../../workflow/launch/prepare";
import { createStandaloneCaller, openStandaloneApp } from "../standalone-app";
import { followJob, type PromptHandler } from "./follow";
import {
  CHANNEL_POLL_INTERVAL_MS,
  type HostInfo,
  handleLaunchRequest,
  type JobStartRequest,
  type LaunchRequest,
  type LaunchResponse,
} from "./request";

export interface LauncherOptions {
  /** The URL of a running OpenCode server to use instead of starting one. */
  attach?: string;
  /** Receives warnings about the user's config and library files. */
  warn?(text: string): void;
}

export interface LaunchedJob {
  /** Await `store.sync` before reporting it. */
  id: string;
  /** Resolves when the job has ended, in any state. */
  done: Promise<Job>;
  /** Requests cancellation on behalf of `by`. `done` resolves once the job has stopped. */
  cancel(by: string): void;
}

export interface LaunchOptions {
  /** Without a handler the job is unattended: anything that needs the user is declined or stops the run. */
  promptHandler?: PromptHandler;
  /**
   * The user returns later: questions stay pending in the journal for any interface to answer, and the job waits for an
   * exhausted quota to reset.
   */
  isDetached?: boolean;
  /** Called before any progress with a description of the steps that a resume keeps and reruns. */
  onForecast?(text: string): void;
  /** Called with the job's current state several times per second until the job ends. */
  onProgress?(job: Job): void;
}

/** Declines a detached run's questions that belong to no waiting task, because no interface could answer them. */
const declinePrompt: PromptHandler = async () => ({ allow: false });

/** Starts any number of jobs, using at most one OpenCode server. */
export class Launcher {
  readonly store: JobStore;
  private readonly closeController = new AbortController();
  private standaloneApp?: Promise<App>;
  private server?: Promise<OpenCodeServer>;

  constructor(
    private readonly directories: AppDirectories,
    private readonly env: Environment,
    private readonly options: LauncherOptions = {},
  ) {
    this.store = new JobStore(directories.data);
  }

  /**
   * Starts a run or a task and follows it. A `UserError`, including one for missing variables, is thrown before
   * anything has started.
   */
  async launch(
    jobRequest: JobStartRequest,
    { promptHandler, onForecast, onProgress, isDetached }: LaunchOptions = {},
  ): Promise<LaunchedJob> {
    const { response, close } = await this.submitRequest(
      jobRequest,
      isDetached ? declinePrompt : promptHandler,
      isDetached,
    );
    const { id = "", warnings = [] } = response;
    // OpenCode would display these warnings only in its own window.
    if (warnings.length > 0) (await this.getLocalApp()).reportDiagnostics(warnings);
    if (response.text) onForecast?.(response.text);
    const done = followJob(this.store, id, { promptHandler, onProgress, signal: this.closeController.signal }).finally(
      close,
    );
    const cancel = (by: string): void =>
      void this.store
        .sendRequest({ type: "cancel", id, by })
        .catch((error) => this.options.warn?.(getErrorMessage(error)));
    return { id, done, cancel };
  }

  async dryRun(request: RunRequest): Promise<string> {
    const { response, close } = await this.submitRequest({ dryRun: request });
    await close();
    return response.text ?? "";
  }

  async getHostInfo(): Promise<HostInfo> {
    const { response, close } = await this.submitRequest({ survey: true });
    await close();
    if (!response.survey)
      throw new UserError(
        'OpenCode has loaded a different version of opencode-opun. Run "opun setup" and restart OpenCode.',
      );
    return response.survey;
  }

  /** Returns this process's `App`, for operations that need neither OpenCode nor a caller, such as a cancellation. */
  getLocalApp(): Promise<App> {
    this.standaloneApp ??= openStandaloneApp(this.directories, this.env, this.options.warn);
    return this.standaloneApp;
  }

  /**
   * Returns this process's `App` and an unattended caller, for operations that need no OpenCode model, such as a user's
   * tool or prompt.
   */
  async getLocalContext(signal: AbortSignal = this.closeController.signal): Promise<{ app: App; caller: Caller }> {
    const app = await this.getLocalApp();
    return { app, caller: await createStandaloneCaller(app, signal) };
  }

  /** Closes the local `App` and the server. Running jobs are interrupted, unless they run in an attached server. */
  async close(): Promise<void> {
    this.closeController.abort();
    await Promise.allSettled([
      this.standaloneApp?.then((app) => app.close()),
      this.server?.then((server) => server.close()),
    ]);
    await this.store.database.waitForCommit();
  }

  private async submitRequest(
    launchRequest: LaunchRequest,
    promptHandler?: PromptHandler,
    waitsForQuota?: boolean,
  ): Promise<{ response: LaunchResponse; close(): Promise<void> }> {
    await this.store.importOldJobs();
    const channel = await Channel.open(this.store.database);
    const stopRelaying = promptHandler && relayPermissionRequests(channel, promptHandler);
    // The process that handles the request starts nothing once the channel is closed.
    const stopListening = onAbort(this.closeController.signal, () => void channel.close());
    const closeChannel = (): Promise<void> => {
      stopListening();
      stopRelaying?.();
      return channel.close();
    };
    try {
      const response = await this.routeRequest(launchRequest, async (send) => {
        await channel.put("order", { order: launchRequest, attended: promptHandler !== undefined, waitsForQuota });
        return sendRequest(channel, send);
      });
      if (response.missing) throw new MissingVariablesError(response.refusal ?? "", response.missing);
      if (response.refusal !== undefined) throw new UserError(response.refusal, response.code);
      // The channel stays open for as long as the job runs, and the request's variables must not.
      void this.store.database.purgeLog();
      return { response, close: closeChannel };
    } catch (error) {
      await closeChannel();
      throw error;
    }
  }

  /**
   * Handles the request in this process if possible, otherwise in OpenCode. A missing host feature is rejected before
   * any work starts, so the local attempt has no side effects.
   */
  private async routeRequest(
    launchRequest: LaunchRequest,
    sendVia: (send: (token: string) => Promise<unknown>) => Promise<LaunchResponse>,
  ): Promise<LaunchResponse> {
    const { attach } = this.options;
    const isInstalled = attach !== undefined || findOpenCode(this.directories, this.env) !== undefined;
    if (attach === undefined && !(isInstalled && "survey" in launchRequest)) {
      const { app, caller } = await this.getLocalContext();
      const response = await sendVia((token) => handleLaunchRequest(app, caller, token));
      if (!isHostSpecificError(response.code)) return response;
      const fix = response.code === "no-model" ? `\n${OPENCODE_NOT_INSTALLED_MESSAGE}` : "";
      if (!isInstalled) return { ...response, refusal: response.refusal + fix };
    }
    const server = await this.connect();
    return sendVia((token) => server.runCommand(getSessionTitle(launchRequest), "opun", `request ${token}`));
  }

  private connect(): Promise<OpenCodeServer> {
    const { directories, env, options } = this;
    const openServer = async (): Promise<OpenCodeServer> => {
      if (options.attach !== undefined)
        return attachToOpenCodeServer(options.attach, directories, env, this.closeController.signal);
      const executable = findOpenCode(directories, env);
      if (!executable) throw new UserError(OPENCODE_NOT_INSTALLED_MESSAGE);
      return startOpenCodeServer(executable, directories, env, this.closeController.signal);
    };
    const reuseOrReopen = (server: OpenCodeServer): OpenCodeServer | Promise<OpenCodeServer> =>
      server.isRunning() ? server : server.close().then(openServer);
    this.server = this.server?.then(reuseOrReopen, openServer) ?? openServer();
    return this.server;
  }
}

async function sendRequest(channel: Channel, send: (token: string) => Promise<unknown>): Promise<LaunchResponse> {
  const sendError = await send(channel.token).then(
    () => undefined,
    (error: unknown) => error,
  );
  const response = await channel.take<LaunchResponse>("served");
  if (response) return response;
  const fix =
    "The server must run on this machine as the same user, with the same data directory and a current opencode-opun.";
  throw sendError ?? new UserError(`OpenCode did not handle the request. ${fix}`);
}

/**
 * Forwards to `promptHandler` the job's permission requests that belong to no waiting task. Returns a function that
 * stops the forwarding.
 */
function relayPermissionRequests(channel: Channel, promptHandler: PromptHandler): () => void {
  const stopController = new AbortController();
  const { signal } = stopController;
  const relayRequests = async (): Promise<void> => {
    for (let requestIndex = 0; ; await sleep(CHANNEL_POLL_INTERVAL_MS, undefined, { signal })) {
      const detail = await channel.take<string>(`ask.${requestIndex}`);
      if (detail === undefined) continue;
      const { allow } = await promptHandler({ on: "permission", detail }, signal).catch(() => ({ allow: false }));
      await channel.put(`answer.${requestIndex++}`, allow);
    }
  };
  // The loop rejects when `signal` aborts or a write fails. The other process then treats its question as
  // declined.
  relayRequests().catch(() => {});
  return () => stopController.abort();
}

function getSessionTitle(launchRequest: LaunchRequest): string {
  if ("survey" in launchRequest) return "opun doctor";
  if ("task" in launchRequest)
    return `opun: ${toSingleLine(launchRequest.task.description ?? launchRequest.task.prompt, 60)}`;
  const { name, file, resume } = "run" in launchRequest ? launchRequest.run : launchRequest.dryRun;
  return `opun run ${toSingleLine(name ?? file ?? resume ?? "steps")}`;
}
