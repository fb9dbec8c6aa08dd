// What /migrate costs, against one session that writes the same script.
import { setTimeout as sleep } from "node:timers/promises";
import { resolveAppDirectories } from "../../src/config/directories";
import type { Job } from "../../src/engine/job";
import { JobStore } from "../../src/store/job-store";
import { formatBatchReply, listBatchItems } from "../../test/support/batches";
import { createHostToolCalls } from "../../test/support/delegation";
import { waitUntil } from "../../test/support/driver";
import type { TestHost } from "../../test/support/harness";
import { listMigratedFiles } from "../../test/support/migration";
import { combineToolCalls, createToolCall, type ModelAnswer, type ModelRequest } from "../../test/support/model";
import { BILLED_PROVIDER, type Charge, computeCost, createBilledScript } from "../billed-model";
import { type BenchmarkSelection, compareContenders, type Metrics } from "../comparison";
import { type Contender, SINGLE_SESSION } from "../contenders";
import { createProjectFiles, NEW_LINE, OLD_LINE } from "../edits";
import { createUpperBoundTarget, type SectionResult } from "../table";

const JOBS = [
  { directory: "small", fileCount: 11, irregularCount: 0, label: "11 regular files" },
  { directory: "large", fileCount: 200, irregularCount: 20, label: "200 files, of which 20 are irregular" },
];
const MAX_SESSIONS = 30;
/** A fifth of 200 files at a session each, which cost 2,450 for a file of the default size. */
const MAX_LARGE_BILL = (200 * 2450) / 5;
const JOB_TIMEOUT_MS = 900_000;
const POLL_INTERVAL_MS = 1000;
const IRREGULAR_LINE = 'const VERSION = Number("1");';
const SCRIPT = `#!/bin/sh
grep -qx '${OLD_LINE}' "$1" || exit 1
sed 's/^${OLD_LINE}$/${NEW_LINE}/' "$1" > "$1.new" && mv "$1.new" "$1"`;

type MigrationJob = (typeof JOBS)[number];

function listPaths({ directory, fileCount }: MigrationJob): string[] {
  return Array.from({ length: fileCount }, (_, index) => `${directory}/part${index}.js`);
}

const listIrregularPaths = (job: MigrationJob): string[] => listPaths(job).slice(job.fileCount - job.irregularCount);

export async function benchmarkMigrate(fullSelection: BenchmarkSelection): Promise<SectionResult> {
  const contenders = fullSelection.contenders.filter(({ id }) => id === "opun" || id === SINGLE_SESSION.id);
  const selection = { ...fullSelection, contenders };
  const files = createProjectFiles(JOBS.flatMap(listPaths), selection.sizes);
  for (const path of JOBS.flatMap(listIrregularPaths)) files[path] = files[path].replace(OLD_LINE, IRREGULAR_LINE);
  const measureContender = async (host: TestHost, contender: Contender): Promise<Metrics> => {
    const metrics: Metrics = {};
    for (const job of JOBS) {
      const { charges, forecastRatio } = await (contender.id === "opun" ? runMigrateCommand : runAlone)(host, job);
      const uneditedPaths = listPaths(job).filter((path) => !host.sandbox.read(path).includes(NEW_LINE));
      if (uneditedPaths.length > 0) throw new Error(`Not edited: ${uneditedPaths.join(", ")}`);
      metrics[job.directory] = computeCost(charges);
      metrics.sessions = new Set(charges.map(({ request }) => request.firstUser)).size;
      metrics.forecastRatio = forecastRatio;
    }
    return metrics;
  };
  const results = await compareContenders("migrate", selection, measureContender, {
    ...BILLED_PROVIDER,
    files: { ...files, Makefile: "test:\n\t@true\n" },
  });
  const [small, large] = JOBS;
  const targets = selection.hosts.flatMap((host) => {
    const getMetric = (key: string): number => results.get(host, "opun", key);
    const hostBill = results.get(host, SINGLE_SESSION.id, "small");
    return [
      createUpperBoundTarget(`${small.label}, ${host}.x`, getMetric("small"), hostBill, "", "one session"),
      createUpperBoundTarget(`${large.label}, ${host}.x`, getMetric("large"), MAX_LARGE_BILL, ""),
      createUpperBoundTarget(`Its sessions, ${host}.x`, getMetric("sessions"), MAX_SESSIONS, ""),
      createUpperBoundTarget(
        `Its forecast's error, ${host}.x`,
        100 * Math.abs(getMetric("forecastRatio") - 1),
        20,
        "%",
      ),
    ];
  });
  const labels = {
    small: small.label,
    large: large.label,
    sessions: "Sessions for those",
    forecastRatio: "Forecast tokens, as a multiple of those used",
  };
  return { tables: [results.toTable("`/migrate`, in plain input tokens", labels)], targets };
}

