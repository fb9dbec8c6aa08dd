import type { OpenCode2Context } from "./api";

const SESSION_EVENT_TYPES = [
  "session.execution.started",
  "session.execution.succeeded",
  "session.execution.failed",
  "session.execution.interrupted",
  "session.deleted",
  "session.revert.staged",
  "session.revert.cleared",
  "session.revert.committed",
  "session.step.started",
  "session.text.delta",
  "session.reasoning.started",
  "session.reasoning.delta",
  "session.tool.input.started",
  "session.tool.input.delta",
  "session.tool.called",
  "session.tool.success",
  "session.tool.failed",
  "session.retry.scheduled",
  "session.compaction.started",
  "session.compaction.delta",
  "session.compaction.ended",
  "permission.asked",
  "permission.replied",
  "form.created",
  "form.replied",
  "form.cancelled",
] as const;

// The host's package does not export its event types.
declare const subscribe: OpenCode2Context["event"]["subscribe"];
type SessionEventStream = ReturnType<typeof subscribe<(typeof SESSION_EVENT_TYPES)[number]>>;
export type SessionEvent = SessionEventStream extends AsyncIterable<infer Event> ? Event : never;

/**
 * Returns a stream of the session events of every directory. The stream ends when `signal` aborts or the plugin is
 * unloaded.
 */
export function subscribeToSessionEvents(context: OpenCode2Context, signal: AbortSignal): SessionEventStream {
  return context.event.subscribe({ types: SESSION_EVENT_TYPES, signal });
}

export function getEventSessionId(event: SessionEvent): string {
  return event.type === "form.created" ? event.data.form.sessionID : event.data.sessionID;
}
