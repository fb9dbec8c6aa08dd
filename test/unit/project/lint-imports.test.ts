import { expect, test } from "bun:test";
import { join } from "node:path";
import { useScratchProjects } from "../../support/repository";

const createScratchProject = useScratchProjects();
const SCRIPT = join(import.meta.dirname, "../../../scripts/lint-imports.ts");
const VALID_FILES = {
  "layers.json": '["high", "low"]',
  "src/main.ts": 'import "./high/a";',
  "src/high/a.ts": 'import { b } from "../low/b";',
  "src/low/b.ts": 'import type { C } from "./c";',
  "src/low/c.ts": "",
};

function runLinter(extraFiles) {
  const { root } = createScratchProject({ ...VALID_FILES, ...extraFiles }, "plain");
  const { exitCode, stderr } = Bun.spawnSync([process.execPath, SCRIPT, root]);
  return { exitCode, stderr: stderr.toString() };
}

test("imports from a lower layer pass", () => expect(runLinter({})).toEqual({ exitCode: 0, stderr: "" }));

test.each([
  [
    "a type import from a higher layer",
    { "src/low/d.ts": '\nimport type { A } from "../high/a";' },
    "low/d.ts:2 imports src/high/a.ts",
  ],
  ["a dynamic import from a higher layer", { "src/low/d.ts": 'await import("../high/a");' }, "above it"],
  ["an import of an entry file", { "src/low/d.ts": 'export * from "../main";' }, "above it"],
  ["a cycle of type imports", { "src/low/c.ts": 'import type { B } from "./b";' }, "cycle"],
  [
    "a cycle between directories but not files",
    {
      "src/low/x/one.ts": 'import "../y/two";',
      "src/low/x/two.ts": "",
      "src/low/y/one.ts": 'import "../x/two";',
      "src/low/y/two.ts": "",
    },
    "cycle",
  ],
  ["a directory that is not in layers.json", { "src/utils/a.ts": "" }, "Add src/utils/"],
])("%s fails", (_, extraFiles, expectedMessage) => {
  expect(runLinter(extraFiles)).toEqual({ exitCode: 1, stderr: expect.stringContaining(expectedMessage) });
});
