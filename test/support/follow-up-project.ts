// A project with an open pull request from the branch `feature`, for tests of /follow-up.
import { createAgentScript } from "./forge-agents";
import { useGitHubProjects } from "./github-project";

/** Returns a factory of such projects. `main` is checked out. Call it once per test file. */
export function useFollowUpProjects() {
  const createGitHubProject = useGitHubProjects();
  return async (options = {}) => {
    const project = await createGitHubProject({ script: createAgentScript(), ...options });
    const { github, runGit } = project;
    runGit("switch", "--quiet", "--create", "feature");
    project.commit({ "src/a.txt": "feature\n" }, "Add the feature");
    runGit("push", "--quiet", "origin", "feature");
    runGit("switch", "--quiet", "main");
    const pullRequest = github.addPullRequest({ head: "feature", title: "Add the feature" });
    const readPushed = (path: string, commit = "feature") => github.runGit("show", `${commit}:${path}`);
    return Object.assign(project, {
      pullRequest,
      readPushed,
      addThread: (body: string, author = "maintainer") => github.addThread(pullRequest, author, body),
      /** Returns the outcome of a check that needs `text` in the file `path` of each commit that has the feature. */
      checkFile(commit: string, text: string, path: string) {
        const passes = commit === github.runGit("rev-parse", "main") || readPushed(path, commit).includes(text);
        return {
          name: `has ${text}`,
          conclusion: passes ? "success" : "failure",
          log: `${text} is missing from ${path}`,
        };
      },
      /** Runs /follow-up, by default with `push` and `watch`. `report` is its output, or else why it failed. */
      async followUp(variables = {}, request = {}) {
        const run = await project.run({
          name: "follow-up",
          variables: { target: "1", push: true, watch: true, ...variables },
          ...request,
        });
        return { ...run, report: run.state === "completed" ? run.job.outcome.text : run.cause };
      },
    });
  };
}
