// The summary of a built-in workflow names the work that was not done.
import { expect, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { formatJobStatusLine } from "../../../src/jobs/notification";
import { cancelForUser } from "../../../src/operations/cancel";
import { readRawText } from "../../../src/store/outputs";
import { waitUntil } from "../../support/driver";
import { createPlanJson, JOB_PROJECT } from "../../support/jobs";
import { execGit } from "../../support/repository";
import { useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const NEVER_SETTLES = new Promise(() => {});

/**
 * Runs the workflow `name` and returns its summary. The task whose prompt contains `cancelPrompt` is cancelled as if by
 * the user; `getAnswer` must return `NEVER_SETTLES` for it.
 */
async function runAndGetSummary(name, variables, getAnswer, { cancels: cancelPrompt = "" } = {}) {
  const script = ({ text, spec }) =>
    getAnswer(text, (path) => writeFileSync(join(spec.directory, path), "new\n")) ?? "Done.";
  const project = await createProject({ files: JOB_PROJECT, script, caller: { ask: async () => true } });
  execGit(project.directory, "init", "-qb", "main");
  execGit(project.directory, "config", "user.name", "Test");
  execGit(project.directory, "config", "user.email", "test@example.invalid");
  execGit(project.directory, "add", "-A");
  execGit(project.directory, "commit", "-qm", "Start");
  project.write("uncommitted.txt", "");
  const liveJob = await project.start({ name, variables });
  if (cancelPrompt) {
    await waitUntil(() => project.prompts().some((text) => text.includes(cancelPrompt)));
    const task = [...liveJob.state.tasks.values()].find(
      ({ prompt, outcome }) => !outcome && prompt.includes(cancelPrompt),
    );
    await cancelForUser(project.app, { job: liveJob.state, task });
  }
  await liveJob.done;
  return readRawText(project.view(liveJob.id).job.outcome);
}

test("ship names a part that was cancelled", async () => {
  const getAnswer = (text, writeFile) => {
    if (text.includes("Plan this")) return createPlanJson(["x", "y"]);
    if (text.includes("Review this")) return '{"findings":[]}';
    return text.includes("Write y") ? NEVER_SETTLES : writeFile("src/x.txt");
  };
  expect(await runAndGetSummary("ship", { task: "x" }, getAnswer, { cancels: "Write y" })).toContain(
    "not on the branch: Add y\n",
  );
});

test("ship reports an unimplemented plan as not done", async () => {
  const getAnswer = (text) => (text.includes("Plan this") ? createPlanJson(["x"]) : "I could not.");
  expect(await runAndGetSummary("ship", { task: "x" }, getAnswer)).toMatch(/^NOT DONE.*I could not/s);
});

test("review-diff names the files of a cancelled reviewer", async () => {
  const summary = await runAndGetSummary("review-diff", {}, () => NEVER_SETTLES, { cancels: "Review a change" });
  expect(summary).toMatch(/^Reviewed 0 of.*NOT COMPLETE.*uncommitted\.txt/s);
});

test("review-diff names a repair that changed nothing", async () => {
  const findings = [{ file: "uncommitted.txt", line: 1, severity: "medium", summary: "A bug" }];
  const summary = await runAndGetSummary("review-diff", { fix: true }, () => JSON.stringify({ findings }));
  expect(summary).toContain("NOT REPAIRED");
});

test("an approval's status line shows the commands to answer it, and only the question's first line", async () => {
  const project = await createProject({ caller: { ask: () => NEVER_SETTLES } });
  const liveJob = await project.start({ steps: [{ id: "agree", approve: "Build this?\nFirst\nSecond" }] });
  const line = await waitUntil(
    () => formatJobStatusLine(liveJob.state).includes("approval)") && formatJobStatusLine(liveJob.state),
  );
  expect(line).toContain("Build this? (and 2 more lines)\n");
  expect(line).toContain(`/opun reject ${liveJob.id}.1 NOTE`);
});
