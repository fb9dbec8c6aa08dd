import { expect, test } from "bun:test";
import { execGit, readProjectFile, writeFileTree } from "../../../support/repository";
import { useWorkflowProjects } from "../../../support/workflows";

const createProject = useWorkflowProjects();

/**
 * Starts a run whose step appends a line, and restarts the app `"before"` or `"after"` the step's merge, according to
 * `timing`.
 */
async function createInterruptedRun(timing) {
  const project = await createProject({
    workflows: { w: { agents: [{ id: "s", isolate: true, prompt: "Append.", settings: { retry_count: 1 } }] } },
    files: { list: "first\n" },
    script({ spec, text }) {
      writeFileTree(spec.directory, {
        list: /conflict/.test(text) ? "resolved\n" : `${readProjectFile(spec.directory, "list")}added\n`,
      });
      return "Appended.";
    },
  });
  execGit(project.directory, "init", "-q");
  const worktrees = await project.app.getWorktrees();
  const originalLand = worktrees.land.bind(worktrees);
  const [mergeReached, appStopped] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  worktrees.land = async (...args) => {
    if (timing === "after") await originalLand(...args);
    mergeReached.resolve();
    await appStopped.promise;
    throw new Error("Stopped.");
  };
  worktrees.release = async () => false;
  worktrees.getChanges = async () => ({});
  const { id } = await project.start({ name: "w" });
  await mergeReached.promise;
  project.app.close();
  appStopped.resolve();
  await project.restart();
  return { project, resumeRun: () => project.run({ resume: id }) };
}

test.each(["before", "after"])("a step that passed and was interrupted %s its merge is not rerun", async (timing) => {
  const { project, resumeRun } = await createInterruptedRun(timing);
  expect((await resumeRun()).result("s")).toMatchObject({ state: "completed", text: "Appended." });
  expect(project.read("list")).toBe("first\nadded\n");
  expect(project.host.turns).toHaveLength(1);
});

test("a conflict in the retried merge is returned to the step's own session", async () => {
  const { project, resumeRun } = await createInterruptedRun("before");
  project.write("list", "first\nmine\n");
  expect((await resumeRun()).state).toBe("completed");
  expect(project.read("list")).toBe("resolved\n");
  expect(new Set(project.host.turns.map(({ session }) => session)).size).toBe(1);
});
