// A workflow's wall time compared with its critical path on a real host, and the cost of a step on a fake host.
import { setTimeout as sleep } from "node:timers/promises";
import { describeDryRun } from "../../src/operations/dry-run";
import { startRun } from "../../src/operations/start-run";
import { type PreparedRun, prepareRun } from "../../src/workflow/launch/prepare";
import { isChildRequest } from "../../test/support/delegation";
import { waitUntil } from "../../test/support/driver";
import type { TestHost } from "../../test/support/harness";
import { createToolCall } from "../../test/support/model";
import { createSandbox } from "../../test/support/sandbox";
import { type BenchmarkSelection, withHost } from "../comparison";
import { withFakeHostApp } from "../fake-host-app";
import { createWorkflowFile } from "../inputs";
import { logProgress, measureMs, runRounds } from "../measure";
import { computeMedian, createUpperBoundTarget, formatNumber, type SectionResult } from "../table";

const STEP_MS = 2000;
/** The critical path is a, b, c, f. */
const GRAPH = { a: [], b: ["a"], c: ["b"], d: ["a"], e: ["a"], f: ["c", "d", "e"] };
const CRITICAL_MS = 4 * STEP_MS;
const SIZES = [10, 100, 1000, 10_000];
const SHAPES: Record<string, (size: number) => object[]> = {
  "A chain, each step reading the last": (size) =>
    Array.from({ length: size }, (_, i) => ({ id: `s${i}`, prompt: i === 0 ? "Begin." : `Use {{s${i - 1}.output}}` })),
  "All steps at once": (size) =>
    Array.from({ length: size }, (_, i) => ({ id: `s${i}`, prompt: `Part ${i}.`, parallel: true })),
  "One `for_each`": (size) => [{ id: "each", prompt: "Part {{item}}.", for_each: [...Array(size).keys()] }],
};

export async function benchmarkWorkflow({ hosts }: BenchmarkSelection): Promise<SectionResult> {
  const agents = Object.entries(GRAPH).map(([id, depends_on]) => ({ id, depends_on, prompt: `brief:${id}` }));
  const rows: string[][] = [];
  const targets = [];
  for (const version of hosts) {
    logProgress(`workflow on ${version}.x`);
    const rounds = await withHost(version, { files: createWorkflowFile("graph", agents) }, (host) =>
      runRounds(3, () => runGraph(host)),
    );
    const ms = computeMedian(rounds.map(({ ms }) => ms));
    const extraCallCount = Math.max(...rounds.map(({ extraCallCount }) => extraCallCount));
    rows.push([
      `${version}.x`,
      formatNumber(CRITICAL_MS),
      formatNumber(ms),
      formatNumber(ms / CRITICAL_MS),
      `${extraCallCount}`,
    ]);
    targets.push(
      createUpperBoundTarget(`Workflow wall time, ${version}.x`, ms, 1.1 * CRITICAL_MS, "ms", "1.1 × critical path"),
      createUpperBoundTarget(`Orchestrator calls between steps, ${version}.x`, extraCallCount, 0, ""),
    );
  }
  const head = ["Host", "Critical path, ms", "Tool call to result, ms", "Ratio", "Orchestrator calls between"];
  return { tables: [{ title: "A workflow of six 2 s steps", head, rows }], targets };
}

async function runGraph(host: TestHost): Promise<{ ms: number; extraCallCount: number }> {
  const startCall = createToolCall("workflow_run", { name: "graph" });
  host.model.script((request) => {
    if (isChildRequest(request)) return sleep(STEP_MS, "Done.");
    return request.step === 0 ? startCall : "Noted.";
  });
  await host.send(await host.createSession(), "Go.");
  const { receivedAt: endTime } = await waitUntil(() =>
    host.model.requests.find(({ transcript }) => transcript.includes("<opun-run")),
  );
  const parentRequests = host.model.requests.filter((request) => !isChildRequest(request));
  if (!parentRequests.at(-1).transcript.includes("6 completed")) throw new Error(parentRequests.at(-1).lastUser);
  // Three parent requests are expected: to start the run, to read that it has started, and to read its result.
  return { ms: endTime - parentRequests[0].receivedAt, extraCallCount: parentRequests.length - 3 };
}

const PHASES = { read: "read and check", run: "run", dryRun: "dry run" };

export async function benchmarkEngine(): Promise<SectionResult> {
  const measurements: { shape: string; phase: string; perStep: number[] }[] = [];
  await timePhases(Object.values(SHAPES)[0](200));
  for (const [shape, createSteps] of Object.entries(SHAPES)) {
    logProgress(`engine: ${shape}`);
    const bySize = await runRounds(SIZES.length, (index) =>
      runRounds(SIZES[index] < 10_000 ? 3 : 1, () => timePhases(createSteps(SIZES[index]))),
    );
    for (const phase of Object.keys(PHASES)) {
      const perStep = bySize.map((rounds, index) => computeMedian(rounds.map((round) => round[phase])) / SIZES[index]);
      measurements.push({ shape, phase, perStep });
    }
  }
  const getMaxStepMs = (minSize: number): number =>
    Math.max(
      ...measurements.flatMap(({ phase, perStep }) => (phase === "run" ? perStep.slice(SIZES.indexOf(minSize)) : [])),
    );
  const growth = Math.max(...measurements.map(({ perStep }) => perStep.at(-1) / perStep.at(-2)));
  const targets = [
    // A short run's fixed cost, which includes creating the database, is divided among its few steps.
    createUpperBoundTarget("A step, at worst", getMaxStepMs(10), 1, "ms"),
    createUpperBoundTarget("The same, from 1,000 steps", getMaxStepMs(1000), 1, "ms"),
    createUpperBoundTarget(
      "A step's cost at 10,000 steps against 1,000, at worst",
      growth,
      2,
      "×",
      "linear, within noise",
    ),
  ];
  const head = ["", "", ...SIZES.map((size) => `${formatNumber(size)} steps`)];
  const rows = measurements.map(({ shape, phase, perStep }) => [
    shape,
    PHASES[phase],
    ...perStep.map((ms) => formatNumber(1000 * ms)),
  ]);
  return { tables: [{ title: "Engine and journal, µs a step", head, rows, isDetail: true }], targets };
}

/** Times the real parser, scheduler, journal and output files on `steps`, with a host that answers immediately. */
async function timePhases(steps: object[]): Promise<Record<keyof typeof PHASES, number>> {
  const pluginConfig = { limits: { tasks: Math.max(...SIZES) } };
  const sandbox = createSandbox("", { plugin: false, git: false, pluginConfig });
  return withFakeHostApp(sandbox, async (app, caller) => {
    sandbox.write(createWorkflowFile("long", steps));
    let prepared: PreparedRun;
    return {
      read: await measureMs(async () => {
        prepared = await prepareRun(app, caller, { name: "long" });
      }),
      run: await measureMs(async () => {
        const run = startRun(prepared, {});
        await run.done;
        if (run.state.outcome.state !== "completed") throw new Error(run.state.outcome.cause);
      }),
      dryRun: await measureMs(() => describeDryRun(app, caller, { name: "long" })),
    };
  }).finally(sandbox.remove);
}
