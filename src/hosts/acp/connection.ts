// One agent CLI process and its Agent Client Protocol (ACP) connection.
import { once } from "node:events";
import { Readable, Writable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import * as acp from "@agentclientprotocol/sdk";
import { type ProcessTree, spawnProcessTree } from "../../base/process/spawn";
import { stripControlCharacters } from "../../base/text";
import { getErrorMessage, UserError } from "../../base/user-error";
import type { McpServerDefinition, SessionSpec } from "../host";
import type { CliLaunchConfig } from "./launch";

const START_TIMEOUT_MS = 120_000;
/** Time allowed for a CLI to save its session and exit before its process is terminated. */
const EXIT_GRACE_MS = 500;
const MAX_STDERR_TAIL_LENGTH = 1500;

export interface AcpListener {
  onUpdate(update: acp.SessionUpdate): void;
  onPermissionRequest(call: acp.ToolCallUpdate): Promise<boolean>;
}

export class AcpConnection {
  session = "";
  capabilities: acp.AgentCapabilities = {};
  /** Undefined between turns, so that replayed history is ignored and every tool call is denied. */
  listener?: AcpListener;
  private readonly processTree: ProcessTree;
  private readonly client: acp.ClientConnection;
  private readonly exitPromise: Promise<unknown>;
  private stderr = "";
  private lastTotalCost?: number;

  constructor(
    readonly launch: CliLaunchConfig,
    private readonly directory: string,
  ) {
    this.processTree = spawnProcessTree(launch.command, launch.args, {
      cwd: directory,
      env: { ...launch.env, PWD: directory },
      sandbox: launch.sandbox,
    });
    const { child } = this.processTree;
    child.stderr.setEncoding("utf8").on("data", (text: string) => {
      this.stderr = (this.stderr + text).slice(-MAX_STDERR_TAIL_LENGTH);
    });
    this.client = acp
      .client({ name: "opun" })
      .onNotification("session/update", ({ params }) => this.listener?.onUpdate(params.update))
      .onRequest("session/request_permission", ({ params }) => this.answerPermissionRequest(params))
      .connect(acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout) as ReadableStream));
    this.exitPromise = once(child, "exit").then(
      ([code, signal]) => this.client.close(new Error(`It exited with ${signal ?? `code ${code}`}.`)),
      (error) => this.client.close(error),
    );
  }

  get isClosed(): boolean {
    return this.client.signal.aborted;
  }

  /**
   * Creates or continues the session, in the mode that requests permission for tools. Terminates the process on
   * failure.
   */
  async start({
    existingSessionId,
    mcpServers = [],
  }: Pick<SessionSpec, "existingSessionId" | "mcpServers">): Promise<void> {
    const timer = setTimeout(
      () => this.client.close(new Error(`No response within ${START_TIMEOUT_MS / 1000} s.`)),
      START_TIMEOUT_MS,
    );
    const { agent } = this.client;
    try {
      const initializeResponse = await agent.request("initialize", { protocolVersion: 1, clientCapabilities: {} });
      this.capabilities = initializeResponse.agentCapabilities ?? {};
      const servers = mcpServers.map(toAcpMcpServer);
      const request = { cwd: this.directory, mcpServers: servers, _meta: this.launch.meta };
      if (existingSessionId) await this.resume({ ...request, sessionId: existingSessionId });
      else this.lastTotalCost = 0;
      this.session =
        existingSessionId ?? (await agent.request<acp.NewSessionResponse>("session/new", request)).sessionId;
      await this.setMode(this.launch.promptingMode);
    } catch (error) {
      await this.close();
      const failureDescription = existingSessionId
        ? `could not continue session ${existingSessionId}`
        : "did not start";
      throw new UserError(`The ${this.launch.name} CLI ${failureDescription}: ${this.describeError(error)}`);
    } finally {
      clearTimeout(timer);
    }
  }

  /**
   * Gemini CLI ignores MCP servers in an untrusted directory. Over ACP, that is detectable only by a rejected
   * `trustedMode`.
   */
  async canStartMcpServers(): Promise<boolean> {
    if (!this.launch.trustedMode) return true;
    const isTrusted = await this.setMode(this.launch.trustedMode).then(
      () => true,
      () => false,
    );
    await this.setMode(this.launch.promptingMode);
    return isTrusted;
  }

  prompt(prompt: acp.ContentBlock[]): Promise<acp.PromptResponse> {
    return this.client.agent.request("session/prompt", { sessionId: this.session, prompt });
  }

  cancel(): void {
    // The notification fails only if the CLI has exited, which the running turn reports.
    this.client.agent.notify("session/cancel", { sessionId: this.session }).catch(() => {});
  }

  /**
   * Returns the increase of `totalCost` since the previous call. A CLI reports a session's cumulative cost, so the
   * first increase after reopening a session is unknown.
   */
  takeCostDelta(totalCost: number): number | undefined {
    const costDelta = this.lastTotalCost === undefined ? undefined : Math.max(0, totalCost - this.lastTotalCost);
    this.lastTotalCost = totalCost;
    return costDelta;
  }

  describeError(error: unknown): string {
    if (!(error instanceof acp.RequestError))
      return stripControlCharacters(`${getErrorMessage(error)}\n${this.stderr}`).trim();
    const details = (error.data as { details?: unknown } | undefined)?.details;
    const text = typeof details === "string" ? `${error.message}: ${details}` : error.message;
    const needsSignIn = error.code === acp.RequestError.authRequired().code;
    return stripControlCharacters(needsSignIn ? `${text} (run \`${this.launch.name}\` and sign in)` : text);
  }

  async close(): Promise<void> {
    this.processTree.child.stdin.end();
    await Promise.race([this.exitPromise, sleep(EXIT_GRACE_MS)]);
    this.client.close();
    await this.processTree.terminate();
    await this.launch.removeTemporaryFiles();
  }

  private async resume(request: acp.LoadSessionRequest): Promise<void> {
    if (this.capabilities.sessionCapabilities?.resume) await this.client.agent.request("session/resume", request);
    else if (this.capabilities.loadSession) await this.client.agent.request("session/load", request);
    else throw new Error("This CLI version cannot reopen sessions. Update the CLI, or start a new task.");
  }

  private async setMode(modeId: string): Promise<void> {
    await this.client.agent.request("session/set_mode", { sessionId: this.session, modeId });
  }

  /** Never selects an "always" option, which the CLI would write into the user's settings. */
  private async answerPermissionRequest({
    toolCall,
    options,
  }: acp.RequestPermissionRequest): Promise<acp.RequestPermissionResponse> {
    const optionKind = (await this.listener?.onPermissionRequest(toolCall)) ? "allow_once" : "reject_once";
    const option = options.find(({ kind }) => kind === optionKind);
    return { outcome: option ? { outcome: "selected", optionId: option.optionId } : { outcome: "cancelled" } };
  }
}

function toAcpMcpServer({ name, command: [command = "", ...args], environment }: McpServerDefinition): acp.McpServer {
  return { name, command, args, env: Object.entries(environment).map(([name, value]) => ({ name, value })) };
}
