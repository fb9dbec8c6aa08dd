// One turn of a CLI session: its prompts, its tool calls and its answer.
import type { ContentBlock, SessionUpdate, ToolCallUpdate } from "@agentclientprotocol/sdk";
import type { Usage } from "../../engine/usage";
import { assembleTurnAnswer } from "../answer";
import type { ModelCallPhase, PromptReply, SessionSpec, ToolUse, TurnRequest, TurnResult } from "../host";
import type { AcpConnection, AcpListener } from "./connection";
import {
  type AcpFailure,
  classifyAcpError,
  detectQuotaError,
  FAILURES_BY_STOP_REASON,
  getTokenCounts,
  toTokenUsage,
} from "./outcome";
import { createAttachmentBlock, createTextBlock } from "./prompt";
import { evaluateToolPermission } from "./tool-permission";
import { convertAcpToolCall } from "./tools";

/** Time allowed for a CLI to honour a cancellation before its process is terminated. */
const CANCEL_TIMEOUT_MS = 3000;
const MAX_PROMPTS_AFTER_DENIALS = 20;
const CONTINUE_PROMPT = "Go on with the task, and end with your full answer.";
const ABORTED_FAILURE: AcpFailure = { reason: "aborted", cause: "The turn was cancelled." };

const PHASES_BY_UPDATE_TYPE: Partial<Record<SessionUpdate["sessionUpdate"], ModelCallPhase>> = {
  agent_message_chunk: "writing",
  agent_thought_chunk: "composing",
  tool_call: "composing",
};

interface TrackedToolCall {
  update: ToolCallUpdate;
  isPermissionRequested?: boolean;
  isStarted?: boolean;
}

export class AcpTurn implements AcpListener {
  /** Text since the last tool call. */
  private currentText = "";
  /** The text before each earlier tool call or prompt. */
  private readonly earlierTexts: string[] = [];
  private stopFailure?: AcpFailure;
  private isFinished = false;
  private killTimer?: NodeJS.Timeout;
  private totalCost?: number;
  private isUsageReported = false;
  /**
   * ACP cannot attach a reason to a denial, so reasons are sent in the next prompt. A denial by a rule alone
   * (`mustReport` is false) does not justify an extra prompt.
   */
  private denials: { text: string; mustReport: boolean }[] = [];
  private readonly audits: Promise<void>[] = [];
  private readonly calls = new Map<string, TrackedToolCall>();
  private readonly replyResolvers = new Map<string, (reply: PromptReply) => void>();

  constructor(
    private readonly connection: AcpConnection,
    private readonly spec: SessionSpec,
    private readonly turn: TurnRequest,
    /** Steering messages that are not sent yet. */
    private readonly pendingMessages: string[],
  ) {}

  /** Whether a message added to `pendingMessages` now would still be sent. */
  get acceptsMessages(): boolean {
    return !this.isFinished && !this.stopFailure;
  }

  async run(text: string): Promise<TurnResult> {
    const onAbort = (): void => this.stop(ABORTED_FAILURE);
    this.turn.signal.addEventListener("abort", onAbort);
    this.connection.listener = this;
    const failure = await this.runPromptLoop(text).catch((error) => ({
      ...detectQuotaError(error),
      reason: classifyAcpError(error),
      cause: this.connection.describeError(error),
    }));
    if (failure && !this.isUsageReported && this.calls.size > 0) this.reportUsage(toTokenUsage({}));
    this.isFinished = true;
    this.connection.listener = undefined;
    this.turn.signal.removeEventListener("abort", onAbort);
    clearTimeout(this.killTimer);
    for (const request of this.replyResolvers.keys()) this.reply(request, { allow: false });
    const finalFailure = this.stopFailure ?? failure;
    const lastText = this.currentText.trim();
    if (finalFailure)
      return { ok: false, ...finalFailure, text: [...this.earlierTexts, lastText].filter(Boolean).join("\n\n") };
    return { ok: true, ...assembleTurnAnswer(this.earlierTexts, lastText) };
  }

