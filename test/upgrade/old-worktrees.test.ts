// The released versions, built from the git history, leave isolated work that this version then takes over.
import { beforeAll, describe, expect, test } from "bun:test";
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { getCacheDirectory } from "../support/cache";
import { waitUntil } from "../support/driver";
import { execGit, readProjectFile, useScratchProjects, writeFileTree } from "../support/repository";
import { getBuiltPlugin, REPOSITORY_ROOT } from "../support/sandbox";

const BUILD_TIMEOUT_MS = 900_000;
const WHEN_READY = 'test -f "$HOME/ready"';
const KILL_UNTIL_READY = `${WHEN_READY} || { kill -9 $(cat "$HOME/pid"); exit 1; }`;
const WAIT_UNTIL_READY = `touch "$HOME/started"; until ${WHEN_READY}; do sleep 0.1; done`;
const createScratchProject = useScratchProjects();

function buildRevision(revision: string): string {
  const directory = join(getCacheDirectory(), `opun-${revision}`);
  if (fs.existsSync(join(directory, "dist"))) return directory;
  fs.mkdirSync(directory, { recursive: true });
  const input = execFileSync("git", ["archive", revision], { cwd: REPOSITORY_ROOT, maxBuffer: Infinity });
  execFileSync("tar", ["x"], { cwd: directory, input });
  execFileSync("npm", ["ci", "--ignore-scripts", "--no-audit"], { cwd: directory });
  execFileSync(process.execPath, ["scripts/build.ts"], { cwd: directory });
  return directory;
}

/** `inner` is a second workflow. Each step of `agents` depends on the one before it, unless it says otherwise. */
function createProject(revision: string, workflow: object, inner?: object) {
  const { home, root, directories } = createScratchProject({ log: "base\n", notes: "base\n", ".gitignore": "*.tmp\n" });
  const writeWorkflow = (name, content) =>
    writeFileTree(home, { [`.opun/workflows/${name}.yaml`]: JSON.stringify({ name, ...content }) });
  writeFileTree(home, { ".config/opencode/opencode.json": '{"permission": {"external_directory": "allow"}}' });
  writeWorkflow("w", workflow);
  if (inner) writeWorkflow("inner", inner);
  // Shell steps need no OpenCode, which `doctor` would start if it were on the path.
  const env = { HOME: home, PATH: `${dirname(Bun.which("node"))}:/usr/bin:/bin` };
  const getArguments = (build, command) => [
    ...["--import", join(REPOSITORY_ROOT, "test/support/kill-on-write.mjs"), join(build, "dist/cli.js")],
    ...command.split(" "),
  ];
  const runCli = (build, command, variables) => {
    const options = { cwd: root, env: { ...env, ...variables }, encoding: "utf8", timeout: 20_000 } as const;
    const { status, signal, stdout, stderr } = spawnSync("node", getArguments(build, command), options);
    return { status, signal, output: stdout + stderr };
  };
  const runNew = (command, variables = {}) => runCli(getBuiltPlugin(), command, variables);
  return {
    root,
    home,
    env,
    directories,
    writeWorkflow,
    runNew,
    runOld: (command, variables = {}) => runCli(buildRevision(revision), command, variables),
    /** Calls `action` with the old version's process ID while its run of `w` is at `WAIT_UNTIL_READY`. */
    async whileOldRuns<T>(action: (pid: number) => T): Promise<T> {
      const child = spawn("node", getArguments(buildRevision(revision), "run w"), { cwd: root, env, stdio: "ignore" });
      const exit = once(child, "exit");
      await waitUntil(() => fs.existsSync(join(home, "started")) || child.exitCode !== null);
      const result = action(child.pid);
      writeFileTree(home, { ready: "" });
      await exit;
      return result;
    },
    /** Runs this version, expects it to succeed and returns its output. */
    expectSuccess(command) {
      const result = runNew(command);
      expect(result.status, result.output).toBe(0);
      return result.output;
    },
    read: (path) => readProjectFile(root, path),
    markReady: () => writeFileTree(home, { ready: "" }),
    /** Returns the root of the only worktree that a task of the old version holds. */
    findWorktree() {
      const [name] = fs.readdirSync(join(directories.data, "worktrees/held"));
      const patterns = [`opun-worktrees/*/${name}`, join(directories.data, "worktrees/trees", name)];
      return fs.globSync(patterns, { cwd: home }).map((path) => (path.startsWith("/") ? path : join(home, path)))[0];
    },
  };
}

const appendStep = (id, file, fields = {}, then = "true") => ({ id, run: `echo ${id} >> ${file}; ${then}`, ...fields });
const ISOLATED = { isolate: true };

