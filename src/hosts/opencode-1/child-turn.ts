// One turn of a child session. The blocking prompt request signals the end of the turn; events report its progress.
import type { Event, FilePartInput, Part, StepFinishPart } from "@opencode-ai/sdk/v2";
import { getErrorMessage } from "../../base/user-error";
import type { Usage } from "../../engine/usage";
import {
  type Attachment,
  isQuotaMessage,
  type ModelCallPhase,
  type PromptReply,
  type TurnRequest,
  type TurnResult,
  toUsage,
} from "../host";
import { replaceWorktreePaths } from "../shared-prefix";
import { omitSkillList } from "../tool-guidance";
import { toToolUse } from "../tool-use";
import {
  getSessionApiPath,
  ignoreError,
  type OpenCode1Api,
  type OpenCode1Message,
  type PromptBody,
  toPromptAgentFields,
} from "./api";
import { IS_AUTO_APPROVING } from "./headless";
import { arrangeFirstMessage, replaceCacheKeyWithParent } from "./shared-prefix";
import { TurnTranscript } from "./transcript";

export interface OpenCode1ChildSession {
  id: string;
  parent?: string;
  agent: string;
  directory: string;
  api: OpenCode1Api;
  /**
   * The agent's `steps` setting. At that limit the host only tells the model to summarize, and reports the turn as
   * successful.
   */
  stepLimit?: number;
  /** The session's own rules deny the skill tool. */
  isSkillToolDenied: boolean;
}

export class OpenCode1ChildTurn {
  readonly transcript = new TurnTranscript();
  isPriced = true;
  private readonly runningToolCalls = new Set<string>();
  /** The number of questions in each open request; 0 for a permission request. */
  private readonly questionCountsByRequest = new Map<string, number>();
  /** API requests that must finish before the turn ends, since they would otherwise affect the next turn. */
  private readonly inFlightRequests: Promise<unknown>[] = [];
  /** IDs of steering messages that no model call has included yet. */
  private readonly unreadMessageIds = new Set<string>();
  private readMessageIds = new Set<string>();
  private readonly started = Promise.withResolvers<void>();
  private getStopResult?: () => TurnResult;
  private isFinished = false;

  constructor(
    private readonly child: OpenCode1ChildSession,
    readonly turn: TurnRequest,
  ) {}

  async run(): Promise<TurnResult> {
    const { signal, text, files } = this.turn;
    const getAbortedResult = (): TurnResult => this.transcript.createFailure("aborted", "The turn was cancelled.");
    if (signal.aborted) return getAbortedResult();
    const onAbort = (): void => void this.stop(getAbortedResult);
    signal.addEventListener("abort", onAbort);
    let result = await this.runPrompt([{ type: "text", text }, ...files.map(toFilePart)]);
    // A steering message may have been stored just as the model finished. A prompt with no parts makes the model read
    // it.
    while (result.ok && this.unreadMessageIds.size > 0) result = await this.runPrompt([]);
    this.isFinished = true;
    signal.removeEventListener("abort", onAbort);
    // Reject open requests, which the host would keep showing to the user after an abort.
    await Promise.all(
      [...this.questionCountsByRequest.keys()].map((request) =>
        this.reply(request, { allow: false }).catch(ignoreError),
      ),
    );
    await this.waitForInFlightRequests();
    // A complete answer is kept, even if it arrived just as the turn was stopped.
    return result.ok ? result : (this.getStopResult?.() ?? result);
  }

  steer(text: string): Promise<boolean> {
    const isStoredPromise = this.started.promise
      .then(async () => {
        if (this.isFinished || this.getStopResult) return false;
        const { info } = await this.sendPrompt({ parts: [{ type: "text", text }], noReply: true });
        if (!this.readMessageIds.has(info.id)) this.unreadMessageIds.add(info.id);
        return true;
      })
      .catch(() => false);
    this.inFlightRequests.push(isStoredPromise);
    return isStoredPromise;
  }

  async reply(request: string, { allow, text }: PromptReply): Promise<void> {
    const { api } = this.child;
    const questionCount = this.questionCountsByRequest.get(request);
    if (questionCount === undefined) throw new Error("That request is no longer open.");
    if (questionCount === 0)
      await api("POST", `/permission/${request}/reply`, { reply: allow ? "once" : "reject", message: text });
    else if (!allow && !text) await api("POST", `/question/${request}/reject`);
    else await api("POST", `/question/${request}/reply`, { answers: Array(questionCount).fill([text ?? "Yes"]) });
  }

  /**
   * The host awaits this hook before each model call, so an abort that was sent before the turn started is repeated
   * here.
   */
  async beforeModelCall(messages: OpenCode1Message[]): Promise<void> {
    const spinFailure = this.transcript.detectRetryLoop();
    const getStopResult = this.getStopResult ?? (spinFailure && (() => spinFailure));
    if (getStopResult) return this.stop(getStopResult);
    const lastMessage = messages.at(-1);
    const isSteered = this.inFlightRequests.length + this.unreadMessageIds.size > 0;
    const text = lastMessage && !isSteered ? this.transcript.getTextWithEdits(lastMessage) : undefined;
    if (text && this.turn.isCompleteAnswer?.(text)) return this.stop(() => ({ ok: true, text }));
    this.readMessageIds = new Set(messages.map(({ info }) => info.id));
    for (const id of this.unreadMessageIds) if (this.readMessageIds.has(id)) this.unreadMessageIds.delete(id);
    arrangeFirstMessage(messages, this.turn, this.child.directory);
    this.turn.onProgress({ type: "phase", phase: "asked" });
    this.started.resolve();
  }

