import type { Clock } from "../base/clock";
import { formatDuration } from "../base/text";
import type { Activity } from "../engine/task";
import type { PromptReply, ToolUse, TurnFailure, TurnProgress } from "../hosts/host";
import type { LiveTask } from "../jobs/live-task";
import { LoopDetector } from "./loop-detector";
import { StallDetector } from "./stall-detector";

/** A provider that requests a longer retry delay than this is treated as unavailable. */
const MAX_RETRY_DELAY_MS = 60_000;
/** How long the host may keep retrying one model call. */
const MAX_RETRY_DURATION_MS = 10 * 60_000;
/** A fallback model is tried sooner. */
const MAX_RETRIES_BEFORE_FALLBACK = 2;

type BlockedEvent = Extract<TurnProgress, { type: "blocked" }>;

type AbortFailure = Omit<TurnFailure, "ok" | "text">;

export interface TurnMonitorOptions {
  clock: Clock;
  stallTimeoutMs: number;
  hasFallback: boolean;
  /** Called when the provider has asked for no more requests before `untilTime`. */
  onBackoff(untilTime: number): void;
  /** Obtains the user's answer to a request, if possible. Views can also answer, through `task.answer`. */
  onBlocked(blocked: BlockedEvent, settledSignal: AbortSignal): void;
  sendReply(request: string, reply: PromptReply): void;
  /** Adds a message to the running turn. */
  sendMessage(text: string): void;
  onTool(use: ToolUse): void;
  onToolEnd?(call: string): void;
}

/**
 * Monitors one turn of a child session: reports its activity, and aborts it if the provider fails or the model loops.
 */
export class TurnMonitor {
  /** Set when this monitor aborted the turn. */
  abortFailure?: AbortFailure;
  readonly controller = new AbortController();
  private readonly runningTools = new Map<string, string>();
  private readonly pendingRequests = new Map<string, BlockedEvent & { settled: AbortController }>();
  private readonly stallDetector: StallDetector;
  private readonly loopDetector = new LoopDetector();
  private retryDetail?: string;
  private retryAt = 0;
  private retrySeries?: { startTime: number; lastAttempt: number };
  private willModelContinue = false;

  constructor(
    private readonly task: LiveTask,
    private readonly options: TurnMonitorOptions,
  ) {
    const { clock, stallTimeoutMs } = options;
    this.stallDetector = new StallDetector({
      clock,
      timeoutMs: stallTimeoutMs,
      isPaused: () => this.runningTools.size > 0 || this.pendingRequests.size > 0 || clock.now() < this.retryAt,
      onStall: (cause) => this.abortTurn({ reason: "unavailable", cause }),
    });
  }

  handleProgress(progress: TurnProgress): void {
    if (progress.type === "retrying") this.handleRetry(progress);
    this.stallDetector.recordActivity();
    if (progress.type === "phase") {
      this.stallDetector.phase = progress.phase;
      if (progress.phase === "asked") this.loopDetector.startReply();
    }
    // These events arrive with every chunk of a reply, and do not change the displayed activity.
    if ((progress.type === "alive" || progress.type === "phase") && !this.retryDetail) return;
    if (progress.type !== "retrying") this.retryDetail = undefined;
    switch (progress.type) {
      case "tool-started":
        this.runningTools.set(progress.use.call, `${progress.use.tool} ${progress.use.detail}`.trim());
        this.options.onTool(progress.use);
        this.willModelContinue = true;
        break;
      case "tool-ended":
        this.runningTools.delete(progress.call);
        this.options.onToolEnd?.(progress.call);
        break;
      case "usage":
        this.task.recordUsage(progress.usage);
        // A final answer is already paid for, so it is kept even when it exceeds the budget.
        if (this.willModelContinue) this.task.enforceBudget();
        this.willModelContinue = false;
        break;
      case "tool-answered":
        this.handleToolResult(progress);
        break;
      case "blocked": {
        const settled = new AbortController();
        this.pendingRequests.set(progress.request, { ...progress, settled });
        this.options.onBlocked(progress, settled.signal);
        break;
      }
      case "unblocked":
        this.pendingRequests.get(progress.request)?.settled.abort();
        this.pendingRequests.delete(progress.request);
    }
    const [blocked] = this.pendingRequests.values();
    this.task.answer = blocked && ((reply) => this.options.sendReply(blocked.request, reply));
    this.task.setActivity(this.getActivity(blocked));
  }

  stop(): void {
    for (const { settled } of this.pendingRequests.values()) settled.abort();
    this.stallDetector.stop();
    this.task.answer = undefined;
    this.task.setActivity({ state: "running" });
  }

  private getActivity(blocked: BlockedEvent | undefined): Activity {
    if (blocked) return { state: "waiting", on: blocked.kind, detail: blocked.detail };
    if (this.retryDetail) return { state: "retrying", detail: this.retryDetail };
    return { state: "running", detail: [...this.runningTools.values()].at(-1) };
  }

  private handleRetry({ cause, attempt, at: retryTime, overQuota }: Extract<TurnProgress, { type: "retrying" }>): void {
    const { clock, hasFallback, onBackoff } = this.options;
    const delayMs = retryTime - clock.now();
    if (delayMs > MAX_RETRY_DELAY_MS) {
      const causeWithDelay = `${cause} (the provider asks to wait ${formatDuration(delayMs)})`;
      this.abortTurn({ reason: "unavailable", cause: causeWithDelay, resetAt: retryTime });
      return;
    }
    // The host has timed out a silent call. If a fallback model exists, do not wait for a second timeout.
    const stallMessage = hasFallback && this.stallDetector.timeoutMessage;
    this.stallDetector.phase = "asked";
    this.retryAt = retryTime;
    onBackoff(retryTime);
    // The host counts the attempts of each model call from the start.
    const startTime =
      this.retrySeries && attempt > this.retrySeries.lastAttempt ? this.retrySeries.startTime : clock.now();
    this.retrySeries = { startTime, lastAttempt: attempt };
    const isExhausted =
      retryTime - startTime > MAX_RETRY_DURATION_MS || (hasFallback && attempt > MAX_RETRIES_BEFORE_FALLBACK);
    if (stallMessage || isExhausted) {
      this.abortTurn({ reason: "unavailable", cause: stallMessage || `${cause} (${attempt} attempts)`, overQuota });
      return;
    }
    this.retryDetail = `${cause} (attempt ${attempt})`;
    this.task.addNote("retry", this.retryDetail);
  }

  private handleToolResult(toolResult: Extract<TurnProgress, { type: "tool-answered" }>): void {
    const detection = this.loopDetector.recordCall(toolResult);
    if (!detection) return;
    if ("cause" in detection) {
      this.abortTurn({ reason: "looping", cause: detection.cause });
      return;
    }
    this.task.addNote("retry", `It was warned for repeating a ${toolResult.tool} call.`);
    this.options.sendMessage(detection.warning);
  }

  private abortTurn(failure: AbortFailure): void {
    this.abortFailure ??= failure;
    this.controller.abort();
  }
}
