import { expect, test } from "bun:test";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { applyWork } from "../../../../src/tasks/held-work";
import {
  createBarrier,
  getTaskNotesText,
  useIsolatedProjects,
  waitForJobEvent,
} from "../../../support/isolated-project";
import { readProjectFile, writeFileTree } from "../../../support/repository";

const createProject = useIsolatedProjects();

/** A command that passes if every line of the file `calls` is also in the file `lib`. */
const CHECK = "! grep -qvxFf lib calls";
const files = { lib: "log\nwarn\n", calls: "warn\n" };
const isLandingEvent = ({ type, worktree }) =>
  type === "task.worktree" && ["merged", "branched"].includes(worktree.state);

const isWaitingForSiblings = ({ activity }) => activity?.detail === "waiting to be checked with the other items";

/**
 * Runs two concurrent agents, `rename` and `use`, which both start before either ends. The agent named by `lateAgent`
 * ends only after the other has landed, or has reached `isFirstDone`. `repair` answers every later prompt.
 */
async function runConcurrentAgents(agents, lateAgent, repair, isFirstDone = isLandingEvent) {
  const waitForAllStarted = createBarrier(2);
  let firstLanding: Promise<void>;
  const project = await createProject(agents, {
    files,
    async script({ spec, text }) {
      if (!/^(rename|use)/.test(text)) return repair(spec.directory, text);
      await waitForAllStarted();
      if (text.startsWith(lateAgent)) await firstLanding;
      writeFileTree(spec.directory, text.startsWith("rename") ? { lib: "info\nwarn\n" } : { calls: "warn\nlog\n" });
      return "Done.";
    },
  });
  const liveJob = await project.start({ name: "w" });
  firstLanding = waitForJobEvent(liveJob, isFirstDone);
  await liveJob.done;
  return { project, run: project.view(liveJob.id) };
}

const forEachSteps = [{ id: "s", isolate: true, for_each: ["rename", "use"], prompt: "{{item}}", verify: CHECK }];
const useNewName = (directory) => {
  writeFileTree(directory, { calls: "warn\ninfo\n" });
  return "Mended.";
};

test("an item lands without its slow sibling, whose work then fails its check and is repaired in its own session, with the newer files", async () => {
  const { project, run } = await runConcurrentAgents(forEachSteps, "use", (directory, text) => {
    expect(text).toContain(CHECK);
    expect([readProjectFile(directory, "lib"), readProjectFile(directory, "calls")]).toEqual([
      "info\nwarn\n",
      "warn\nlog\n",
    ]);
    return useNewName(directory);
  });
  expect(run.state).toBe("completed");
  expect([project.read("lib"), project.read("calls")]).toEqual(["info\nwarn\n", "warn\ninfo\n"]);
  expect(run.result("s").data).toEqual(["Done.", "Mended."]);
  expect(new Set(project.host.turns.map(({ session }) => session)).size).toBe(2);
});

test("work that is never repaired does not land, and the other work does", async () => {
  const { project, run } = await runConcurrentAgents(forEachSteps, "use", () => "It is fine.", isWaitingForSiblings);
  expect(run.state).toBe("failed");
  expect([project.read("lib"), project.read("calls")]).toEqual(["info\nwarn\n", "warn\n"]);
});

test("items that share a branch are verified together too", async () => {
  const { project, run } = await runConcurrentAgents(
    [{ ...forEachSteps[0], branch: "work" }],
    "use",
    useNewName,
    isWaitingForSiblings,
  );
  expect(run.state).toBe("completed");
  expect(project.git("show", "work:lib", "work:calls")).toBe("info\nwarn\nwarn\ninfo");
});

const steps = [
  { id: "use", isolate: true, prompt: "use", verify: CHECK },
  { id: "rename", isolate: true, parallel: true, prompt: "rename", verify: "test -s lib" },
];

test("work must also pass the checks of work that landed while it was running", async () => {
  const { project, run } = await runConcurrentAgents(steps, "rename", useNewName);
  expect(run.state).toBe("completed");
  expect(project.read("calls")).toBe("warn\ninfo\n");
});

test("work that fails another step's check does not land by passing its own check again", async () => {
  const { project, run } = await runConcurrentAgents(steps, "rename", () => "It is fine.");
  expect(run.states).toEqual({ use: "completed", rename: "failed" });
  expect(project.read("lib")).toBe(files.lib);
  await project.restart();
  expect((await project.run({ resume: run.id })).state).toBe("failed");
  expect(project.read("lib")).toBe(files.lib);
});

