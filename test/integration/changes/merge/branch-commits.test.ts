// Tests the commits that reach a branch: `onto`, `base`, `fixup`, merges, rebases and signatures.
import { expect, test } from "bun:test";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { performChangeAction } from "../../../../src/operations/changes";
import { startBackgroundTask } from "../../../../src/tasks/background-task";
import { useIsolatedProjects, WHEN_READY } from "../../../support/isolated-project";

const createProject = useIsolatedProjects();

function commitFile(project, path, text, subject, author = "Ada <ada@example.com>") {
  project.write(path, text);
  project.git("add", path);
  project.git("commit", "-qm", subject, "--author", author);
}

/** `topic` has one commit by Bob, and `main`, which is checked out, has one more. */
async function createDivergedProject(workflow, options = {}) {
  const project = await createProject(workflow, { files: { shared: "base\n" }, ...options });
  project.git("switch", "-qc", "topic");
  commitFile(project, "feature", "one\n", "Add the feature", "Bob <bob@example.com>");
  project.git("switch", "-q", "main");
  commitFile(project, "other", "other\n", "Add another file");
  return project;
}

const listCommits = (project, range, format = "%s") => project.git("log", `--format=${format}`, range).split("\n");
const getParents = (project, commit) => project.git("log", "-1", "--format=%P", commit).split(" ");
const resolveCommits = (project, ...names) => project.git("rev-parse", ...names).split("\n");

test("onto adds to a branch that only a remote has, and a rerun replaces that commit", async () => {
  const project = await createDivergedProject([{ id: "edit", onto: "topic", run: "echo two >> feature" }]);
  const remote = join(project.app.env.HOME, "remote.git");
  project.git("clone", "-q", "--bare", ".", remote);
  project.git("remote", "add", "origin", remote);
  project.git("branch", "-qD", "topic");
  const { id } = await project.run({ name: "w" });
  expect((await project.run({ resume: id, fromStep: "edit" })).state).toBe("completed");
  expect(project.git("show", "topic:feature")).toBe("one\ntwo");
  expect(project.git("rev-list", "--count", "topic@{upstream}..topic")).toBe("1");
});

test("a background task continues the branch in onto, and a revert does not suggest deleting it", async () => {
  const script = ({ spec }) => writeFileSync(join(spec.directory, "feature"), "two\n") ?? "Done.";
  const project = await createDivergedProject([{ run: "true" }], { script });
  const { job } = await startBackgroundTask(project.app, project.caller, {
    description: "Extend the feature",
    prompt: "Extend it.",
    onto: "topic",
  });
  await job.done;
  expect(listCommits(project, "main..topic")).toEqual(["Extend the feature", "Add the feature"]);
  await expect(performChangeAction(project.app, "revert", project.lookUpJob(job.id))).rejects.toThrow("git revert");
});

test("onto rejects a branch that does not exist", async () => {
  const project = await createProject([{ onto: "missing", run: "touch z" }]);
  expect((await project.run({ name: "w" })).text).toContain("There is no branch missing");
});

test("a rebase keeps its authors, and a rerun starts from the earlier tip", async () => {
  const project = await createDivergedProject({
    settings: { onto: "topic" },
    agents: [{ run: "git rebase -q main" }, { run: "true" }],
  });
  const { id } = await project.run({ name: "w" });
  for (const fromStep of ["agent2", "agent1"])
    expect((await project.run({ resume: id, fromStep })).state).toBe("completed");
  expect(listCommits(project, "main..topic", "%an %s")).toEqual(["Bob Add the feature"]);
  expect(getParents(project, "topic")).toEqual(resolveCommits(project, "main"));
});

test.each(["git merge -q --no-edit main", "git merge --no-commit main", "git merge -s ours --no-commit main"])(
  "%s keeps both parents, also when it is held and applied",
  async (run) => {
    const project = await createDivergedProject([{ onto: "topic", land: "hold", run }]);
    const expectedParents = resolveCommits(project, "topic", "main");
    const { id } = await project.run({ name: "w" });
    expect(resolveCommits(project, "topic")).toEqual(expectedParents.slice(0, 1));
    await performChangeAction(project.app, "apply", project.lookUpJob(id));
    expect(getParents(project, "topic")).toEqual(expectedParents);
  },
);

