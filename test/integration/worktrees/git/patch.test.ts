import { expect, test } from "bun:test";
import { randomBytes } from "node:crypto";
import * as fs from "node:fs";
import { join } from "node:path";
import { Worktrees } from "../../../../src/changes/worktrees";
import { saveStream } from "../../../../src/worktrees/filesystem/file-chunks";
import { LARGE_FILE_BYTES } from "../../../../src/worktrees/git/git";
import { mergeWithoutChecks } from "../../../support/merge";
import { execGit, readProjectFile, useScratchProjects, writeFileTree } from "../../../support/repository";

const createProject = useScratchProjects();

test("a patch reproduces Latin-1, binary and large files exactly, in both directions", async () => {
  const { root, home, directories } = createProject({ menu: Buffer.from("caf\xe9\n", "latin1"), grown: "small\n" });
  const largeContent = Buffer.concat([randomBytes(100_001), Buffer.alloc(LARGE_FILE_BYTES, "text\n")]);
  const files = {
    menu: Buffer.from("caf\xe9\nth\xe9\n", "latin1"),
    binary: Buffer.from([0, 255]),
    grown: largeContent,
    'large é"': largeContent.subarray(1),
  };
  const worktrees = new Worktrees(directories);
  writeFileTree((await worktrees.open("t")).directory, files);
  const { patch, readPatch } = await worktrees.getChanges("t");
  expect(patch.length).toBeLessThan(1000);
  await saveStream(join(home, "patch"), readPatch());
  execGit(root, "apply", join(home, "patch"));
  for (const [path, content] of Object.entries(files))
    expect([path, fs.readFileSync(join(root, path)).equals(content)]).toEqual([path, true]);
  execGit(root, "apply", "--reverse", join(home, "patch"));
  expect(execGit(root, "status", "--porcelain")).toBe("");
});

test("a long text file lands with the checkout's path and its line endings, and its preview is truncated", async () => {
  const { root, directories } = createProject({ list: "a\r\nb\r\n" }, "empty");
  execGit(root, "config", "core.autocrlf", "input");
  const worktrees = new Worktrees(directories);
  const { directory } = await worktrees.open("t");
  const createList = (prefix) => `${prefix}/src/main.c\r\n`.repeat(120_000);
  writeFileTree(directory, { list: createList(directory) });
  await mergeWithoutChecks(worktrees, "t");
  expect(readProjectFile(root, "list") === createList(root)).toBe(true);
  expect((await worktrees.getChanges("t")).patch.slice(-100)).toContain("main.c\n… Truncated.");
});
