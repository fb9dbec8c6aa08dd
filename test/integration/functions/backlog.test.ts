import { describe, expect, test } from "bun:test";
import { createAgentScript } from "../../support/forge-agents";
import { useGitHubProjects } from "../../support/github-project";
import { GH_PATH } from "../../support/github-remote";

const createProject = useGitHubProjects();

describe.skipIf(!GH_PATH)("/backlog", () => {
  test("stacks overlapping issues, and reports a failed one without stopping the others", async () => {
    const project = await createProject({ script: createAgentScript() });
    const { github } = project;
    const titles = [
      "Add one to src/a.txt",
      "Add BROKEN to src/a.txt",
      "Add two to src/a.txt",
      "Add four to src/b.txt after item 2",
    ];
    for (const title of titles) github.addIssue({ title, labels: ["Next"] });
    github.addIssue({ title: "Add unlabelled to src/c.txt" });
    const request = { name: "backlog", variables: { items: "next", pr: true }, approved: ["agree"] };
    const { id, cause, job } = await project.run(request);
    expect(cause).toBeUndefined();
    const [first, second] = [`opun/1-add-one-to-src-a-${id}`, `opun/3-add-two-to-src-a-${id}`];
    expect(github.pullRequests).toMatchObject([
      { head: first, base: "main", body: expect.stringContaining("Closes #1") },
      { head: second, base: first, body: expect.stringContaining("Closes #3") },
    ]);
    expect(github.runGit("show", `${second}:src/a.txt`)).toBe("old\none\ntwo");
    expect(job.outcome.text.split("\n").slice(-4)).toEqual([
      expect.stringMatching(/^\| 1 \| #1 .*pull\/6 \| .*pass[^|]* \| no findings\. \| \$0\.0\d00 \| {2}\|$/),
      expect.stringMatching(/^\| 2 \| #3 .*pull\/7 \(on 1\) /),
      expect.stringMatching(/^\| {2}\| #2 .* none .*sound\.sh/),
      expect.stringMatching(/^\| {2}\| #4 .* none .*Not built, as it needs #2/),
    ]);

    const secondRun = await project.run({ ...request, variables: { items: "#1, 3 99", pr: true } });
    expect(secondRun.job.outcome.text).toMatch(/pull\/6.*Already open.*pull\/7.*#99.*no such issue/s);
    expect(github.writes).toHaveLength(2);
  });

  test("the note that sent the plans back reaches the builder and the reviewer", async () => {
    const project = await createProject({ script: createAgentScript(), caller: { attended: false } });
    const { id } = await project.run({ name: "backlog", variables: { items: "- add x to src/a.txt" } });
    await project.run({ resume: id, answer: { allow: false, text: "Keep the old line" } });
    await project.run({ resume: id, answer: { allow: true } });
    expect(project.prompts().slice(2, 4)).toEqual([
      expect.stringMatching(/Build one part.*Keep the old line/s),
      expect.stringMatching(/Review this change.*Keep the old line/s),
    ]);
  });

  test("refuses a model without a price before it plans, unless the budget is 0", async () => {
    const project = await createProject({ script: createAgentScript() });
    project.host.catalog.models[0].isUnpriced = true;
    const runBacklog = (variables = {}) =>
      project.run({ name: "backlog", variables: { items: "- add x to src/a.txt", ...variables }, approved: ["agree"] });
    expect([(await runBacklog()).cause, project.host.turns]).toEqual([expect.stringContaining("no known price"), []]);
    expect((await runBacklog({ budget: "0" })).job.outcome.text).toStartWith("Built 1 of 1");
  });
});
