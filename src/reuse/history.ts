// An index of a workflow's earlier runs, so that finding them reads no journal of the project's other jobs.
import { dirname, join } from "node:path";
import type { App } from "../app/app";
import type { Job } from "../engine/job";
import type { RunHeader } from "../engine/run";
import { tryParseJson } from "../formats/value";
import { localDisk } from "../store/disk";
import { computeDigest } from "../workflow/digest";

/** How many of the latest runs are considered. */
const MAX_RUNS = 20;

export class RunHistory {
  private readonly file: string;
  /** Newest first. */
  private readonly entries: { id: string; directory?: string }[];

  constructor(
    private readonly app: Pick<App, "directories" | "store">,
    { workflow, source }: Pick<RunHeader, "workflow" | "source">,
  ) {
    this.file = join(app.directories.data, "history", `${computeDigest(workflow, source)}.jsonl`);
    const lines = localDisk.read(this.file)?.toString().split("\n") ?? [];
    this.entries = lines.reverse().flatMap((line) => {
      const entry = tryParseJson(line);
      return Array.isArray(entry) ? { id: entry[0], directory: entry[1] } : [];
    });
  }

  /** Appends the run `id`. The newline is written first, so that a partial entry cannot corrupt the next. */
  add(id: string, { outputFolder: outputDirectory, timestamp }: RunHeader): void {
    const directory = outputDirectory.includes(timestamp) ? outputDirectory : undefined;
    localDisk.makeDirectory(dirname(this.file));
    localDisk.append(this.file, `\n${JSON.stringify(directory ? [id, directory] : [id])}`);
    this.entries.unshift({ id, directory });
  }

  /** Returns the timestamped output directories of the runs, which contain none of the user's files. */
  getOutputDirectories(): string[] {
    return this.entries.flatMap(({ directory }) => directory ?? []);
  }

  /** Yields the runs, newest first. Each journal is read only when it is reached. */
  *readRuns(excludedId?: string): Generator<Job> {
    const ids = [...new Set(this.entries.map(({ id }) => id))].filter((id) => id !== excludedId);
    for (const id of ids.slice(0, MAX_RUNS)) {
      const job = this.app.store.read(id);
      if (job) yield job;
    }
  }
}
