// This bash cannot fork under Wine, so the steps here use only its built-in commands.
import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { existsSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { waitUntil } from "../support/driver";
import { HAS_WINDOWS, startWindows } from "./wine";

if (!HAS_WINDOWS) console.warn("Wine or OPUN_TEST_WINDOWS is missing, so the Windows tests are skipped.");

const createWorkflowFiles = (...agents: object[]) => ({ "w.yaml": { name: "w", agents } });
const WAITING_SCRIPT =
  "#!/usr/bin/env node\nfs = require('fs'); fs.writeFileSync('pid', `${process.pid}`); setInterval(() => fs.existsSync('go') && process.exit(), 50)";

describe.skipIf(!HAS_WINDOWS)("on Windows", () => {
  let windows: ReturnType<typeof startWindows>;
  beforeAll(() => {
    windows = startWindows();
  }, 300_000);
  afterAll(() => windows.stop(), 60_000);

  const waitForFile = (project, name: string) =>
    waitUntil(() => existsSync(join(project.directory, name)) && project.read(name));
  const getRunState = async ({ opun }, id: string) =>
    JSON.parse((await opun("runs", "show", id, "--json")).stdout).state;
  const isRunning = async ({ node }, pid: string) => (await node("-e", `process.kill(${pid}, 0)`)).code === 0;

  test("values reach Git's bash unchanged, whatever other bash is on the PATH", async () => {
    const text = "C:\\\\a\\b \"q\" 's' * $HOME %PATH% ^ & é 日本\r\nline\r";
    const files = {
      "w.yaml": {
        name: "w",
        variables: [{ name: "text", default: text }],
        agents: [{ id: "aux", run: "printf %s {{text}} > got.txt" }],
      },
    };
    const { opun, read } = windows.project({ ...files, "bin/bash.exe": "not a program" });
    expect(await opun("run", "w.yaml")).toMatchObject({ code: 0 });
    expect(read("got.txt")).toBe(text);
  });

  test("a failure keeps its exit code, and a resume continues from the failed step", async () => {
    const project = windows.project(
      createWorkflowFiles(
        { id: "once", run: "#!/bin/bash\necho once >> log" },
        { id: "check", run: "[ -e go ] || exit 7" },
      ),
    );
    expect(await project.opun("run", "w.yaml")).toMatchObject({ code: 1, stderr: expect.stringContaining("code 7") });
    writeFileSync(join(project.directory, "go"), "");
    expect(await project.opun("run", "--resume", "last")).toMatchObject({ code: 0 });
    expect(project.read("log")).toBe("once\n");
  });

  test("without Git's bash, a step says how to get it", async () => {
    renameSync(windows.git, `${windows.git}.away`);
    const result = await windows.project(createWorkflowFiles({ id: "a", run: "echo hi" })).opun("run", "w.yaml");
    renameSync(`${windows.git}.away`, windows.git);
    expect(result).toMatchObject({ code: 1, stderr: expect.stringContaining("winget install Git.Git") });
  });

  test("starts OpenCode's .cmd shim", async () => {
    const { opun } = windows.project({ "bin/opencode.cmd": "@echo off\r\necho 2.2.5\r\n" });
    expect(await opun("setup")).toMatchObject({ code: 0, stdout: expect.stringContaining("2.2.5") });
  });

  test("adds to the library and replaces a file there", async () => {
    const formatNote = (text: string) => `---\r\nname: note\r\n---\r\n${text}\r\n`;
    const { opun } = windows.project({ "old/note.md": formatNote("First"), "new/note.md": formatNote("Second") });
    expect(await opun("add", "prompt", "--path", "old\\note.md")).toMatchObject({ code: 0 });
    expect(await opun("update", "prompt", "note", "--path", "new\\note.md")).toMatchObject({ code: 0 });
    expect((await opun("prompt", "note")).stdout).toContain("Second");
  });

  test("a detached run is reported as running, and a cancel terminates its command", async () => {
    const project = windows.project(createWorkflowFiles({ id: "wait", run: WAITING_SCRIPT }));
    const id = (await project.opun("run", "w.yaml", "--detach")).stdout.trim();
    const pid = await waitForFile(project, "pid");
    expect([await getRunState(project, id), await isRunning(project, pid)]).toEqual(["running", true]);
    await project.opun("runs", "cancel", id);
    expect([await getRunState(project, id), await isRunning(project, pid)]).toEqual(["cancelled", false]);
  });

  test("a killed run is reported as interrupted, and its command is terminated", async () => {
    const parentKillingScript = WAITING_SCRIPT.replace("setInterval", "process.kill(process.ppid); setInterval");
    const project = windows.project(createWorkflowFiles({ id: "wait", run: parentKillingScript }));
    await project.opun("run", "w.yaml");
    expect(await getRunState(project, "last")).toBe("interrupted");
    expect(await isRunning(project, project.read("pid"))).toBe(false);
  });
});
