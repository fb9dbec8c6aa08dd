import { expect, test } from "bun:test";
import { join } from "node:path";
import { App } from "../../../src/app/app";
import { SessionHistoryHandler } from "../../../src/tasks/session-history";
import { initRepository } from "../../support/reports";
import { useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const UNDO_ALL = { since: 0, files: true };

test("after a restart, an undo reverts an agent's edit of a large file, and a redo restores it", async () => {
  const original = "x".repeat(6_000_000);
  const project = await createProject({
    files: { "large.txt": original },
    async script({ guard }) {
      await guard({
        call: "1",
        tool: "edit",
        access: "edit",
        paths: [join(project.directory, "large.txt")],
        detail: "",
      });
      project.write("large.txt", "edited");
      return "done";
    },
  });
  await project.run({ steps: [{ prompt: "Edit it." }] });
  const { host, directories, env } = project.app;
  const restartedApp = await App.open(host, directories, env);
  const history = new SessionHistoryHandler(restartedApp);
  await history.onUndo("ses_parent", UNDO_ALL);
  expect(project.read("large.txt") === original).toBe(true);
  history.onRedo("ses_parent");
  expect(project.read("large.txt")).toBe("edited");
  expect(project.host.warnings).toEqual([]);
  restartedApp.close();
});

test.each([
  [{ run: "echo new > made.txt; rm gone.txt" }, /2 files .* run_\w+ .*: (?=.*made\.txt)(?=.*gone\.txt)/],
  [{ prompt: "Run a command." }, /1 file .*: made\.txt$/],
])("an undo keeps and names the files that changed during the command of %j", async (step, expectedWarning) => {
  const project = await createProject({
    files: { "gone.txt": "old", "untouched.txt": "old" },
    async script({ guard }) {
      await guard({ call: "1", tool: "bash", access: "shell", paths: [], detail: "make" });
      project.write("made.txt", "new\n");
      return "done";
    },
  });
  initRepository(project);
  // File times must differ from the start of the run by more than their tolerance.
  await Bun.sleep(50);
  await project.run({ steps: [step] });
  await new SessionHistoryHandler(project.app).onUndo("ses_parent", UNDO_ALL);
  expect(project.host.warnings).toEqual([expect.stringMatching(expectedWarning)]);
  expect(project.read("made.txt")).toBe("new\n");
});