test.each(["echo two >> feature", "git rebase -q main"])(
  "%s loses no commit that reached the branch meanwhile",
  async (run) => {
    const project = await createDivergedProject([{ onto: "topic", land: "hold", run }]);
    const { id } = await project.run({ name: "w" });
    project.git("switch", "-q", "topic");
    commitFile(project, "late", "late\n", "Add a late file");
    const [lateCommit] = resolveCommits(project, "topic");
    await performChangeAction(project.app, "apply", project.lookUpJob(id));
    expect(getParents(project, "topic")[0]).toBe(lateCommit);
    expect([project.git("status", "--porcelain", "-uno"), project.read("late")]).toEqual(["", "late\n"]);
  },
);

test("work that drops a commit of the branch is held", async () => {
  const project = await createDivergedProject([{ onto: "topic", run: "git reset -q --hard main" }]);
  const { state, text } = await project.run({ name: "w" });
  expect([state, listCommits(project, "main..topic")]).toEqual(["failed", ["Add the feature"]]);
  expect(text).toContain('drops or rewrites these commits of topic: "Add the feature"');
});

test("a checked-out branch keeps its uncommitted edits, and work that overlaps them is held until a resume", async () => {
  const project = await createDivergedProject([{ onto: "topic", run: "echo two >> feature" }]);
  project.git("switch", "-q", "topic");
  project.write("shared", "staged\n");
  project.git("add", "shared");
  project.write("feature", "unsaved\n");
  const { id, state } = await project.run({ name: "w" });
  expect([state, project.read("feature")]).toEqual(["failed", "unsaved\n"]);
  project.git("restore", "feature");
  expect((await project.run({ resume: id })).state).toBe("completed");
  expect([project.read("feature"), project.git("status", "--porcelain", "-uno")]).toEqual(["one\ntwo\n", "M  shared"]);
});

test("a failed attempt's history does not replace the commits that the branch gained before the resume", async () => {
  const run = `echo two >> feature; git commit -qam "Extend the feature"; ${WHEN_READY}`;
  const project = await createDivergedProject([{ onto: "topic", run }]);
  const { id } = await project.run({ name: "w" });
  project.git("switch", "-q", "topic");
  commitFile(project, "late", "late\n", "Add a late file");
  project.markReady();
  await project.run({ resume: id });
  expect(listCommits(project, "main..topic")).toEqual(["Extend the feature", "Add a late file", "Add the feature"]);
});

test("the branch of a run replaces that of its steps, which starts from base", async () => {
  const project = await createDivergedProject([{ branch: "default", base: "topic", run: "touch z" }]);
  await project.run({ name: "w", branch: "named" });
  expect(project.git("branch", "--format=%(refname:short)")).toBe("main\nnamed\ntopic");
  expect(getParents(project, "named")).toEqual(resolveCommits(project, "topic"));
});

test("fixup folds each edit into the run's commit that changed its file, and signs what it rewrites", async () => {
  const project = await createDivergedProject([
    { id: "a", onto: "topic", run: "echo a > a; git add a; git commit -qm 'Add a'" },
    { id: "b", onto: "topic", run: "echo b > b; git add b; git commit -qm 'Add b'" },
    { id: "fix", onto: "topic", fixup: true, run: "echo fixed >> a; touch a.test" },
  ]);
  const key = join(project.directory, ".git", "key");
  execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f", key]);
  for (const setting of [
    ["gpg.format", "ssh"],
    ["user.signingKey", key],
    ["commit.gpgSign", "yes"],
  ])
    project.git("config", ...setting);
  const { id } = await project.run({ name: "w" });
  await project.run({ resume: id, fromStep: "fix" });
  expect(listCommits(project, "main..topic")).toEqual(["Add b", "Add a", "Add the feature"]);
  expect([project.git("show", "topic~:a"), project.git("show", "topic~:a.test")]).toEqual(["a\nfixed", ""]);
  for (const commit of ["topic", "topic~"]) expect(project.git("cat-file", "-p", commit)).toContain("gpgsig");
});

test("fixup leaves a pushed commit as it is", async () => {
  const project = await createProject([
    { id: "a", branch: "topic", run: "echo a > a" },
    { run: "git update-ref refs/remotes/origin/topic topic" },
    { branch: "topic", fixup: true, run: "echo fixed >> a" },
  ]);
  await project.run({ name: "w" });
  expect(getParents(project, "topic")).toEqual(resolveCommits(project, "origin/topic"));
});

test("work is held if signing fails", async () => {
  const project = await createProject([{ branch: "topic", run: "touch z" }]);
  for (const setting of [
    ["gpg.program", "false"],
    ["commit.gpgSign", "true"],
  ])
    project.git("config", ...setting);
  const { state, text } = await project.run({ name: "w" });
  expect([state, project.git("branch")]).toEqual(["failed", "* main"]);
  expect(text).toContain("signing failed");
});
