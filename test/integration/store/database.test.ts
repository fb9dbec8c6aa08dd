// Tests the project database with other processes, and on disks that fail.
import { afterEach, describe, expect, spyOn, test } from "bun:test";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { resolveAppDirectories } from "../../../src/config/directories";
import { ProjectDatabase } from "../../../src/store/database";
import { appendJobEvent } from "../../../src/store/events";
import { JobStore } from "../../../src/store/job-store";
import { isLeaseHeld, tryAcquireLease } from "../../../src/store/leases";
import { LocalStorage } from "../../../src/store/storage";
import { createOpunCli } from "../../support/cli";
import { launchProcess, waitUntil } from "../../support/driver";
import { createSandbox } from "../../support/sandbox";
import { useWorkflowProjects } from "../../support/workflows";

const SOURCE_DIRECTORY = join(import.meta.dirname, "../../../src");
const CAN_MOUNT = spawnSync("unshare", ["-rm", "mount", "-t", "tmpfs", "tmpfs", tmpdir()]).status === 0;

const createProject = useWorkflowProjects();
const cleanups: (() => unknown)[] = [];
afterEach(async () => {
  for (const cleanup of cleanups.splice(0).reverse()) await cleanup();
});

function createDatabase() {
  const directory = mkdtempSync(join(tmpdir(), "opun-database-"));
  cleanups.push(() => rmSync(directory, { recursive: true }));
  return ProjectDatabase.get(directory);
}

/** Runs `code` with `database` in another process, which then stays alive until the returned function kills it. */
async function runInOtherProcess({ directory }: ProjectDatabase, code: string) {
  const script = `const load = (name) => import(${JSON.stringify(SOURCE_DIRECTORY)} + "/store/" + name);
    const database = (await load("database")).ProjectDatabase.get(${JSON.stringify(directory)});
    ${code}; console.log("ready"); process.stdin.resume();`;
  const child = spawn(process.execPath, ["--eval", script], { stdio: ["pipe", "pipe", "inherit"] });
  const exit = once(child, "exit");
  const kill = () => child.kill("SIGKILL") && exit;
  cleanups.push(kill);
  await once(child.stdout, "data");
  return kill;
}

const holdWriteLock = (database) =>
  runInOtherProcess(database, 'database.storage.connect().execute("BEGIN IMMEDIATE")');

/** Resolves only if the event loop keeps running. */
async function runTimers(count = 50) {
  for (let index = 0; index < count; index++) await Bun.sleep(10);
}

test("a write that throws is rolled back, and later writes succeed", async () => {
  const database = createDatabase();
  const insertRow = () => database.run("INSERT INTO messages VALUES ('c', 'n', '1')");
  await expect(database.write(() => [insertRow(), insertRow()])).rejects.toThrow("UNIQUE");
  expect(database.query("SELECT * FROM messages")).toEqual([]);
  expect(insertRow).toThrow("outside write()");
  await database.write(insertRow);
  expect(database.query("SELECT name FROM messages")).toEqual([{ name: "n" }]);
});

test("a lease is exclusive until its holder releases it or dies", async () => {
  const database = createDatabase();
  const kill = await runInOtherProcess(database, 'await (await load("leases")).tryAcquireLease(database, "a")');
  expect([isLeaseHeld(database, "a"), await tryAcquireLease(database, "a")]).toEqual([true, undefined]);
  await kill();
  const release = await tryAcquireLease(database, "a");
  expect(await tryAcquireLease(database, "a")).toBeUndefined();
  await release();
  await tryAcquireLease(database, "a");
  await release();
  expect(isLeaseHeld(database, "a")).toBe(true);
});

test("while another process holds the write lock, a run starts no command and is not reported, and reads go on", async () => {
  const project = await createProject();
  const { store } = project.app;
  const { id: earlierId } = await project.run({ steps: [{ run: "true" }] });
  await waitUntil(() => store.read(earlierId).delivered);
  const release = await holdWriteLock(store.database);
  const job = await project.start({ steps: [{ run: "touch ran" }, { prompt: "hello" }] });
  const reported = store.sync();
  await runTimers(200);
  expect([Bun.peek.status(reported), existsSync(join(project.directory, "ran")), project.prompts()]).toEqual([
    "pending",
    false,
    [],
  ]);
  expect(store.listJobIds()).toEqual([earlierId]);
  await release();
  await Promise.all([reported, job.done]);
  expect(store.read(job.id).outcome.state).toBe("completed");
  expect(store.read(job.id).tasks).toEqual(job.state.tasks);
});