function searchAndRead(host: TestHost, job: MigrationJob): ModelAnswer[] {
  const examples = listPaths(job).slice(0, 2).map(createHostToolCalls(host).read);
  return [createToolCall("grep", { pattern: "const VERSION", path: job.directory }), combineToolCalls(...examples)];
}

/** The session searches, reads two files, runs a script that names the files that it declines, and edits those. */
async function runAlone(host: TestHost, job: MigrationJob): Promise<{ charges: Charge[]; forecastRatio?: number }> {
  const { read, edit, shell } = createHostToolCalls(host);
  const irregularPaths = listIrregularPaths(job);
  const loop = `for file in ${job.directory}/*.js; do sh -c "$(cat <<'END'\n${SCRIPT}\nEND\n)" sh "$file" || echo "$file"; done`;
  const irregularTurns = [
    combineToolCalls(...irregularPaths.map(read)),
    combineToolCalls(...irregularPaths.map((path) => edit(path, IRREGULAR_LINE, NEW_LINE))),
  ];
  const turns = [...searchAndRead(host, job), shell(loop), ...(irregularPaths.length > 0 ? irregularTurns : [])];
  const { script, charges } = createBilledScript(({ step }) => turns[step] ?? { text: "Every file is at version 2." });
  host.model.script(script);
  await host.prompt(await host.createSession(), `Bring every module in ${job.directory} to version 2.`);
  return { charges };
}

/** The small job's agent finds the files. The large job has a pattern. */
async function runMigrateCommand(
  host: TestHost,
  job: MigrationJob,
): Promise<{ charges: Charge[]; forecastRatio?: number }> {
  const hasPattern = job.irregularCount > 0;
  const answerAgent = ({ transcript, step }: ModelRequest): ModelAnswer => {
    if (transcript.includes("Plan this change")) {
      const plan = {
        files: [],
        script: SCRIPT,
        groundwork: "",
        ...(!hasPattern && { files: listPaths(job), old_code: OLD_LINE }),
      };
      return (hasPattern ? undefined : searchAndRead(host, job)[step]) ?? { text: JSON.stringify(plan) };
    }
    const paths = listMigratedFiles(transcript);
    if (step === 0)
      return combineToolCalls(...paths.map((path) => createHostToolCalls(host).edit(path, IRREGULAR_LINE, NEW_LINE)));
    return { text: listBatchItems(transcript).length > 0 ? formatBatchReply(paths.map(() => "Done.")) : "Done." };
  };
  const { script, charges } = createBilledScript(answerAgent);
  host.model.script(script);
  const session = await host.createSession();
  const store = new JobStore(resolveAppDirectories(host.sandbox.project, host.sandbox.env).data);
  const earlierIds = store.listJobIds();
  const waitForRun = (isReached: (run: Job) => unknown): Promise<Job> =>
    waitUntil(async () => {
      await sleep(POLL_INTERVAL_MS);
      const id = store.listJobIds().find((other) => !earlierIds.includes(other));
      const run = id && store.read(id);
      if (run?.outcome?.cause) throw new Error(run.outcome.cause);
      return run && isReached(run) ? run : undefined;
    }, JOB_TIMEOUT_MS);
  const patternArgument = hasPattern ? ' pattern="VERSION = [1N]"' : "";
  await host.command(session, "migrate", `paths=${job.directory}${patternArgument} Bring every module to version 2`);
  const { id, run } = await waitForRun(({ run }) => run?.steps.get("go-on")?.approval);
  const { question } = run.steps.get("go-on").approval;
  const pilotCallCount = charges.length;
  await host.command(session, "opun", `approve ${id}`);
  await waitForRun(({ outcome }) => outcome);
  const usedTokens = charges.slice(pilotCallCount).flatMap(({ tokens }) => Object.values(tokens));
  const forecastTokens = Number(/about ([\d,]+) tokens/.exec(question)?.[1].replaceAll(",", ""));
  return { charges, forecastRatio: forecastTokens / usedTokens.reduce((sum, count) => sum + count, 0) };
}
