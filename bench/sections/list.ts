// The duration of `opun list`, compared with an empty Node process.
import { createSandbox } from "../../test/support/sandbox";
import { getCliScriptPath, runNode } from "../command-line";
import { generateLibraryFiles } from "../inputs";
import { logProgress, measureMs, runRounds } from "../measure";
import { computeMedian, createUpperBoundTarget, formatNumber, type SectionResult } from "../table";

const ROUNDS = 11;

export async function benchmarkList(): Promise<SectionResult> {
  const script = getCliScriptPath();
  const rows: string[][] = [];
  const targets = [];
  for (const count of [10, 500, 1000]) {
    logProgress(`list: ${count} files`);
    const sandbox = createSandbox("", { plugin: false, files: generateLibraryFiles(count) });
    const timeNode = (...args: string[]): Promise<number> => measureMs(() => runNode(sandbox, ...args));
    try {
      const coldMs = await timeNode(script, "list");
      const pairs = await runRounds(ROUNDS, async () => [await timeNode("-e", "0"), await timeNode(script, "list")]);
      const [baselineMs, warmMs] = [0, 1].map((index) => computeMedian(pairs.map((pair) => pair[index])));
      rows.push([count, baselineMs, warmMs, coldMs].map((value) => formatNumber(value)));
      targets.push(
        createUpperBoundTarget(
          `\`opun list\`, ${formatNumber(count)} files`,
          warmMs,
          2 * baselineMs + 50,
          "ms",
          "2 × `node -e 0` + 50",
        ),
      );
    } finally {
      sandbox.remove();
    }
  }
  const head = ["Library files", "`node -e 0`", "`opun list`", "The first time, with no cache"];
  return { tables: [{ title: "`opun list`, ms", head, rows }], targets };
}
