// The wall time of this project's own test commands.
import { spawnSync } from "node:child_process";
import { REPOSITORY_ROOT } from "../../test/support/sandbox";
import { logProgress, measureMs } from "../measure";
import { createUpperBoundTarget, type SectionResult, type Target } from "../table";

const MAX_SECONDS_BY_SCRIPT = { "test:fast": 60, test: 600 };

export async function benchmarkTests(): Promise<SectionResult> {
  const targets: Target[] = [];
  for (const [script, maxSeconds] of Object.entries(MAX_SECONDS_BY_SCRIPT)) {
    logProgress(`tests: ${script}`);
    let exitCode: number;
    const ms = await measureMs(() => {
      exitCode = spawnSync("npm", ["run", script], { cwd: REPOSITORY_ROOT, stdio: ["ignore", 2, 2] }).status;
    });
    const target = createUpperBoundTarget(`\`npm run ${script}\``, ms / 1000, maxSeconds, "s");
    const failure = { measuredValue: `${target.measuredValue}, exit code ${exitCode}`, isMet: false };
    targets.push(exitCode === 0 ? target : { ...target, ...failure });
  }
  return { tables: [], targets };
}
