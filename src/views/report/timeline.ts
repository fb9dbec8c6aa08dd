// Records how each step spent its time. Times are in ms from the job's start, and do not advance while the run is
// stopped.
import type { JobEvent } from "../../engine/job";
import { getChildKind } from "../../engine/run-view";
import type { Activity } from "../../engine/task";

/** `parts` means that the step's items, rounds or nested steps are running. */
export type TimelinePhase = "queue" | "work" | "retry" | "wait" | "parts";

export interface TimeSpan {
  phase: TimelinePhase;
  from: number;
  to: number;
}

export interface TimelineLane {
  spans: TimeSpan[];
  /** The journal position of the event that ended the lane. It orders lanes that ended in the same millisecond. */
  endSequence: number;
  /** The key of the lane that released the slot which this lane was queued for. */
  slotReleasedBy?: string;
}

const PHASE_BY_ACTIVITY: Record<Activity["state"], TimelinePhase> = {
  queued: "queue",
  running: "work",
  retrying: "retry",
  waiting: "wait",
};

/** A lane is keyed by its step's key, or by the task id for a task without a step. */
export class Timeline {
  readonly lanes = new Map<string, TimelineLane>();
  readonly resumes: { time: number; stoppedMs: number }[] = [];
  time = 0;
  private readonly openSpans = new Map<string, TimeSpan>();
  private readonly tasks = new Map<string, { lane: string; agent: string }>();
  /** When each step's attempt failed. The time since then counts as a retry delay only if another attempt follows. */
  private readonly failedAt = new Map<string, number>();
  private readonly itemQueueTimes = new Map<string, number>();
  /** The lanes that have started but have not yet left the queue. */
  private readonly queuedLanes = new Set<string>();
  private lastRelease?: { lane: string; time: number };
  private lastTimestamp?: number;
  private isStopped = false;
  private eventCount = 0;

  recordEvent(event: JobEvent, timestamp: number): void {
    if (event.type === "job.resumed")
      this.resumes.push({ time: this.time, stoppedMs: timestamp - (this.lastTimestamp ?? timestamp) });
    else if (this.isStopped) return;
    else this.advance(timestamp);
    this.isStopped = false;
    this.lastTimestamp = timestamp;
    this.eventCount++;
    if (event.type === "job.ended") this.stop(timestamp);
    else if (event.type === "steps.planned") this.recordPlannedSteps(event);
    else if ("task" in event && event.type !== "step.attempted") this.recordTaskEvent(event, timestamp);
    else this.recordStepEvent(event);
  }

  /** Closes all open spans. */
  stop(timestamp: number): void {
    if (this.isStopped) return;
    this.advance(timestamp);
    for (const key of this.openSpans.keys()) this.enterPhase(key, undefined);
    this.failedAt.clear();
    this.isStopped = true;
  }

  private advance(timestamp: number): void {
    this.time += Math.max(0, timestamp - (this.lastTimestamp ?? timestamp));
  }

  private recordPlannedSteps({ parent, steps }: Extract<JobEvent, { type: "steps.planned" }>): void {
    if (parent === undefined) return;
    this.enterPhase(parent, "parts");
    for (const { key } of steps) if (getChildKind(parent, key) === "item") this.itemQueueTimes.set(key, this.time);
  }

  private recordStepEvent(event: JobEvent): void {
    if (event.type === "step.started") {
      // An item counts as queued from when its list was planned.
      this.enterPhase(event.step, "queue", this.itemQueueTimes.get(event.step));
      this.queuedLanes.add(event.step);
    } else if (event.type === "step.ended" || event.type === "step.passed") {
      this.failedAt.delete(event.step);
      this.enterPhase(event.step, undefined);
    }
  }