test("another step's check that also fails without this work does not block it", async () => {
  const passOnceStep = { ...steps[0], verify: 'mkdir -p "$HOME" && mkdir "$HOME/once"' };
  const { run } = await runConcurrentAgents([passOnceStep, steps[1]], "rename", () => "Unexpected.");
  expect([run.state, run.result("rename").text]).toEqual(["completed", "Done."]);
});

test("a conflict is returned to the agent, and the work lands once it is resolved", async () => {
  const project = await createProject([{ id: "s", isolate: true, prompt: "Edit." }], {
    files,
    script({ spec, text }) {
      const isFirst = text === "Edit.";
      if (isFirst) project.write("lib", "mine\nwarn\n");
      else
        expect([text, readProjectFile(spec.directory, "lib")]).toEqual([
          expect.stringContaining("lib (lines 1-5)"),
          expect.stringContaining("======="),
        ]);
      writeFileTree(spec.directory, { lib: isFirst ? "task\nwarn\n" : "both\nwarn\n" });
      return "Done.";
    },
  });
  expect((await project.run({ name: "w" })).state).toBe("completed");
  expect(project.read("lib")).toBe("both\nwarn\n");
});

/** The config of tests whose command stands in for the user by writing to the checkout. */
const WRITABLE_CHECKOUT_CONFIG = { ".opencode/oh-my-opencode-lite.json": '{"isolation": {"read_only": false}}' };

test("work is checked against the user's edits, also one that is saved during that check", async () => {
  const verify = `${CHECK} && { test ! -e notes || test -e "$HOME/saved" || { touch "$HOME/saved"; cp notes "$(cat "$HOME/lib")"; }; }`;
  const project = await createProject([{ id: "s", isolate: true, prompt: "use", verify, max_attempts: 1 }], {
    files: { ...files, ...WRITABLE_CHECKOUT_CONFIG },
    script({ spec }) {
      writeFileTree(project.app.env.HOME, { lib: join(project.directory, "lib") });
      project.write("notes", "warn\n");
      writeFileTree(spec.directory, { calls: "log\n" });
      return "Done.";
    },
  });
  const run = await project.run({ name: "w" });
  expect(run.result("s").cause).toContain("merged with newer files");
  expect([project.read("lib"), project.read("calls")]).toEqual(["warn\n", "warn\n"]);
});

test.each([
  ["one check", 'mkdir -p "$HOME"; test $(ls | grep -c ^f) = 1 || echo >> "$HOME/checks"', 8],
  ["a check each", 'mkdir -p "$HOME"; test -e f{{item}}; test $(ls | grep -c ^f) = 1 || echo >> "$HOME/checks"', 24],
])("eight items with %s land in batches", async (_, verify, maxCheckCount) => {
  const waitForAllStarted = createBarrier(8);
  const agents = [{ id: "s", isolate: true, for_each: [1, 2, 3, 4, 5, 6, 7, 8], prompt: "f{{item}}", verify }];
  const project = await createProject(agents, {
    async script({ spec, text }) {
      await waitForAllStarted();
      writeFileTree(spec.directory, { [text]: "x" });
      return "Done.";
    },
  });
  const run = await project.run({ name: "w" });
  expect(run.result("s").changes.files).toHaveLength(8);
  expect(readProjectFile(project.app.env.HOME, "checks").length).toBeWithin(1, maxCheckCount);
});

test("after a git switch the work is held and the run stops; it lands after switching back", async () => {
  const agents = [
    { id: "s", isolate: true, prompt: "Edit." },
    { id: "next", run: "touch next" },
  ];
  const project = await createProject(agents, {
    script({ spec }) {
      project.git("switch", "-qc", "other");
      writeFileTree(spec.directory, { made: "x" });
      return "Done.";
    },
  });
  const { id, cause } = await project.run({ name: "w" });
  expect(cause).toContain("It began on the branch main, and the checkout is now on the branch other.");
  expect((await project.run({ resume: id })).state).not.toBe("completed");
  expect([project.has("made"), project.has("next")]).toEqual([false, false]);
  project.git("switch", "-q", "main");
  expect((await project.run({ resume: id })).state).toBe("completed");
  expect([project.has("made"), project.has("next"), project.host.turns.length]).toEqual([true, true, 1]);
});

