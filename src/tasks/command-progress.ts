// Publishes a running command's elapsed time and last lines through the journal, so that every view can show them.
import { type Clock, systemClock } from "../base/clock";
import { getLastLines } from "../base/terminal-output";
import { truncateMiddle, truncateMiddleToLine } from "../base/text";
import type { LiveTask } from "../jobs/live-task";

/** Updates become less frequent the longer the command runs: about 200 in the first hour. */
const UPDATE_INTERVAL = { minMs: 1000, maxMs: 30_000, elapsedFraction: 0.05 };
const TAIL_BYTES = 8000;
const TAIL_LINE_COUNT = 3;
const MAX_LINE_LENGTH = 200;
/** The tail may begin inside a credential, which could then not be detected and masked. */
const PARTIAL_FIRST_LINE = /^[^\r\n]{0,4000}/;

export interface CommandProgress {
  add(chunk: Buffer): void;
  end(): void;
}

/**
 * Starts publishing a running command's elapsed time and last output lines as the activity of `task`. Pass output to
 * `add`, and call `end` when the command exits.
 */
export function startCommandProgress(
  task: Pick<LiveTask, "setActivity">,
  command: string,
  maskSecrets: (text: string) => string,
  clock: Clock = systemClock,
): CommandProgress {
  const detail = truncateMiddleToLine(maskSecrets(command), 100);
  const startedAt = clock.now();
  let tail = Buffer.alloc(0);
  let cancelTimer: () => void;
  const publishProgress = (): void => {
    const maskedTail = maskSecrets(tail.toString());
    const lines = getLastLines(
      tail.length < TAIL_BYTES ? maskedTail : maskedTail.replace(PARTIAL_FIRST_LINE, ""),
      TAIL_LINE_COUNT,
    );
    const text = lines.map((line) => truncateMiddle(line, MAX_LINE_LENGTH)).join("\n") || undefined;
    const updatedAt = clock.now();
    task.setActivity({ state: "running", detail, command: { since: startedAt, asOf: updatedAt, text } });
    cancelTimer = clock.schedule(
      Math.min(
        UPDATE_INTERVAL.maxMs,
        Math.max(UPDATE_INTERVAL.minMs, (updatedAt - startedAt) * UPDATE_INTERVAL.elapsedFraction),
      ),
      publishProgress,
    );
  };
  publishProgress();
  return {
    add(chunk) {
      tail = Buffer.concat([tail, chunk.subarray(-TAIL_BYTES)]).subarray(-TAIL_BYTES);
    },
    end() {
      cancelTimer();
      task.setActivity({ state: "running" });
    },
  };
}
