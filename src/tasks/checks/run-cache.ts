// Remembers the runs of a job's checks by command and tree, across its resumes.
import { lstatSync, readdirSync } from "node:fs";
import { basename, join } from "node:path";
import { isAtOrInside } from "../../base/paths";
import { ignoreErrorCode } from "../../base/system-error";
import type { TestReport } from "../../checks/reports/test-report";
import { countPassedTests, type TestRun } from "../../checks/verdicts/compare-tests";
import type { Job } from "../../engine/job";
import type { Output } from "../../engine/output";
import type { CommandRecord } from "../../engine/task";
import { readRawText } from "../../store/outputs";
import { decodeByteString } from "../../worktrees/filesystem/byte-paths";
import { isCacheDirectory } from "../../worktrees/filesystem/directory-kinds";
import { createEventLoopYielder } from "../../worktrees/filesystem/files";
import { listIgnoredInDirectory } from "../../worktrees/git/git";

/** The list of tests can be long, and truncating it would hide some. */
export const MAX_PARSED_LENGTH = 16_000_000;

export interface CheckRun extends TestRun {
  /** Such as "exited with code 2". Unset if `exitCode` is 0. */
  failure?: string;
  output: Output;
  /** The root of the checkout or worktree in which it ran. */
  root: string;
  endedAt: number;
  /** It passed in a worktree, and modified existing files there. */
  hasEditedFiles?: boolean;
}

export class CheckRunCache {
  /** The baselines that are running, so that the items of a step share one. */
  readonly pendingRuns = new Map<string, Promise<unknown>>();
  private readonly runs = new Map<string, CheckRun>();
  private readonly storedRecords = new Map<string, CommandRecord>();
  private lastIgnoredWriteTime?: Promise<number>;

  private constructor(
    private readonly job: Job,
    private readonly project: string,
  ) {
    for (const record of job.tasks.values().flatMap(({ commands }) => commands)) {
      const { key } = record.check ?? {};
      if (key !== undefined && (!record.failure || !this.storedRecords.has(key))) this.storedRecords.set(key, record);
    }
  }

  private static readonly caches = new WeakMap<Job, CheckRunCache>();

  static get(job: Job, project: string): CheckRunCache {
    return CheckRunCache.caches.getOrInsertComputed(job, () => new CheckRunCache(job, project));
  }

  /**
   * A failed run may be returned. It can serve as a baseline, and never as a verdict. With `isOfPastState`, the caller
   * wants the checkout as it was, so later writes to its ignored files do not outdate the run.
   */
  async find(key: string, isOfPastState = false): Promise<CheckRun | undefined> {
    const storedRun = this.runs.has(key) ? undefined : toCheckRun(this.storedRecords.get(key));
    // The user may have repaired what kept the suite from running, such as a service.
    if (!storedRun || (storedRun.failure && countPassedTests(storedRun.report) === 0)) return this.runs.get(key);
    if (isOfPastState) return storedRun;
    this.lastIgnoredWriteTime ??= this.readLastIgnoredWriteTime();
    if ((await this.lastIgnoredWriteTime) <= storedRun.endedAt) this.add(key, storedRun);
    return this.runs.get(key);
  }

  /** A failure replaces no other run, since the task's own ignored files may have caused it. */
  add(key: string, run: CheckRun): void {
    if (!run.failure || !this.runs.has(key)) this.runs.set(key, run);
  }

  /** Returns when the checkout's ignored files, such as its packages, were last written. */
  async readLastIgnoredWriteTime(): Promise<number> {
    const { project, job } = this;
    const skippedDirectories = [join(project, ".opencode"), job.run?.outputFolder ?? []].flat();
    const ignoredPaths = await listIgnoredInDirectory(project).catch(() => []);
    const paths = ignoredPaths.map((path) => join(project, decodeByteString(path)));
    const yieldIfBusy = createEventLoopYielder();
    let lastWriteTime = 0;
    for (let path = paths.pop(); path !== undefined; path = paths.pop()) {
      const currentPath = path;
      await yieldIfBusy();
      const isSkipped = skippedDirectories.some((directory) => isAtOrInside(directory, currentPath));
      const stats = isSkipped ? undefined : lstatSync(path, { throwIfNoEntry: false });
      if (!stats || (stats.isDirectory() && isCacheDirectory(basename(path)))) continue;
      lastWriteTime = Math.max(lastWriteTime, Math.floor(stats.ctimeMs));
      const names = stats.isDirectory() ? ignoreErrorCode("EACCES", () => readdirSync(currentPath)) : [];
      for (const name of names ?? []) paths.push(join(path, name));
    }
    return lastWriteTime;
  }
}

/** Returns the run that `record` describes, if the journal has its report. */
export function toCheckRun(record: CommandRecord | undefined): CheckRun | undefined {
  if (!record?.check) return undefined;
  const { exitCode, root, endedAt } = record.check;
  const report: TestReport = JSON.parse(readRawText(record.check.report));
  return { exitCode, root, endedAt, report, failure: record.failure, output: record.printed };
}
