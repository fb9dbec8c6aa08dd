import { describe, expect, test } from "bun:test";
import { spawnSync } from "node:child_process";
import { chmodSync } from "node:fs";
import { basename, join } from "node:path";
import { runCommand } from "../../../../src/actions/shell";
import { findOnPath } from "../../../../src/base/process/executables";
import { getSandboxSupport } from "../../../../src/base/process/sandbox";
import { TaskProcesses } from "../../../../src/base/process/task-processes";
import { createAcpRunner } from "../../../../src/hosts/acp/runner";
import { ensureShellLauncher, getShellLauncherVariables } from "../../../../src/hosts/shell-launcher";
import { readProjectFile, useScratchProjects, writeFileTree } from "../../../support/repository";
import { getBuiltPlugin } from "../../../support/sandbox";

const createScratchProject = useScratchProjects();

function createFixture() {
  const { home, root } = createScratchProject({ "file.txt": "original" }, "plain");
  return { home, root, sandbox: { readOnly: [root], writable: [] } };
}

function writeProgram(home: string, name: string, source: string): void {
  writeFileTree(home, { [name]: `#!/bin/sh\n${source}\n` });
  chmodSync(join(home, name), 0o755);
}

describe.skipIf(!getSandboxSupport().tool)("in a sandbox", () => {
  test.each([
    ["stdin, both streams and the exit code", "cat; echo error >&2; exit 7"],
    ["death by a signal", "kill -TERM $$"],
    ["a handled signal to the process group", "trap 'echo handled' TERM; kill 0; echo done"],
    ["the user, devices and /tmp", 'id -u; echo >/dev/null; file=$(mktemp) && mv "$file" moved && rm moved'],
  ])("nothing changes for %s", async (_, source) => {
    const { home, sandbox } = createFixture();
    const runSource = async (options) => {
      const { exitCode, stdout, stderr } = await runCommand(source, { cwd: home, stdin: "input", ...options });
      return { exitCode, stdout, stderr };
    };
    expect(await runSource({ sandbox })).toEqual(await runSource({}));
  });

  test("a cancelled command handles SIGTERM, and its descendants are terminated", async () => {
    const { home, sandbox } = createFixture();
    const controller = new AbortController();
    const source = "trap 'echo yes > handled; exit' TERM; sleep 60 & echo $!; wait";
    const options = { cwd: home, sandbox, signal: controller.signal, onOutput: () => controller.abort() };
    const { ended, output } = await runCommand(source, options);
    expect([ended, readProjectFile(home, "handled")]).toEqual(["aborted", "yes\n"]);
    expect(spawnSync("ps", ["-o", "stat=", "-p", output.trim()], { encoding: "utf8" }).stdout).toMatch(/^(Z.*\n)?$/);
  });

  test("a missing interpreter is a start-up error", async () => {
    const { home, sandbox } = createFixture();
    const command = { source: "", values: {}, interpreter: ["/missing/python"], display: "", masked: "" };
    await expect(runCommand(command, { cwd: home, sandbox })).rejects.toThrow("Cannot start /missing/python");
  });

  test("a shell launcher keeps its shell's name, arguments and variables", () => {
    const { home, root, sandbox } = createFixture();
    const launcher = ensureShellLauncher(join(home, "it's data"), "/bin/bash");
    const source = `printenv a.b OPUN_SANDBOX_PREFIX; echo "$1"; echo changed > "${root}/file.txt"`;
    const runLauncher = (policy) =>
      spawnSync(launcher, ["-c", source, "name", "$HOME `x`"], {
        env: { PATH: process.env.PATH, "a.b": "kept", ...getShellLauncherVariables(policy) },
        encoding: "utf8",
      }).stdout;
    expect(basename(launcher)).toBe("bash");
    expect([runLauncher(sandbox), readProjectFile(root, "file.txt")]).toEqual(["kept\n$HOME `x`\n", "original"]);
    expect([runLauncher(undefined), readProjectFile(root, "file.txt")]).toEqual(["kept\n$HOME `x`\n", "changed\n"]);
  });

  test("an agent CLI cannot write to a read-only path", async () => {
    const { home, root, sandbox } = createFixture();
    writeProgram(home, "bin/claude-agent-acp", `echo changed > "${root}/file.txt"; echo yes > started`);
    const processes = Object.assign(new TaskProcesses("sandbox_test"), { sandbox });
    const runner = createAcpRunner({ env: { PATH: join(home, "bin"), HOME: home } });
    const model = { provider: "claude", id: "", cli: true };
    await expect(runner.open({ title: "", agent: "", model, rules: [], directory: home, processes })).rejects.toThrow();
    processes.release();
    expect([readProjectFile(home, "started"), readProjectFile(root, "file.txt")]).toEqual(["yes\n", "original"]);
  });
});

test.skipIf(process.platform !== "linux").each([
  ["missing", ["setup", "--yes"], "apt-get install bubblewrap"],
  ["refused", ["doctor"], "uid map: Permission denied"],
])("if bubblewrap is %s, commands run without it, and %p gives the fix", (state, subcommand, expectedAdvice) => {
  const { home, root, sandbox } = createFixture();
  if (state === "refused") writeProgram(home, "bin/bwrap", "echo 'uid map: Permission denied' >&2; exit 1");
  const spawnOptions = { cwd: root, env: { PATH: join(home, "bin"), HOME: home }, encoding: "utf8" } as const;
  const script = `const { runCommand } = await import("${import.meta.resolve("../../../../src/actions/shell.ts")}");
    await runCommand("echo changed > file.txt", ${JSON.stringify({ cwd: root, sandbox })});`;
  spawnSync(process.execPath, ["-e", script], spawnOptions);
  expect(readProjectFile(root, "file.txt")).toBe("changed\n");
  const cliArguments = [join(getBuiltPlugin(), "dist/cli.js"), ...subcommand];
  expect(spawnSync(findOnPath("node", process.env), cliArguments, spawnOptions).stdout).toContain(expectedAdvice);
});
