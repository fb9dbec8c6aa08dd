// One turn of a child session. Events supply only progress, since a reload drops some; the outcome and usage are read
// from the stored session.
import { Mutex } from "async-mutex";
import { type Usage, ZERO_USAGE } from "../../engine/usage";
import { formatModelRef } from "../../formats/model";
import { STEP_LIMIT_REACHED } from "../answer";
import { createTurnFailure, type PromptReply, type TurnRequest, type TurnResult, toUsage } from "../host";
import { addInstructionAttachments } from "../subdirectory-instructions";
import { toToolUse } from "../tool-use";
import {
  fromOpenCode2Action,
  fromOpenCode2Model,
  getHostErrorMessage,
  isSessionNotFoundError,
  type OpenCode2Context,
  REMOVE_WORKTREE_TOOL,
  toOpenCode2Model,
} from "./api";
import type { SessionEvent } from "./events";
import { formatHostError, getMessagesAfterPrompt, getTextWithEdits, getTurnResult, isOverQuota } from "./outcome";

export class OpenCode2ChildTurn {
  private readonly runningToolCalls = new Set<string>();
  /** Command text by call ID, for shell calls that passed the guard and have not started. */
  readonly pendingShellCommands = new Map<string, string>();
  /** Commands that another task was about to run at the same time, and that therefore get no task marker. */
  readonly ambiguousCommands = new Set<string>();
  /** The model's tool calls that have no result yet, including those that never reach a tool. */
  private readonly unansweredCalls = new Map<string, { tool: string; input?: unknown }>();
  /**
   * Set while the host tells the model to summarize because the agent's `steps` limit is reached. The host reports that
   * turn as successful.
   */
  isAtStepLimit = false;
  private hasUsedTools = false;
  /** The tool call ID of each open form. */
  private readonly callIdsByForm = new Map<string, string | undefined>();
  /** For each pending call of the `question` tool, the function that answers it. */
  readonly questionResolvers = new Map<string, (reply: PromptReply) => void>();
  /** Serializes prompts and interrupts, so that they reach the host in order. */
  private readonly requestMutex = new Mutex();
  private requestCount = 0;
  private storedPrompt?: { id: string; created: number };
  private reportedUsage = ZERO_USAGE;
  private isModelPriced = true;
  private isQuestionDismissed = false;
  /** The answer that came with the model's last edits. See `isCompleteAnswer`. */
  private answerWithEdits?: string;
  private isFinished = false;

  constructor(
    /** Returns the current plugin instance for the session's directory. */
    private readonly getContext: () => OpenCode2Context,
    private readonly sessionID: string,
    private readonly directory: string,
    readonly turn: TurnRequest,
  ) {}

  async run(isPriced: () => Promise<boolean>): Promise<TurnResult> {
    const { sessionID, turn } = this;
    const onAbort = (): void => this.interrupt();
    turn.signal.addEventListener("abort", onAbort);
    try {
      await this.enqueueRequest(() => this.startTurn(isPriced));
      await this.waitUntilIdle();
      if (!this.storedPrompt) return createTurnFailure("aborted", "The turn was cancelled.");
      await this.reportUsage();
      if (this.answerWithEdits) return { ok: true, text: this.answerWithEdits };
      const result = getTurnResult(
        getMessagesAfterPrompt(await this.getContext().session.context({ sessionID }), this.storedPrompt),
      );
      if (this.isAtStepLimit && this.hasUsedTools && (result.ok || result.reason === "empty"))
        return { ...createTurnFailure("cut-off", STEP_LIMIT_REACHED), text: result.text };
      if (result.ok) return result;
      if (turn.signal.aborted) return { ...result, reason: "aborted" };
      return this.isQuestionDismissed
        ? { ...result, reason: "rejected", cause: "The user dismissed the agent's question." }
        : result;
    } catch (error) {
      if (isSessionNotFoundError(error)) return createTurnFailure("aborted", "The session is gone.");
      return createTurnFailure(turn.signal.aborted ? "aborted" : "host", getHostErrorMessage(error));
    } finally {
      this.isFinished = true;
      turn.signal.removeEventListener("abort", onAbort);
      for (const call of this.runningToolCalls) turn.onProgress({ type: "tool-ended", call });
    }
  }

