// Collects a model's output in one turn from the host's events, and derives the turn's result.
import type { AssistantMessage, Event } from "@opencode-ai/sdk/v2";
import { assembleTurnAnswer, STEP_LIMIT_REACHED } from "../answer";
import type { TurnFailure, TurnFailureReason, TurnResult } from "../host";
import { hasOnlySuccessfulEdits } from "../tool-use";
import { getApiErrorMessage, type OpenCode1Message } from "./api";

type HostError = NonNullable<AssistantMessage["error"]>;

interface ModelCall {
  info: AssistantMessage;
  texts: Map<string, string>;
  hasUsedTools: boolean;
}

/**
 * The host retries immediately and indefinitely after a stream without a finish reason, or after a context overflow
 * that compaction does not fix.
 */
const MAX_UNFINISHED_CALLS = 3;

export class TurnTranscript {
  private readonly steps = new Map<string, ModelCall>();
  /** The text of each model call before those in `steps`. */
  private readonly earlierTexts: string[] = [];
  /** IDs of the model calls that the host counts against an agent's `steps` limit, including summaries. */
  private readonly callIds = new Set<string>();
  private hasUsedTools = false;
  private summary?: AssistantMessage;
  /** The session error since the latest step began. */
  private error?: HostError;
  isRejected = false;
  /** ID of the compaction summary that the model is currently writing. */
  activeSummaryId?: string;

  onEvent(event: Event): void {
    if (event.type === "message.updated" && event.properties.info.role === "assistant") {
      this.onAssistantMessage(event.properties.info);
    } else if (event.type === "message.part.updated") {
      const { part } = event.properties;
      const step = this.steps.get(part.messageID);
      if (step && part.type === "tool") {
        step.hasUsedTools = true;
        this.hasUsedTools = true;
      }
      if (part.type === "text") step?.texts.set(part.id, part.text);
    } else if (event.type === "session.error") {
      this.error = event.properties.error;
    } else if (event.type === "question.rejected") {
      this.isRejected = true;
    } else if (event.type === "permission.replied") {
      this.isRejected ||= event.properties.reply === "reject";
    }
  }

  /** The model has finished its final message. */
  get isConcluded(): boolean {
    const lastStep = this.getLastStep();
    return lastStep !== undefined && !lastStep.hasUsedTools && hasFinalFinishReason(lastStep);
  }

  /** The host has not completed its latest message yet. */
  get isInModelCall(): boolean {
    const lastStep = this.getLastStep();
    return this.activeSummaryId !== undefined || (lastStep !== undefined && lastStep.info.time.completed === undefined);
  }

  /** The turn was interrupted externally. The host reports no error for that during a retry delay or between steps. */
  get isInterrupted(): boolean {
    const lastStep = this.getLastStep();
    const error = this.error ?? lastStep?.info.error;
    if (error) return error.name === "MessageAbortedError";
    return lastStep !== undefined && !this.isConcluded && !this.isRejected && lastStep.info.structured === undefined;
  }

  /** Returns the text of `message` if it is a reply of this turn whose tool calls are all successful edits. */
  getTextWithEdits({ info, parts }: OpenCode1Message): string | undefined {
    if (info.role !== "assistant" || info.error || !this.callIds.has(info.id)) return undefined;
    const calls = parts.flatMap((part) =>
      part.type === "tool"
        ? { tool: part.tool, output: part.state.status === "completed" ? part.state.output : undefined }
        : [],
    );
    const texts = parts.flatMap((part) => (part.type === "text" ? part.text : []));
    return hasOnlySuccessfulEdits(info.finish, calls) ? texts.join("\n").trim() : undefined;
  }

  /** Called when a step begins. Returns a failure if the host is stuck in a retry loop and must not run the step. */
  detectRetryLoop(): TurnResult | undefined {
    if (this.steps.size <= MAX_UNFINISHED_CALLS) return undefined;
    return this.steps.values().some(({ info }) => info.finish)
      ? this.createFailure("unavailable", `The provider broke off its reply ${MAX_UNFINISHED_CALLS} times in a row.`)
      : this.createFailure("provider", "The conversation does not fit the model's context, even after compaction.");
  }

