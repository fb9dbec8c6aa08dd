// Tests each platform's process logic with fake system data, and real processes on the current platform.
import { describe, expect, test } from "bun:test";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { runCommand } from "../../../../src/actions/shell";
import { fromShellPath } from "../../../../src/base/paths";
import { findOnPath, findShell, isPlainNode } from "../../../../src/base/process/executables";
import { CURRENT_PROCESS_IDENTITY, createLivenessCheck, isProcessAlive } from "../../../../src/base/process/identity";
import { parsePowerShellOutput, parsePsOutput } from "../../../../src/base/process/list";
import { runProgram } from "../../../../src/base/process/spawn";
import { TaskProcesses } from "../../../../src/base/process/task-processes";
import { findOrphanPids, findTaskPids } from "../../../../src/base/process/termination";
import { createDaemonCommand, isProcessRunning, waitForPidFile } from "../../../support/processes";

async function withTempDirectory(callback: (directory: string) => Promise<void>) {
  const directory = mkdtempSync(join(tmpdir(), "opun-processes-"));
  await callback(directory).finally(() => rmSync(directory, { recursive: true }));
}

describe("programs on Windows", () => {
  const WSL = "C:\\Windows\\System32\\bash.exe";
  const createWindowsSystem = (...programs: string[]) => ({
    isWindows: true,
    isExecutable: (path) => programs.includes(path),
  });

  test.each([
    ["D:\\Git\\cmd", "D:\\Git\\bin\\bash.exe"],
    ["D:\\Git\\mingw64\\bin", "D:\\Git\\bin\\bash.exe"],
    ["C:\\shims", "C:\\Program Files\\Git\\bin\\bash.exe"],
  ])("with git in %s, the shell is %s", (directory, bash) => {
    const env = { Path: `C:\\Windows\\System32;${directory}`, PROGRAMFILES: "C:\\Program Files" };
    expect(findShell(env, createWindowsSystem(WSL, "C:\\bin\\bash.exe", `${directory}\\git.exe`, bash))).toBe(bash);
  });

  test("WSL's bash is never the shell", () => {
    expect(() => findShell({ Path: "C:\\Windows\\System32" }, createWindowsSystem(WSL))).toThrow("Git for Windows");
    expect(() => findShell({ OPENCODE_GIT_BASH_PATH: WSL }, createWindowsSystem(WSL))).toThrow("not Git's bash");
    expect(findShell({ OPENCODE_GIT_BASH_PATH: "E:\\bash.exe" }, createWindowsSystem("E:\\bash.exe"))).toBe(
      "E:\\bash.exe",
    );
  });

  test("findOnPath finds npm's .cmd shim, not its shell script or a program in the project", () => {
    const windowsSystem = createWindowsSystem("npx.cmd", "C:\\n pm\\npx", "C:\\n pm\\npx.cmd");
    for (const name of ["npx", "npx.cmd"]) {
      expect(findOnPath(name, { Path: '.;"C:\\n pm"' }, windowsSystem)).toBe("C:\\n pm\\npx.cmd");
    }
  });

  test("fromShellPath converts Git Bash drive paths", () => {
    expect(["/c/work/a", "/d", "/cat"].map((path) => fromShellPath(path, true))).toEqual(["C:/work/a", "D:/", "/cat"]);
    expect(fromShellPath("/c/work", false)).toBe("/c/work");
  });
});

test("isPlainNode is false for Electron and Bun", () => {
  const runtimes = [{ node: "22" }, { node: "22", electron: "38" }, { node: "22", bun: "1" }];
  expect(runtimes.map((versions) => isPlainNode(versions))).toEqual([true, false, false]);
});

describe("process liveness", () => {
  const createSystem = (startTime, exists = true) => ({
    exists: () => exists,
    getStartTime: () => startTime,
    now: () => 0,
  });

  test.each([
    ["a running process", "7 @50000", createSystem(49_000), true],
    ["an exited process", "7 @50000", createSystem(49_000, false), false],
    ["a PID reused by a later process", "7 @50000", createSystem(60_000), false],
    ["a zombie process", "7 @50000", createSystem(null), false],
    ["a process with an unknown start time", "7 @50000", createSystem(undefined), true],
    ["a running process with a 0.1 identity", "7", createSystem(60_000), true],
    ["an exited process with a 0.1 identity", "7", createSystem(60_000, false), false],
    ["an identity from a corrupt file", "", createSystem(0), false],
  ])("on macOS or Windows, for %s", (_, identity, system, expected) => {
    expect(createLivenessCheck(system)(identity)).toBe(expected);
  });

  test("the start time is cached for an interval, not queried on every check", () => {
    let now = 0;
    const startTimes = [49_000, 60_000];
    const isAlive = createLivenessCheck({ exists: () => true, getStartTime: () => startTimes.shift(), now: () => now });
    expect([isAlive("7 @50000"), isAlive("7 @50000")]).toEqual([true, true]);
    now = 60_000;
    expect(isAlive("7 @50000")).toBe(false);
  });

  test("a real process is alive until it is killed", async () => {
    const module = JSON.stringify(join(import.meta.dirname, "../../../../src/base/process/identity.ts"));
    const childProcess = spawn(process.execPath, [
      "-e",
      `console.log(require(${module}).CURRENT_PROCESS_IDENTITY); process.stdin.resume()`,
    ]);
    const identity = String(await once(childProcess.stdout, "data")).trim();
    expect([CURRENT_PROCESS_IDENTITY, identity, identity.replace(/\d+$/, "1")].map(isProcessAlive)).toEqual([
      true,
      true,
      false,
    ]);
    childProcess.kill("SIGKILL");
    await once(childProcess, "exit");
    expect(isProcessAlive(identity)).toBe(false);
  });
});

