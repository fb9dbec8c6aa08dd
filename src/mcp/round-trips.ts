// Elicitation in revision 2026-07-28, which has no server-to-client requests. A call returns `input_required` with its
// forms, and the client retries with the responses. The handler keeps running in between, so a retry repeats no work.

import { randomUUID } from "node:crypto";
import {
  type ElicitRequestFormParams,
  type InputRequiredResult,
  inputRequired,
  inputResponse,
  ProtocolError,
  ProtocolErrorCode,
} from "@modelcontextprotocol/server";
import { onAbort } from "../base/clock";
import { Call, type McpRequest } from "./call";
import type { McpCallContext } from "./catalog";
import { createPromptHandler, type FormResponse } from "./elicitation";

/** The SDK's client fails a call on its 11th `input_required` result. */
const MAX_ROUND_COUNT = 10;
/** How long the result of a suspended call stays available to a retry. */
const RESULT_RETENTION_MS = 3_600_000;

export interface CallOptions<T> {
  /** The method and the tool or prompt name. A retry must have the same value. */
  target: string;
  clientName: string;
  supportsForms: boolean;
  execute(context: McpCallContext): Promise<T>;
}

class ResumableCall extends Call {
  readonly jobIds = new Set<string>();
  readonly result = Promise.withResolvers<unknown>();
  /** The keys of the forms in the last `input_required` result. */
  sentFormKeys: string[] = [];
  roundCount = 0;
  /** Called when a form may have become deliverable. */
  onFormsChanged?: () => void;

  constructor(readonly target: string) {
    super();
  }
}

interface PendingForm {
  owner: ResumableCall;
  form: ElicitRequestFormParams;
  resolve(response: FormResponse): void;
}

/** One instance per process: over HTTP, each request has its own `Server`. */
export class RoundTripCoordinator {
  /** Keyed by `requestState`, which is random and single-use. */
  private readonly suspendedCalls = new Map<string, ResumableCall>();
  private readonly activeCalls = new Set<ResumableCall>();
  private readonly pendingForms = new Map<string, PendingForm>();

  /** Starts a call, or resumes the one that `request` retries. */
  async handleRequest<T>(request: McpRequest, options: CallOptions<T>): Promise<T | InputRequiredResult> {
    const requestState = request.requestState<string>();
    const isRetry = requestState !== undefined;
    const call = isRetry ? this.takeSuspendedCall(requestState, options.target) : new ResumableCall(options.target);
    return call.serveRequest(request, async () => {
      if (isRetry) this.applyResponses(call, request.inputResponses);
      else options.execute(this.createContext(call, options)).then(call.result.resolve, call.result.reject);
      const inputRequest = Promise.withResolvers<undefined>();
      call.onFormsChanged = () => {
        if (!options.supportsForms || this.findDeliverableForms(call).length === 0) return;
        // Return the job ID instead, so that the client continues with a new `task_status` call.
        if (call.roundCount >= MAX_ROUND_COUNT && call.jobIds.size > 0) call.expireDeadline();
        else inputRequest.resolve(undefined);
      };
      this.activeCalls.add(call);
      try {
        call.onFormsChanged();
        return ((await Promise.race([call.result.promise, inputRequest.promise])) as T) ?? this.suspendCall(call);
      } finally {
        this.activeCalls.delete(call);
        this.notifyActiveCalls();
      }
    });
  }

  private createContext(call: ResumableCall, { clientName, supportsForms }: CallOptions<unknown>): McpCallContext {
    return call.createContext({
      clientName,
      promptUser: supportsForms ? createPromptHandler((form, signal) => this.queueForm(call, form, signal)) : undefined,
      trackJob: (jobId) => {
        call.jobIds.add(jobId);
        this.notifyActiveCalls();
      },
    });
  }

  private queueForm(owner: ResumableCall, form: ElicitRequestFormParams, signal: AbortSignal): Promise<FormResponse> {
    const key = randomUUID();
    const { promise, resolve, reject } = Promise.withResolvers<FormResponse>();
    this.pendingForms.set(key, { owner, form, resolve });
    const removeAbortListener = onAbort(signal, () => {
      this.pendingForms.delete(key);
      reject(signal.reason);
    });
    this.notifyActiveCalls();
    return promise.finally(removeAbortListener);
  }

  /** Returns the forms of `call`, and those of calls that share a job with it and have no open request. */
  private findDeliverableForms(call: ResumableCall): [string, PendingForm][] {
    return [...this.pendingForms].filter(
      ([, { owner }]) => owner === call || (!this.activeCalls.has(owner) && !owner.jobIds.isDisjointFrom(call.jobIds)),
    );
  }

  private notifyActiveCalls(): void {
    for (const call of this.activeCalls) call.onFormsChanged?.();
  }

  private suspendCall(call: ResumableCall): InputRequiredResult {
    const requestState = randomUUID();
    const forms = this.findDeliverableForms(call);
    call.sentFormKeys = forms.map(([key]) => key);
    call.roundCount++;
    this.suspendedCalls.set(requestState, call);
    const scheduleEviction = () =>
      setTimeout(() => this.suspendedCalls.delete(requestState), RESULT_RETENTION_MS).unref();
    call.result.promise.then(scheduleEviction, scheduleEviction);
    const inputRequests = Object.fromEntries(forms.map(([key, { form }]) => [key, inputRequired.elicit(form)]));
    return inputRequired({ inputRequests, requestState });
  }

  private takeSuspendedCall(requestState: string, target: string): ResumableCall {
    const call = this.suspendedCalls.get(requestState);
    if (call?.target !== target) {
      const message = `requestState is unknown, expired or already used for ${target}.`;
      throw new ProtocolError(ProtocolErrorCode.InvalidParams, message);
    }
    this.suspendedCalls.delete(requestState);
    return call;
  }

  /** A form without a response stays pending, and is sent again. */
  private applyResponses(call: ResumableCall, responses: McpRequest["inputResponses"]): void {
    for (const key of call.sentFormKeys) {
      const response = inputResponse(responses, key);
      if (response.kind !== "elicit") continue;
      this.pendingForms.get(key)?.resolve(response);
      this.pendingForms.delete(key);
    }
  }
}
