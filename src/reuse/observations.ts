// Records what each agent step's answer depended on. It is stored outside the journal, which views read far more often.

import { join } from "node:path";
import * as z from "zod";
import type { Job } from "../engine/job";
import type { StepResult } from "../engine/run";
import { tryParseJson } from "../formats/value";
import type { LiveJob } from "../jobs/live-job";
import { localDisk } from "../store/disk";
import type { JobStore } from "../store/job-store";
import { fingerprintSchema } from "./fingerprints";
import type { RunHistory } from "./history";

const OBSERVATIONS_FILE = "observations.jsonl";

const observationSchema = z.object({
  /** A digest of each part of the model's request. */
  request: z.record(z.string(), z.string()),
  fingerprint: fingerprintSchema,
  /** A digest of the step results saved so far, if the step searched a tree that contains them. */
  outputs: z.string().optional(),
});
/** Format 1 called the request `basis`. */
const format1Schema = observationSchema
  .omit({ request: true })
  .extend({ basis: observationSchema.shape.request })
  .transform(({ basis, ...rest }) => ({ ...rest, request: basis }));
const lineSchema = z.object({ task: z.string(), data: observationSchema.or(format1Schema) });

export type StepObservation = z.infer<typeof observationSchema>;

export interface PreviousResult {
  runId: string;
  outputDirectory: string;
  result: StepResult;
  observation: StepObservation;
}

/** Appends what the answer of `task` depended on to the job's `observations.jsonl`, with secrets masked. */
export function saveObservation(job: LiveJob, task: string, data: StepObservation): void {
  localDisk.append(
    join(job.directory, OBSERVATIONS_FILE),
    `\n${JSON.stringify(job.secrets.maskFreeText({ task, data }))}`,
  );
}

/** The completed steps of a workflow's earlier runs. */
export class PreviousResultIndex {
  private readonly unreadRuns: Iterator<Job>;
  private readonly resultsByRun: Map<string, PreviousResult>[] = [];

  constructor(
    private readonly store: JobStore,
    currentRunId: string,
    history: RunHistory,
  ) {
    this.unreadRuns = history.readRuns(currentRunId);
  }

  /** Yields the earlier results of the step, newest first. */
  *findByStep(stepKey: string): Generator<PreviousResult> {
    for (let runIndex = 0; runIndex < this.resultsByRun.length || this.readNextRun(); runIndex++) {
      const result = this.resultsByRun[runIndex]?.get(stepKey);
      if (result) yield result;
    }
  }

  private readNextRun(): boolean {
    const next = this.unreadRuns.next();
    if (!next.done) this.resultsByRun.push(this.readResults(next.value));
    return !next.done;
  }

  private readResults({ id, run, tasks }: Job): Map<string, PreviousResult> {
    const results = new Map<string, PreviousResult>();
    const text = localDisk.read(join(this.store.getJobDirectory(id), OBSERVATIONS_FILE))?.toString() ?? "";
    for (const line of text.split("\n")) {
      // A path that contains a mask cannot be checked again.
      if (line.includes("⟦")) continue;
      const { data: record } = lineSchema.safeParse(tryParseJson(line));
      const step = record && run?.steps.get(tasks.get(record.task)?.step ?? "");
      if (!record || !run || step?.result?.state !== "completed" || step.attempts.at(-1)?.task !== record.task)
        continue;
      const { result } = step;
      // Without a stored file, the value behind a mask is unknown.
      if (!result.stored && result.text.includes("⟦env.")) continue;
      results.set(step.key, { runId: id, outputDirectory: run.outputFolder, result, observation: record.data });
    }
    return results;
  }
}