  /** Returns a part of the host's system prompt as the session's model receives it. */
  rewriteSystemPrompt(text: string): string {
    return replaceWorktreePaths(this.child.isSkillToolDenied ? omitSkillList(text) : text, this.turn);
  }

  shareCacheKey(options: Record<string, unknown>): void {
    replaceCacheKeyWithParent(options, this.child.id, this.child.parent);
  }

  async beforeToolCall(call: string, tool: string, args: unknown): Promise<void> {
    const normalizedCall = toToolUse(call, tool, args, this.child.directory);
    const denialMessage = await this.turn.guard(normalizedCall);
    if (denialMessage !== undefined) throw new Error(denialMessage);
    this.runningToolCalls.add(call);
    this.turn.onProgress({ type: "tool-started", use: normalizedCall });
  }

  onEvent(event: Event): void {
    const { onProgress } = this.turn;
    this.transcript.onEvent(event);
    switch (event.type) {
      case "session.status": {
        const { status } = event.properties;
        if (status.type === "busy") onProgress({ type: "alive" });
        if (status.type !== "retry") break;
        // The event has no HTTP status. `action` is set for the limit of an OpenCode subscription.
        const overQuota = /limit/.test(status.action?.reason ?? "") || isQuotaMessage(status.message);
        onProgress({ type: "retrying", cause: status.message, attempt: status.attempt, at: status.next, overQuota });
        break;
      }
      case "message.part.delta":
        onProgress({ type: "alive" });
        break;
      case "message.part.updated":
        this.onPartUpdated(event.properties.part);
        break;
      case "permission.asked": {
        const { id, permission, patterns } = event.properties;
        if (IS_AUTO_APPROVING) break;
        this.questionCountsByRequest.set(id, 0);
        onProgress({
          type: "blocked",
          request: id,
          kind: "permission",
          detail: `${permission} ${patterns.join(", ")}`,
        });
        break;
      }
      case "question.asked": {
        const { id, questions } = event.properties;
        const detail = questions.map(({ question }) => question).join("\n");
        this.questionCountsByRequest.set(id, Math.max(1, questions.length));
        onProgress({ type: "blocked", request: id, kind: "question", detail });
        break;
      }
      case "permission.replied":
      case "question.replied":
      case "question.rejected": {
        const request = event.properties.requestID;
        if (this.questionCountsByRequest.delete(request)) onProgress({ type: "unblocked", request });
        break;
      }
      case "session.deleted":
        void this.stop(() => this.transcript.createFailure("aborted", "The session was deleted."));
    }
  }

  /** Aborts the turn. `getResult` is called later, once the host has stored any partial text. */
  async stop(getResult: () => TurnResult): Promise<void> {
    if (this.isFinished) return;
    this.getStopResult ??= getResult;
    const abortRequest = this.child.api("POST", `${getSessionApiPath(this.child.id)}/abort`).catch(ignoreError);
    this.inFlightRequests.push(abortRequest);
    await abortRequest;
  }

  private onPartUpdated(part: Part): void {
    const { onProgress } = this.turn;
    const phase = getPartPhase(part);
    onProgress(phase ? { type: "phase", phase } : { type: "alive" });
    if (part.type === "step-finish") onProgress({ type: "usage", usage: getStepUsage(part, this.isPriced) });
    if (part.type !== "tool") return;
    const { tool, callID: call, state } = part;
    if (state.status !== "completed" && state.status !== "error") return;
    if (this.runningToolCalls.delete(call)) onProgress({ type: "tool-ended", call });
    const output = state.status === "completed" ? state.output : state.error;
    onProgress({ type: "tool-answered", tool, input: state.input, output });
  }

  private async runPrompt(parts: PromptBody["parts"]): Promise<TurnResult> {
    const errorMessage = await this.sendPrompt({ parts }).then(() => undefined, getErrorMessage);
    this.started.resolve();
    await this.waitForInFlightRequests();
    const result = this.transcript.getResult(errorMessage, this.child.stepLimit);
    return result.ok && this.unreadMessageIds.size === 0 ? result : (this.getStopResult?.() ?? result);
  }

  private async waitForInFlightRequests(): Promise<void> {
    while (this.inFlightRequests.length > 0) await this.inFlightRequests.shift();
  }

  private sendPrompt(body: PromptBody): Promise<OpenCode1Message> {
    const { api, id, agent } = this.child;
    return api("POST", `${getSessionApiPath(id)}/message`, { ...toPromptAgentFields(agent, this.turn.model), ...body });
  }
}

function getPartPhase(part: Part): ModelCallPhase | undefined {
  if (part.type === "reasoning" || (part.type === "tool" && part.state.status === "pending")) return "composing";
  // A text part of a user prompt has no `time`.
  return part.type === "step-start" || (part.type === "text" && part.time) ? "writing" : undefined;
}

function getStepUsage(part: StepFinishPart, isPriced: boolean): Usage {
  return isPriced || part.cost > 0 ? toUsage(part) : { ...toUsage(part), unpriced: true };
}

/**
 * Non-media files are declared as plain text, so that the host reads them with its read tool, which also detects images
 * and PDFs.
 */
function toFilePart({ name, url, mime = /^data:([^;,]+)/.exec(url)?.[1] ?? "" }: Attachment): FilePartInput {
  const isMedia = /^(image\/(?!svg)|audio\/|video\/|application\/pdf$)/.test(mime);
  return { type: "file", filename: name, url, mime: isMedia ? mime : "text/plain" };
}
