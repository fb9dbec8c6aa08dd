// A workflow project that is a git repository with one commit.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { execGit, writeFileTree } from "./repository";
import { useWorkflowProjects } from "./workflows";

export const WHEN_READY = 'test -f "$HOME/ready"';

/**
 * Returns a factory of committed git projects that have the given workflow under the name `w`. They are removed after
 * each test.
 */
export function useIsolatedProjects() {
  const createProject = useWorkflowProjects();
  return async (workflow, options = {}) => {
    const workflows = { w: Array.isArray(workflow) ? { agents: workflow } : workflow, ...options.workflows };
    const project = await createProject({ ...options, workflows });
    const runProjectGit = (...args) => execGit(project.directory, ...args).trim();
    runProjectGit("init", "-q", "-b", "main");
    runProjectGit("config", "user.name", "Ada");
    runProjectGit("config", "user.email", "ada@example.com");
    runProjectGit("add", "-A");
    runProjectGit("commit", "-qm", "Start");
    return Object.assign(project, {
      git: runProjectGit,
      has: (path: string) => existsSync(join(project.directory, path)),
      /** Makes the commands that end in `WHEN_READY` pass from now on. */
      markReady: () => writeFileTree(project.app.env.HOME, { ready: "" }),
      /** Returns the `JobLookupResult` of a run or task `id`, as operations take it. */
      lookUpJob(id: string) {
        const job = project.app.store.read(id.replace(/\..*/, ""));
        return { job, task: job.tasks.get(id) };
      },
    });
  };
}

/** Returns a function whose promise resolves for all callers once it has been called `count` times. */
export function createBarrier(count: number) {
  const { promise, resolve } = Promise.withResolvers<void>();
  let arrivalCount = 0;
  return () => {
    if (++arrivalCount >= count) resolve();
    return promise;
  };
}

export function waitForJobEvent(job, predicate: (event) => boolean) {
  return new Promise<void>((resolve) => job.onEvent((event) => predicate(event) && resolve()));
}

export const getTaskNotesText = ({ job }) =>
  [...job.tasks.values()].flatMap(({ notes }) => notes.map(({ text }) => text)).join("\n");
