import { describe, expect, test } from "bun:test";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { delimiter, dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { createAgentScript } from "../support/forge-agents";
import { useGitHubProjects } from "../support/github-project";
import { GH_PATH } from "../support/github-remote";

const createProject = useGitHubProjects();
const createList = (...items: string[]) => items.map((item) => `- ${item}`).join("\n");
const parseRows = (report: string) =>
  report
    .split("\n")
    .filter((line) => line.startsWith("| "))
    .slice(2)
    .map((line) =>
      line
        .split("|")
        .slice(1)
        .map((cell) => cell.trim()),
    );

async function runBacklog(project, variables) {
  const run = await project.run({ name: "backlog", variables, approved: ["agree"] });
  expect(run.cause).toBeUndefined();
  return parseRows(run.job.outcome.text);
}

describe.skipIf(!GH_PATH)("/backlog", () => {
  test("20 issues, of which five overlap, survive SIGKILL and merge green in the stated order", async () => {
    const { github, directory, runGit, read } = await createProject();
    for (let number = 1; number <= 20; number++)
      github.addIssue({
        title: `Add line${number} to src/${number % 4 === 0 ? "a" : `file${number}`}.txt`,
        labels: ["next"],
      });
    github.maxPageSize = 8;
    const root = dirname(directory);
    const env = { PATH: join(root, "bin") + delimiter + process.env.PATH, HOME: join(root, "home") };
    const startProcess = (request) =>
      spawn(process.execPath, [join(import.meta.dirname, "backlog-process.ts"), JSON.stringify(request)], {
        cwd: directory,
        env,
        stdio: ["ignore", "pipe", "inherit"],
      });

    const firstProcess = startProcess({ name: "backlog", variables: { items: "next", pr: true }, approved: ["agree"] });
    // The worst moment: GitHub has opened a pull request, and the run has not yet heard of it.
    github.onWrite = () => github.pullRequests.length === 7 && firstProcess.kill("SIGKILL");
    const [id, [, signal]] = await Promise.all([text(firstProcess.stdout), once(firstProcess, "close")]);
    expect(signal).toBe("SIGKILL");
    github.onWrite = undefined;
    const outcome = JSON.parse((await text(startProcess({ resume: id.trim() }).stdout)).split("\n")[1]);
    expect(outcome.state).toBe("completed");

    const rows = parseRows(outcome.text);
    expect(rows.map(([order, , , , , , left]) => [order, left])).toEqual(
      Array.from({ length: 20 }, (_, index) => [`${index + 1}`, ""]),
    );
    expect(github.requests.filter((request) => request === "POST pulls")).toHaveLength(20);
    expect(github.pullRequests.filter(({ base }) => base !== "main")).toHaveLength(4);
    for (const [, , url] of rows) {
      runGit("merge", "--quiet", "--no-edit", `origin/${github.issues[/pull\/(\d+)/.exec(url)[1] - 1].head}`);
      expect(spawnSync("sh", ["run-tests.sh"], { cwd: directory }).status).toBe(0);
    }
    expect(read("src/a.txt")).toBe("old\nline4\nline8\nline12\nline16\nline20\n");
    expect(runGit("rev-list", "--count", "--no-merges", "origin/main..")).toBe("20");
  });

  test("five items run the suite seven times", async () => {
    const project = await createProject({ script: createAgentScript() });
    const log = join(project.directory, "../suite-runs");
    project.commit({ "test/count.sh": `echo run >> ${log}\n` }, "Count the runs");
    const rows = await runBacklog(project, {
      items: createList(...["a", "a", "b", "c", "d"].map((name, index) => `add x${index} to src/${name}.txt`)),
    });
    expect([rows.map(([order]) => order), project.read("../suite-runs")]).toEqual([
      ["1", "2", "3", "4", "5"],
      "run\n".repeat(7),
    ]);
    expect(project.github.requests).toEqual([]);
  });

  test("a branch that conflicts, or that fails only with another, is left out of the order", async () => {
    const project = await createProject({
      script: createAgentScript(),
      files: { "test/pair.sh": "! { grep -q left src/b.txt && grep -q right src/c.txt; }\n" },
    });
    const rows = await runBacklog(project, {
      items: createList("add x to src/a.txt", "add y to src/a.txt!", "add left to src/b.txt", "add right to src/c.txt"),
    });
    expect(rows.map(([order, , , , , , left]) => [order, left])).toEqual([
      ["1", ""],
      ["2", ""],
      ["", expect.stringMatching(/checks fail once it is merged.*pair\.sh/)],
      ["", expect.stringContaining("conflicts with earlier branches in src/a.txt")],
    ]);
  });

  test("an exhausted budget stops the remaining items, and the table still comes", async () => {
    const project = await createProject({ script: createAgentScript() });
    const rows = await runBacklog(project, {
      items: createList("add x to src/a.txt", "add y to src/a.txt"),
      budget: 0.025,
    });
    expect(rows.map(([order, , , , , , left]) => [order, left])).toEqual([
      ["1", ""],
      ["", expect.stringContaining("Over the run's budget")],
    ]);
    expect(project.prompts()).toHaveLength(3);
  });
});