describe.each(["c5c33b2", "acfade7", "2ecba1c"])("data of %s", (revision) => {
  beforeAll(() => void buildRevision(revision), BUILD_TIMEOUT_MS);
  const isFormat1 = revision === "c5c33b2";

  test("merged and unfinished steps resume, run again and revert, also after a killed import", () => {
    const agents = [appendStep("a", "log", ISOLATED), appendStep("b", "log", ISOLATED, WHEN_READY)];
    const project = createProject(revision, { agents });
    project.runOld("run w");
    const summary = project.expectSuccess("runs show last");
    for (const KILL_BEFORE of ["change-2$", "/leases$"])
      expect(project.runNew("runs diff last", { KILL_BEFORE }).signal).toBe("SIGKILL");
    expect(project.expectSuccess("runs diff last")).toMatch(/\+a\n.*\+b\n/s);
    expect(project.expectSuccess("runs show last")).toBe(summary);
    project.markReady();
    project.expectSuccess("run --resume last");
    expect(project.read("log")).toBe("base\na\nb\n");
    project.expectSuccess("run --resume last --from-step a");
    expect(project.read("log")).toBe("base\na\nb\n");
    project.expectSuccess("runs revert last");
    expect(project.read("log")).toBe("base\n");
    expect(execGit(project.root, "for-each-ref", "refs/opun")).toBe("");
  });

  test.each([
    ["between two files", { KILL_ARMED_BY: "transaction/plan$", KILL_AFTER: "project/log$" }],
    ["when it has committed", { KILL_AFTER: "transaction/done$" }],
  ])("a merge that was killed %s lands once", (_, variables) => {
    const project = createProject(revision, { agents: [appendStep("a", "log", ISOLATED, "echo a >> notes")] });
    expect(project.runOld("run w", variables).signal).toBe("SIGKILL");
    project.expectSuccess("run --resume last");
    expect([project.read("log"), project.read("notes")]).toEqual(["base\na\n", "base\na\n"]);
    expect(execGit(project.root, "status", "-s")).toBe(" M log\n M notes\n");
    project.expectSuccess("runs revert last");
    expect(execGit(project.root, "status", "-s")).toBe("");
  });

  test("a conflict stays until its markers are resolved", async () => {
    const agents = [appendStep("a", "log", ISOLATED, WAIT_UNTIL_READY)];
    const project = createProject(revision, { agents });
    await project.whileOldRuns(() => writeFileTree(project.root, { log: "base\nuser\n" }));
    const worktree = project.findWorktree();
    expect(project.runNew("runs apply last").output).toContain(`Both sides are in ${worktree}`);
    writeFileTree(worktree, { log: "base\nuser\na\n" });
    project.expectSuccess("runs apply last");
    expect(project.read("log")).toBe("base\nuser\na\n");
  });

  test("a shared worktree keeps finished and manual edits, and drops a command's partial ones", () => {
    const inner = {
      agents: [appendStep("a", "log"), appendStep("b", "log", {}, `mkdir d && touch d/f && ${WHEN_READY}`)],
    };
    const project = createProject(revision, { agents: [{ id: "all", workflow: "inner", ...ISOLATED }] }, inner);
    project.runOld("run w");
    writeFileTree(project.findWorktree(), { notes: "manual\n" });
    project.markReady();
    const output = project.expectSuccess("run --resume last");
    expect([project.read("log"), project.read("notes")]).toEqual(["base\na\nb\n", "manual\n"]);
    // Format 1 did not record which step made an edit.
    expect(output.includes("its work has been undone")).toBe(isFormat1);
  });

  test("isolation is refused while the old version works, which fails harmlessly after the import", async () => {
    const wait = `${WAIT_UNTIL_READY}; test -f "$HOME/fixed"`;
    const project = createProject(revision, { agents: [appendStep("a", "log", ISOLATED, wait)] });
    project.writeWorkflow("other", { agents: [appendStep("o", "notes", ISOLATED)] });
    const { output, pid } = await project.whileOldRuns((pid) => ({ pid, ...project.runNew("run other") }));
    expect(output).toContain(`in process ${pid}`);
    const worktree = project.findWorktree();
    project.expectSuccess("run other");
    expect(project.runOld("run other").status).not.toBe(0);
    for (const command of ["doctor", "runs prune --all"]) project.runOld(command);
    expect(readProjectFile(worktree, "log")).toBe("base\na\n");
    project.expectSuccess("run --resume last");
    expect(project.read("notes")).toBe("base\no\no\n");
  });

  test("the worktree of a pruned run is never deleted", () => {
    const project = createProject(revision, { agents: [appendStep("a", "log", ISOLATED, "false")] });
    project.runOld("run w");
    const worktree = project.findWorktree();
    for (const name of ["jobs", "lists"]) fs.rmSync(join(project.directories.data, name), { recursive: true });
    project.expectSuccess("runs prune --all --force");
    expect(project.runNew("doctor").output).toContain(worktree.split("/").slice(-2).join("/"));
    expect(readProjectFile(worktree, "log")).toBe("base\na\n");
  });

  if (isFormat1) return;

  test("held work is applied, and discarded work stays readable", () => {
    const agents = [appendStep("a", "log", { land: "hold" }), appendStep("b", "notes", { land: "discard" })];
    const project = createProject(revision, { agents });
    const [id] = /run_\w+/.exec(project.runOld("run w").output);
    expect(project.expectSuccess(`runs diff ${id}.2`)).toContain("+b\n");
    project.expectSuccess("runs apply last");
    expect([project.read("log"), project.read("notes")]).toEqual(["base\na\n", "base\n"]);
  });

  test("a held round that runs again starts from the rounds before it", () => {
    const run = `echo {{round}} >> log; test {{round}} = 1 || ${WHEN_READY}`;
    const project = createProject(revision, {
      agents: [{ id: "a", land: "hold", run, repeat: { until: "round == 2", max: 2 } }],
    });
    project.runOld("run w");
    project.markReady();
    project.expectSuccess("run --resume last");
    project.expectSuccess("runs apply last");
    expect(project.read("log")).toBe("base\n1\n2\n");
  });

  test("a branch that was updated just before a kill is not updated again", () => {
    const project = createProject(revision, { agents: [appendStep("a", "log", { land: "branch", branch: "work" })] });
    writeFileTree(project.home, {
      "bin/git": `#!/bin/sh\n"${Bun.which("git")}" "$@" || exit\ncase "$*" in *update-ref*heads/work*) kill -9 $(cat "$HOME/pid");; esac\n`,
    });
    fs.chmodSync(join(project.home, "bin/git"), 0o755);
    expect(project.runOld("run w", { PATH: `${project.home}/bin:${project.env.PATH}` }).signal).toBe("SIGKILL");
    project.expectSuccess("run --resume last");
    expect(execGit(project.root, "show", "work:log")).toBe("base\na\n");
    expect(execGit(project.root, "rev-list", "--count", "main..work")).toBe("1\n");
  });

  test("a killed run's worktree is divided into steps, hooks and merges, so a renamed step lands once", () => {
    const hook = { on_success: [{ type: "execute", data: { command: "echo hook >> log" } }] };
    const getWorkflow = (id) => ({
      settings: { land: "merge" },
      agents: [
        appendStep("a", "log", hook),
        appendStep("b", "log", ISOLATED),
        { ...appendStep("c", "log"), id },
        appendStep("d", "log", {}, KILL_UNTIL_READY),
      ],
    });
    const project = createProject(revision, getWorkflow("c"));
    expect(project.runOld("run w").signal).toBe("SIGKILL");
    project.writeWorkflow("w", getWorkflow("renamed"));
    project.markReady();
    project.expectSuccess("run --resume last");
    expect(project.read("log")).toBe("base\na\nhook\nb\nc\nd\n");
  });

  test("the commits of a shared worktree's finished steps reach the branch", () => {
    const commit = "git -c user.name=A -c user.email=a@example.com commit -qam Own";
    const agents = [appendStep("a", "log", {}, commit), appendStep("b", "log", {}, WHEN_READY)];
    const project = createProject(revision, { settings: { land: "branch", branch: "work" }, agents });
    project.runOld("run w");
    project.markReady();
    project.expectSuccess("run --resume last");
    expect(execGit(project.root, "show", "work:log")).toBe("base\na\nb\n");
    expect(execGit(project.root, "log", "-1", "--format=%s", "work~")).toBe("Own\n");
  });

  test("a step of a landed run is undone before it runs again", () => {
    const agents = [appendStep("a", "log"), appendStep("b", "log", ISOLATED), appendStep("c", "log", {}, WHEN_READY)];
    const project = createProject(revision, { settings: { land: "merge" }, agents });
    project.runOld("run w");
    project.markReady();
    expect(project.runOld("run --resume last --from-step b").status).toBe(0);
    project.expectSuccess("run --resume last --from-step b");
    expect(project.read("log")).toBe("base\na\nb\nc\n");
  });

  describe("steps that worked at the same time", () => {
    const getWorkflow = (then) => ({
      settings: { land: "merge" },
      agents: [
        appendStep("a", "log", {}, 'until [ -f "$HOME/b" ]; do sleep 0.1; done'),
        appendStep("b", "notes", { parallel: true }, `sleep 0.3; touch "$HOME/b"; sleep 0.5; ${then}`),
      ],
    });

    test("run again if one of them was killed", () => {
      const project = createProject(revision, getWorkflow(KILL_UNTIL_READY));
      project.runOld("run w");
      project.markReady();
      project.expectSuccess("run --resume last");
      expect([project.read("log"), project.read("notes")]).toEqual(["base\na\n", "base\nb\n"]);
    });

    test("are undone together", () => {
      const project = createProject(revision, getWorkflow("true"));
      project.runOld("run w");
      expect(project.runNew("run --resume last --from-step b").output).toContain("Resume again");
      project.expectSuccess("run --resume last");
      expect([project.read("log"), project.read("notes")]).toEqual(["base\na\n", "base\nb\n"]);
    });
  });
});
