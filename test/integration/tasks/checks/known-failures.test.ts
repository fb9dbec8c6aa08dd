import { describe, expect, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { performChangeAction } from "../../../../src/operations/changes";
import { isStuck } from "../../../../src/tasks/checks/repair-loop";
import { execGit } from "../../../support/repository";
import { useWorkflowProjects } from "../../../support/workflows";

test("attempts are stuck when one fixes no failure or repeats an earlier set of failures", () => {
  const isSequenceStuck = (attempts: string) => isStuck(attempts.split(" ").map((failures) => [...failures]));
  expect(["ab", "ab a", "a b", "ab ab", "a ab", "a b a"].map(isSequenceStuck)).toEqual([
    false,
    false,
    false,
    true,
    true,
    true,
  ]);
});

describe("known_failures", () => {
  const createProject = useWorkflowProjects();
  const TEST_SCRIPT = `echo "not ok 1 - $PWD/old.js"
if test -f left && test -f right; then echo "not ok 2 - both"; fi
if test -f crash; then exit 139; fi
exit 1`;
  const baselineStep = { id: "before", run: "sh tests.sh", settings: { continue_on_error: true } };
  const workStep = { id: "work", prompt: "x", isolate: true, verify: "sh tests.sh", known_failures: "before" };

  async function createRepository(steps, createdFile: string) {
    const script = ({ spec }) => writeFileSync(join(spec.directory, createdFile), "") ?? "Done.";
    const project = await createProject({ files: { "tests.sh": TEST_SCRIPT }, workflows: { job: { steps } }, script });
    execGit(project.directory, "init", "-q");
    execGit(project.directory, "add", "-A");
    execGit(project.directory, "commit", "-qm", "Start");
    return project;
  }

  test.each([
    ["left", "completed"],
    ["crash", "failed"],
  ])("matches a failure by its path in any worktree, but not after a crash: %s", async (file, state) => {
    const project = await createRepository([baselineStep, workStep], file);
    expect((await project.run({ name: "job" })).state).toBe(state);
  });

  test("a completed run summarizes its baseline failures in one line", async () => {
    const project = await createRepository([baselineStep, workStep], "left");
    const { text } = await project.run({ name: "job" });
    expect(text).toMatch(
      /^Steps .*\n- before: did not pass.* code 1\. The run went on\. Its output: background_output .*\n- work/,
    );
  });

  test("a new failure is reported first, however many baseline failures there are", async () => {
    const project = await createRepository([baselineStep, { ...workStep, max_attempts: 2 }], "left");
    project.write(
      "tests.sh",
      'seq 900 | sed "s/.*/not ok & - old &/"; test -f left && echo "not ok 901 - yours"; exit 1',
    );
    const { cause } = await project.run({ name: "job" });
    for (const message of [cause, project.prompts()[1]]) expect(/\b(yours|old \d+)/.exec(message)[0]).toBe("yours");
  });

  test.each([
    ["other", "merged", ""],
    ["right", "kept", "New failure: both"],
  ])("applies when held work is merged with newer files: %s", async (file, state, cause) => {
    const project = await createRepository([baselineStep, { ...workStep, land: "hold" }], "left");
    const { id, job } = await project.run({ name: "job" });
    project.write(file, "");
    const applyResult = await performChangeAction(project.app, "apply", { job }).catch((error) => error);
    expect(applyResult.message ?? "").toContain(cause);
    expect([...project.view(id).job.tasks.values()].at(-1).worktree.state).toBe(state);
  });

  test.each([
    [[{ id: "before", prompt: "x" }, workStep], '"before" is not one command'],
    [[{ ...baselineStep, for_each: [1] }, workStep], '"before" is not one command'],
    [[baselineStep, { ...workStep, verify: undefined }], 'needs "verify"'],
    [[baselineStep, { ...workStep, known_failures: "befor" }], 'no step "befor"'],
  ])("is rejected in an invalid configuration: %#", async (steps, cause) => {
    const project = await createRepository(steps, "left");
    await expect(project.start({ name: "job" })).rejects.toThrow(cause);
  });
});
