// Tests /ship on a fake host, with real git and the GitHub stand-in.
import { describe, expect, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { formatUserReport } from "../../../src/jobs/user-report";
import { cancelForUser } from "../../../src/operations/cancel";
import { readRawText } from "../../../src/store/outputs";
import { waitUntil } from "../../support/driver";
import { useGitHubProjects } from "../../support/github-project";
import { GH_PATH } from "../../support/github-remote";
import { createPlanJson, JOB_PROJECT } from "../../support/jobs";

const createGitHubProject = useGitHubProjects();
const SMALL_PLAN = `<commit>Add x\n\nCallers need it.</commit>\n${createPlanJson([], { small: true })}`;
const NO_FINDINGS = [/Review this change/, () => '{"findings":[]}'];
const BUILD_SMALL = [/Plan this/, (write) => write("src/x.txt", "built\n") ?? SMALL_PLAN];
const BUILD_PART = [/Write (\w+)/, (write, [, name]) => write(`src/${name}.txt`, "built\n") ?? "Done."];

/** The first of `rules` whose pattern matches a prompt answers it. The project's suite counts its runs. */
async function createProject(rules, { files = {}, caller = {} } = {}) {
  const project = await createGitHubProject({
    files: { "run-tests.sh": `printf x >> "$HOME/suite-runs"\n${JOB_PROJECT["run-tests.sh"]}`, ...files },
    caller: { attended: false, ...caller },
    script({ text, spec }) {
      const [pattern, respond] = rules.find(([rulePattern]) => rulePattern.test(text));
      return respond((path, content) => writeFileSync(join(spec.directory, path), content), pattern.exec(text));
    },
  });
  project.write("../home/suite-runs", "");
  return Object.assign(project, {
    async ship(request) {
      const run = await project.run({ name: "ship", ...request });
      return { ...run, report: run.cause ?? readRawText(run.job.outcome) };
    },
    countSuiteRuns: () => project.read("../home/suite-runs").length,
    countSessions: () => new Set(project.host.turns.map(({ session }) => session)).size,
    listBranches: () => project.runGit("branch", "--format=%(refname:short)").split("\n"),
  });
}

describe.skipIf(!GH_PATH)("ship", () => {
  test("a small task takes two sessions, two suite runs and no approval, and pushes nothing", async () => {
    const project = await createProject([NO_FINDINGS, BUILD_SMALL]);
    project.write("TASK.md", "From the file");
    const { id, report, text } = await project.ship({ variables: { task: "TASK.md" } });
    const branch = `opun/from-the-file-${id}`;
    expect(report).toMatch(new RegExp(`Branch: ${branch}\n1 test passes.*\nReview: no findings.`, "s"));
    expect(text.match(/src\/x\.txt/g)).toHaveLength(1);
    expect([project.countSessions(), project.countSuiteRuns()]).toEqual([2, 2]);
    expect(project.runGit("log", "--format=%B", `main..${branch}`)).toBe("Add x\n\nCallers need it.");
    expect([project.runGit("status", "--short"), project.github.runGit("branch")]).toEqual(["?? TASK.md", "* main"]);
  });

  test("the report and the pull request have the summary as the review's fixes left it", async () => {
    const review = { summary: "Adds a fixed x.", findings: [{ fault: "x is wrong", status: "fixed" }] };
    const fixRule = [/Review this change/, (write) => write("src/x.txt", "fixed\n") ?? JSON.stringify(review)];
    const project = await createProject([fixRule, BUILD_SMALL]);
    const { report } = await project.ship({ variables: { task: "Add x", pr: true } });
    for (const text of [report, project.github.pullRequests[0].body]) {
      expect(text).toContain("Adds a fixed x.");
      expect(text).not.toContain("Adds things.");
    }
  });

  test("a revised plan's parts are built, and the review's fix is folded in, in three suite runs", async () => {
    const findings = ["fixed", "open", "note"].map((status) => ({ fault: `is ${status}`, status }));
    const project = await createProject([
      [/sends it back[\s\S]*Add y too/, () => createPlanJson(["x", "y"])],
      [/Plan this/, () => createPlanJson(["x"])],
      [/only the fixes/, () => '{"findings":[]}'],
      [/Review this change/, (write) => write("src/x.txt", "fixed\n") ?? JSON.stringify({ findings })],
      BUILD_PART,
    ]);
    const { id } = await project.ship({ variables: { task: "Add x", branch: "topic" } });
    expect((await project.ship({ resume: id, answer: { allow: false, text: "Add y too" } })).cause).toContain(
      "approval",
    );
    expect([project.countSessions(), project.listBranches()]).toEqual([1, ["main"]]);
    const { report } = await project.ship({ resume: id, answer: { allow: true } });
    expect(report).toContain(
      "Review, fixed: is fixed\nReview, note: is note\nReview of the fixes: no findings.\nLEFT: is open",
    );
    expect(project.runGit("log", "--format=%s", "main..topic").split("\n").sort()).toEqual(["Add x", "Add y"]);
    expect([project.runGit("show", "topic:src/x.txt"), project.countSuiteRuns()]).toEqual(["fixed", 3]);
  });

  test("the builder and the reviewer get each of the user's notes on the plan", async () => {
    const project = await createProject([
      NO_FINDINGS,
      [/Plan this|sends it back/, () => createPlanJson(["x"])],
      BUILD_PART,
    ]);
    const { id } = await project.ship({ variables: { task: "Add x", branch: "topic", pr: true } });
    await project.ship({ resume: id, answer: { allow: false, text: "First note" } });
    const { job } = await project.ship({ resume: id, answer: { allow: false, text: "Second note" } });
    expect(job.run.steps.get("agree").approval.question).toMatch(
      /topic is pushed, with a pull request against main\.\n.*First note\n.*Second note\n/,
    );
    await project.ship({ resume: id, answer: { allow: true, text: "Third note" } });
    expect(project.prompts().slice(3)).toEqual([
      expect.stringMatching(/Build one part.*First note\nSecond note\nThird note/s),
      expect.stringMatching(/Review this change.*First note\nSecond note\nThird note/s),
    ]);
  });

  test("a run that is cancelled during the build reports no failure and no evidence", async () => {
    const project = await createProject([
      [/Plan this/, () => createPlanJson(["x", "y"])],
      [/Your part/, () => new Promise(() => {})],
    ]);
    const liveJob = await project.start({ name: "ship", variables: { task: "x" }, approved: ["agree"] });
    await waitUntil(() => project.prompts().length === 3);
    await cancelForUser(project.app, { job: liveJob.state });
    await liveJob.done;
    const { job, states } = project.view(liveJob.id);
    expect(states).toMatchObject({ work: "cancelled", "work/build": "cancelled" });
    expect(formatUserReport(job)).not.toMatch(/failed|Evidence/);
    expect(formatUserReport(job)).toEndWith(`/opun resume ${job.id}`);
  });

  test("a pull request has only the job's work on its base, and a second run opens no other", async () => {
    const rules = [NO_FINDINGS, BUILD_SMALL];
    const project = await createProject(rules);
    const { github } = project;
    github.addIssue({ title: "Add x", body: "We need x." });
    project.runGit("switch", "--quiet", "--create", "release");
    project.runGit("push", "--quiet", "origin", "release");
    project.commit({ "private.txt": "x" }, "WIP");
    const variables = { task: "#1", pr: true };
    expect((await project.ship({ variables })).report).toMatch(/unpushed commits:\n- \w+ WIP\nDraft pull request: /);
    const [{ head, base, body }] = github.pullRequests;
    expect([base, github.runGit("log", "--format=%s", head)]).toEqual(["release", "Add x\nStart"]);
    expect(body).toMatch(/Adds things.*1 test passes.*Closes #1/s);
    expect(body).toContain(`As of ${github.runGit("rev-parse", head).slice(0, 7)}:\n`);

    rules[1] = [/Plan this/, () => createPlanJson([], { summary: "It is there." })];
    expect((await project.ship({ variables })).report).toBe("Nothing to do. It is there.\n");
    expect([github.writes, project.listBranches()]).toEqual([["POST pulls"], ["main", head, "release"]]);
  });

  test("onto continues a branch, and a review that fails is left for the user", async () => {
    const project = await createProject([BUILD_SMALL, [/./, () => "No idea."]]);
    project.runGit("switch", "--quiet", "--create", "topic");
    project.commit({ "own.txt": "x" }, "Own");
    const { report } = await project.ship({ variables: { task: "Add x", onto: "topic" } });
    expect(report).toContain("LEFT: the review failed");
    expect([project.runGit("log", "--format=%s"), project.read("src/x.txt")]).toEqual(["Add x\nOwn\nStart", "built\n"]);
  });

  test("a failed plan has one cause", async () => {
    const project = await createProject([[/./, () => "No idea."]]);
    expect((await project.ship({ variables: { task: "x" } })).cause).toMatch(/^Step "plan" failed: [^\n]*$/);
  });

  test("a No ends the job without a failure or a branch", async () => {
    const caller = { attended: true, ask: async () => false };
    const project = await createProject([[/Plan this/, () => createPlanJson(["x"])]], { caller });
    const { state } = await project.ship({ variables: { task: "x" } });
    expect([state, project.listBranches()]).toEqual(["completed", ["main"]]);
  });
});
