// A git project on a fake host, whose `origin` is on the GitHub stand-in.
import { afterEach } from "bun:test";
import { existsSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { startGitHub } from "./github-remote";
import { JOB_PROJECT } from "./jobs";
import { execGit, writeFileTree } from "./repository";
import { useWorkflowProjects } from "./workflows";

/** Returns a factory of such projects, which are removed after each test. Call it once per test file. */
export function useGitHubProjects() {
  const createWorkflowProject = useWorkflowProjects();
  const servers = [];
  afterEach(() => {
    for (const server of servers.splice(0)) server.stop();
  });
  return async ({ files = {}, env = {}, ...options } = {}) => {
    const project = await createWorkflowProject({
      ...options,
      files: { ...JOB_PROJECT, ...files },
      env: (root) => ({ PATH: join(root, "bin") + delimiter + process.env.PATH, ...env }),
    });
    const root = dirname(project.directory);
    const runGit = (...args: string[]) => execGit(project.directory, ...args).trim();
    runGit("init", "--quiet", "--initial-branch=main");
    runGit("config", "user.name", "Test");
    runGit("config", "user.email", "test@example.invalid");
    commitFiles(project.directory, {}, "Start");
    const github = await startGitHub(root, project.directory);
    servers.push(github);
    return Object.assign(project, {
      github,
      runGit,
      commit: (changedFiles, subject: string) => commitFiles(project.directory, changedFiles, subject),
      /** Pushes a commit to `branch` from another clone, as a colleague would. */
      pushFromElsewhere(branch: string, changedFiles, subject: string) {
        const clone = join(root, "colleague");
        if (!existsSync(clone)) execGit(root, "clone", "--quiet", github.origin, clone);
        execGit(clone, "fetch", "--quiet");
        execGit(clone, "checkout", "--quiet", "--detach", `origin/${branch}`);
        commitFiles(clone, changedFiles, subject);
        execGit(clone, "push", "--quiet", "origin", `HEAD:${branch}`);
      },
    });
  };
}

function commitFiles(directory: string, files, subject: string): void {
  writeFileTree(directory, files);
  execGit(directory, "add", "--all");
  execGit(directory, "commit", "--quiet", "--message", subject);
}
