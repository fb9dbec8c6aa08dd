// The built-in /migrate, with the functions that it calls.
import { expect, test } from "bun:test";
import { existsSync, mkdirSync, readFileSync } from "node:fs";
import { getSandboxSupport } from "../../../src/base/process/sandbox";
import { readRawText } from "../../../src/store/outputs";
import { JOB_PROJECT } from "../../support/jobs";
import { createMigrationScript, listMigratedFiles, MIGRATION_SCRIPT } from "../../support/migration";
import { execGit } from "../../support/repository";
import { useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const REGULAR_FILES = ["src/a.txt", "src/b.txt", "src/c.txt", "src/d.txt"];

/** Runs /migrate in a project that has `REGULAR_FILES` and `files`. `reply` answers the approval. */
async function runMigration({
  files = {},
  variables = {},
  reply = { allow: true } as object,
  agentRules = [],
  ...model
}) {
  const script = createMigrationScript(model);
  const project = await createProject({
    files: { ...JOB_PROJECT, ...files },
    script,
    caller: { ask: () => new Promise(() => {}) },
  });
  const stepAgent = project.host.catalog.agents.find(({ name }) => name === "opun-step");
  stepAgent.rules = [...stepAgent.rules, ...agentRules];
  execGit(project.directory, "init", "-qb", "main");
  execGit(project.directory, "add", "-A");
  execGit(project.directory, "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "commit", "-qm", "Start");
  const { HOME } = project.app.env;
  mkdirSync(HOME, { recursive: true });
  const test_command = 'echo >> "$HOME/runs"; sh run-tests.sh';
  const job = await project.start({
    name: "migrate",
    variables: { change: "old to new", pattern: "old", paths: "src", test_command, ...variables },
  });
  let question = "";
  job.onEvent((event) => {
    if (event.activity?.on !== "approval") return;
    question = event.activity.detail;
    queueMicrotask(() => project.app.manager.getLiveTask(event.task).reply(reply));
  });
  await job.done;
  const { outcome } = project.view(job.id).job;
  expect(outcome.cause).toBeUndefined();
  return {
    ...project,
    question,
    state: outcome.state,
    report: readRawText(outcome),
    agentFiles: project
      .prompts()
      .map(listMigratedFiles)
      .filter(({ length }) => length > 0),
    status: execGit(project.directory, "status", "--short"),
    countSuiteRuns: () => readFileSync(`${HOME}/runs`, "utf8").length,
  };
}

test("a script does the regular files, agents do the others in batches, and the suite runs three times", async () => {
  const irregularFiles = ["w", "x", "y", "z"].map((name) => `src/${name}.txt`);
  const files = {
    ...Object.fromEntries(irregularFiles.map((file) => [file, "old, irregular\n"])),
    "src/-it's $HOME é.txt": "old\n",
  };
  const run = await runMigration({ files });
  expect(run.question).toMatch(
    /5 files are left: 3 for the script, and 2 for agents, in 1 session.*\+new.*The script:/s,
  );
  expect(run.report).toMatch(/^Changed 9 file\(s\).*reproduces the approved edits.*1 test passes/s);
  expect(run.agentFiles).toEqual([irregularFiles.slice(0, 2), irregularFiles.slice(2)]);
  expect([run.host.turns.length, run.countSuiteRuns()]).toEqual([3, 3]);
  expect(["src/d.txt", "src/z.txt", "src/-it's $HOME é.txt"].map(run.read)).toEqual([
    "new\n",
    "new, irregular\n",
    "new\n",
  ]);
});

test("regular files that an agent finds take one session, and a no is an answer that changes nothing", async () => {
  const plan = { files: REGULAR_FILES.map((file) => `./${file}`) };
  const run = await runMigration({ plan, variables: { pattern: "" }, reply: { allow: false } });
  expect(run.question).toEndWith("Left:\nsrc/c.txt\nsrc/d.txt\n");
  expect([run.state, run.host.turns.length, run.status]).toEqual(["completed", 1, ""]);
  expect(run.report).toStartWith("The user said no.");
});

test("a pattern that matches nothing calls no model", async () => {
  const run = await runMigration({ variables: { pattern: "^absent" } });
  expect([run.report, run.host.turns]).toEqual(["Nothing to do: no file needs this change.\n", []]);
});

test("a file that fails its check or breaks the suite goes to an agent, and is reported if that fails too", async () => {
  const run = await runMigration({
    files: { "src/e.txt": "old, picky\n", "test/failing.sh": "false\n", "test/d.sh": "grep -q old src/d.txt\n" },
    variables: { check: '! grep -q "new, picky" "$1"' },
    editFile: (_, file) => (file === "src/e.txt" ? "by an agent\n" : "new\n"),
  });
  expect(run.report).toMatch(/^Changed 4 file\(s\).*NOT DONE: src\/d.txt\nTo try those again/s);
  expect(["src/c.txt", "src/d.txt", "src/e.txt"].map(run.read)).toEqual(["new\n", "old\n", "by an agent\n"]);
});

test.each([
  ["is used if it reproduces the pilot", MIGRATION_SCRIPT, 1, "reproduces the approved edits"],
  [
    "is not used if it does not",
    MIGRATION_SCRIPT.replace("/new/", "/other/"),
    2,
    "does not reproduce the approved edit of src/a.txt",
  ],
])(
  "after a script that writes other files, agents do the pilot, and a corrected script %s",
  async (_, correctedScript, batchCount, note) => {
    const run = await runMigration({ plan: { script: `${MIGRATION_SCRIPT}\ntouch stray` }, correctedScript });
    expect(run.report).toContain(note);
    expect([run.agentFiles.length, run.status.includes("stray")]).toEqual([batchCount, false]);
    expect(REGULAR_FILES.map(run.read)).toEqual(REGULAR_FILES.map(() => "new\n"));
  },
);

test.skipIf(!getSandboxSupport().tool)("the script can write only in its worktree and its TMPDIR", async () => {
  const script = `#!/usr/bin/env node
const { writeFile, writeFileSync } = require("node:fs");
writeFileSync(process.env.TMPDIR + "/scratch", "");
writeFile(process.env.HOME + "/stray", "", () => writeFileSync(process.argv[2], "new\\n"));`;
  const run = await runMigration({ plan: { script } });
  expect([run.agentFiles, existsSync(`${run.app.env.HOME}/stray`)]).toEqual([[], false]);
  expect(REGULAR_FILES.map(run.read)).toEqual(REGULAR_FILES.map(() => "new\n"));
});

test("agents replace a script with a command that its author may not run", async () => {
  const run = await runMigration({ agentRules: [{ action: "bash", resource: "sed *", effect: "deny" }] });
  expect(run.agentFiles.flat()).toEqual(REGULAR_FILES);
  expect(run.prompts().join()).toContain('the permission rule bash "sed *" denies it');
});

test("a note with the yes reaches the script's author and the agents, and a file that they leave is named", async () => {
  const reply = { allow: true, text: "Skip d." };
  const editFile = (text, file) => (file === "src/d.txt" ? text : "new\n");
  const run = await runMigration({ plan: { files: REGULAR_FILES }, variables: { pattern: "" }, reply, editFile });
  expect(run.prompts().filter((text) => text.includes("Skip d."))).toHaveLength(2);
  expect(run.report).toEndWith("\nLeft as they were: src/d.txt\n");
});