  reply(request: string, reply: PromptReply): void {
    const resolve = this.replyResolvers.get(request);
    if (!resolve) return;
    this.replyResolvers.delete(request);
    this.turn.onProgress({ type: "unblocked", request });
    resolve(reply);
  }

  onUpdate(update: SessionUpdate): void {
    const phase = PHASES_BY_UPDATE_TYPE[update.sessionUpdate];
    this.turn.onProgress(phase ? { type: "phase", phase } : { type: "alive" });
    if (update.sessionUpdate === "agent_message_chunk") {
      // Gemini CLI restarts a reply whose stream broke.
      if (update._meta?.reset === true) this.currentText = "";
      if (update.content.type === "text") this.currentText += update.content.text;
      const counts = getTokenCounts(update._meta);
      if (counts) this.reportUsage(toTokenUsage(counts));
    } else if (update.sessionUpdate === "usage_update" && update.cost?.currency === "USD") {
      this.totalCost = update.cost.amount;
    } else if (update.sessionUpdate === "tool_call" || update.sessionUpdate === "tool_call_update") {
      this.reportToolCallStatus(this.mergeToolCallUpdate(update));
    }
  }

  async onPermissionRequest(update: ToolCallUpdate): Promise<boolean> {
    const call = this.mergeToolCallUpdate(update);
    call.isPermissionRequested = true;
    const toolUse = convertAcpToolCall(call.update, this.spec.directory);
    const denial = this.stopFailure ? undefined : await this.getDenial(toolUse);
    if (denial) this.denials.push({ ...denial, text: `Refused: ${formatToolUse(toolUse)}. ${denial.text}` });
    if (denial || !this.acceptsMessages) return false;
    this.reportToolStarted(call, toolUse);
    return true;
  }

  private async runPromptLoop(text: string): Promise<AcpFailure | undefined> {
    let files = await Promise.all(this.turn.files.map(createAttachmentBlock));
    let nextTexts = [text];
    for (let denialPromptCount = 0; denialPromptCount <= MAX_PROMPTS_AFTER_DENIALS;) {
      const message = await createTextBlock([...nextTexts, ...this.pendingMessages.splice(0)].join("\n\n"), this.spec);
      if (this.turn.signal.aborted || this.stopFailure) return ABORTED_FAILURE;
      const failure = await this.sendPrompt([message, ...files]);
      const isReplyEmpty = this.currentText.trim() === "";
      const hasUnreportedDenials = this.denials.some(({ mustReport }) => mustReport || isReplyEmpty);
      if (failure) return failure;
      if (!hasUnreportedDenials && this.pendingMessages.length === 0) {
        this.isFinished = true;
        return isReplyEmpty ? { reason: "empty", cause: "The reply was empty." } : undefined;
      }
      nextTexts = hasUnreportedDenials ? [...this.denials.map((denial) => denial.text), CONTINUE_PROMPT] : [];
      denialPromptCount += hasUnreportedDenials ? 1 : 0;
      files = [];
    }
    return { reason: "rejected", cause: `The model kept calling tools that are denied. ${nextTexts[0]}` };
  }

  private async sendPrompt(blocks: ContentBlock[]): Promise<AcpFailure | undefined> {
    this.flushCurrentText();
    this.denials = [];
    this.isUsageReported = false;
    const response = await this.connection.prompt(blocks);
    await Promise.all(this.audits.splice(0));
    if (!this.isUsageReported) this.reportUsage(toTokenUsage(getTokenCounts(response) ?? {}));
    const replyFailure = await this.connection.launch.takeReplyFailure?.(getTokenCounts(response)?.outputTokens ?? 0);
    return FAILURES_BY_STOP_REASON[response.stopReason] ?? replyFailure;
  }

