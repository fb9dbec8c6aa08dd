import { expect, test } from "bun:test";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { FingerprintScanner, fingerprintSchema } from "../../../src/reuse/fingerprints";
import { useScratchProjects, writeFileTree } from "../../support/repository";

const createScratchProject = useScratchProjects();

async function recordStep(kind, access, path, onBeforeFinish = () => {}) {
  const files = { a: "a", "src/b": "b", "src/c": "c", ".gitignore": "built/\n", "built/deep/x": "x" };
  const { root, directories } = createScratchProject(files, kind);
  const recorder = new FingerprintScanner(directories, ["out"]).createRecorder();
  await recorder.recordToolUse({ call: "1", tool: access, access, paths: [join(root, path)], glob: "", detail: "" });
  onBeforeFinish(root);
  const fingerprint = fingerprintSchema.parse(JSON.parse(JSON.stringify(await recorder.finish())));
  const describeChangeAfter = (changes) => {
    writeFileTree(root, changes);
    return new FingerprintScanner(directories, ["out"]).describeChange(fingerprint);
  };
  return { root, directories, describeChangeAfter };
}

test("a read depends only on that file's content or absence", async () => {
  const { root, describeChangeAfter } = await recordStep("plain", "read", "a");
  expect(await describeChangeAfter({ a: "a", "src/b": "new" })).toBeUndefined();
  expect(await describeChangeAfter({ a: "b" })).toBe("a changed");
  rmSync(join(root, "a"));
  expect(await describeChangeAfter({})).toBe("a was deleted");
  const missingFileStep = await recordStep("plain", "read", "new");
  expect(await missingFileStep.describeChangeAfter({})).toBeUndefined();
  expect(await missingFileStep.describeChangeAfter({ new: "" })).toBe("new was created");
});

test.each(["plain", "committed"])("a search depends on the searched directory tree (%s)", async (kind) => {
  const { root, directories, describeChangeAfter } = await recordStep(kind, "search", "src");
  expect(await describeChangeAfter({ a: "new", "src/b": "b" })).toBeUndefined();
  rmSync(join(root, "src/c"));
  expect(await describeChangeAfter({ "src/b": "x", "src/d/e": "" })).toBe("src/b, src/d/e, src/c changed");
  rmSync(directories.cache, { recursive: true });
  expect(await describeChangeAfter({})).toBe("src changed");
});

test("excluded and ignored directories count only when they are searched directly", async () => {
  expect(
    await (await recordStep("committed", "search", ".")).describeChangeAfter({ "out/r": "", "built/y": "" }),
  ).toBeUndefined();
  for (const directory of ["built", "built/deep"]) {
    const { describeChangeAfter } = await recordStep("committed", "search", directory);
    expect(await describeChangeAfter({ "built/deep/x": "y" })).toBe("built/deep/x changed");
  }
});

test.each([
  ["read", "src/b"],
  ["search", "src"],
])("a change between a %s and the step's end always invalidates the fingerprint", async (access, path) => {
  const { describeChangeAfter } = await recordStep("plain", access, path, (root) =>
    writeFileTree(root, { "src/b": "during" }),
  );
  expect(await describeChangeAfter({})).toContain("changed while it last ran");
  expect(await describeChangeAfter({ "src/b": "b" })).toContain("changed while it last ran");
});

test.each(["edit", "shell", "other"])("a step that used %s always reruns", async (access) => {
  expect(await (await recordStep("plain", access, "a")).describeChangeAfter({})).toBe(`it used ${access}`);
});
