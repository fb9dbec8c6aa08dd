import { computeSha256 } from "../base/sha256";
import { toSingleLine } from "../base/text";
import type { TurnProgress } from "../hosts/host";

/** How many identical calls with identical results, with nothing new in between, cause a warning and a failure. */
const REPEAT_LIMITS = { warning: 5, failure: 10 };

/** Matches durations and times of day, which differ between otherwise identical runs of a command. */
const TIMING_PATTERN = /\d[\d.]* ?(ms|s|secs?|seconds)\b|\d\d:\d\d:[\d.]+|duration_ms:? [\d.]+/g;

type ToolResultEvent = Extract<TurnProgress, { type: "tool-answered" }>;

/** Detects a model that loops over one or several tool calls. A new call or a new result counts as progress. */
export class LoopDetector {
  private readonly seenCalls = new Set<string>();
  /** How many times each call has been made since the last new one. */
  private readonly repeatCounts = new Map<string, number>();
  /** Identical calls in one reply count once, since the model cannot see a warning between them. */
  private readonly callsInCurrentReply = new Set<string>();
  private hasWarned = false;

  startReply(): void {
    this.callsInCurrentReply.clear();
  }

  /** Records a tool call. Returns a warning for the model, the cause with which its turn must fail, or undefined. */
  recordCall({ tool, input, output }: ToolResultEvent): { warning: string } | { cause: string } | undefined {
    const call = `${tool} ${JSON.stringify(input)}`;
    const key = computeSha256(`${call}\n${output.replace(TIMING_PATTERN, "")}`);
    if (this.callsInCurrentReply.has(key)) return undefined;
    this.callsInCurrentReply.add(key);
    if (!this.seenCalls.has(key)) {
      this.seenCalls.add(key);
      this.repeatCounts.clear();
      this.hasWarned = false;
    }
    const repeatCount = (this.repeatCounts.get(key) ?? 0) + 1;
    this.repeatCounts.set(key, repeatCount);
    if (repeatCount >= REPEAT_LIMITS.failure) {
      return { cause: `It repeated one call ${repeatCount} times with the same result: ${toSingleLine(call, 200)}` };
    }
    if (repeatCount < REPEAT_LIMITS.warning || this.hasWarned) return undefined;
    this.hasWarned = true;
    return {
      warning: `You have made the same ${tool} call ${repeatCount} times and got the same result. Do something else, or end with what you found and what is in your way. To wait for something, wait inside one command. If you keep repeating it, the task fails.`,
    };
  }
}