test("a lock that is taken during a run delays the next command and the notice, and loses no event", async () => {
  const project = await createProject();
  const { store } = project.app;
  const job = await project.start({
    steps: [
      { id: "a", run: "touch begun; while [ ! -e go ]; do sleep 0.02; done" },
      { id: "b", depends_on: ["a"], run: "touch ran" },
    ],
  });
  await waitUntil(() => existsSync(join(project.directory, "begun")));
  const release = await holdWriteLock(store.database);
  project.write("go", "");
  await waitUntil(() => job.state.tasks.size === 2);
  await runTimers();
  await project.app.manager.submitRequest({ type: "cancel", id: job.id });
  await job.done;
  await runTimers();
  expect([existsSync(join(project.directory, "ran")), project.host.notifications]).toEqual([false, []]);
  expect(project.app.manager.readJob(job.id).outcome.state).toBe("cancelled");
  await release();
  await waitUntil(() => project.host.notifications.length === 1);
  expect(project.view(job.id).states).toEqual({ a: "completed", b: "cancelled" });
});

test("of two resumes that wait for the lock, only one runs the step", async () => {
  const project = await createProject();
  const { id } = await project.run({ steps: [{ run: "echo attempt >> log; test -e ok" }] });
  project.write("ok", "");
  await waitUntil(() => project.app.store.read(id).delivered);
  const release = await holdWriteLock(project.app.store.database);
  const { directory } = project.app.store.database;
  const otherDatabase = new ProjectDatabase(directory);
  const job = await project.start({ resume: id });
  const otherWriter = new JobStore(directory, Date.now, otherDatabase).resume(id, { session: "ses_other" });
  await release();
  await Promise.all([otherDatabase.waitForCommit(), job.done]);
  expect([job.writeFailure, otherWriter.failure].filter(Boolean)).toEqual([
    expect.stringMatching(/still running|has resumed/),
  ]);
  expect([project.read("log"), project.view(id).job.resumes]).toEqual([
    "attempt\n".repeat(otherWriter.failure ? 2 : 1),
    1,
  ]);
});

test("an appended event reaches the live job: at once in this process, and by notification from another", async () => {
  const project = await createProject();
  const { database } = project.app.store;
  const job = await project.start({ steps: [{ run: "sleep 600" }] });
  await waitUntil(() => job.state.tasks.size === 1);
  const createEvent = (text) => ({ type: "run.logged", level: "info", text }) as const;
  const listTexts = () => job.state.run.log.map(({ text }) => text);
  await database.write(() => appendJobEvent(database, job.id, createEvent("local")), { isDurable: false });
  expect(listTexts()).toEqual(["local"]);
  await runInOtherProcess(
    database,
    `const { appendJobEvent } = await load("events");
     await database.write(() => appendJobEvent(database, "${job.id}", ${JSON.stringify(createEvent("remote"))}))`,
  );
  await waitUntil(() => listTexts().length > 1);
  expect(listTexts()).toEqual(["local", "remote"]);
});

test("a notice is sent only after its events and output files are synced, and steps cause no sync", async () => {
  const project = await createProject();
  const { store } = project.app;
  const syncDone = Promise.withResolvers<void>();
  const sync = spyOn(store.database.storage, "sync").mockReturnValue(syncDone.promise);
  const { id, result } = await project.run({ steps: [{ id: "a", run: "seq 2000", output: "a.txt" }, { run: "true" }] });
  await waitUntil(() => sync.mock.calls.length > 0);
  await runTimers(10);
  const paths = [result("a").file, result("a").stored.file, store.getJobDirectory(id)];
  expect(sync.mock.calls).toEqual([[expect.arrayContaining(paths)]]);
  expect([store.read(id).noticeKey, project.host.notifications]).toEqual([expect.any(String), []]);
  syncDone.resolve();
  await waitUntil(() => project.host.notifications.length === 1);
});