test("held items that fail their check when combined are not all applied", async () => {
  const command = "test {{item}} = rename && echo warn > lib || echo log >> calls";
  const project = await createProject(
    [{ id: "s", land: "hold", for_each: ["rename", "use"], run: command, verify: CHECK }],
    { files },
  );
  const { id } = await project.run({ name: "w" });
  await expect(applyWork(project.app, project.lookUpJob(id))).rejects.toThrow("merged with newer files");
  expect(project.git("status", "--porcelain").split("\n")).toHaveLength(1);
});

test("a retried command does not see the partial edits of its failed attempt", async () => {
  const command = 'echo entry >> lib; mkdir -p "$HOME"; ! mkdir "$HOME/began" 2>/dev/null';
  const project = await createProject([{ id: "s", isolate: true, run: command, settings: { retry_count: 1 } }], {
    files,
  });
  const { state, job } = await project.run({ name: "w" });
  expect([state, project.read("lib")]).toEqual(["completed", "log\nwarn\nentry\n"]);
  expect([...job.tasks.values()].map(({ worktree }) => worktree.state)).toEqual(["discarded", "merged"]);
});

test("changes to ignored files are reported, and a failed cleanup does not change the outcome", async () => {
  const project = await createProject([{ id: "s", isolate: true, run: "echo x > made; echo B=2 >> .env" }], {
    files: { ".gitignore": ".env\n", ".env": "A=1\n" },
  });
  const first = await project.run({ name: "w" });
  const [{ worktree }] = first.job.tasks.values();
  expect([worktree.leftBehind, project.read(".env")]).toEqual([[".env"], "A=1\n"]);
  expect(readFileSync(join(worktree.savedIn, ".env"), "utf8")).toBe("A=1\nB=2\n");

  project.define("w", { agents: [{ id: "s", isolate: true, run: "echo y > made" }] });
  (await project.app.getWorktrees()).release = () => Promise.reject(new Error("Busy."));
  const second = await project.run({ name: "w" });
  expect([second.state, project.read("made")]).toEqual(["completed", "y\n"]);
  expect(getTaskNotesText(second)).toContain("could not be cleared: Busy.");
});

test("checkout paths in a prompt, a command and its variables are mapped to the task's worktree", async () => {
  const project = await createProject([{ run: "true" }], { files });
  const { directory } = project;
  project.app.env.TARGET = join(directory, "c");
  const agents = [
    { id: "a", land: "hold", run: `touch ${directory}/a {{path}} "$TARGET"` },
    { id: "b", land: "hold", prompt: `Edit ${directory}/lib, not ${directory}-2/lib.` },
  ];
  project.define("w", { agents });
  const run = await project.run({ name: "w", variables: { path: join(directory, "b") } });
  expect(run.result("a").changes.files).toEqual(["a", "b", "c"]);
  expect(["a", "b", "c"].some((name) => existsSync(join(directory, name)))).toBe(false);
  const [{ text, spec }] = project.host.turns;
  expect(text).toBe(`Edit ${spec.directory}/lib, not ${directory}-2/lib.`);
});

test.each(["git stash", "git checkout .", "git clean -fd"])(
  "work that dropped the user's uncommitted changes with %s is held",
  async (destructiveCommand) => {
    const project = await createProject([{ id: "s", isolate: true, run: `${destructiveCommand}; touch made` }], {
      files,
    });
    writeFileTree(project.directory, { lib: "mine\n", one: "1", two: "2" });
    const statusBefore = project.git("status", "--porcelain");
    expect((await project.run({ name: "w" })).cause).toContain("It drops the uncommitted work in");
    expect(project.git("status", "--porcelain")).toBe(statusBefore);
  },
);

test("a check that hangs only after merging stops at the step's timeout", async () => {
  const command = 'touch made "$(cat "$HOME/theirs")"';
  const step = {
    id: "s",
    isolate: true,
    run: command,
    verify: "test ! -e theirs || sleep 600",
    settings: { timeout: 3 },
  };
  const project = await createProject([step], { files: WRITABLE_CHECKOUT_CONFIG });
  writeFileTree(project.app.env.HOME, { theirs: join(project.directory, "theirs") });
  expect((await project.run({ name: "w" })).result("s").cause).toMatch(/merged with newer files.*stopped after/s);
  expect(project.has("made")).toBe(false);
});
