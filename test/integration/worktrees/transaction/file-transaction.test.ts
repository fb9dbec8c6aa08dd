import { afterEach, expect, mock, spyOn, test } from "bun:test";
import * as fs from "node:fs";
import { join } from "node:path";
import { Worktrees } from "../../../../src/changes/worktrees";
import { mergeWithoutChecks } from "../../../support/merge";
import { readProjectFile, useScratchProjects, writeFileTree } from "../../../support/repository";

const createProject = useScratchProjects();
afterEach(() => mock.restore());

function describeTree(root) {
  const paths = fs.readdirSync(root, { recursive: true, encoding: "utf8" }).filter((path) => !path.startsWith(".git"));
  return paths.sort().map((path) => {
    const stats = fs.lstatSync(join(root, path));
    return [path, stats.mode, stats.isFile() && readProjectFile(root, path)];
  });
}

/** Makes call number `failingCall` of `method` into `root` fail, and every later copy, as on a full disk. */
function simulateFullDisk(root, method, failingCall) {
  let callCount = 0;
  for (const name of ["copyFileSync", "renameSync"] as const) {
    const original = name === "copyFileSync" ? fs.copyFileSync : fs.renameSync;
    spyOn(fs, name).mockImplementation((from, to) => {
      const isInProject = String(to).startsWith(root);
      const isFailing = isInProject && name === method && ++callCount === failingCall;
      if (isFailing || (isInProject && name === "copyFileSync" && callCount >= failingCall)) throw new Error("ENOSPC");
      original(from, to);
    });
  }
}

test.each([
  ["copyFileSync", 3],
  ["renameSync", 5],
])("a merge and a revert that fail in %s number %d change nothing, and can be repeated", async (method, call) => {
  const { root, directories } = createProject({ a: "a", b: "b", c: "c", "old/d": "d", ".opun-draft": "mine" });
  fs.chmodSync(join(root, "old"), 0o700);
  const worktrees = new Worktrees(directories);
  const { directory } = await worktrees.open("t");
  writeFileTree(directory, { a: "A", b: "B", c: "C", "added/e": "e" });
  fs.rmSync(join(directory, "old"), { recursive: true });
  const [initialTree, finalTree] = [describeTree(root), describeTree(directory)];
  const steps = [
    { perform: () => mergeWithoutChecks(worktrees, "t"), before: initialTree, after: finalTree },
    { perform: () => worktrees.revertMerges(["t"], "t"), before: finalTree, after: initialTree },
  ];
  for (const { perform, before, after } of steps) {
    simulateFullDisk(root, method, call);
    await expect(perform()).rejects.toThrow(/No file in .* was changed: ENOSPC/);
    mock.restore();
    expect(describeTree(root)).toEqual(before);
    await perform();
    expect(describeTree(root)).toEqual(after);
  }
});
