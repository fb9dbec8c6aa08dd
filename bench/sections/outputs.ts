// What large outputs cost: the memory of the run that makes them, and a list of many such runs.
import { spawnSync } from "node:child_process";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { resolveAppDirectories } from "../../src/config/directories";
import { createSandbox, type Sandbox } from "../../test/support/sandbox";
import { getCliScriptPath } from "../command-line";
import { logProgress } from "../measure";
import { computeMedian, createUpperBoundTarget, formatNumber, type SectionResult } from "../table";

const RUNS = 20;
const ROUNDS = 11;
const LOG = "yes line {{item}} of a long log | head -c";
const SHAPES = {
  "50 items of 10 bytes": `[{id: list, run: seq 1 50}, {for_each: list.output, run: "${LOG} 10"}]`,
  "50 items of 1 MB": `[{id: list, run: seq 1 50}, {for_each: list.output, run: "${LOG} 1000000"}]`,
  "One step of 50 MB": `[{run: "head -c 50000000 /dev/urandom"}]`,
};
/** Not `resourceUsage().maxRSS`, which starts from the size of the process that forked it. */
const REPORT_PEAK = `const fs = require("node:fs");
const peakKb = () => /VmHWM:\\s*(\\d+)/.exec(fs.readFileSync("/proc/self/status", "utf8"))[1];
process.on("exit", () => fs.writeFileSync(process.env.PEAK_FILE, peakKb()));`;

interface CommandCost {
  ms: number;
  peakMb: number;
}

export async function benchmarkOutputs(): Promise<SectionResult> {
  const script = getCliScriptPath();
  const measurements = Object.entries(SHAPES).map(([shape, agents]) => {
    logProgress(`outputs: ${shape}`);
    const sandbox = createSandbox("", {
      plugin: false,
      files: { "w.yaml": `agents: ${agents}`, "peak.cjs": REPORT_PEAK },
    });
    try {
      const runs = Array.from({ length: RUNS }, () => measureCommand(sandbox, script, "run", "w.yaml"));
      const lists = Array.from({ length: ROUNDS }, () => measureCommand(sandbox, script, "runs"));
      return {
        shape,
        run: summarizeCosts(runs),
        list: summarizeCosts(lists),
        storedMb: measureStoredBytes(sandbox) / RUNS / 1e6,
      };
    } finally {
      sandbox.remove();
    }
  });
  const [small, ...large] = measurements;
  const head = ["Output", "Run, ms", "Run, MB", "Stored for each, MB", "`opun runs`, ms", "`opun runs`, MB"];
  const rows = measurements.map(({ shape, run, list, storedMb }) => [
    shape,
    ...[run.ms, run.peakMb, storedMb, list.ms, list.peakMb].map((value) => formatNumber(value)),
  ]);
  const targets = large.flatMap(({ shape, run, list }) => [
    createUpperBoundTarget(`${shape}: the run's memory`, run.peakMb, 300, "MB"),
    createUpperBoundTarget(`${shape}: memory of \`opun runs\``, list.peakMb, 100, "MB"),
    createUpperBoundTarget(
      `${shape}: time of \`opun runs\``,
      list.ms,
      1.2 * small.list.ms,
      "ms",
      "with small outputs, + 20%",
    ),
  ]);
  return { tables: [{ title: `Large outputs, with ${RUNS} runs stored`, head, rows }], targets };
}

function measureCommand({ project, env }: Sandbox, ...args: string[]): CommandCost {
  const peakFile = join(project, "peak.txt");
  const startTime = performance.now();
  const { status, stderr } = spawnSync("node", ["--require", join(project, "peak.cjs"), ...args], {
    cwd: project,
    env: { ...env, PEAK_FILE: peakFile },
    stdio: ["ignore", "ignore", "pipe"],
  });
  if (status !== 0) throw new Error(`opun ${args.slice(1).join(" ")} failed:\n${stderr}`);
  return { ms: performance.now() - startTime, peakMb: Number(readFileSync(peakFile, "utf8")) / 1024 };
}

/** Returns the median time and the highest peak memory of `costs`. */
function summarizeCosts(costs: CommandCost[]): CommandCost {
  return { ms: computeMedian(costs.map(({ ms }) => ms)), peakMb: Math.max(...costs.map(({ peakMb }) => peakMb)) };
}

function measureStoredBytes({ project, env }: Sandbox): number {
  const { data } = resolveAppDirectories(project, env);
  return readdirSync(data, { recursive: true }).reduce((sum, name) => sum + statSync(join(data, name)).size, 0);
}
