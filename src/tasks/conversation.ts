import type { UnavailableModels } from "../app/unavailable-models";
import type { CacheWriteCallback, WarmPrefixes } from "../app/warm-prefixes";
import { type Clock, onAbort } from "../base/clock";
import { getErrorMessage } from "../base/user-error";
import type { Outcome } from "../engine/task";
import { formatModelRef, type ModelRef } from "../formats/model";
import {
  type Attachment,
  createTurnFailure,
  type PromptReply,
  type SessionRunner,
  type SessionSpec,
  type ToolUse,
  type TurnFailure,
  type TurnRequest,
  type TurnResult,
} from "../hosts/host";
import { createConfirmationRequest } from "../hosts/plugin";
import type { BackgroundManager } from "../jobs/background-manager";
import type { LiveTask } from "../jobs/live-task";
import { QuotaWaiter } from "./quota-waiter";
import { TurnMonitor } from "./turn-monitor";

const CONTINUE_PROMPT = "The last attempt was cut short. Go on from where you stopped, and end with your full answer.";
const EMPTY_REPLY_PROMPT = "Your reply was empty. Give your full answer now, as text.";
const UNATTENDED_REPLY = "Nobody is here to answer. Go on without it, or end with what you need and why.";

export interface ConversationContext {
  clock: Clock;
  manager: BackgroundManager;
  unavailableModels: UnavailableModels;
  warmPrefixes: WarmPrefixes;
  getRunner(model: ModelRef): Promise<SessionRunner>;
}

export interface ConversationOptions extends Pick<TurnRequest, "isCompleteAnswer"> {
  /** The first choice, then the fallbacks. */
  models: ModelRef[];
  /** The number of additional attempts on the last model. */
  retries?: number;
  /** A program parses the answer, so a report before a bare value becomes a note instead of part of the answer. */
  isAnswerParsed?: boolean;
  /** An earlier session to continue, and the agent CLI that owns it if OpenCode does not. */
  existing?: { session: string; cli?: string };
  createSessionSpec(model: ModelRef): Promise<Omit<SessionSpec, "model" | "existingSessionId">>;
  getTurnSettings(
    model: ModelRef,
  ): Pick<TurnRequest, "system" | "temperature" | "maxTokens" | "worktree" | "previousWorktrees" | "sharedPrefix">;
  guardToolUse(use: ToolUse): Promise<string | undefined>;
  onTool(use: ToolUse): void;
  onToolEnd?(call: string): void;
}

interface Message {
  text: string;
  files: Attachment[];
}

interface OpenSession {
  id: string;
  runner: SessionRunner;
  cli?: string;
  release(): void;
}

/** A task's conversation with its agent: one session, which falls back to the next model when a provider fails. */
export class Conversation {
  /** The current model, followed by the remaining fallbacks. */
  private models: ModelRef[];
  private readonly quotaWaiter: QuotaWaiter;
  private session?: OpenSession;
  /** Resent when the session moves to another runner, which cannot share this session's history. */
  private readonly sentMessages: Message[] = [];

  constructor(
    private readonly context: ConversationContext,
    private readonly task: LiveTask,
    private readonly options: ConversationOptions,
  ) {
    this.models = [...options.models];
    this.quotaWaiter = new QuotaWaiter(context.clock, task, context.manager.getLimits().quota_wait);
  }

  async send(text: string, files: Attachment[] = []): Promise<Outcome> {
    let message: Message = { text, files };
    let partialText = "";
    let hasRetriedEmptyReply = false;
    let remainingRetries = this.options.retries ?? 0;
    this.sentMessages.push(message);
    for (let model = this.models[0]; model; model = this.models[0]) {
      const outage = this.context.unavailableModels.findOutage(model, this.models.length === 1);
      const result: TurnResult = outage
        ? { ...createTurnFailure("unavailable", outage.cause), ...outage }
        : await this.runTurn(model, message);
      if (result.ok) {
        const { text, report } = result;
        if (report && this.options.isAnswerParsed) this.task.addNote("info", `Before its answer, it wrote: ${report}`);
        return { state: "completed", text: report && !this.options.isAnswerParsed ? `${report}\n\n${text}` : text };
      }
      partialText = result.text || partialText;
      if (this.task.signal.aborted || result.reason === "aborted") {
        return { state: "cancelled", text: partialText, cause: "Its session was interrupted." };
      }
      if (result.reason === "empty" && !hasRetriedEmptyReply) {
        hasRetriedEmptyReply = true;
        this.task.addNote("retry", "The reply was empty, so it was asked again.");
        message = { text: EMPTY_REPLY_PROMPT, files: [] };
        continue;
      }
      if (!(await this.selectFallbackModel(model, result))) {
        const mayRetry = !outage && result.reason !== "rejected" && remainingRetries-- > 0;
        if (!mayRetry)
          return { state: "failed", text: partialText, cause: `${formatModelRef(model)}: ${result.cause}` };
        this.task.addNote("retry", `Tried again: ${result.cause}`);
      }
      if (!outage) message = { text: CONTINUE_PROMPT, files: [] };
    }
    return { state: "failed", text: partialText, cause: "No model was given." };
  }

  async close(): Promise<void> {
    const { session } = this;
    this.session = undefined;
    await session?.runner.release(session.id);
    session?.release();
  }