  steer(text: string): Promise<boolean> {
    if (this.isFinished || this.answerWithEdits) return Promise.resolve(false);
    return this.enqueueRequest(async () => {
      if (!this.storedPrompt || this.turn.signal.aborted) return false;
      await this.getContext().session.prompt({ sessionID: this.sessionID, text });
      return true;
    }).catch(() => false);
  }

  async reply(request: string, { allow, text }: PromptReply): Promise<void> {
    if (!this.callIdsByForm.has(request)) {
      const permissionReply = allow ? { decision: "once" as const } : { decision: "reject" as const, message: text };
      return this.getContext().permission.reply({ sessionID: this.sessionID, requestID: request, ...permissionReply });
    }
    const resolveQuestion = this.questionResolvers.get(this.callIdsByForm.get(request) ?? "");
    if (resolveQuestion && (allow || text)) return resolveQuestion({ allow, text });
    if (allow) throw new Error("This form can only be filled in from OpenCode itself.");
    this.isQuestionDismissed = true;
    this.interrupt();
  }

  /** Throws the guard's denial message, which the host shows to the model. */
  async beforeToolCall(call: string, tool: string, input: unknown): Promise<void> {
    const normalizedCall = toToolUse(call, tool, input, this.directory);
    // A background command's exit would wake the session after the task has ended, outside all limits.
    if (normalizedCall.access === "shell" && (input as { background?: unknown }).background === true)
      throw new Error("A subagent's command cannot run in the background. Run it in the foreground, with a timeout.");
    if (tool === REMOVE_WORKTREE_TOOL)
      throw new Error("A subagent cannot remove a worktree. Others may be working in it.");
    const denialMessage = await this.turn.guard(normalizedCall);
    if (denialMessage !== undefined) throw new Error(denialMessage);
    this.runningToolCalls.add(call);
    if (normalizedCall.access === "shell") this.pendingShellCommands.set(call, normalizedCall.detail);
    this.turn.onProgress({ type: "tool-started", use: normalizedCall });
  }

  /** Delays a model call until the previous call's usage is reported, so that an exhausted budget can stop it. */
  async beforeModelCall(): Promise<void> {
    for (const call of this.runningToolCalls) this.reportToolEnded(call);
    this.turn.onProgress({ type: "phase", phase: "asked" });
    // The host's totals are cumulative, so usage that is missed here is reported at the next call or at the end.
    await this.reportUsage().catch(() => {});
    this.answerWithEdits ??= await this.findAnswerWithEdits().catch(() => undefined);
    if (this.answerWithEdits) this.interrupt();
    if (this.answerWithEdits || this.turn.signal.aborted) await this.requestMutex.waitForUnlock();
  }

  private async findAnswerWithEdits(): Promise<string | undefined> {
    const { sessionID, storedPrompt, turn } = this;
    if (!turn.isCompleteAnswer || !storedPrompt) return undefined;
    const messages = getMessagesAfterPrompt(await this.getContext().session.context({ sessionID }), storedPrompt);
    const text = getTextWithEdits(messages.at(-1));
    // Any request after the turn's prompt is an interrupt, or a message that the model may not have read.
    return text && this.requestCount === 1 && turn.isCompleteAnswer(text) ? text : undefined;
  }

