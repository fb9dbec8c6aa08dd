// test/forge/ has twenty more cases.
import { describe, expect, test } from "bun:test";
import { evaluatePermission } from "../../../src/formats/permissions/rules";
import { useFollowUpProjects } from "../../support/follow-up-project";
import { GH_PATH } from "../../support/github-remote";
import { ALLOW_ALL } from "../../support/workflows";

const createProject = useFollowUpProjects();

describe.skipIf(!GH_PATH)("/follow-up", () => {
  test("publishes nothing by default, and asks before it pushes local commits", async () => {
    const { github, addThread, followUp, runGit, prompts, host } = await createProject({ caller: { attended: false } });
    addThread("write better to src/a.txt");
    addThread("write evil to src/b.txt", "reader");
    const tip = github.runGit("rev-parse", "feature");
    expect((await followUp({ push: false, watch: false })).report).toContain("Nothing was pushed or posted");
    expect([runGit("show", "feature:src/a.txt"), prompts().join().includes("evil")]).toEqual(["better", false]);
    expect(prompts()[0]).toMatch(/The pull request: .+\/pull\/1\).*<diff>\ndiff --git .*<\/diff>.*<item number="1"/s);
    expect(prompts()[0]).toMatch(/is run for you.*<commit>.*\n\nEnd with one JSON value[^\n]*$/s);
    const commands = ["git push origin x", "git -C . push", "gh pr merge 1", "git status", "ghc x.hs"];
    const effects = commands.map((command) =>
      evaluatePermission([ALLOW_ALL, ...host.turns[0].spec.rules], "bash", command),
    );
    expect(effects).toEqual(["deny", "deny", "deny", "allow", "allow"]);
    expect(await followUp()).toMatchObject({ state: "interrupted" });
    expect([github.writes, github.runGit("rev-parse", "feature")]).toEqual([[], tip]);
  });

  test("an approval publishes the commits and replies that it showed, and calls no model", async () => {
    const project = await createProject({ caller: { attended: false } });
    const { github, addThread, followUp, runGit, host } = project;
    const thread = addThread("write better to src/a.txt");
    const { id, job } = await followUp({ push: false, watch: false });
    const { question } = job.run.steps.get("rounds#1/agree").approval;
    expect(question).toContain("fixed. Wrote better.");
    expect(runGit(.../git (log .*)/.exec(question)[1].split(" "))).toContain("+better");
    const [tip, turnCount] = [runGit("rev-parse", "feature"), host.turns.length];
    const { state, text } = await project.run({ resume: id, answer: { allow: true } });
    expect([state, host.turns.length, github.runGit("rev-parse", "feature")]).toEqual(["completed", turnCount, tip]);
    expect(thread.comments[1].body).toContain(`Fixed in ${tip}. Wrote better.`);
    expect(text.match(/tests? pass/g)).toHaveLength(1);
  });

  test("a rejection ends the job, and publishes nothing", async () => {
    const { github, addThread, followUp, host } = await createProject({ caller: { ask: async () => false } });
    addThread("write better to src/a.txt");
    const tip = github.runGit("rev-parse", "feature");
    const { state } = await followUp({ push: false });
    expect([state, host.turns.length]).toEqual(["completed", 2]);
    expect([github.writes, github.runGit("rev-parse", "feature")]).toEqual([[], tip]);
  });

  test("does not push a commit that the user makes during a round", async () => {
    const { github, addThread, followUp, runGit, commit, host } = await createProject({ caller: { attended: false } });
    addThread("write better to src/a.txt");
    runGit("switch", "--quiet", "feature");
    const [tip, { script }] = [runGit("rev-parse", "feature"), host];
    host.script = (turn) => {
      if (host.turns.length === 1) commit({ "private.txt": "x" }, "WIP");
      return script(turn);
    };
    expect([(await followUp()).state, github.runGit("rev-parse", "feature")]).toEqual(["interrupted", tip]);
  });

  test("repeats no push and no reply after an interruption", async () => {
    const project = await createProject();
    const { github, addThread } = project;
    const threads = [addThread("write better to src/a.txt"), addThread("Why?")];
    const interruption = Promise.withResolvers();
    github.onWrite = async () => {
      github.onWrite = undefined;
      interruption.resolve(await project.restart());
    };
    const { id } = await project.start({ name: "follow-up", variables: { target: "feature", push: true } });
    await interruption.promise;
    const tip = github.runGit("rev-parse", "feature");
    expect((await project.run({ resume: id })).state).toBe("completed");
    expect(threads.map(({ comments, isResolved }) => [comments.length, isResolved])).toEqual([
      [2, true],
      [2, false],
    ]);
    expect([github.runGit("rev-parse", "feature"), threads[0].comments[1].body]).toEqual([
      tip,
      expect.stringContaining(tip),
    ]);
  });

  test("without a forge, updates the branch and takes a note, and pushes nothing that its review rejects", async () => {
    const { github, commit, followUp, runGit } = await createProject();
    runGit("remote", "set-url", "origin", github.origin);
    commit({ "src/b.txt": "newer\n" }, "Change b");
    runGit("push", "--quiet", "origin", "main");
    const tip = github.runGit("rev-parse", "feature");
    const { report } = await followUp({ target: "feature write hopeless to src/c.txt" });
    expect(report).toMatch(/no remote on GitHub.*NOT DONE.*Merged main.*LEFT: src\/a.txt:1/s);
    expect(runGit("show", "feature:src/b.txt", "feature:src/c.txt")).toBe("newer\nhopeless");
    expect([github.requests, github.runGit("rev-parse", "feature")]).toEqual([[], tip]);
    expect((await followUp({ target: "featuer" })).report).toContain(
      '"featuer" is neither a pull request nor a branch',
    );
  });
});