describe("the process list", () => {
  test("is parsed from the output of macOS's ps", () => {
    const psOutput = [
      "  501     1   499 S    ??       Sat Jan  2 14:05:09 2027     node a.js HOME=/Users/a OPUN_TASKS=bg_1,run_2.3 X=1",
      "  502   501   502 Ss+  ttys001  Tue Jan 12 04:05:09 2027     -zsh",
      "  503   501   499 Z    ??       Sat Jan  2 14:05:09 2027     <defunct>",
    ].join("\n");
    expect(parsePsOutput(psOutput)).toEqual([
      {
        pid: 501,
        parentPid: 1,
        groupId: 499,
        startTime: Date.UTC(2027, 0, 2, 14, 5, 9),
        hasTerminal: false,
        taskIds: ["bg_1", "run_2.3"],
      },
      {
        pid: 502,
        parentPid: 501,
        groupId: 502,
        startTime: Date.UTC(2027, 0, 12, 4, 5, 9),
        hasTerminal: true,
        taskIds: [],
      },
    ]);
  });

  test("on Windows yields an exited command's children, not those of another process with its PID", () => {
    const rows = [
      "10 8 2027-01-02T13:00:00",
      "11 8 2027-01-02T14:00:05",
      "12 9 2027-01-02T14:00:05",
      "13 8 2027-01-02T15:00:00",
    ];
    const runningProcesses = parsePowerShellOutput(rows.map((row) => `${row}.1234560Z\r\n`).join(""));
    const tree = { pid: 8, startedAt: Date.UTC(2027, 0, 2, 14), exitedAt: Date.UTC(2027, 0, 2, 14, 1) };
    expect(findOrphanPids(tree, runningProcesses)).toEqual([11]);
  });
});

describe("a task's processes", () => {
  const createProcessInfo = (pid, parentPid, groupId, taskIds = [], hasTerminal = false) => ({
    pid,
    parentPid: parentPid,
    groupId: groupId,
    startTime: pid,
    taskIds: taskIds,
    hasTerminal,
  });
  const RUNNING_PROCESSES = [
    createProcessInfo(11, 10, 9),
    createProcessInfo(10, 1, 9, ["run_a.1"]),
    createProcessInfo(20, 1, 20, ["run_a.1"]),
    createProcessInfo(21, 20, 21, ["run_a.1"]),
    createProcessInfo(30, 1, 30, ["run_a.1"]),
    createProcessInfo(31, 30, 31, ["run_a.1"], true),
    createProcessInfo(32, 31, 32, ["run_a.1"]),
    createProcessInfo(40, 1, 39, ["run_a.12"]),
    createProcessInfo(50, 1, 50),
  ];

  test("are the marked processes and their descendants, parents first, except terminal hosts", () => {
    expect(findTaskPids(["run_a.1"], RUNNING_PROCESSES, {})).toEqual([10, 11, 20, 21]);
    expect(findTaskPids(["run_a.1"], RUNNING_PROCESSES, { keepDaemons: true })).toEqual([10, 11]);
    expect(findTaskPids(["run_a"], RUNNING_PROCESSES, {})).toEqual([10, 11, 20, 21, 40]);
  });

  test("are terminated, while a user's process in the same directory keeps running", () =>
    withTempDirectory(async (cwd) => {
      const editor = spawn("sleep", ["60"], { cwd });
      const processes = new TaskProcesses(`bg_${process.pid}`);
      await runCommand(createDaemonCommand("pid"), { cwd, processes });
      const serverPid = await waitForPidFile(join(cwd, "pid"));
      expect(isProcessRunning(serverPid)).toBe(true);
      await processes.terminate();
      processes.release();
      expect([isProcessRunning(serverPid), isProcessRunning(editor.pid)]).toEqual([false, true]);
      editor.kill();
    }));
});

test("a command runs nothing if its value variables are missing from the shell's environment", () =>
  withTempDirectory(async (cwd) => {
    writeFileSync(join(cwd, "bash"), '#!/bin/sh\nexec /usr/bin/env -i /bin/sh "$@"\n', { mode: 0o755 });
    const command = { source: 'echo > ran; echo "./$(echo "$OPUN_VALUE_1")/"', values: { OPUN_VALUE_1: "build" } };
    const result = await runCommand(command, { cwd, env: { PATH: cwd } });
    expect(result).toMatchObject({ stdout: "", stderr: expect.stringContaining("OPUN_VALUE_1") });
    expect([result.exitCode === 0, existsSync(join(cwd, "ran"))]).toEqual([false, false]);
  }));

test("runProgram times out even while a child process keeps stdout open", async () => {
  const { exitCode, stdout } = await runProgram("sh", ["-c", "sleep 60 & echo $!; wait"], { timeoutMs: 500 });
  process.kill(Number(stdout));
  expect(exitCode).toBe(143);
});
