// Runs 2,000 background tasks through a real host, to check that each result is delivered once and that the heap does
// not grow.
import {
  countOccurrences,
  createTaskCall,
  getBriefName,
  isChildRequest,
  waitForSessionIdle,
} from "../../test/support/delegation";
import { waitUntil } from "../../test/support/driver";
import type { TestHost } from "../../test/support/harness";
import { combineToolCalls } from "../../test/support/model";
import { type BenchmarkSelection, withHost } from "../comparison";
import { logProgress } from "../measure";
import { getProbeHostOptions, startProbedHost } from "../probe-client";
import { createUpperBoundTarget, formatNumber, type SectionResult } from "../table";

const TASKS = 2000;
const BATCH = 50;
/** The number of tasks between two heap samples. The first interval warms up the host. */
const SAMPLE_INTERVAL = 500;
/** The host's own heap varies by more than this allows over the run, so a lower limit would only measure noise. */
const MAX_GROWTH_BYTES_PER_TASK = 1000;

export async function benchmarkSoak({ hosts }: BenchmarkSelection): Promise<SectionResult> {
  logProgress("soak");
  // Nothing here is timed, so the hosts can run concurrently.
  const results = await Promise.all(hosts.map((version) => withHost(version, getProbeHostOptions(), runAllBatches)));
  const targets = results.flatMap(({ host, misdeliveredCount, heaps }) => {
    const growth = (heaps.at(-1) - heaps[0]) / (TASKS - SAMPLE_INTERVAL);
    return [
      createUpperBoundTarget(
        `${formatNumber(TASKS)} tasks: results lost or doubled, ${host}`,
        misdeliveredCount,
        0,
        "",
      ),
      createUpperBoundTarget(
        `${formatNumber(TASKS)} tasks: heap growth a task, ${host}`,
        growth,
        MAX_GROWTH_BYTES_PER_TASK,
        "bytes",
      ),
    ];
  });
  const readings = results[0].heaps.map((_, index) => `Heap at ${formatNumber(SAMPLE_INTERVAL * (index + 1))}, MB`);
  const rows = results.map(({ host, misdeliveredCount, heaps }) => [
    host,
    `${misdeliveredCount}`,
    ...heaps.map((bytes) => formatNumber(bytes / 1e6)),
  ]);
  const head = ["Host", "Lost or doubled", ...readings];
  return { tables: [{ title: `${formatNumber(TASKS)} tasks in one host process`, head, rows }], targets };
}

async function runAllBatches(host: TestHost): Promise<{ host: string; misdeliveredCount: number; heaps: number[] }> {
  const takeReading = await startProbedHost(host);
  const heaps: number[] = [];
  let misdeliveredCount = 0;
  for (let taskCount = BATCH; taskCount <= TASKS; taskCount += BATCH) {
    misdeliveredCount += await runBatch(host, taskCount);
    if (taskCount % SAMPLE_INTERVAL === 0) heaps.push((await takeReading()).heap);
  }
  return { host: `${host.version}.x`, misdeliveredCount, heaps };
}

/** Runs one batch of tasks, and returns how many results the parent did not receive exactly once. */
async function runBatch(host: TestHost, batch: number): Promise<number> {
  const names = Array.from({ length: BATCH }, (_, index) => `${batch}-${index}`);
  const formatAnswer = (name: string): string => `Result ${name}.`;
  let parentTranscript = "";
  host.model.script((request) => {
    if (isChildRequest(request)) return formatAnswer(getBriefName(request));
    parentTranscript = request.transcript;
    return request.step === 0 ? combineToolCalls(...names.map((name) => createTaskCall(name))) : "Noted.";
  });
  const session = await host.createSession();
  await host.send(session, "Go.");
  await waitUntil(() => names.every((name) => parentTranscript.includes(formatAnswer(name)))).catch(() => {});
  await waitForSessionIdle(host, session);
  return names.filter((name) => countOccurrences(parentTranscript, formatAnswer(name)) !== 1).length;
}
