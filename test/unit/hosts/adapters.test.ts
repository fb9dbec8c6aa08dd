// Host adapter cases that a real host cannot be made to produce on demand.
import { expect, test } from "bun:test";
import { join } from "node:path";
import { resolveAppDirectories } from "../../../src/config/directories";
import { OpenCode1ChildTurn } from "../../../src/hosts/opencode-1/child-turn";
import { getTurnResult } from "../../../src/hosts/opencode-2/outcome";
import { startBackgroundTask } from "../../../src/tasks/background-task";
import { useScratchProjects } from "../../support/repository";
import { REPOSITORY_ROOT } from "../../support/sandbox";
import { useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const createScratchProject = useScratchProjects();

const IDLE_WITHOUT_RUNNING = {
  "1.x": (turn) => {
    const callApi = async () => ({ info: { id: "msg", role: "user" }, parts: [] });
    return new OpenCode1ChildTurn({ id: "ses", agent: "explore", directory: "/", api: callApi }, turn).run();
  },
  "2.x": () => getTurnResult([{ type: "idle", outcome: "succeeded" }]),
};

test.each(Object.entries(IDLE_WITHOUT_RUNNING))(
  "on %s, a child session that stores its prompt but never runs is retried once, then fails alone",
  async (_, idleWithoutRunning) => {
    const project = await createProject();
    project.host.script = (turn) => (turn.spec.title === "3" ? idleWithoutRunning(turn) : "found");
    const requests = ["1", "2", "3", "4", "5"].map((prompt) => ({ agent: "explore", prompt }));
    const jobs = await Promise.all(
      requests.map(async (request) => (await startBackgroundTask(project.app, project.caller, request)).job.done),
    );
    expect(jobs.map(({ outcome }) => outcome.state === "completed")).toEqual([true, true, false, true, true]);
    expect(jobs[2].outcome).toMatchObject({ state: "failed", cause: expect.stringContaining("never ran") });
    expect(project.host.turns.length).toBe(6);
  },
);

test("start-up on either host does not wait for a host response or use the network", async () => {
  const { home, root } = createScratchProject({
    ".opencode/oh-my-opencode-lite.json": '{"agents": {"oracle": {"model": "sonnet"}}}',
    ".opencode/opun/subagents/helper.yaml": "provider: claude\nmodel: opus\n",
  });
  const childProcess = Bun.spawn([process.execPath, join(REPOSITORY_ROOT, "test/support/silent-host.ts")], {
    cwd: root,
    env: { HOME: home },
    stderr: "inherit",
  });
  expect(await new Response(childProcess.stdout).json()).toEqual({ agent: "orchestrator", loaded: true, fetches: 0 });
});

test("on Windows, the global config is in OpenCode's directory, not under APPDATA", () => {
  const platform = Object.getOwnPropertyDescriptor(process, "platform");
  Object.defineProperty(process, "platform", { value: "win32" });
  try {
    const env = { USERPROFILE: "/Users/me", APPDATA: "/Users/me/AppData/Roaming", HOME: "/msys/me" };
    expect(resolveAppDirectories("/", env).globalConfig).toBe(join("/Users/me/.config/opencode"));
    expect(resolveAppDirectories("/", { ...env, XDG_CONFIG_HOME: "/xdg" }).globalConfig).toBe(join("/xdg/opencode"));
  } finally {
    Object.defineProperty(process, "platform", platform);
  }
});
