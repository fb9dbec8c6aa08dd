import type { TestDeclaration } from "../../checks/verdicts/declarations";
import type { CheckBase, CheckCommand } from "./check-runner";
import type { IgnoredWrites } from "./ignored-writes";
import type { CheckRun } from "./run-cache";

/** A change whose evidence a check produces. */
export interface CheckSubject {
  taskId: string;
  /** Unset in a project without git. */
  edit?: { base: string; tree: string };
  /** Its new tests have not been run on the old code yet. */
  needsProof: boolean;
  /** It has an agent that has not been asked for a better test yet. */
  canGoBack: boolean;
}

/** The files that a check runs on: one task's, or a combination of changes. */
export interface CheckTarget {
  /** Unset if there is no baseline to run, as for a plain command in the checkout. */
  base?: CheckBase;
  /** An earlier base. If all of its tests pass on the target, `base` needs no run. */
  earlierBaseTree?: string;
  /** Unset in a project without git. */
  tree?: string;
  subjects: CheckSubject[];
  declarations: TestDeclaration[];
  /** The labels of the tests that earlier steps have added or repaired since `base`. They have to pass too. */
  earlierTests: string[];
  /** A failure is blamed on a change, and not narrowed down further. */
  isFinal: boolean;
  /** The IDs of the tests that are known to fail repeatably with this work. */
  confirmedFailures: Set<string>;
  /** The IDs of those that have failed only in a clean copy. */
  cleanCopyFailures: Set<string>;
  /** Runs `check` on the files, unless an earlier run on them can be reused and `isRepeat` is unset. */
  run(check: CheckCommand, isRepeat?: boolean): Promise<CheckRun>;
  /** Set for a task's own worktree. */
  readIgnoredWrites?(): Promise<IgnoredWrites>;
  maskSecrets(text: string): string;
}
