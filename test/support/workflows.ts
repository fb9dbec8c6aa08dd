// A project on a fake host, for tests of workflows.
import { afterEach } from "bun:test";
import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { App } from "../../src/app/app";
import { resolveAppDirectories } from "../../src/config/directories";
import { buildStepTree, flattenStepTree } from "../../src/engine/run-view";
import type { Caller } from "../../src/jobs/caller";
import { formatRunResult } from "../../src/jobs/result-text";
import { startRun } from "../../src/operations/start-run";
import { launchRun } from "../../src/workflow/launch/launch";
import { prepareRun, type RunRequest } from "../../src/workflow/launch/prepare";
import { FakeHost, type FakeHostScript } from "./fake-host";

export const ALLOW_ALL = { action: "*", resource: "*", effect: "allow" } as const;

interface WorkflowProjectOptions {
  /** By name: a workflow's keys, or its text. */
  workflows?: Record<string, object | string>;
  files?: Record<string, string>;
  /** A function gets the directory that contains the project. */
  env?: Record<string, string> | ((root: string) => Record<string, string>);
  script?: FakeHostScript;
  caller?: Partial<Caller>;
}

/** Returns a factory of projects on a `FakeHost`, which are removed after each test. Call it once per test file. */
export function useWorkflowProjects() {
  const cleanups: (() => void)[] = [];
  afterEach(() => {
    for (const cleanup of cleanups.splice(0).reverse()) cleanup();
  });
  return async ({
    workflows = {},
    files = {},
    env: extraEnv,
    script,
    caller: callerOverrides,
  }: WorkflowProjectOptions = {}) => {
    const root = realpathSync(mkdtempSync(join(tmpdir(), "opun-workflow-")));
    cleanups.push(() => rmSync(root, { recursive: true, force: true }));
    const directory = join(root, "project");
    const writeFile = (path: string, text: string) => {
      mkdirSync(dirname(join(directory, path)), { recursive: true });
      writeFileSync(join(directory, path), text);
    };
    const defineWorkflow = (name: string, keys: object | string) =>
      writeFile(
        `.opencode/opun/workflows/${name}.yaml`,
        typeof keys === "string" ? keys : JSON.stringify(keys, null, 2),
      );
    mkdirSync(join(directory, ".opencode"), { recursive: true });
    for (const [path, text] of Object.entries(files)) writeFile(path, text);
    for (const [name, keys] of Object.entries(workflows)) defineWorkflow(name, keys);
    const env = {
      PATH: process.env.PATH,
      HOME: join(root, "home"),
      ...(typeof extraEnv === "function" ? extraEnv(root) : extraEnv),
    };
    const host = new FakeHost(script);
    const openApp = async () => {
      const app = await App.open(host, resolveAppDirectories(directory, env), env);
      cleanups.push(() => app.close());
      const agentDefaults = { description: "", mode: "all", hidden: false, native: false, rules: [ALLOW_ALL] } as const;
      host.catalog.agents = app.initialSettings.agentRegistry.map(({ name }) => ({
        ...agentDefaults,
        name,
        rules: [ALLOW_ALL],
      }));
      return app;
    };
    const project = {
      directory,
      host,
      write: writeFile,
      define: defineWorkflow,
      app: await openApp(),
      caller: {
        session: "ses_parent",
        root: "ses_parent",
        agent: "orchestrator",
        signal: new AbortController().signal,
        directory,
        model: { provider: "mock", id: "m1" },
        agentRules: [ALLOW_ALL],
        sessionRules: [],
        attended: true,
        background: true,
        ...callerOverrides,
      } as Caller,
      read: (path: string) => readFileSync(join(directory, path), "utf8"),
      prompts: () => host.turns.map(({ text }) => text),
      async start({ intercept, ...request }: RunRequest & { intercept? }) {
        const prepared = await prepareRun(project.app, project.caller, request);
        return intercept ? launchRun(prepared, intercept) : startRun(prepared, request);
      },
      /** Runs a workflow to its end, and returns the run as read back from the store. */
      async run(request: RunRequest) {
        const liveJob = await project.start(request);
        await liveJob.done;
        return project.view(liveJob.id);
      },
      view(id: string) {
        const job = project.app.store.read(id);
        const views = flattenStepTree(buildStepTree(job));
        const states = Object.fromEntries(views.map(({ step, state }) => [step.key, state]));
        return {
          id,
          job,
          views,
          states,
          ...job.outcome,
          text: formatRunResult(job, "model"),
          result: (key: string) => job.run.steps.get(key).result,
        };
      },
      /** Interrupts all running jobs, as a stopped host does, and opens a new `App`. */
      async restart() {
        project.app.close();
        project.app = await openApp();
      },
    };
    return project;
  };
}
