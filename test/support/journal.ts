// Writes synthetic journals, for tests of the views that read them, and reads stored ones.
import { appendFileSync, cpSync, mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { JobEvent } from "../../src/engine/job";
import type { Activity, Outcome } from "../../src/engine/task";
import { encodeEvent } from "../../src/store/events";
import { JobStore } from "../../src/store/job-store";
import type { JobWriter } from "../../src/store/job-writer";

export const COMPLETED_OUTCOME: Outcome = { state: "completed", text: "Done." };
export const ROOT_SESSION = "ses_root";

interface TaskOptions {
  activity?: Activity;
  outcome?: Outcome;
  cost?: number;
  agent?: string;
  parent?: { session: string; task: string };
}

function createTaskEvents(task: string, title: string, options: TaskOptions, step?: string): JobEvent[] {
  const { activity = { state: "running" }, outcome, cost, agent = "explore" } = options;
  const events: JobEvent[] = [{ type: "task.queued", task, title, agent, prompt: "", step }];
  if (activity.state === "queued") return events;
  events.push({ type: "task.session", task, session: `ses_${task.replace(".", "_")}`, model: "acme/quick" });
  events.push({ type: "task.activity", task, activity });
  if (cost) events.push({ type: "task.usage", task, usage: { input: 10, output: 1, cost } });
  return outcome ? [...events, { type: "task.ended", task, outcome }] : events;
}

export function writeTask(store: JobStore, title: string, options: TaskOptions = {}): JobWriter {
  const writer = store.create("bg", { title, parent: options.parent ?? { session: ROOT_SESSION }, directory: "." });
  for (const event of createTaskEvents(writer.job.id, title, options)) writer.append(event);
  if (options.outcome) writer.release();
  return writer;
}

export function writeRun(store: JobStore, title: string, steps: string[]) {
  const writer = store.create("run", { title, parent: { session: ROOT_SESSION }, directory: "." });
  const planSteps = (keys: string[], parent?: string) =>
    writer.append({
      type: "steps.planned",
      parent,
      steps: keys.map((key) => ({ key, title: key, kind: "agent", needs: [] })),
    });
  const startStep = (step: string) => writer.append({ type: "step.started", step, definition: "", inputs: "" });
  const header = { workflow: title, source: { steps: [] }, variables: {}, timestamp: "", outputFolder: "" };
  writer.append({ type: "run.started", ...header });
  planSteps(steps);
  return {
    job: writer.job,
    append: (event: JobEvent) => writer.append(event),
    release: () => writer.release(),
    items(step: string, keys: string[]) {
      startStep(step);
      planSteps(keys, step);
    },
    step(step: string, options: TaskOptions = {}) {
      const task = `${writer.job.id}.${writer.job.tasks.size + 1}`;
      startStep(step);
      for (const event of createTaskEvents(task, step, options, step)) writer.append(event);
      if (options.outcome) writer.append({ type: "step.ended", step, result: options.outcome });
      return task;
    },
  };
}

/** Returns a job's journal as `opun runs events` prints it. */
export function readJournal(store: JobStore, id: string): string {
  const records = store.readEvents(id);
  if (records.length === 0) throw new Error(`${id} has no events`);
  return records.map(({ at, event }) => `${encodeEvent({ at, ...event })}\n`).join("");
}

/** Appends `events` to a job's journal file as format 2 did. A `job.opened` event also lists the job. */
export function appendOldEvents(dataDirectory: string, id: string, events: (JobEvent & { at?: number })[]): void {
  for (const directory of ["lists", `jobs/${id}`]) mkdirSync(join(dataDirectory, directory), { recursive: true });
  for (const event of events) {
    for (const list of event.type === "job.opened" ? ["project", event.parent.session] : [])
      appendFileSync(join(dataDirectory, "lists", `${list}.txt`), `\n${id}`);
    appendFileSync(
      join(dataDirectory, "jobs", id, "journal.jsonl"),
      `${JSON.stringify({ at: Date.now(), ...event })}\n`,
    );
  }
}

/** Imports a temporary copy of the data directory `name` in test/stored/. */
export async function importFixture(name: string): Promise<JobStore & Disposable> {
  const directory = mkdtempSync(join(tmpdir(), "opun-stored-"));
  cpSync(join(import.meta.dirname, "../stored", name), directory, { recursive: true });
  return Object.assign(await JobStore.open(directory), {
    [Symbol.dispose]: () => rmSync(directory, { recursive: true }),
  });
}