  private reportUsage(tokens: Omit<Usage, "cost">): void {
    const cost = this.totalCost === undefined ? undefined : this.connection.takeCostDelta(this.totalCost);
    const usage = cost === undefined ? { ...tokens, cost: 0, unpriced: true as const } : { ...tokens, cost };
    this.isUsageReported = true;
    this.turn.onProgress({ type: "usage", usage });
  }

  private async getDenial(toolUse: ToolUse): Promise<{ text: string; mustReport: boolean } | undefined> {
    const effect = await evaluateToolPermission(this.spec, toolUse);
    if (effect === "deny") return { text: "A permission rule denies it.", mustReport: false };
    const guardMessage = await this.turn.guard(toolUse);
    if (guardMessage !== undefined) return { text: guardMessage, mustReport: true };
    if (effect === "allow" || !this.acceptsMessages) return undefined;
    const request = crypto.randomUUID();
    const { allow, text } = await new Promise<PromptReply>((resolve) => {
      this.replyResolvers.set(request, resolve);
      this.turn.onProgress({ type: "blocked", request, kind: "permission", detail: formatToolUse(toolUse) });
    });
    if (allow) return undefined;
    if (!text) this.stop({ reason: "rejected", cause: `Permission was refused: ${formatToolUse(toolUse)}` });
    return { text: text ?? "", mustReport: true };
  }

  /** An update holds only the fields that changed. */
  private mergeToolCallUpdate(update: ToolCallUpdate): TrackedToolCall {
    const trackedCall = this.calls.get(update.toolCallId);
    if (!trackedCall) this.flushCurrentText();
    const call = trackedCall ?? { update };
    const changedFields = Object.fromEntries(Object.entries(update).filter(([, value]) => value != null));
    call.update = { ...call.update, ...changedFields, _meta: { ...call.update._meta, ...update._meta } };
    this.calls.set(update.toolCallId, call);
    return call;
  }

  private reportToolCallStatus(call: TrackedToolCall): void {
    const { status, toolCallId } = call.update;
    if (status === "completed" && !call.isPermissionRequested) {
      const toolUse = convertAcpToolCall(call.update, this.spec.directory);
      this.reportToolStarted(call, toolUse);
      if (toolUse.access !== "none" && toolUse.access !== "other") this.audits.push(this.auditToolUse(toolUse));
    }
    if (status !== "completed" && status !== "failed") return;
    if (call.isStarted) this.turn.onProgress({ type: "tool-ended", call: toolCallId });
    const { title, rawInput, rawOutput, content } = call.update;
    const output = JSON.stringify(rawOutput ?? content ?? status);
    if (title) this.turn.onProgress({ type: "tool-answered", tool: title, input: rawInput, output });
    this.turn.onProgress({ type: "phase", phase: "asked" });
    this.calls.set(toolCallId, { update: { toolCallId }, isPermissionRequested: true });
  }

  /**
   * Stops the turn if a tool that ran without a permission request is not allowed by the rules. A safeguard against a
   * CLI version that stops asking.
   */
  private async auditToolUse(toolUse: ToolUse): Promise<void> {
    if ((await evaluateToolPermission(this.spec, toolUse)) === "allow") return;
    this.stop({
      reason: "host",
      cause: `The CLI ran ${formatToolUse(toolUse)} without asking, against a permission rule.`,
    });
  }

  private reportToolStarted(call: TrackedToolCall, toolUse: ToolUse): void {
    if (!call.isStarted) this.turn.onProgress({ type: "tool-started", use: toolUse });
    call.isStarted = true;
  }

  private flushCurrentText(): void {
    this.earlierTexts.push(this.currentText.trim());
    this.currentText = "";
  }

  private stop(failure: AcpFailure): void {
    if (!this.acceptsMessages) return;
    this.stopFailure = failure;
    this.connection.cancel();
    this.killTimer = setTimeout(() => void this.connection.close(), CANCEL_TIMEOUT_MS);
    for (const request of this.replyResolvers.keys()) this.reply(request, { allow: false });
  }
}

function formatToolUse({ tool, detail }: ToolUse): string {
  return `${tool} ${detail}`.trim();
}
