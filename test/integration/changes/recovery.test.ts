import { expect, test } from "bun:test";
import { appendFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { createOpunCli } from "../../support/cli";
import { waitUntil } from "../../support/driver";
import { readProjectFile } from "../../support/repository";
import { createSandbox } from "../../support/sandbox";

test("a manual edit after a kill is kept, and the killed command's edit lands once", async () => {
  const run = 'echo entry >> log; test -e "$HOME/worktree" || { pwd > "$HOME/worktree"; sleep 60; }';
  const files = { "w.yaml": { name: "w", settings: { land: "merge" }, steps: [{ run }] }, log: "" };
  const sandbox = createSandbox("http://127.0.0.1:1", { plugin: false, files });
  using cleanups = new DisposableStack();
  cleanups.defer(sandbox.remove);
  const cli = createOpunCli(sandbox);
  const { child } = cli.start(["run", "w.yaml"]);
  const pathFile = join(sandbox.env.HOME, "worktree");
  await waitUntil(() => sandbox.exists(pathFile) && sandbox.read(pathFile) !== "");
  const worktree = sandbox.read(pathFile).trim();
  child.kill("SIGKILL");
  await waitUntil(async () => (await cli.run("runs", "events", "last")).stdout.includes('"state":"kept","files":[]'));
  appendFileSync(join(worktree, "manual"), "mine\n");
  expect((await cli.json("run", "--resume", "last")).state).toBe("completed");
  expect(["log", "manual"].map((path) => readProjectFile(sandbox.project, path))).toEqual(["entry\n", "mine\n"]);
});

test("a manual edit after an apply was killed in its check is kept", async () => {
  const verify = 'test ! -e slow || { rm slow; echo check > log; pwd > "$HOME/started"; sleep 60; }';
  const files = { "w.yaml": { name: "w", steps: [{ run: "echo entry >> log", land: "hold", verify }] }, log: "" };
  const sandbox = createSandbox("http://127.0.0.1:1", { plugin: false, files });
  using cleanups = new DisposableStack();
  cleanups.defer(sandbox.remove);
  const cli = createOpunCli(sandbox);
  await cli.run("run", "w.yaml");
  const worktree = (await cli.run("runs", "checkout", "last")).stdout.trim();
  appendFileSync(join(worktree, "slow"), "");
  const { child } = cli.start(["runs", "apply", "last"]);
  await waitUntil(() => sandbox.exists(join(sandbox.env.HOME, "started")));
  child.kill("SIGKILL");
  await waitUntil(() => sandbox.exists(join(worktree, "slow")) && sandbox.read(join(worktree, "log")) === "entry\n");
  await waitUntil(async () => {
    appendFileSync(join(worktree, "manual"), "");
    return (await cli.run("runs", "diff", "last")).stdout.includes("manual");
  });
  rmSync(join(worktree, "slow"));
  await cli.run("runs", "apply", "last");
  expect([readProjectFile(sandbox.project, "log"), sandbox.exists("manual")]).toEqual(["entry\n", true]);
});
