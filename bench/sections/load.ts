// The time and memory that loading the plugin adds to the host with 500 library files, and its timer count when idle.
import { setTimeout as sleep } from "node:timers/promises";
import {
  createDelegationScript,
  createTaskCall,
  waitForParentText,
  waitForSessionIdle,
} from "../../test/support/delegation";
import type { TestHost } from "../../test/support/harness";
import { type BenchmarkSelection, ComparisonResults, type Metrics, withHost } from "../comparison";
import { type Contender, getPackageDirectory } from "../contenders";
import { generateLibraryFiles } from "../inputs";
import { logProgress, runRounds } from "../measure";
import type { ProbeReading } from "../probe";
import { getProbeHostOptions, startProbedHost } from "../probe-client";
import { computeMedian, createUpperBoundTarget, type SectionResult } from "../table";

const LIBRARY_FILES = 500;
const RESTARTS = { ours: 5, peer: 1 };
const CONFIG = { ".opencode/oh-my-opencode-lite.json": { agents: { oracle: { model: "mock/m2" } } } };
const IDLE_MS = 3000;
const MB = 1e6;

export async function benchmarkLoad({ hosts, contenders: allContenders }: BenchmarkSelection): Promise<SectionResult> {
  const contenders = allContenders.filter(({ id }) => id !== "host");
  const results = new ComparisonResults({ hosts, contenders });
  for (const version of hosts) {
    for (const contender of contenders) {
      logProgress(`load: ${contender.label} on ${version}.x`);
      const options = { ...contender.options(), ...getProbeHostOptions(), files: generateLibraryFiles(LIBRARY_FILES) };
      const metrics = await withHost(version, options, (host) => measureContender(host, contender)).catch((error) => {
        if (!contender.peer) throw error;
        return "does not load";
      });
      results.set(version, contender, metrics);
    }
  }
  const labels = {
    loadMs: "Load, ms",
    importMs: "Of that, importing the code, ms",
    configuredMs: "Load with a config file of ours, ms",
    loadRss: "Resident memory added, MB",
    loadHeap: "Heap added, MB",
    coldMs: "First load, with no caches, ms",
    coldRss: "First load: resident memory added, MB",
  };
  const targets = hosts.flatMap((host) => [
    createUpperBoundTarget(`Load time, ${host}.x`, results.get(host, "opun", "loadMs"), 40, "ms"),
    createUpperBoundTarget(
      `Load time with a config file, ${host}.x`,
      results.get(host, "opun", "configuredMs"),
      40,
      "ms",
    ),
    createUpperBoundTarget(`Load time with no caches, ${host}.x`, results.get(host, "opun", "coldMs"), 40, "ms"),
    createUpperBoundTarget(`Memory added by loading, ${host}.x`, results.get(host, "opun", "memory"), 20, "MB"),
    createUpperBoundTarget(`Timers while idle, ${host}.x`, results.get(host, "opun", "timers"), 0, ""),
  ]);
  const table = results.toTable(`Loading, with ${LIBRARY_FILES} library files`, labels);
  return { tables: [{ ...table, isDetail: true }], targets };
}

async function measureContender(host: TestHost, { peer }: Contender): Promise<Metrics> {
  let takeReading: () => Promise<ProbeReading>;
  const restart = async (): Promise<ProbeReading> => {
    await host.stop();
    takeReading = await startProbedHost(host, peer && getPackageDirectory(peer));
    return takeReading();
  };
  const cold = await restart();
  const warm = await runRounds(peer ? RESTARTS.peer : RESTARTS.ours, restart);
  host.sandbox.write(peer ? {} : CONFIG);
  const configured = peer ? [] : await runRounds(RESTARTS.ours, restart);
  const getWarmMedian = (key: keyof ProbeReading): number => computeMedian(warm.map((reading) => reading[key]));
  return {
    loadMs: getWarmMedian("loadMs"),
    importMs: getWarmMedian("importMs"),
    loadRss: getWarmMedian("loadRss") / MB,
    loadHeap: getWarmMedian("loadHeap") / MB,
    // The host frees and allocates memory during the load, so the resident size alone can even decrease.
    memory: Math.max(getWarmMedian("loadRss"), getWarmMedian("loadHeap")) / MB,
    coldMs: cold.loadMs,
    coldRss: cold.loadRss / MB,
    ...(!peer && {
      configuredMs: computeMedian(configured.map(({ loadMs }) => loadMs)),
      timers: await countIdleTimers(host, takeReading),
    }),
  };
}

/**
 * Counts the timers of a newly loaded plugin and those left after a task. The task also verifies that the probe detects
 * timers.
 */
async function countIdleTimers(host: TestHost, takeReading: () => Promise<ProbeReading>): Promise<number> {
  const initialReading = await takeReading();
  let busyReading: ProbeReading;
  host.model.script(
    createDelegationScript([createTaskCall("one")], async () => {
      busyReading = await takeReading();
      return "The answer.";
    }),
  );
  const session = await host.createSession();
  await host.prompt(session, "Go.");
  await waitForParentText(host, "The answer.");
  await waitForSessionIdle(host, session);
  if (busyReading.pending === 0) throw new Error("The probe did not see a running task's timers.");
  const before = await takeReading();
  await sleep(IDLE_MS);
  const after = await takeReading();
  return initialReading.pending + initialReading.fired + after.pending + after.fired - before.fired;
}
