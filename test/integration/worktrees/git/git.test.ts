import { expect, test } from "bun:test";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { Worktrees } from "../../../../src/changes/worktrees";
import { runGit } from "../../../../src/worktrees/git/git";
import { mergeWithoutChecks } from "../../../support/merge";
import { execGit, useScratchProjects, writeFileTree } from "../../../support/repository";

const createProject = useScratchProjects();

test("hooks in git's config are disabled for internal git commands, and stay enabled for the task's", async () => {
  const { root, home, directories } = createProject({ a: "a" });
  execGit(root, "config", "hook.a=b.command", `touch ${home}/hooked; true`);
  for (const event of ["post-index-change", "reference-transaction"])
    execGit(root, "config", "--add", "hook.a=b.event", event);
  const worktrees = new Worktrees(directories);
  const { directory } = await worktrees.open("t", { branch: "work" });
  writeFileTree(directory, { a: "edited" });
  expect(execGit(directory, "config", "--default=true", "hook.a=b.enabled")).toBe("true\n");
  await mergeWithoutChecks(worktrees, "t", { branch: "work" });
  expect(existsSync(join(home, "hooked"))).toBe(false);
  // Git before 2.54 has no such hooks, so check the setting too.
  expect(await runGit(root, ["config", "hook.a=b.enabled"])).toBe("false\n");
});
