// What a job of many small edits costs, with every call of every agent billed after the prompt cache.
import { isChildRequest } from "../../test/support/delegation";
import type { TestHost } from "../../test/support/harness";
import { BILLED_PROVIDER, type Charge, computeCost } from "../billed-model";
import { type BenchmarkSelection, compareContenders, type Metrics } from "../comparison";
import { type Contender, SINGLE_SESSION } from "../contenders";
import { createProjectFiles, type EditJob, listPathsToEdit, runEditJob } from "../edits";
import { createUpperBoundTarget, formatNumber, type SectionResult, type Table } from "../table";

/** The columns of the breakdown table, each with the function that computes it from the charges. */
const COST_BREAKDOWN: Record<string, (charges: Charge[]) => number> = {
  Parent: (charges) => computeCost(charges.filter(({ request }) => !isChildRequest(request))),
  "Children: cache writes": (charges) => computeCost(filterChildCharges(charges), ["written"]),
  "Children: cache reads": (charges) => computeCost(filterChildCharges(charges), ["read"]),
  "Children: uncached": (charges) => computeCost(filterChildCharges(charges), ["plain"]),
  "Children: output": (charges) => computeCost(filterChildCharges(charges), ["output"]),
  "Model calls": (charges) => charges.length,
};

const filterChildCharges = (charges: Charge[]): Charge[] => charges.filter(({ request }) => isChildRequest(request));

/** The large job has this many times the files. */
const LARGE_JOB_FACTOR = 5;
/** With more calls in a turn, the provider no longer finds the previous turn's cache entry. 1.x sets one more breakpoint. */
const MAX_CACHED_CALLS = { 1: 18, 2: 9 };

interface BillRow {
  key: string;
  label: string;
  job: EditJob;
  fileCount: number;
  /** The target, as a multiple of the single session's bill. */
  maxRatio: number;
}

export async function benchmarkBill(fullSelection: BenchmarkSelection): Promise<SectionResult> {
  const { sizes } = fullSelection;
  const contenders = fullSelection.contenders.flatMap((contender) => {
    if (contender.id === "host") return { ...contender, label: "Host, a subagent for each file" };
    return contender.id === "omo" ? [] : contender;
  });
  const selection = { ...fullSelection, contenders };
  const { items: fileCount } = sizes;
  const largeCount = fileCount * LARGE_JOB_FACTOR;
  const specLabel = `The same, each following one ${formatNumber(sizes.spec)}-token spec`;
  const rows: BillRow[] = [
    { key: "edits", label: `One small edit in each of ${fileCount} files`, job: "edits", fileCount, maxRatio: 1.1 },
    { key: "spec", label: specLabel, job: "spec", fileCount, maxRatio: 1.1 },
    { key: "large", label: `One in each of ${largeCount} files`, job: "edits", fileCount: largeCount, maxRatio: 0.7 },
  ];
  const breakdownTable: Table = {
    isDetail: true,
    title: "Where the money goes",
    head: ["", "Host", "", ...Object.keys(COST_BREAKDOWN)],
    rows: [],
  };
  const measureContender = async (host: TestHost, contender: Contender): Promise<Metrics> => {
    const metrics: Metrics = {};
    const isSingleSession = contender === SINGLE_SESSION;
    const limit = MAX_CACHED_CALLS[host.version];
    // The single session gets the cheapest of these.
    const strategies = [
      { reads: Infinity, edits: Infinity },
      { reads: Infinity, edits: limit },
      { reads: limit, edits: limit },
    ];
    await host.prompt(await host.createSession(), "Hello.");
    // With a subagent for each file, the bill only grows in proportion.
    for (const { key, label, job, fileCount } of isSingleSession || contender.id === "opun" ? rows : rows.slice(0, 2)) {
      const runs: Charge[][] = [];
      for (const callsPerTurn of isSingleSession ? strategies : [undefined]) {
        const options = { job, paths: listPathsToEdit(fileCount), isolate: key !== "large", callsPerTurn };
        runs.push((await runEditJob(host, contender, options)).charges);
      }
      const [charges] = runs.sort((left, right) => computeCost(left) - computeCost(right));
      metrics[key] = computeCost(charges);
      const amounts = Object.values(COST_BREAKDOWN).map((getAmount) => formatNumber(getAmount(charges)));
      breakdownTable.rows.push([label, `${host.version}.x`, contender.label, ...amounts]);
    }
    return metrics;
  };
  const results = await compareContenders("bill", selection, measureContender, {
    ...BILLED_PROVIDER,
    files: createProjectFiles(listPathsToEdit(largeCount), sizes),
  });
  const targets = selection.hosts.flatMap((host) =>
    rows.map(({ key, label, maxRatio }) => {
      const ratio = results.get(host, "opun", key) / results.get(host, SINGLE_SESSION.id, key);
      return createUpperBoundTarget(`${label}, against one session, ${host}.x`, ratio, maxRatio, "×");
    }),
  );
  const labels = Object.fromEntries(rows.map(({ key, label }) => [key, label]));
  return { tables: [results.toTable("The bill, in plain input tokens", labels), breakdownTable], targets };
}