  /**
   * `promptError` is the error of the prompt request, if any. An error from an event takes precedence, as it has the
   * real cause.
   */
  getResult(promptError?: string, stepLimit = Infinity): TurnResult {
    const lastStep = this.getLastStep();
    const error =
      lastStep?.info.error ?? (this.isConcluded && !promptError ? undefined : (this.error ?? this.summary?.error));
    if (error)
      return {
        ...this.createFailure(classifyHostError(error), describeHostError(error)),
        ...(getHttpStatus(error) === 429 && { overQuota: true }),
      };
    if (promptError) return this.createFailure("host", promptError);
    if (!lastStep) return this.createFailure("empty", "The model never ran.");
    if (!this.isConcluded) {
      if (this.isRejected) return this.createFailure("rejected", "The user rejected a request, which ended the turn.");
      return this.createFailure("aborted", "The session was interrupted.");
    }
    const text = this.getAnswerText();
    if (lastStep.info.finish === "length")
      return this.createFailure("cut-off", "The reply reached the model's output limit.");
    if (lastStep.info.finish === "error")
      return this.createFailure("unavailable", "The provider's reply ended in an error.");
    if (this.hasUsedTools && this.callIds.size >= stepLimit) return this.createFailure("cut-off", STEP_LIMIT_REACHED);
    if (!text) return this.createFailure("empty", "The model's reply was empty.");
    return { ok: true, ...assembleTurnAnswer(this.earlierTexts, text) };
  }

  createFailure(reason: TurnFailureReason, cause: string): TurnFailure {
    const lastText = this.getAnswerText() || (this.earlierTexts.findLast(Boolean) ?? "");
    return { ok: false, reason, cause, text: lastText };
  }

  private onAssistantMessage(info: AssistantMessage): void {
    if (!info.time.completed) this.callIds.add(info.id);
    if (info.summary) {
      this.summary = info;
      this.activeSummaryId = info.time.completed ? undefined : info.id;
      return;
    }
    const existingStep = this.steps.get(info.id);
    if (existingStep) {
      existingStep.info = info;
      return;
    }
    if (info.time.completed) return;
    const lastStep = this.getLastStep();
    if (lastStep && (lastStep.hasUsedTools || hasFinalFinishReason(lastStep))) {
      this.earlierTexts.push(this.getAnswerText());
      this.steps.clear();
    }
    this.steps.set(info.id, { info, texts: new Map(), hasUsedTools: false });
    this.error = undefined;
    this.summary = undefined;
    this.isRejected = false;
  }

  private getLastStep(): ModelCall | undefined {
    return [...this.steps.values()].at(-1);
  }

  /**
   * After a broken stream the model may continue or restart, so a piece is dropped only if a later piece contains it.
   */
  private getAnswerText(): string {
    const pieces = [...this.steps.values()].map(({ texts }) => [...texts.values()].join("\n").trim());
    return pieces
      .filter((piece, index) => piece && !pieces.slice(index + 1).some((laterPiece) => laterPiece.includes(piece)))
      .join("\n");
  }
}

function hasFinalFinishReason({ info: { finish } }: ModelCall): boolean {
  return finish !== undefined && finish !== "unknown" && finish !== "tool-calls";
}

function classifyHostError(error: HostError): TurnFailureReason {
  switch (error.name) {
    case "MessageAbortedError":
      return "aborted";
    case "ContentFilterError":
      return "filtered";
    case "MessageOutputLengthError":
      return "cut-off";
    case "APIError": {
      const { isRetryable, statusCode = 0 } = error.data;
      return isRetryable || statusCode === 429 || statusCode >= 500 ? "unavailable" : "provider";
    }
    case "UnknownError":
      return error.data.message.startsWith("Agent not found") ? "host" : "provider";
    default:
      return "provider";
  }
}

function getHttpStatus(error: HostError): number | undefined {
  return error.name === "APIError" ? error.data.statusCode : undefined;
}

function describeHostError(error: HostError): string {
  const status = getHttpStatus(error);
  return `${getApiErrorMessage(error)}${status ? ` (HTTP ${status})` : ""}`;
}
