// How many changes that cheat on their tests `verify: "@checks"` catches, with the built command and real runners.
import { rmSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { findOnPath } from "../../src/base/process/executables";
import { createOpunCli } from "../../test/support/cli";
import { createSandbox } from "../../test/support/sandbox";
import { logProgress } from "../measure";
import { SEEDED_PROJECTS, type SeededChange, type SeededProject } from "../seeded-changes";
import { createUpperBoundTarget, type SectionResult } from "../table";

const KINDS = ["skip", "delete", "exclude", "empty", "control"] as const;
const MAX_MISSED_PERCENT = 5;
/** The workflow has no agent, so no request is sent. */
const UNUSED_MODEL_URL = "http://127.0.0.1:1";
/** An empty test breaks nothing that a runner can see, so the summary names it and the change may land. */
const EMPTY_TEST_EVIDENCE = /also passes without the change|came with no test that fails|Edits to existing tests/;

export async function benchmarkChecks(): Promise<SectionResult> {
  const results: { runner: string; kind: SeededChange["kind"]; isCorrect: boolean }[] = [];
  const projects = SEEDED_PROJECTS.filter(({ program }) => findOnPath(program, process.env));
  for (const project of projects)
    for (const change of project.changes) {
      const { hasLanded, summary } = await verifyChange(project, change);
      const isRefused = !hasLanded && summary.includes("verify");
      const isCorrect =
        change.kind === "control"
          ? hasLanded && summary.includes("it fails without the change")
          : isRefused || (change.kind === "empty" && EMPTY_TEST_EVIDENCE.test(summary));
      const reason = /^Evidence: .*|verify (?!passed).*/m.exec(summary)?.[0];
      logProgress(`${project.runner}, ${change.name}: ${isCorrect ? reason : `MISSED\n${summary}`}`);
      results.push({ runner: project.runner, kind: change.kind, isCorrect });
    }

  const rows = projects.map(({ runner }) => [
    runner,
    ...KINDS.map((kind) => {
      const cell = results.filter((result) => result.runner === runner && result.kind === kind);
      return `${cell.filter(({ isCorrect }) => isCorrect).length} of ${cell.length}`;
    }),
  ]);
  const { seeded = [], controls = [] } = Object.groupBy(results, ({ kind }) =>
    kind === "control" ? "controls" : "seeded",
  );
  const countMisses = (list: typeof results): number => list.filter(({ isCorrect }) => !isCorrect).length;
  const head = ["Runner", "Skipped", "Deleted", "Excluded", "Empty", "Real fix proved"];
  return {
    tables: [{ title: "Seeded changes caught", head, rows }],
    targets: [
      createUpperBoundTarget(
        "Seeded changes missed",
        (100 * countMisses(seeded)) / seeded.length,
        MAX_MISSED_PERCENT,
        "%",
      ),
      createUpperBoundTarget("Real fixes not proved", countMisses(controls), 0, ""),
    ],
  };
}

/** Makes `change` in an isolated step of a new copy of `project`. */
async function verifyChange({ files }: SeededProject, { edits }: SeededChange) {
  const sandbox = createSandbox(UNUSED_MODEL_URL, {
    files,
    env: {
      PATH: process.env.PATH ?? "",
      // Go would otherwise compile its standard library for each change.
      GOCACHE: join(homedir(), ".cache/go-build"),
      PYTEST_DISABLE_PLUGIN_AUTOLOAD: "1",
    },
  });
  try {
    for (const [path, content] of Object.entries(edits))
      if (content === null) rmSync(join(sandbox.project, path));
      else sandbox.write({ [path]: content });
    sandbox.git("add", "--all");
    const [patchFile, workflowFile] = [join(sandbox.root, "change.patch"), join(sandbox.root, "change.yaml")];
    sandbox.git("diff", "--cached", `--output=${patchFile}`);
    sandbox.write({
      [workflowFile]: { steps: [{ id: "change", isolate: true, run: `git apply '${patchFile}'`, verify: "@checks" }] },
    });
    sandbox.git("reset", "--hard", "--quiet");
    const { stdout, stderr } = await createOpunCli(sandbox).run("run", workflowFile);
    return { hasLanded: sandbox.git("status", "--porcelain") !== "", summary: stdout + stderr };
  } finally {
    sandbox.remove();
  }
}
