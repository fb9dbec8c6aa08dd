// The lifetime of one `tools/call` or `prompts/get` call: cancellation, deadline and progress notifications.

import type { ServerContext } from "@modelcontextprotocol/server";
import { onAbort, systemClock } from "../base/clock";
import { UserError } from "../base/user-error";
import type { McpCallContext } from "./catalog";

/** Clients time out after 60 s, and only some reset that timeout on a progress notification. */
const DEFAULT_DEADLINE_SECONDS = 50;
const HEARTBEAT_INTERVAL_MS = 10_000;

export type McpRequest = ServerContext["mcpReq"];

/** A call spans one request, or in revision 2026-07-28 one more for each `input_required` result. */
export class Call {
  /** The request that is awaiting a response, if any. */
  request?: McpRequest;
  private readonly cancellation = new AbortController();
  private readonly deadline = new AbortController();
  private progressCount = 0;
  private progressMessage = "Starting";

  createContext(options: Pick<McpCallContext, "clientName" | "promptUser" | "trackJob">): McpCallContext {
    return {
      ...options,
      signal: this.cancellation.signal,
      deadline: this.deadline.signal,
      reportProgress: (message) => {
        if (message === this.progressMessage) return;
        this.progressMessage = message;
        this.sendProgress();
      },
    };
  }

  /** Binds the call to `request` until `respond` settles. The deadline restarts with each request. */
  async serveRequest<T>(request: McpRequest, respond: () => Promise<T>): Promise<T> {
    const cancelTimer = systemClock.schedule(getDeadlineSeconds() * 1000, () => this.expireDeadline());
    const heartbeat = setInterval(() => this.sendProgress(), HEARTBEAT_INTERVAL_MS);
    const removeAbortListener = onAbort(request.signal, () => this.cancellation.abort(request.signal.reason));
    this.request = request;
    try {
      return await respond();
    } finally {
      this.request = undefined;
      removeAbortListener();
      clearInterval(heartbeat);
      cancelTimer();
    }
  }

  expireDeadline(): void {
    this.deadline.abort();
  }

  private sendProgress(): void {
    const progressToken = this.request?._meta?.progressToken;
    if (progressToken === undefined) return;
    const params = { progressToken, progress: ++this.progressCount, message: this.progressMessage };
    // Sending fails only if the client has disconnected.
    this.request?.notify({ method: "notifications/progress", params }).catch(() => {});
  }
}

function getDeadlineSeconds(): number {
  const seconds = Number(process.env.OPUN_MCP_WAIT?.trim() || DEFAULT_DEADLINE_SECONDS);
  if (seconds > 0) return seconds;
  throw new UserError(`OPUN_MCP_WAIT must be a number of seconds above 0, but is "${process.env.OPUN_MCP_WAIT}".`);
}