test("a database that cannot be locked is reported with its path, the cause and the fix", async () => {
  const database = createDatabase();
  await runInOtherProcess(
    database,
    'database.storage.connect().execute("PRAGMA locking_mode = EXCLUSIVE; BEGIN IMMEDIATE")',
  );
  let now = 0;
  const clock = { now: () => (now += 1000), schedule: database.storage.clock.schedule };
  const storage = Object.assign(new LocalStorage(database.directory), { clock });
  const expectedMessage = new RegExp(
    `cannot lock ${database.directory}/opun.db.*database is locked.*set XDG_DATA_HOME`,
  );
  await expect(new ProjectDatabase(database.directory, storage).write(() => {})).rejects.toThrow(expectedMessage);
  expect(() => database.query("SELECT * FROM jobs")).toThrow(expectedMessage);
});

describe("the command", () => {
  function createCliFixture(agents: object[]) {
    const variables = [{ name: "api_token", default: "none" }];
    const sandbox = createSandbox("http://127.0.0.1:1", {
      plugin: false,
      files: { "w.yaml": { name: "w", variables, agents } },
    });
    cleanups.push(() => sandbox.remove());
    const { data } = resolveAppDirectories(sandbox.project, sandbox.env);
    const cli = createOpunCli(sandbox);
    /** Runs `script`, in which "$@" is the command, with a file system of 2 MB of its own as the data directory. */
    const runOnSmallDisk = (script: string) => {
      mkdirSync(data, { recursive: true });
      const setup = `export DATA='${data}'; exec 2>&1; mount -t tmpfs -o size=2m tmpfs "$DATA" || exit`;
      return launchProcess("unshare", ["-rm", "sh", "-c", `${setup}; ${script}`, "sh", ...cli.command], sandbox, "")
        .ended;
    };
    return { ...cli, data, runOnSmallDisk };
  }

  test("prints a journal as JSON Lines, with no warning, and leaves no credential in the database's files", async () => {
    const { run, data } = createCliFixture([{ id: "a", run: "echo {{api_token}}" }]);
    expect((await run("run", "w.yaml", "--api_token=made-up-token-1")).stderr).not.toMatch(/warning/i);
    for (const name of readdirSync(data).filter((name) => name.startsWith("opun.db")))
      expect(readFileSync(join(data, name), "latin1")).not.toContain("made-up-token");
    const { stdout, stderr } = await run("runs", "events", "last");
    const events = stdout
      .trimEnd()
      .split("\n")
      .map((line) => JSON.parse(line));
    expect([events[0], events.at(-1), stderr]).toMatchObject([
      { at: expect.any(Number), type: "job.opened", format: 3 },
      { type: "job.delivered" },
      "",
    ]);
  });

  test.skipIf(!CAN_MOUNT).each([
    ["read-only", 'mount -o remount,ro,bind "$DATA"'],
    ["full", 'cat /dev/zero > "$DATA/filler"'],
  ])("lists runs and refuses new work on a %s disk", async (_, breakDisk) => {
    const { runOnSmallDisk } = createCliFixture([{ id: "a", run: "true" }]);
    const { stdout } = await runOnSmallDisk(
      `"$@" run w.yaml >/dev/null 2>&1; ${breakDisk}; "$@" runs; "$@" run w.yaml`,
    );
    expect(stdout).toMatch(/run_\w+ +completed[\s\S]*error: .*The journal in .* cannot be written .* Free some space/);
  });

  test.skipIf(!CAN_MOUNT)("stops a run when the disk becomes full, and resumes it later", async () => {
    const { runOnSmallDisk } = createCliFixture([
      { id: "a", run: "touch begun; while [ ! -e go ]; do sleep 0.02; done" },
      { id: "b", depends_on: ["a"], run: "echo second step" },
    ]);
    const { stdout } = await runOnSmallDisk(
      `"$@" run w.yaml & while [ ! -e begun ]; do sleep 0.02; done; sleep 0.2; cat /dev/zero > "$DATA/filler"; touch go
      wait $!; echo "exit $?"; rm "$DATA/filler"; "$@" run --resume last; echo "exit $?"`,
    );
    expect(stdout).toMatch(/exit 1\n[\s\S]*second step\n[\s\S]*exit 0\n$/);
  });
});
