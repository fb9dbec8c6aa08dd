import { describe, expect, test } from "bun:test";
import { useGitHubProjects } from "../../support/github-project";
import { GH_PATH } from "../../support/github-remote";
import { REPOSITORY_URL } from "../../support/github-server";

const createProject = useGitHubProjects();
const SECRET = "s3cr3t-value-0123456789";

const PUBLISH_WORKFLOW = `
variables: [{ name: task }, { name: base }]
steps:
  - { id: brief, uses: read-task, with: { task: "{{task}}" } }
  - { id: start, uses: find-base, with: { base: "{{base}}", push: true, key: "{{brief.data.key}}" } }
  - id: work
    run: git update-ref refs/heads/work "$(git commit-tree -p {{start.data.commit}} -m Work {{start.data.commit}}^{tree})"
    condition: "!start.data.onto"
  - id: open
    uses: open-pull-request
    with:
      branch: work
      base: "{{start.data.name}}"
      start: "{{start.data.commit}}"
      title: Add x
      summary: Adds x with ${SECRET}.
      evidence: Tests pass in {{run_id}}.
      task: "{{brief.data}}"
`;

describe.skipIf(!GH_PATH)("the pull request functions", () => {
  test("publish an issue's work once, in the template, without unpushed commits or secrets", async () => {
    const project = await createProject({
      workflows: { publish: PUBLISH_WORKFLOW },
      files: { ".github/PULL_REQUEST_TEMPLATE.md": "## What\r\n\r\nFixes #\r\n\r\n## Testing\r\n- [ ] By hand\r\n" },
      env: { API_TOKEN: SECRET },
    });
    const { github } = project;
    const issue = github.addIssue({ title: "Add x", body: "We need x." });
    for (const author of ["reader", "stranger", "maintainer"])
      github.addComment(issue.comments, author, `From ${author}`);
    github.maxPageSize = 2;
    const failures = new Map([
      ["GET issues/1", "primary"],
      ["POST pulls", "secondary"],
    ]);
    github.intercept = (request) => [failures.get(request), failures.delete(request)][0];
    project.commit({ "private.txt": "x" }, "WIP");

    const firstRun = await project.run({ name: "publish", variables: { task: "#1" } });
    expect(firstRun.cause).toBeUndefined();
    expect(firstRun.result("brief").text).toBe(
      `Add x (${REPOSITORY_URL}/issues/1)\n\nWe need x.\n\nComment by maintainer:\nFrom maintainer`,
    );
    expect(firstRun.result("start").text).toMatch(/without your unpushed commits:\n- \w+ WIP$/);
    expect(github.runGit("log", "--all", "--topo-order", "--format=%s")).toBe("Work\nStart");
    const [pullRequest] = github.pullRequests;
    expect(pullRequest).toMatchObject({ head: "work", base: "main", draft: true, title: "Add x" });
    expect(pullRequest.body).toMatch(
      /^## What\n\nAdds x with .*\n\nCloses #1\n\n## Testing\n\n.*\nAs of \w{7}:\nTests pass.*\n.*\n- \[ \] By hand/,
    );
    expect(pullRequest.body).not.toContain(SECRET);

    pullRequest.body = `Edited by hand.\n${pullRequest.body}`;
    const secondRun = await project.run({ name: "publish", variables: { task: `${REPOSITORY_URL}/issues/1` } });
    expect(secondRun.result("start").data.onto).toBe("work");
    expect(github.writes).toEqual(["POST pulls", "PATCH pulls/2"]);
    expect(pullRequest.body).toMatch(new RegExp(`^Edited by hand.*Tests pass in ${secondRun.id}`, "s"));
    expect(pullRequest.body).not.toContain(firstRun.id);
  });

  test("use the current branch as the base only if the remote has it", async () => {
    const project = await createProject({ workflows: { publish: PUBLISH_WORKFLOW } });
    project.runGit("switch", "--quiet", "--create", "release");
    project.commit({ "release.txt": "x" }, "Prepare the release");
    const request = { name: "publish", variables: { task: "add x" } };
    expect((await project.run(request)).cause).toMatch(/release is not a branch on origin.*Prepare the release/);
    project.runGit("push", "--quiet", "origin", "release");
    await project.run(request);
    expect(project.github.pullRequests).toMatchObject([{ base: "release" }]);
  });
});
