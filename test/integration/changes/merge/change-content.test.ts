// Tests that a change contains the task's work and nothing else, and that it loses none of the user's work.
import { describe, expect, test } from "bun:test";
import { readFileSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { revertWork } from "../../../../src/tasks/held-work";
import { useIsolatedProjects } from "../../../support/isolated-project";

const createProject = useIsolatedProjects();
const readFile = (project, path: string) => readFileSync(join(project.directory, path), "utf8");
const listBranchHistory = (project) =>
  [...new Set(project.git("log", "--format=", "--name-only", "--no-renames", "main..topic").split("\n"))]
    .filter(Boolean)
    .sort();

describe("uncommitted work", () => {
  const runOnDirtyFiles = async (command: string) => {
    const files = { a: "1\n2\n3\n4\n5\n", b: "b\n" };
    const project = await createProject([{ id: "s", isolate: true, run: command }], { files });
    project.write("a", "1\n2\n3\n4\n5\nuser\n");
    project.write("b", "b\nuser\n");
    project.write("notes", "user notes\n");
    return { project, run: await project.run({ name: "w" }) };
  };

  test.each([
    ["git checkout -- a", "a"],
    ["git checkout -- a; echo task >> a", "a"],
    ["git show HEAD:a | tr 1 x > a", "a"],
    ["git checkout -- a; echo task >> a; git add a", "a"],
    ["git clean -fd", "notes"],
  ])("is not dropped by %s", async (command, expectedPath) => {
    const { project, run } = await runOnDirtyFiles(command);
    expect(run.cause).toContain(`It drops the uncommitted work in ${expectedPath},`);
    expect(readFile(project, expectedPath)).toContain("user");
  });

  test.each([
    ["git clean -fd", "untracked"],
    ["git reset --hard", "staged"],
  ])("is not dropped by %s if only some new files are staged", async (command, expectedPath) => {
    const project = await createProject([{ isolate: true, run: command }]);
    project.write("untracked", "user notes\n");
    project.write("staged", "user module\n");
    project.git("add", "staged");
    expect((await project.run({ name: "w" })).cause).toContain(`It drops the uncommitted work in ${expectedPath},`);
    expect([project.has("untracked"), project.has("staged")]).toEqual([true, true]);
  });

  test("is not dropped by a git clean of some files, but a task may delete what another task made", async () => {
    const project = await createProject([
      { isolate: true, run: "echo task > made" },
      { isolate: true, run: "rm made" },
      { isolate: true, run: "git clean -f first" },
    ]);
    for (const name of ["first", "second"]) project.write(name, `${name} notes\n`);
    expect((await project.run({ name: "w" })).cause).toContain("It drops the uncommitted work in first,");
    expect(["made", "first"].map(project.has)).toEqual([false, true]);
  });

  test.each([
    ["tr u U < a > c; mv c a; mv notes renamed; git add -A", "1\n2\n3\n4\n5\nUser\n"],
    ["git stash -q; git stash pop -q; echo task >> a", "1\n2\n3\n4\n5\nuser\ntask\n"],
  ])("can be edited by %s", async (command, expectedText) => {
    const { project, run } = await runOnDirtyFiles(command);
    expect([run.state, readFile(project, "a")]).toEqual(["completed", expectedText]);
  });
});

describe("ignored files", () => {
  const files = {
    ".gitignore": "/config/secrets.json\n/config/local.ini\ndist/\n/lib/\n",
    "config/default.json": "{}\n",
    "config/example.ini": "name=example\n",
    "config/local.ini": "name=example\n",
    "config/secrets.json": "private-value\n",
    "dist/bundle.js": "old bundle\n",
    "dist/old.js": "old chunk\n",
    "lib/index.js": "old library\n",
  };
  const commit = "git add -A; git commit -qm Task";

  test.each([
    `git mv config settings; echo more >> settings/secrets.json; ${commit}`,
    `cp -r config settings; git rm -qr config; ${commit}`,
    `git mv config settings; mv settings/secrets.json key; ${commit}; rm key`,
  ])("do not reach a branch after %s", async (command) => {
    const project = await createProject([{ run: command, branch: "topic" }], { files });
    await project.run({ name: "w" });
    expect(project.git("log", "-p", "main..topic")).not.toContain("private-value");
    expect(listBranchHistory(project)).toContain("settings/example.ini");
  });

  test("are named, and not merged, after their directory is renamed", async () => {
    const project = await createProject([{ run: "git mv config settings", isolate: true }], { files });
    expect((await project.run({ name: "w" })).text).toMatch(/did not land: .*settings\/secrets.json/);
    expect([project.has("settings/default.json"), project.has("settings/secrets.json")]).toEqual([true, false]);
  });

  test.each([{ isolate: true }, { branch: "topic" }])(
    "hold work that was verified with a copy of one: %j",
    async (keys) => {
      const step = { run: "cp config/secrets.json key; echo cat key > main.sh", verify: "sh main.sh", ...keys };
      const project = await createProject([step], { files });
      expect((await project.run({ name: "w" })).cause).toContain("It would land without key");
      expect([project.git("status", "--porcelain"), project.git("branch", "--list", "topic")]).toEqual(["", ""]);
    },
  );

  test.each([
    ["cp config/secrets.json copy; echo more >> copy", false],
    ["grep TOKEN config/secrets.json > copy", false],
    ["sed 's/=d.*/=/' config/secrets.json > copy", true],
    ["cp config/local.ini copy; echo more >> copy", true],
  ])("are recognized in the edited copy of `%s`", async (run, isLanded) => {
    const secrets = { "config/secrets.json": "MODE=production\nAPI_TOKEN=dummy123value\n" };
    const project = await createProject([{ run, isolate: true }], { files: { ...files, ...secrets } });
    await project.run({ name: "w" });
    expect(project.has("copy")).toBe(isLanded);
  });

  test("hold a merge that moves their ignore rule", async () => {
    const command = "git mv config settings; sed s/config/settings/ .gitignore > x; mv x .gitignore";
    const project = await createProject([{ run: command, isolate: true }], { files });
    expect((await project.run({ name: "w" })).cause).toContain(
      "no longer ignore your config/local.ini, config/secrets.json",
    );
    expect(project.git("status", "--porcelain")).toBe("");
  });

  test("are named if a merge removes their ignore rule", async () => {
    const project = await createProject([{ run: "echo '/config/*.*\ndist/' > .gitignore", isolate: true }], { files });
    expect((await project.run({ name: "w" })).text).toMatch(/No longer ignored by git with this work: lib$/m);
  });

  test.each([
    ["an isolated step", { isolate: true }, undefined],
    ["a shared worktree", {}, { land: "merge" }],
  ])("are not named if only a check wrote them, in %s", async (_, options, settings) => {
    const run = "echo x > new.txt; echo step > dist/step.js";
    const verify = "sleep 0.02; echo check | tee dist/check.js dist/old.js >> dist/step.js; rm -f dist/bundle.js";
    const project = await createProject({ settings, agents: [{ run, verify, ...options }] }, { files });
    expect((await project.run({ name: "w" })).text).toMatch(/did not land: dist\/step\.js\. /);
  });

  test("reach a branch if the task built and force-added them", async () => {
    const command = "echo 1 > dist/new.js; echo 2 > dist/bundle.js; cp config/secrets.json dist; git add -f dist";
    const project = await createProject([{ run: command, branch: "topic" }], { files });
    expect((await project.run({ name: "w" })).text).toContain("did not land: dist/old.js, dist/secrets.json");
    expect(listBranchHistory(project)).toEqual(["dist/bundle.js", "dist/new.js"]);
  });

  test("hold a branch that would lack a force-added edit", async () => {
    const command = "echo new > lib/index.js; touch VERSION; git add -f lib";
    const project = await createProject([{ run: command, branch: "topic" }], { files });
    expect((await project.run({ name: "w" })).cause).toContain("It force-adds lib/index.js");
  });

  test("are named if they are too large to copy", async () => {
    const project = await createProject([{ run: "true", isolate: true }], { files });
    truncateSync(join(project.directory, "lib/index.js"), 1100 * 1024 ** 2);
    expect((await project.run({ name: "w" })).text).toContain("as too large or not readable: lib");
  });

  test("of a discarded task are not in the next task's worktree", async () => {
    const steps = [
      { id: "first", land: "discard", run: "mkdir dist .cache; touch dist/x .cache/x" },
      { id: "second", isolate: true, run: "test ! -e dist && test ! -e .cache" },
    ];
    const project = await createProject(steps, { files: { ".gitignore": "dist\n.cache\n" } });
    expect((await project.run({ name: "w" })).state).toBe("completed");
  });
});

describe("revert", () => {
  const runEdit = async (command: string) => {
    const project = await createProject([{ isolate: true, run: command }], { files: { a: "a\n" } });
    const { id } = await project.run({ name: "w" });
    return { project, revert: () => revertWork(project.app, project.lookUpJob(id)) };
  };

  test.each([
    ["echo task >> a", ["stash"], ["stash pop"]],
    ["echo task >> a; echo task > b", ["stash"], ["stash pop"]],
    ["echo task >> a; echo task > b", ["checkout -b topic", "commit -am Edit", "checkout main"], ["checkout topic"]],
  ])("of %s is refused after git %j, and can be repeated", async (command, hideCommands, restoreCommands) => {
    const { project, revert } = await runEdit(command);
    for (const gitCommand of hideCommands) project.git(...gitCommand.split(" "), "-q");
    await expect(revert()).rejects.toThrow("its edits to a are not in your files");
    for (const gitCommand of restoreCommands) project.git(...gitCommand.split(" "), "-q");
    await revert();
    expect([readFile(project, "a"), project.has("b")]).toEqual(["a\n", false]);
  });

  test("undoes the rest of work that the user has partly undone", async () => {
    const { project, revert } = await runEdit("echo task >> a; echo task > b");
    project.write("a", "a\n");
    await revert();
    expect(project.has("b")).toBe(false);
  });
});

describe("verify", () => {
  const files = { source: "old\n", snapshot: "old\n", log: "" };

  test("adds neither new files nor volatile edits to a change", async () => {
    const verify = "echo $$ > report; echo $$ >> log";
    const project = await createProject([{ for_each: ["a", "b"], isolate: true, run: "touch {{item}}", verify }], {
      files,
    });
    await project.run({ name: "w" });
    expect(project.git("status", "--porcelain")).toBe("?? a\n?? b");
  });

  test("adds no files to the branch of a shared worktree", async () => {
    const agents = [{ run: "touch a", verify: "touch report" }];
    const project = await createProject({ settings: { branch: "topic" }, agents });
    await project.run({ name: "w" });
    expect(listBranchHistory(project)).toEqual(["a"]);
  });

  test("of concurrent items in a shared worktree lands none of its files, and undoes none of theirs", async () => {
    const agents = [{ for_each: ["a", "b"], run: "touch {{item}}", verify: "touch report-{{item}}; sleep 0.1" }];
    const project = await createProject({ settings: { land: "merge" }, agents });
    await project.run({ name: "w" });
    expect(["a", "b", "report-a", "report-b"].map(project.has)).toEqual([true, true, false, false]);
  });

  test.each([
    ["tr a-z A-Z < source > snapshot; cp snapshot source", "NEW\n", "NEW\n"],
    ["grep new source && echo broken > source", "new\n", "old\n"],
    ["git checkout -q .; rm snapshot", "new\n", "old\n"],
  ])("%s lands files on which it passes", async (verify, expectedSource, expectedSnapshot) => {
    const project = await createProject([{ isolate: true, run: "echo new > source", verify }], { files });
    await project.run({ name: "w" });
    expect([readFile(project, "source"), readFile(project, "snapshot")]).toEqual([expectedSource, expectedSnapshot]);
  });
});

test("a step's output and data name the checkout instead of its worktree", async () => {
  const steps = [
    { id: "json", isolate: true, run: `printf '{"path":"%s/a"}' "$PWD"`, output_schema: { type: "object" } },
    { id: "long", isolate: true, run: 'seq 2000; echo "$PWD/b"' },
    { run: 'touch {{json.data.path}} "$(echo {{long.output}} | tail -1)"' },
  ];
  const project = await createProject(steps);
  await project.run({ name: "w" });
  expect(project.git("status", "--porcelain")).toBe("?? a\n?? b");
});

test("an empty directory lands, but is not in the step's files", async () => {
  const steps = [
    { id: "create", isolate: true, run: "mkdir uploads; echo text > new" },
    { run: "test -d uploads && cat {{create.files}} > copy" },
  ];
  const project = await createProject(steps);
  expect((await project.run({ name: "w" })).state).toBe("completed");
  expect(readFile(project, "copy")).toBe("text\n");
});

test("an isolated step edits its own copy of a path that names the workflow's worktree", async () => {
  const agents = [
    { id: "shared", run: 'echo "$PWD/a"' },
    { id: "isolated", isolate: true, run: 'echo "$PWD/b"' },
    { isolate: true, run: "touch {{shared.output}} {{isolated.output}}" },
  ];
  const project = await createProject({ settings: { land: "merge" }, agents });
  expect((await project.run({ name: "w" })).state).toBe("completed");
  expect(project.git("status", "--porcelain")).toBe("?? a\n?? b");
});
