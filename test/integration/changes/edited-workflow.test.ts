// A resume of a restructured workflow makes no landed edit a second time.
import { expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { applyWork, checkoutWork } from "../../../src/tasks/held-work";
import { useIsolatedProjects, WHEN_READY } from "../../support/isolated-project";
import { writeFileTree } from "../../support/repository";

const createProject = useIsolatedProjects();
const GATE = { id: "gate", run: WHEN_READY };
const createStep = (id, run, keys = {}) => ({ id, run, isolate: true, ...keys });
const APPEND = createStep("s", "echo x >> a");

async function startRun(steps) {
  const project = await createProject([...steps, GATE], { files: { a: "", b: "" } });
  const { id } = await project.run({ name: "w" });
  const resume = (editedSteps) => {
    project.write(".opencode/opun/workflows/w.yaml", JSON.stringify({ name: "w", agents: [...editedSteps, GATE] }));
    project.markReady();
    return project.run({ resume: id });
  };
  return { project, id, resume };
}

test.each([
  [
    "a step is renamed and edited",
    [createStep("old", "echo old >> a"), createStep("next", "echo y >> a")],
    [APPEND, createStep("next", "echo y >> a")],
    "x\ny\n",
  ],
  [
    "a step's ID shifts",
    [createStep("first", "true"), { ...APPEND, id: "second" }],
    [{ ...APPEND, id: "first" }],
    "x\n",
  ],
  [
    "the items are spelled differently",
    [createStep("s", "echo x >> {{item}}", { for_each: ["a"] })],
    [createStep("s", "echo x >> {{item.path}}", { for_each: [{ path: "a" }] })],
    "x\n",
  ],
  ["for_each is removed", [createStep("s", "echo x >> {{item}}", { for_each: ["a"] })], [APPEND], "x\n"],
  [
    "two steps are combined",
    [APPEND, createStep("next", "echo y >> a")],
    [createStep("s", "echo x >> a; echo y >> a")],
    "x\ny\n",
  ],
  [
    "a step is deleted, and a failed one corrected",
    [APPEND, createStep("bad", "false")],
    [createStep("bad", "true")],
    "x\n",
  ],
  ["repeat is removed", [{ ...APPEND, repeat: { until: "false", max: 2 } }], [APPEND], "x\n"],
  ["a step is only deleted", [createStep("old", "echo old >> a"), APPEND], [APPEND], "old\nx\n"],
  [
    "an item only leaves the list",
    [createStep("s", "echo x >> {{item}}", { for_each: ["a"] })],
    [createStep("s", "echo x >> {{item}}", { for_each: ["b"] })],
    "x\n",
  ],
])("each edit is made once if %s", async (_, steps, editedSteps, expectedText) => {
  const { project, resume } = await startRun(steps);
  expect([(await resume(editedSteps)).state, project.read("a")]).toEqual(["completed", expectedText]);
});

test("the user's edit in the worktree of an item that leaves the list is saved as a patch", async () => {
  const createSteps = (item) => [createStep("s", "echo x >> b; test -e {{item}}", { for_each: [item] })];
  const { project, id, resume } = await startRun(createSteps("missing"));
  writeFileTree(await checkoutWork(project.app, project.lookUpJob(id)), { a: "mine\n" });
  const { text } = await resume(createSteps("a"));
  expect(readFileSync(text.match(/It is saved in (\S+)\./)[1], "utf8")).toContain("+mine");
});

test("a step that is no longer isolated leaves no unfinished work to apply", async () => {
  const step = createStep("s", `echo x >> a; ${WHEN_READY}`);
  const { project, id, resume } = await startRun([step]);
  await resume([{ ...step, isolate: false }]);
  await expect(applyWork(project.app, project.lookUpJob(id))).rejects.toThrow("no pending changes");
  expect(project.read("a")).toBe("x\n");
});
