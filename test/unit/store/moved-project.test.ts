import { afterAll, expect, test } from "bun:test";
import { cpSync, mkdirSync, mkdtempSync, realpathSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { recordProject } from "../../../src/config/data-directory";
import { resolveAppDirectories } from "../../../src/config/directories";
import { JobStore } from "../../../src/store/job-store";
import { appendOldEvents } from "../../support/journal";

const temporaryDirectory = realpathSync(mkdtempSync(join(tmpdir(), "opun-moved-")));
afterAll(() => rmSync(temporaryDirectory, { recursive: true }));

function createFixture(marker) {
  const home = mkdtempSync(join(temporaryDirectory, "home-"));
  const getPath = (name) => join(home, name);
  const getDirectories = (name) => resolveAppDirectories(getPath(name), { HOME: home, USERPROFILE: home });
  const openStore = (name) => new JobStore(getDirectories(name).data, () => Date.now() - 1000);
  const createProject = (name) => mkdirSync(join(getPath(name), marker), { recursive: true });
  const recordRun = (name) => {
    const writer = openStore(name).create("run", { title: "w", parent: { session: "s" }, directory: getPath(name) });
    recordProject(getDirectories(name).data, getPath(name));
    const paths = { source: { file: join(getPath(name), "w.yaml") }, outputFolder: join(getPath(name), "out") };
    writer.append({ type: "run.started", workflow: "w", variables: {}, timestamp: "", ...paths });
    writer.append({ type: "job.ended", outcome: { state: "failed", text: "" } });
    writer.release();
    return writer.job.id;
  };
  createProject("first");
  return { getPath, openStore, createProject, recordRun, id: recordRun("first") };
}

test.each([".git", ".opencode"])("a project with %s keeps its runs through two moves", (marker) => {
  const { getPath, openStore, id } = createFixture(marker);
  renameSync(getPath("first"), getPath("second"));
  expect(openStore("second").listJobIds()).toEqual([id]);
  renameSync(getPath("second"), getPath("third"));
  symlinkSync(getPath("third"), getPath("second"));
  expect(openStore("third").readSummary(id).directory).toBe(getPath("third"));
  expect(openStore("third").read(id)).toMatchObject({
    directory: getPath("third"),
    run: { source: { file: getPath("third/w.yaml") }, outputFolder: getPath("third/out") },
  });
});

test.each([".git", ".opencode"])("a copy of a project with %s has runs of its own", (marker) => {
  const { getPath, openStore, recordRun, id } = createFixture(marker);
  cpSync(getPath("first"), getPath("copy"), { recursive: true });
  expect(openStore("copy").listJobIds()).toEqual([]);
  const newRunId = recordRun("copy");
  renameSync(getPath("first"), getPath("moved"));
  expect([openStore("copy").listJobIds(), openStore("moved").listJobIds()]).toEqual([[newRunId], [id]]);
});

test("a repository keeps its runs when moved by copy and delete, as across disks", () => {
  const { getPath, openStore, id } = createFixture(".git");
  cpSync(getPath("first"), getPath("far"), { recursive: true });
  rmSync(getPath("first"), { recursive: true });
  expect(openStore("far").listJobIds()).toEqual([id]);
});

test("a new clone at the old path does not inherit the moved repository's runs", () => {
  const { getPath, openStore, createProject, recordRun, id } = createFixture(".git");
  renameSync(getPath("first"), getPath("old"));
  createProject("first");
  const newRunId = recordRun("first");
  expect([openStore("first").listJobIds(), openStore("old").listJobIds(), openStore("first").listJobIds()]).toEqual([
    [newRunId],
    [id],
    [newRunId],
  ]);
});

test.each(["refs/opun/a1b2/base", "packed-refs"])(
  "a moved repository that only version 0.1.0 has used is identified by its %s",
  async (file) => {
    const { getPath, openStore } = createFixture(".git");
    const dataDirectory = openStore("first").database.directory;
    const id = "run_00000001";
    const header = { id, title: "w", parent: { session: "s" }, directory: getPath("first") };
    appendOldEvents(dataDirectory, id, [{ at: 1, type: "job.opened", format: 1, ...header }]);
    for (const newerFormatFile of [join(dataDirectory, "project.json"), getPath("first/.git/opun-project")])
      rmSync(newerFormatFile);
    for (const directory of [join(dataDirectory, "worktrees/tasks/a1b2"), dirname(getPath(`first/.git/${file}`))])
      mkdirSync(directory, { recursive: true });
    writeFileSync(getPath(`first/.git/${file}`), "0000 refs/opun/a1b2/base\n");
    cpSync(getPath("first"), getPath("copy"), { recursive: true });
    expect(openStore("copy").listJobIds()).toEqual([]);
    renameSync(getPath("first"), getPath("second"));
    await openStore("second").importOldJobs();
    expect(openStore("second").readSummary(id).directory).toBe(getPath("second"));
  },
);
