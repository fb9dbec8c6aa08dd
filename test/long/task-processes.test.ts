import { expect, onTestFinished, test } from "bun:test";
import { join } from "node:path";
import { resolveAppDirectories } from "../../src/config/directories";
import { JobStore } from "../../src/store/job-store";
import { createOpunCli } from "../support/cli";
import {
  callToolInSession,
  createDelegationScript,
  createHostToolCalls,
  createTaskCall,
  runSyncTask,
} from "../support/delegation";
import { launchProcess, waitUntil } from "../support/driver";
import {
  createDaemonCommand,
  isProcessRunning,
  readOwnerPid,
  waitForPidFile,
  waitForProcessExit,
} from "../support/processes";
import { describeEachHost } from "../support/suite";
import { HAS_TMUX } from "../support/terminal";

describeEachHost("processes", {}, (host) => {
  const getProjectPath = (name: string) => join(host.sandbox.project, name);
  const openStore = () => new JobStore(resolveAppDirectories(host.sandbox.project, host.sandbox.env).data);
  const createShellScript = (command: string) => (request) =>
    request.step === 0 ? createHostToolCalls(host).shell(command) : "Done.";
  const createServerCommand = (name: string) => `sleep 120 >/dev/null 2>&1 & echo $! > ${name}`;

  test("a task's server ends with it, while its daemon and the main session's server keep running", async () => {
    await callToolInSession(
      host,
      await host.createSession(),
      createHostToolCalls(host).shell(createServerCommand("mine")),
    );
    await runSyncTask(host, createShellScript(`${createServerCommand("server")}; ${createDaemonCommand("daemon")}`), {
      agent: "frontend-ui-ux",
    });
    const pids = await Promise.all(["server", "daemon", "mine"].map((name) => waitForPidFile(getProjectPath(name))));
    const runningStates = pids.map(isProcessRunning);
    for (const pid of pids.filter(isProcessRunning)) process.kill(pid);
    expect(runningStates).toEqual([false, true, true]);
  });

  test.each(["command", "server"])("a model's command ends when the run's %s is killed", async (killTarget) => {
    host.sandbox.write({ "w.yaml": { name: "w", agents: [{ id: "work", prompt: "Work" }] } });
    host.model.script(createShellScript(`echo $$ > by-${killTarget}; sleep 120`));
    const opun = createOpunCli(host.sandbox, host.binary).start(["run", "w.yaml"]);
    const commandPid = await waitForPidFile(getProjectPath(`by-${killTarget}`));
    const serverPid = readOwnerPid(openStore(), openStore().listJobIds().at(-1));
    process.kill(killTarget === "server" ? serverPid : opun.child.pid, "SIGKILL");
    await Promise.all([waitForProcessExit(commandPid), waitForProcessExit(serverPid), opun.ended]);
    expect(openStore().read(openStore().listJobIds().at(-1)).outcome.state).toBe("interrupted");
  });

  test.skipIf(!HAS_TMUX)("an attached run continues when its terminal closes, even during a prompt", async () => {
    host.sandbox.write({ "ask.yaml": { name: "ask", agents: [{ id: "send", approve: "Send?", run: "touch sent" }] } });
    const env = { ...host.sandbox.env, OPENCODE_SERVER_PASSWORD: "sesame", OPENCODE_PASSWORD: "sesame" };
    const sandbox = { ...host.sandbox, env };
    const server = launchProcess(host.binary, ["serve", "--hostname", "127.0.0.1", "--port", "0"], sandbox);
    onTestFinished(() => server.end("SIGTERM"));
    const url = await waitUntil(() => /listening on (http:\S+)\s/.exec(server.output.stdout)?.[1]);
    const opun = createOpunCli(sandbox);
    const terminal = opun.inTerminal("run", "ask.yaml", "--attach", url);
    await terminal.waitForText("Approve?");
    await waitForProcessExit(terminal.hangUp());
    const id = openStore().listJobIds().at(-1);
    expect(await opun.run("runs", "approve", id)).toMatchObject({ code: 0, stdout: "Approved: Send?\n" });
    expect(await waitUntil(() => openStore().read(id).outcome)).toMatchObject({ state: "completed" });
  });

  test("a task's command ends when OpenCode is killed", async () => {
    host.model.script(
      createDelegationScript(
        [createTaskCall("one", { agent: "frontend-ui-ux" })],
        createShellScript("echo $$ > hosted; sleep 120"),
      ),
    );
    await host.prompt(await host.createSession(), "go");
    const commandPid = await waitForPidFile(getProjectPath("hosted"));
    await host.kill();
    expect(await waitForProcessExit(commandPid)).toBe(true);
  });
});
