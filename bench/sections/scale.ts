// Times each case in a small project and in a large one.
import type { HostVersion } from "../../test/support/harness";
import { type BenchmarkSelection, withHost } from "../comparison";
import { logProgress, measureMs } from "../measure";
import { CASES, INPUTS } from "../scale/cases";
import { INTERFACES, type ScaleCase } from "../scale/define-cases";
import { FEATURE_CASES, FEATURE_INPUTS } from "../scale/feature-cases";
import { FeatureProject } from "../scale/feature-project";
import { type ScaleInputs, ScaleProject } from "../scale/project";
import { computeMedian, createUpperBoundTarget, formatNumber, type SectionResult } from "../table";

/** A case is repeated up to `max` times, until `budgetMs` has elapsed. */
const ROUNDS = { max: 3, budgetMs: 600 };

interface CaseSuite {
  title: string;
  inputs: ScaleInputs;
  cases: ScaleCase[];
  Project: typeof ScaleProject;
}

/** Runs on each selected host. The CLI and the MCP server behave the same on both, so only the first has their cases. */
export async function benchmarkScale({ hosts }: BenchmarkSelection): Promise<SectionResult> {
  const results: SectionResult[] = [];
  for (const host of hosts) {
    const cases = CASES.filter(({ via }) => host === hosts[0] || via === "tool" || via === "slash");
    results.push(await measureSuite(host, { title: "Scale", inputs: INPUTS, cases, Project: ScaleProject }));
  }
  return { tables: results.flatMap(({ tables }) => tables), targets: results.flatMap(({ targets }) => targets) };
}

/** Runs on the newest selected host only, to stay within a few minutes. */
export function benchmarkFeatures({ hosts }: BenchmarkSelection): Promise<SectionResult> {
  const suite = { title: "Features", inputs: FEATURE_INPUTS, cases: FEATURE_CASES, Project: FeatureProject };
  return measureSuite(hosts.at(-1), suite);
}

/** Returns one table, with a row for each feature and a column for each interface. */
async function measureSuite(version: HostVersion, suite: CaseSuite): Promise<SectionResult> {
  const { title, inputs, cases } = suite;
  const [smallTimes, largeTimes] = [await timeCases(version, suite, "small"), await timeCases(version, suite, "large")];
  const formatSeconds = (ms: number): string => (Number.isNaN(ms) ? "failed" : formatNumber(ms / 1000));
  const rows = [...Map.groupBy(cases, ({ feature }) => feature)].map(([feature, featureCases]) => {
    const { small, large, unit } = inputs[featureCases[0].input];
    const cells = INTERFACES.map((name) => {
      const index = cases.indexOf(featureCases.find(({ via }) => via === name));
      return index < 0 ? "" : `${formatSeconds(smallTimes[index])} / ${formatSeconds(largeTimes[index])}`;
    });
    return [feature, `${formatNumber(small)} / ${formatNumber(large)} ${unit}`, ...cells];
  });
  const failingCount = cases.filter(
    ({ input }, index) => !(largeTimes[index] / smallTimes[index] <= inputs[input].large / inputs[input].small),
  ).length;
  const description = `Of ${cases.length} cases on ${version}.x, those that fail or grow faster than their input`;
  const head = ["", "Input", "Tool", "Slash command", "CLI", "MCP"];
  return {
    tables: [{ title: `${title} on ${version}.x: seconds with the small / the large input`, head, rows }],
    targets: [createUpperBoundTarget(description, failingCount, 0, "")],
  };
}

function timeCases(version: HostVersion, suite: CaseSuite, size: "small" | "large"): Promise<number[]> {
  logProgress(`${suite.title}: ${size} on ${version}.x`);
  const sizes = Object.fromEntries(Object.entries(suite.inputs).map(([name, input]) => [name, input[size]]));
  return withHost(version, { serve: false }, async (host) => {
    const project = new suite.Project(host, sizes);
    const times: number[] = [];
    await project.open();
    for (const scaleCase of suite.cases) {
      const label = `${scaleCase.feature} through ${scaleCase.via}`;
      const ms = await timeCase(project, scaleCase).catch((error) => {
        logProgress(`${label} failed: ${String(error).slice(0, 1500)}`);
        return Number.NaN;
      });
      if (!Number.isNaN(ms)) logProgress(`${label}: ${formatNumber(ms, "ms")}`);
      times.push(ms);
    }
    await project.close();
    return times;
  });
}

async function timeCase(project: ScaleProject, { via, run, expect, once, prepare }: ScaleCase): Promise<number> {
  const times: number[] = [];
  const deadline = Date.now() + ROUNDS.budgetMs;
  do {
    await prepare?.(project);
    await (via === "MCP" ? project.getMcpClient() : project.startSession());
    times.push(
      await measureMs(async () => {
        const answer = await run(project);
        if (!expect.test(answer)) throw new Error(`The output does not match ${expect}: ${answer}`);
      }),
    );
  } while (!once && times.length < ROUNDS.max && Date.now() < deadline);
  return computeMedian(times);
}
