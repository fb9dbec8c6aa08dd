// Tests that detached runs outlive their terminal and that commands do not outlive their run. OpenCode is not
// installed.
import { afterEach, describe, expect, test } from "bun:test";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { resolveAppDirectories } from "../../../../src/config/directories";
import { getWaitingTasks } from "../../../../src/engine/job";
import { JobStore } from "../../../../src/store/job-store";
import { createOpunCli } from "../../../support/cli";
import { waitUntil } from "../../../support/driver";
import {
  createDaemonCommand,
  isProcessRunning,
  listChildPids,
  readOwnerPid,
  waitForPidFile,
  waitForProcessExit,
} from "../../../support/processes";
import { createSandbox, type Sandbox } from "../../../support/sandbox";
import { HAS_TMUX, openTerminal } from "../../../support/terminal";

const WAIT_FOR_GO_SCRIPT = "echo $$ > pid; until [ -e go ] || [ ! -e pid ]; do sleep 0.05; done; echo worked >> log";

const sandboxes: Sandbox[] = [];
afterEach(() => {
  for (const sandbox of sandboxes.splice(0)) sandbox.remove();
});

function createCliFixture(agents: object[], workflowOptions = {}) {
  const files = { "w.yaml": { name: "w", agents, ...workflowOptions } };
  const sandbox = createSandbox("http://127.0.0.1:1", { plugin: false, files });
  sandboxes.push(sandbox);
  const store = new JobStore(resolveAppDirectories(sandbox.project, sandbox.env).data);
  const readJob = () => store.read(store.listJobIds()[0]);
  return {
    ...createOpunCli(sandbox),
    sandbox,
    store,
    readJob,
    waitForPid: (file = "pid") => waitForPidFile(join(sandbox.project, file)),
    getOwnerPid: () => readOwnerPid(store, readJob().id),
    waitForFinalState: async () => (await waitUntil(() => readJob().outcome)).state,
  };
}

describe("--detach", () => {
  test("prints the id while the run is active, and accepts an approval from another command", async () => {
    const { run, sandbox, readJob, waitForFinalState, getOwnerPid } = createCliFixture([
      { id: "work", run: WAIT_FOR_GO_SCRIPT },
      { id: "send", approve: "Send it?", run: "echo sent >> log" },
    ]);
    expect(await run("run", "w.yaml", "--detach")).toMatchObject({ code: 0, stdout: `${readJob().id}\n` });
    const ownerPid = getOwnerPid();
    sandbox.write({ go: "" });
    await waitUntil(() => getWaitingTasks(readJob()).length > 0);
    expect(await run("runs", "approve", readJob().id)).toMatchObject({ code: 0, stdout: "Approved: Send it?\n" });
    expect(await waitForFinalState()).toBe("completed");
    expect(sandbox.read("log")).toBe("worked\nsent\n");
    await waitForProcessExit(ownerPid);
  });

  test("is cancelled by `runs cancel`, and resumes detached", async () => {
    const { run, json, sandbox, waitForPid, waitForFinalState } = createCliFixture([
      { id: "work", run: WAIT_FOR_GO_SCRIPT },
    ]);
    const { id } = await json("run", "w.yaml", "--detach");
    const commandPid = await waitForPid();
    await run("runs", "cancel", id);
    expect([await waitForFinalState(), isProcessRunning(commandPid)]).toEqual(["cancelled", false]);
    sandbox.write({ go: "" });
    expect(await json("run", "--resume", id, "--detach")).toMatchObject({ id });
    expect(await waitForFinalState()).toBe("completed");
  });

  test("fails with the same error as a foreground run", async () => {
    const { run, store } = createCliFixture([{ id: "ask", prompt: "Hello" }]);
    const detachedResult = await run("run", "w.yaml", "--detach");
    expect(detachedResult).toEqual(await run("run", "w.yaml"));
    expect([detachedResult.code, store.listJobIds()]).toEqual([1, []]);
  });

  test("keeps variables out of every command line", async () => {
    const { run, sandbox, getOwnerPid, waitForFinalState } = createCliFixture(
      [{ id: "work", run: WAIT_FOR_GO_SCRIPT }],
      { variables: [{ name: "word" }] },
    );
    await run("run", "w.yaml", "--word=quince", "--detach");
    expect(execFileSync("ps", ["-ww", "-o", "args=", "-p", `${getOwnerPid()}`], { encoding: "utf8" })).toEndWith(
      "cli.js detached\n",
    );
    sandbox.write({ go: "" });
    expect(await waitForFinalState()).toBe("completed");
  });
});

describe.skipIf(!HAS_TMUX)("when its terminal closes", () => {
  test.each([
    ["a detached run continues", '"$@" --detach; sleep 60', "completed"],
    ["a run under nohup continues", 'nohup "$@"; true', "completed"],
    ["a foreground run is cancelled", '"$@"; true', "cancelled"],
  ])("%s", async (_, script, state) => {
    const { sandbox, command, waitForPid, waitForFinalState } = createCliFixture([
      { id: "work", run: WAIT_FOR_GO_SCRIPT },
    ]);
    const terminal = openTerminal(sandbox, ["sh", "-c", script, "sh", ...command, "run", "w.yaml"]);
    await waitForPid();
    if (script.includes("--detach")) await terminal.waitForText("opun runs watch");
    await waitForProcessExit(terminal.hangUp());
    if (state === "completed") sandbox.write({ go: "" });
    expect(await waitForFinalState()).toBe(state);
  });
});

describe("a killed run", () => {
  const STEPS = [
    { id: "database", run: createDaemonCommand("database") },
    { id: "work", run: `${createDaemonCommand("helper")}; ${WAIT_FOR_GO_SCRIPT}` },
  ];

  test("terminates its running commands, but not a finished step's daemon", async () => {
    const { start, waitForPid } = createCliFixture(STEPS);
    const cliProcess = start(["run", "w.yaml"]);
    const [commandPid, helperPid, databasePid] = [
      await waitForPid(),
      await waitForPid("helper"),
      await waitForPid("database"),
    ];
    await cliProcess.end("SIGKILL");
    await Promise.all([waitForProcessExit(commandPid), waitForProcessExit(helperPid)]);
    expect(isProcessRunning(databasePid)).toBe(true);
    process.kill(databasePid);
  });

  test("has its commands terminated before a resume starts, if its watcher was killed too", async () => {
    const detectDuplicateScript = 'if [ -e pid ]; then ps -o stat= -p "$(cat pid)" | grep -v Z > twin; exit 0; fi';
    const { start, run, sandbox, waitForPid } = createCliFixture([
      { id: "work", run: `${detectDuplicateScript}; ${WAIT_FOR_GO_SCRIPT}` },
    ]);
    const cliProcess = start(["run", "w.yaml"]);
    const commandPid = await waitForPid();
    cliProcess.child.kill("SIGSTOP");
    for (const childPid of listChildPids(cliProcess.child.pid))
      if (childPid !== commandPid) process.kill(childPid, "SIGKILL");
    await cliProcess.end("SIGKILL");
    expect(isProcessRunning(commandPid)).toBe(true);
    expect(await run("run", "--resume", "last")).toMatchObject({ code: 0 });
    expect([sandbox.read("twin"), sandbox.exists("log")]).toEqual(["", false]);
  });
});
