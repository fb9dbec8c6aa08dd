// test/stored/ holds a project and its data directory for each format version, with two runs: one completed and was
// saved as a test, and one failed at the step `gate`. Their paths are stored as /project and /data. Never edit these
// fixtures.
import { describe, expect, test } from "bun:test";
import { cpSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { runOfflineTest } from "../../../../src/replay/run-test";
import { saveRunAsTest } from "../../../../src/replay/save-test";
import { readRawText } from "../../../../src/store/outputs";
import { readReportData } from "../../../../src/views/report/report-data";
import { readJournal } from "../../../support/journal";
import { useWorkflowProjects } from "../../../support/workflows";

const createProject = useWorkflowProjects();
const EXPECTED_OUTPUT =
  "artifact-staging.tar ⟦as is⟧ in eu-north-9 with made-up-token-1 3892 2 staging-1 made-up-token-2\n";

async function loadStoredProject(name, env, editJournal = (text) => text) {
  const project = await createProject({ env });
  const { data } = project.app.directories;
  const fixture = join(import.meta.dirname, "../../../stored", name);
  cpSync(join(fixture, "project"), project.directory, { recursive: true });
  renameSync(join(project.directory, "dot-opencode/opun"), join(project.directory, ".opencode/opun"));
  cpSync(join(fixture, "data"), data, { recursive: true });
  const [completed, failed] = readFileSync(join(data, "lists/project.txt"), "utf8").trim().split("\n");
  const getJournalPath = (id) => join(project.app.store.getJobDirectory(id), "journal.jsonl");
  for (const journal of [completed, failed].map(getJournalPath)) {
    const text = editJournal(readFileSync(journal, "utf8"));
    writeFileSync(journal, text.replaceAll('"/project', `"${project.directory}`).replaceAll('"/data', `"${data}`));
  }
  await project.app.store.importOldJobs();
  project.write("ok", "");
  return { ...project, completed, failed, readJournal: () => readJournal(project.app.store, failed) };
}

describe.each(["format-1-project", "format-2"])("%s", (name) => {
  test("its failed run resumes, repeats no effect, and only appends to its journal", async () => {
    const project = await loadStoredProject(name, {
      STAGE: "staging",
      REGION: "changed",
      DEPLOY_TOKEN: "changed-token",
    });
    const [effects, journal] = [project.read("effects"), project.readJournal()];
    const { job } = await project.run({ resume: project.failed });
    expect(job.outcome.cause).toBeUndefined();
    expect(readRawText(job.outcome)).toBe(EXPECTED_OUTPUT);
    expect(project.read("effects")).toBe(effects);
    expect(project.readJournal()).toStartWith(journal);
    expect(project.readJournal().slice(journal.length)).not.toContain("made-up-token");
    expect(project.app.store.readEvents(job.id)[0].event).toMatchObject({ type: "job.opened", format: 3 });
  });

  test("its saved test passes, and neither a report nor a new test has a credential", async () => {
    const project = await loadStoredProject(name, {});
    const { directories, store } = project.app;
    expect(await runOfflineTest(directories, join(project.directory, ".opencode/opun/tests/greet.yaml"))).toEqual([]);
    const { job } = readReportData(store, project.completed, {}, 0);
    expect(job.outcome.text).toMatch(/^hello .* ⟦api_token⟧\n$/);
    const savedTestFile = await saveRunAsTest(directories, {}, store.read(project.completed), { name: "again" });
    expect(readFileSync(savedTestFile, "utf8")).not.toContain("made-up-token");
    expect(await runOfflineTest(directories, savedTestFile)).toEqual([]);
  });
});

test("a value that format 1 did not store is required on resume, and its mask reaches no command", async () => {
  const project = await loadStoredProject("format-1-project", {});
  const effects = project.read("effects");
  await expect(project.run({ resume: project.failed })).rejects.toThrow(
    '"target" held the value of STAGE, which is not set',
  );
  const resumeRun = () => project.run({ resume: project.failed, variables: { target: "staging-1" } });
  await expect(resumeRun()).rejects.toThrow('the output of "build" without the value of STAGE, which is not set');
  project.app.env.STAGE = "production";
  await expect(resumeRun()).rejects.toThrow("which may have changed");

  project.app.env.STAGE = "staging";
  expect(readRawText((await project.run({ resume: project.failed })).job.outcome)).toBe(EXPECTED_OUTPUT);
  expect(project.read("effects")).toBe(effects);
});

test("a value that format 1 did not store is not restored if another step's file shows that it changed", async () => {
  const project = await loadStoredProject(
    "format-1-project",
    { STAGE: "staging", REGION: "changed", DEPLOY_TOKEN: "made-up-token-1" },
    (text) => text.replaceAll('"text":"1\\n2\\n', '"text":"⟦env.REGION⟧\\n2\\n'),
  );
  await expect(project.run({ resume: project.failed })).rejects.toThrow(
    '"long" without the value of REGION, which may have changed',
  );
});
