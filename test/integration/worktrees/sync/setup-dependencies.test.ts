// Tests which of the dependencies that `isolation.setup` installed stay in a warm worktree.
import { expect, test } from "bun:test";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { readProjectFile, useScratchProjects, writeFileTree } from "../../../support/repository";
import { createPoolFixture } from "../../../support/worktree-pool";

const createScratchProject = useScratchProjects();

test.each([
  ["node_modules/extra/index.js", "run\n"],
  ["node_modules/.cache/entry", "run\nrun\n"],
])("%s, written by a task, is removed before the next task", async (path, expectedLog) => {
  const settings = { setup: "mkdir -p node_modules; echo run >> node_modules/log" };
  const { open } = createPoolFixture(createScratchProject({ ".gitignore": "node_modules/" }, "committed"), settings);
  const first = await open();
  writeFileTree(first.root, { [path]: "task" });
  await first.close();
  const { root } = await open();
  expect([existsSync(join(root, path)), readProjectFile(root, "node_modules/log")]).toEqual([false, expectedLog]);
});
