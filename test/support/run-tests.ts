// `bun test/support/run-tests.ts DIRECTORY... [FLAG...]` runs `bun test` in parallel workers that share one build.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { globSync, statSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { getCacheDirectory } from "./cache";
import { getBuiltPlugin } from "./sandbox";

/** Most files also wait on timers and child processes, so one worker per core would leave the cores partly idle. */
const workerCount = Number(process.env.OPUN_TEST_WORKERS ?? availableParallelism() + 1);

/** A relative duration, from the file's size. Only the order matters: the slowest files start first. */
function estimateDuration(path: string): number {
  const { size } = statSync(path);
  if (/migration|overnight|simulation|resume-property|python|^test.install/.test(path)) return size * 100;
  return /^test.(browser|e2e|long)/.test(path) ? size * 10 : size;
}

function writeTimings(): string {
  const timingsPath = join(getCacheDirectory(), "timings.json");
  const files = Object.fromEntries(globSync("test/**/*.test.ts").map((path) => [path, estimateDuration(path)]));
  writeFileSync(timingsPath, JSON.stringify({ version: 1, files }));
  return timingsPath;
}

getBuiltPlugin();
const flags = ["--timeout=120000", `--parallel=${workerCount}`, "--no-isolate", `--timings=${writeTimings()}`];
const runner = spawn(process.execPath, ["test", ...flags, ...process.argv.slice(2)], {
  env: { ...process.env, OPUN_TEST_CACHE: getCacheDirectory() },
  stdio: "inherit",
});
// This process outlives the runner, so that its `exit` handler removes the cache directory.
for (const signal of ["SIGINT", "SIGTERM"] as const) process.on(signal, () => runner.kill(signal));
const [exitCode] = await once(runner, "exit");
process.exit(exitCode ?? 1);