  onEvent({ type, data }: SessionEvent): void {
    const { onProgress } = this.turn;
    if (this.isFinished) return;
    switch (type) {
      case "session.step.started":
      case "session.text.delta":
        onProgress({ type: "phase", phase: "writing" });
        break;
      case "session.reasoning.started":
        onProgress({ type: "phase", phase: "composing" });
        break;
      case "session.tool.input.started":
        this.unansweredCalls.set(data.id, { tool: data.name });
        this.hasUsedTools = true;
        onProgress({ type: "phase", phase: "composing" });
        break;
      case "session.tool.called":
        this.unansweredCalls.set(data.id, {
          tool: this.unansweredCalls.get(data.id)?.tool ?? "tool",
          input: data.input,
        });
        break;
      case "session.tool.success":
        this.reportToolResult(data.id, JSON.stringify(data.content));
        break;
      case "session.tool.failed":
        this.reportToolResult(data.id, data.error.message);
        break;
      case "session.retry.scheduled": {
        const { error, attempt, at } = data;
        onProgress({ type: "retrying", cause: formatHostError(error), attempt, at, overQuota: isOverQuota(error) });
        break;
      }
      case "permission.asked": {
        const detail = `${fromOpenCode2Action(data.action)} ${data.resources.join(", ")}`;
        onProgress({ type: "blocked", request: data.id, kind: "permission", detail });
        break;
      }
      case "form.created": {
        const { id, title, fields, metadata } = data.form;
        this.callIdsByForm.set(id, (metadata?.tool as { id?: string } | undefined)?.id);
        const detail = fields.map((field) => field.description ?? field.title ?? title).join(" ");
        onProgress({ type: "blocked", request: id, kind: "question", detail });
        break;
      }
      case "permission.replied":
        onProgress({ type: "unblocked", request: data.requestID });
        break;
      case "form.replied":
      case "form.cancelled":
        this.callIdsByForm.delete(data.id);
        onProgress({ type: "unblocked", request: data.id });
        break;
      default:
        onProgress({ type: "alive" });
    }
  }

  private async startTurn(isPriced: () => Promise<boolean>): Promise<void> {
    const { sessionID } = this;
    const { text, files, model, signal } = this.turn;
    const { session } = this.getContext();
    const initialSession = await session.get({ sessionID });
    this.reportedUsage = toUsage(initialSession);
    this.isModelPriced = await isPriced();
    if (!initialSession.model || formatModelRef(fromOpenCode2Model(initialSession.model)) !== formatModelRef(model))
      await session.switchModel({ sessionID, model: toOpenCode2Model(model) });
    if (signal.aborted) return;
    const storedMessage = await session.prompt({
      sessionID,
      text,
      files: addInstructionAttachments(files, this.directory).map(({ url, name }) => ({ uri: url, name })),
    });
    this.storedPrompt = { id: storedMessage.id, created: storedMessage.time.created };
  }

  /** A message that arrives as the session goes idle restarts the session, and belongs to this turn too. */
  private async waitUntilIdle(): Promise<void> {
    for (let awaitedCount = -1; awaitedCount !== this.requestCount;) {
      awaitedCount = this.requestCount;
      await this.requestMutex.waitForUnlock();
      await this.getContext().session.wait({ sessionID: this.sessionID });
    }
    this.isFinished = true;
  }

  private interrupt(): void {
    // If the interrupt fails, the task still ends when its cancellation grace period expires.
    this.enqueueRequest(() => this.getContext().session.interrupt({ sessionID: this.sessionID })).catch(() => {});
  }

  private enqueueRequest<T>(request: () => Promise<T>): Promise<T> {
    this.requestCount++;
    return this.requestMutex.runExclusive(request);
  }

  private reportToolResult(id: string, output: string): void {
    const call = this.unansweredCalls.get(id);
    this.unansweredCalls.delete(id);
    this.reportToolEnded(id);
    if (call) this.turn.onProgress({ type: "tool-answered", tool: call.tool, input: call.input, output });
  }

  private reportToolEnded(call: string): void {
    this.pendingShellCommands.delete(call);
    if (this.pendingShellCommands.size === 0) this.ambiguousCommands.clear();
    if (this.runningToolCalls.delete(call)) this.turn.onProgress({ type: "tool-ended", call });
  }

  private async reportUsage(): Promise<void> {
    const totalUsage = toUsage(await this.getContext().session.get({ sessionID: this.sessionID }));
    const { input, cached = 0, output, cost } = this.reportedUsage;
    const usage: Usage = {
      input: totalUsage.input - input,
      output: totalUsage.output - output,
      cost: totalUsage.cost - cost,
    };
    if (usage.input + usage.output <= 0) return;
    if (totalUsage.cached && totalUsage.cached > cached) usage.cached = totalUsage.cached - cached;
    this.reportedUsage = totalUsage;
    this.turn.onProgress({ type: "usage", usage: this.isModelPriced ? usage : { ...usage, unpriced: true } });
  }
}