  private recordTaskEvent(event: Extract<JobEvent, { type: `task.${string}` }>, timestamp: number): void {
    if (event.type === "task.queued")
      this.tasks.set(event.task, { lane: event.step ?? event.task, agent: event.agent });
    const { lane, agent } = this.tasks.get(event.task) ?? {};
    if (lane === undefined) return;
    if (event.type === "task.queued") {
      if (this.failedAt.has(lane)) this.enterPhase(lane, "retry", this.failedAt.get(lane));
      this.failedAt.delete(lane);
      this.enterPhase(lane, "queue");
    }
    // A task for wait_for_file runs, but does no work.
    if (event.type === "task.activity")
      this.enterPhase(lane, agent === "wait" ? "wait" : PHASE_BY_ACTIVITY[event.activity.state]);
    if (event.type !== "task.ended") return;
    this.enterPhase(lane, undefined);
    if (event.outcome.state === "failed" && agent !== "hook") this.failedAt.set(lane, this.time);
    if (lane === event.task) this.stop(timestamp);
  }

  /**
   * Returns the lane whose work ended just before this queue span did. If most of the wait came after that, the span
   * had another cause.
   */
  private findSlotReleaser({ from, to }: TimeSpan): string | undefined {
    const release = this.lastRelease;
    return release && release.time - from > to - release.time ? release.lane : undefined;
  }

  private enterPhase(key: string, phase: TimelinePhase | undefined, from = this.time): void {
    const current = this.openSpans.get(key);
    if (current?.phase === phase) return;
    const lane = this.lanes.getOrInsert(key, { spans: [], endSequence: 0 });
    lane.endSequence = this.eventCount;
    if (current) current.to = this.time;
    if (current?.phase === "work") this.lastRelease = { lane: key, time: this.time };
    if (current?.phase === "queue" && this.queuedLanes.delete(key)) {
      lane.slotReleasedBy = phase === "work" ? this.findSlotReleaser(current) : undefined;
    }
    if (phase === undefined) this.openSpans.delete(key);
    else {
      const span = { phase, from, to: from };
      this.openSpans.set(key, span);
      lane.spans.push(span);
    }
  }
}

/**
 * Returns the total duration in ms of the spans in `phase`. Without `phase`, counts all but queue time, which reflects
 * the run's load and not the step.
 */
export function sumSpanDurations(spans: TimeSpan[], phase?: TimelinePhase): number {
  const matchingSpans = spans.filter((span) => (phase ? span.phase === phase : span.phase !== "queue"));
  return matchingSpans.reduce((sum, { from, to }) => sum + to - from, 0);
}

/** Merges overlapping spans of the same phase. The result is in drawing order: later phases cover earlier ones. */
export function mergeSpans(spans: TimeSpan[]): TimeSpan[] {
  const order: TimelinePhase[] = ["parts", "queue", "retry", "wait", "work"];
  const sorted = spans.toSorted((a, b) => order.indexOf(a.phase) - order.indexOf(b.phase) || a.from - b.from);
  const result: TimeSpan[] = [];
  for (const span of sorted) {
    const last = result.at(-1);
    if (last?.phase === span.phase && span.from <= last.to) last.to = Math.max(last.to, span.to);
    else result.push({ ...span });
  }
  return result;
}

/** Returns a parent's `spans`, in which the time that all of its children spent in the queue is queue time. */
export function separateQueueTime(spans: TimeSpan[], childSpans: TimeSpan[]): TimeSpan[] {
  const activeSpans = mergeSpans(
    childSpans.flatMap((span) => (span.phase === "queue" ? [] : { ...span, phase: "parts" })),
  );
  return spans.flatMap((span): TimeSpan[] => {
    if (span.phase !== "parts" || !childSpans.some(({ phase }) => phase === "queue")) return [span];
    const result: TimeSpan[] = [];
    let time = span.from;
    for (const { from, to } of activeSpans.filter((active) => active.to > span.from && active.from < span.to)) {
      if (from > time) result.push({ phase: "queue", from: time, to: from });
      result.push({ phase: "parts", from: Math.max(from, time), to: Math.min(to, span.to) });
      time = Math.min(to, span.to);
    }
    return time < span.to ? [...result, { phase: "queue", from: time, to: span.to }] : result;
  });
}
