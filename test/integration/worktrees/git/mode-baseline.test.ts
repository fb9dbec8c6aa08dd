import { expect, setSystemTime, test } from "bun:test";
import { execSync } from "node:child_process";
import * as fs from "node:fs";
import { join } from "node:path";
import type { Change } from "../../../../src/changes/change";
import { Worktrees } from "../../../../src/changes/worktrees";
import { mergeWithoutChecks } from "../../../support/merge";
import { useScratchProjects } from "../../../support/repository";

const createScratchProject = useScratchProjects();
const runShell = (cwd, command) => execSync(`umask 022; ${command}`, { cwd });

function createProject(files, setupCommand = "true") {
  const { root, directories } = createScratchProject(files);
  runShell(root, `chmod -R u=rwX,go=rX *; ${setupCommand}`);
  const worktrees = new Worktrees(directories);
  const runTask = async (key, command) => {
    const { directory } = await worktrees.open(key, { isPooled: true });
    runShell(directory, command);
    return directory;
  };
  const readModes = (paths) =>
    paths
      .split(" ")
      .map((path) => (fs.existsSync(join(root, path)) ? (fs.statSync(join(root, path)).mode & 0o777).toString(8) : "-"))
      .join(" ");
  return { root, worktrees, runTask, readModes };
}

test.each(["direct", "held", "reopened", "checked"])("modes and directories land and revert: %s", async (route) => {
  const { worktrees, runTask, readModes } = createProject(
    { conf: "c", secret: "s", "docs/a": "a", "queue/job": "j", "gone/a": "a", public: "p" },
    "chmod 600 secret; chmod 700 gone; mkdir filled unused",
  );
  const paths = "conf secret docs keys keys/key uploads/a/b queue gone filled unused public";
  const initialModes = readModes(paths);
  await runTask(
    "t",
    "chmod 640 conf; chmod 750 docs; (umask 077; mkdir keys; echo k > keys/key); mkdir -p uploads/a/b; " +
      "rm -r secret queue/job gone unused; echo x > filled/x",
  );
  if (route === "held" || route === "reopened") await worktrees.release("t");
  if (route === "reopened") await runTask("t", "true");
  if (route === "checked") {
    const change = (await worktrees.snapshotChanges("t")) as Change;
    await worktrees.checkoutMergeCandidate(change, change.base);
  }
  await mergeWithoutChecks(worktrees, "t");
  expect(readModes(paths)).toBe("640 - 750 700 600 755 755 - 755 - 644");
  await worktrees.revertMerges(["t"], "t");
  expect([readModes(paths), readModes("uploads")]).toEqual([initialModes, "-"]);
});

test("a change of mode alone is a change, in a warm worktree whose files are old too", async () => {
  const { worktrees, runTask, readModes } = createProject({ a: "a", b: "b", "sub/c": "c" }, "chmod 600 b");
  await runTask("first", "true");
  await worktrees.discard("first");
  await Bun.sleep(1000);
  setSystemTime(Date.now() + 2000);
  await runTask("t", "chmod 600 a; chmod 644 b; chmod 700 sub").finally(() => setSystemTime());
  expect(await mergeWithoutChecks(worktrees, "t")).toMatchObject({ merged: ["a", "b", "sub/"] });
  expect(readModes("a b sub")).toBe("600 644 700");
});

test("keeps the user's concurrent chmod, and the mode of a private file that the task replaced", async () => {
  const { root, worktrees, runTask, readModes } = createProject({ a: "a", b: "b", key: "k" }, "chmod 600 key");
  await runTask("t", "echo edit >> a; chmod 664 b; rm key; echo new > key");
  runShell(root, "chmod 600 a b");
  await mergeWithoutChecks(worktrees, "t");
  expect(readModes("a b key")).toBe("600 600 600");
});

test("ignored directories, and those with only ignored files, are no change", async () => {
  const { worktrees, runTask } = createProject({ ".gitignore": "out/\n*.log\n", "logs/a.log": "a" }, "mkdir empty");
  await runTask("t", "mkdir -p out/empty new; echo x > new/a.log; rm -r logs");
  expect((await worktrees.commit("t")).files).toEqual([]);
});

test("a check's directories and modes are undone, and the task's are restored", async () => {
  const { worktrees, runTask, readModes } = createProject({ a: "a" });
  const directory = await runTask("t", "mkdir uploads; (umask 077; echo k > key)");
  const command = "mkdir tmp; echo x > uploads/x; rm key; chmod 600 a";
  await worktrees.runCheck("t", async () => void runShell(directory, command));
  await mergeWithoutChecks(worktrees, "t");
  expect(readModes("tmp uploads uploads/x key a")).toBe("- 755 - 600 644");
});