  /**
   * After a provider failure, switches to the next model or, if none is left, waits for a quota to reset. Returns
   * whether there is a model to try.
   */
  private async selectFallbackModel(model: ModelRef, failure: TurnFailure): Promise<boolean> {
    if (failure.reason !== "unavailable" && failure.reason !== "provider") return false;
    this.quotaWaiter.recordOutage(model, failure);
    const nextModel = this.models[1] ?? (await this.quotaWaiter.waitForReset());
    if (!nextModel) return false;
    if (nextModel !== model)
      this.task.addNote(
        "fallback",
        `Moved from ${formatModelRef(model)} to ${formatModelRef(nextModel)}: ${failure.cause}`,
      );
    this.models = this.options.models.slice(this.options.models.lastIndexOf(nextModel));
    return true;
  }

  private async runTurn(model: ModelRef, message: Message): Promise<TurnResult> {
    const { task, options } = this;
    await task.switchProvider(model.provider);
    task.enforceBudget();
    if (task.signal.aborted) return createTurnFailure("aborted", "");
    const cli = model.cli && model.provider;
    const hasRunnerChanged = this.session !== undefined && this.session.cli !== cli;
    if (hasRunnerChanged) await this.close();
    this.session ??= await this.openSession(model, cli);
    const { id, runner } = this.session;
    task.job.record({ type: "task.session", task: task.id, session: id, model: formatModelRef(model), cli });
    await task.waitForCommit();
    if (task.signal.aborted) return createTurnFailure("aborted", "");
    const monitor = this.createTurnMonitor(model, this.session);
    const stopListening = onAbort(task.signal, () => monitor.controller.abort());
    task.steer = async (text) => {
      const isAccepted = await runner.steer(id, text);
      if (isAccepted) this.sentMessages.push({ text, files: [] });
      return isAccepted;
    };
    const queuedMessages = task.inbox.splice(0).map((text) => ({ text, files: [] }));
    this.sentMessages.push(...queuedMessages);
    const settings = options.getTurnSettings(model);
    let reportCacheState: CacheWriteCallback | undefined;
    const result = await runner.run(id, {
      ...joinMessages(hasRunnerChanged ? this.sentMessages : [message, ...queuedMessages]),
      ...settings,
      model,
      signal: monitor.controller.signal,
      processes: task.processes,
      isCompleteAnswer: options.isCompleteAnswer,
      awaitCache: async (system) => {
        const prefix = JSON.stringify([formatModelRef(model), system, settings.sharedPrefix]);
        reportCacheState =
          (await this.context.warmPrefixes.waitUntilCached(prefix, monitor.controller.signal)) ?? reportCacheState;
      },
      onProgress: (progress) => {
        if (progress.type === "phase" && progress.phase !== "asked") reportCacheState?.(true);
        if (progress.type === "retrying") reportCacheState?.(false);
        monitor.handleProgress(progress);
      },
      guard: async (use) => {
        task.enforceBudget();
        return task.signal.aborted ? task.signal.reason.cause : options.guardToolUse(use).catch(getErrorMessage);
      },
    });
    reportCacheState?.(result.ok);
    task.steer = undefined;
    stopListening();
    monitor.stop();
    if (result.ok) return result;
    const failure = { ...result, ...monitor.abortFailure };
    const { reason, cause, resetAt, overQuota } = failure;
    if (reason === "unavailable") this.context.unavailableModels.add(model, { cause, resetAt, overQuota });
    return failure;
  }

  private async openSession(model: ModelRef, cli: string | undefined): Promise<OpenSession> {
    const { existing } = this.options;
    const runner = await this.context.getRunner(model);
    const existingSession = existing && existing.cli === cli ? existing.session : undefined;
    // Lock the session before calling the host, so that two calls cannot both continue it.
    const releaseSession =
      existingSession === undefined ? undefined : this.context.manager.reserveSession(existingSession, this.task);
    try {
      if (existingSession !== undefined) await this.context.manager.endSessionProcesses(existingSession);
      const spec = await this.options.createSessionSpec(model);
      const id = await runner.open({
        ...spec,
        model,
        existingSessionId: existingSession,
        processes: this.task.processes,
      });
      return { id, runner, cli, release: releaseSession ?? this.context.manager.reserveSession(id, this.task) };
    } catch (error) {
      releaseSession?.();
      throw error;
    }
  }

  private createTurnMonitor(model: ModelRef, { id, runner, cli }: OpenSession): TurnMonitor {
    const { clock, manager } = this.context;
    const { attended, ask } = this.task.job.origin.caller;
    // Ignore errors: the request may have just been answered elsewhere.
    const sendReply = (request: string, answer: PromptReply): void =>
      void runner.reply(id, request, answer).catch(() => {});
    return new TurnMonitor(this.task, {
      clock,
      stallTimeoutMs: manager.getLimits().stall * 1000,
      hasFallback: this.models.length > 1,
      onBackoff: (untilTime) => manager.slots.pauseProvider(model.provider, untilTime),
      onTool: this.options.onTool,
      onToolEnd: this.options.onToolEnd,
      sendReply,
      sendMessage: (text) => void runner.steer(id, text),
      onBlocked({ request, detail }, settledSignal) {
        if (!attended) sendReply(request, { allow: false, text: UNATTENDED_REPLY });
        // OpenCode shows the permission prompts of its own child sessions; opun must forward an agent CLI's to the
        // user.
        else if (cli)
          void ask?.(createConfirmationRequest(detail), settledSignal).then(
            (allow) => settledSignal.aborted || sendReply(request, { allow }),
          );
      },
    });
  }
}

function joinMessages(messages: Message[]): Message {
  return { text: messages.map(({ text }) => text).join("\n\n"), files: messages.flatMap(({ files }) => files) };
}
