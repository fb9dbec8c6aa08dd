// npm run bench -- [section]… [contender]… [1|2] [--write] [--items N] [--file N] [--spec N] [--rules N]
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { cpus, loadavg, tmpdir, totalmem, type } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { devDependencies } from "../package.json" with { type: "json" };
import { HOSTS } from "../test/support/harness";
import type { BenchmarkSelection, InputSizes } from "./comparison";
import { CONTENDERS, installPeer, SINGLE_SESSION } from "./contenders";
import { logProgress } from "./measure";
import { writeSection } from "./page";
import { benchmarkBill } from "./sections/bill";
import { benchmarkChecks } from "./sections/checks";
import { benchmarkIsolation } from "./sections/isolation";
import { benchmarkJob } from "./sections/job";
import { benchmarkList } from "./sections/list";
import { benchmarkLoad } from "./sections/load";
import { benchmarkMigrate } from "./sections/migrate";
import { benchmarkOutputs } from "./sections/outputs";
import { benchmarkFeatures, benchmarkScale } from "./sections/scale";
import { benchmarkSize } from "./sections/size";
import { benchmarkSoak } from "./sections/soak";
import { benchmarkSuites } from "./sections/suites";
import { benchmarkTasks } from "./sections/tasks";
import { benchmarkTests } from "./sections/tests";
import { benchmarkTokens } from "./sections/tokens";
import { benchmarkEngine, benchmarkWorkflow } from "./sections/workflow";
import { createTargetTable, formatNumber, renderMarkdownTable, type SectionResult } from "./table";

const SECTIONS: Record<string, (selection: BenchmarkSelection) => Promise<SectionResult>> = {
  bill: benchmarkBill,
  migrate: benchmarkMigrate,
  suites: benchmarkSuites,
  tokens: benchmarkTokens,
  tasks: benchmarkTasks,
  job: benchmarkJob,
  load: benchmarkLoad,
  workflow: benchmarkWorkflow,
  engine: benchmarkEngine,
  isolation: benchmarkIsolation,
  checks: benchmarkChecks,
  soak: benchmarkSoak,
  size: benchmarkSize,
  list: benchmarkList,
  outputs: benchmarkOutputs,
  scale: benchmarkScale,
  features: benchmarkFeatures,
  tests: benchmarkTests,
};
const BILL_SECTIONS = ["bill", "migrate"];
const DEFAULT_SIZES: InputSizes = { items: 24, file: 500, spec: 9000, rules: 1800 };
const UNSHARE_ARGUMENTS = ["--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"];

const { values: flags, positionals: selectors } = parseArgs({
  allowPositionals: true,
  options: {
    write: { type: "boolean" },
    offline: { type: "boolean" },
    items: { type: "string" },
    file: { type: "string" },
    spec: { type: "string" },
    rules: { type: "string" },
  },
});

/** Returns the `candidates` that the command line names, or all of them if it names none. */
function filterSelected<T>(candidates: T[], getName: (candidate: T) => string): T[] {
  const selected = candidates.filter((candidate) => selectors.includes(getName(candidate)));
  return selected.length > 0 ? selected : candidates;
}

function exitWithUsageError(message: string): never {
  console.error(message);
  process.exit(2);
}

function parseSizeFlag(name: keyof InputSizes): number {
  const size = Number(flags[name] ?? DEFAULT_SIZES[name]);
  return Number.isInteger(size) && size > 0
    ? size
    : exitWithUsageError(`--${name} must be a positive integer, but is "${flags[name]}".`);
}

function describeMachine(): string {
  const node = execFileSync("node", ["--version"], { encoding: "utf8" }).trim();
  const hosts = `OpenCode ${devDependencies["opencode-ai"]} and ${devDependencies["@opencode/cli"]}`;
  return `${hosts}, Node ${node}, ${type()}, ${cpus().length} × ${cpus()[0]?.model}, ${Math.round(totalmem() / 2 ** 30)} GB.`;
}

function describeRun(loadBefore: number): string {
  return [
    describeMachine(),
    flags.offline ? "Loopback was the only network." : "No network namespace was available.",
    `The load average was ${formatNumber(loadBefore)} at the start, and the run took ${formatNumber(process.uptime() / 60)} minutes.`,
  ].join("\n");
}

const validSelectors = [...Object.keys(SECTIONS), ...CONTENDERS.map(({ id }) => id), "1", "2"];
const unknownSelector = selectors.find((selector) => !validSelectors.includes(selector));
if (unknownSelector)
  exitWithUsageError(
    `Unknown section, contender or host "${unknownSelector}". Choose from: ${validSelectors.join(", ")}.`,
  );
const isNarrowed =
  selectors.some((selector) => !(selector in SECTIONS)) || Object.keys(DEFAULT_SIZES).some((name) => name in flags);
if (flags.write && isNarrowed)
  exitWithUsageError("--write needs every contender, both hosts and the default sizes. Name only sections.");

const selection: BenchmarkSelection = {
  hosts: filterSelected(HOSTS, String),
  contenders: filterSelected(CONTENDERS, ({ id }) => id),
  sizes: {
    items: parseSizeFlag("items"),
    file: parseSizeFlag("file"),
    spec: parseSizeFlag("spec"),
    rules: parseSizeFlag("rules"),
  },
};
if (!flags.offline) {
  for (const { peer } of selection.contenders) if (peer) installPeer(peer);
  if (spawnSync("unshare", [...UNSHARE_ARGUMENTS, "true"]).status === 0) {
    const offlineRun = spawnSync("unshare", [...UNSHARE_ARGUMENTS, ...process.argv, "--offline"], { stdio: "inherit" });
    process.exit(offlineRun.status ?? 1);
  }
}

// Every sandbox and build is created in this directory, so that an interrupted run leaves no files.
const scratchDirectory = mkdtempSync(join(tmpdir(), "opun-bench-"));
process.env.TMPDIR = scratchDirectory;
process.once("exit", () => rmSync(scratchDirectory, { recursive: true, force: true, maxRetries: 5 }));
process.once("SIGINT", () => process.exit(130));

const [loadBefore] = loadavg();
const sectionResults: SectionResult[] = [];
for (const name of filterSelected(Object.keys(SECTIONS), String)) {
  // A failing section does not stop the others, and is reported as a missed target.
  const contenders = selection.contenders.filter(
    (contender) => contender !== SINGLE_SESSION || BILL_SECTIONS.includes(name),
  );
  const sectionResult = await SECTIONS[name]({ ...selection, contenders }).catch((error): SectionResult => {
    logProgress(`${name} failed: ${error.stack}`);
    process.exitCode = 1;
    return {
      tables: [],
      targets: [{ description: `The section \`${name}\``, goal: "runs", measuredValue: "failed", isMet: false }],
    };
  });
  sectionResults.push(sectionResult);
  if (flags.write && sectionResult.tables.length > 0)
    writeSection(name, sectionResult, `${describeMachine()} Load average ${formatNumber(loadBefore)}.`);
}
const tables = [
  createTargetTable(sectionResults.flatMap(({ targets }) => targets)),
  ...sectionResults.flatMap(({ tables }) => tables),
];
console.log([describeRun(loadBefore), ...tables.map(renderMarkdownTable)].join("\n\n"));
process.exit();
