// Tests which files reach the commit history of a task's branch, and which branch names are accepted.
import { expect, test } from "bun:test";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { useIsolatedProjects } from "../../../support/isolated-project";

const createProject = useIsolatedProjects();
const listFilesInBranchHistory = (project) =>
  project.git("log", "--format=", "--name-only", "main..topic").split("\n").filter(Boolean);

test("no commit contains a user's ignored file, even if the task added and then removed it", async () => {
  const command = [
    "touch y; git add y; git commit -qm First",
    "git add -f .env; git commit -qm Second",
    "touch z; git rm -q --cached .env; git add z; git commit -qm Third",
  ].join("; ");
  const project = await createProject([{ run: command, branch: "topic" }], {
    files: { ".gitignore": ".env", ".env": "KEY=1" },
  });
  expect((await project.run({ name: "w" })).state).toBe("completed");
  expect(listFilesInBranchHistory(project)).toEqual(["y", "z"]);
});

test("untracked files are not committed when the user's index has a file at their directory's path", async () => {
  const command = "touch z; git add -A; git commit -qm Mine";
  const project = await createProject([{ run: command, branch: "topic" }], { files: { "d/f": "1" } });
  project.git("rm", "-qr", "d");
  project.write("d", "a file");
  project.git("add", "d");
  rmSync(join(project.directory, "d"));
  project.write("d/notes", "private");
  await project.run({ name: "w" });
  expect(listFilesInBranchHistory(project)).toEqual(["z"]);
});

test("a file that is committed to the branch is not also reported as excluded", async () => {
  const command = "git checkout -qb topic; echo two >> conf; git commit -qam Mine";
  const project = await createProject([{ run: command, branch: "topic" }], { files: { conf: "one\n" } });
  project.git("rm", "-q", "--cached", "conf");
  project.write(".gitignore", "conf");
  const { text } = await project.run({ name: "w" });
  expect(text).toContain("On the branch topic: conf");
  expect(text).not.toContain("did not land");
});

test.each(["origin/main", "v1", "refs/heads/x"])(
  "the branch name %s is rejected as an ambiguous ref",
  async (branch) => {
    const project = await createProject([{ run: "touch z", branch }]);
    project.git("update-ref", "refs/remotes/origin/main", "HEAD");
    project.git("tag", "v1");
    expect([(await project.run({ name: "w" })).state, project.git("branch")]).toEqual(["failed", "* main"]);
  },
);
