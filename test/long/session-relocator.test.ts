// On OpenCode 2.x a child's session is moved into its worktree, and back to the project when its task has ended.
import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { resolveAppDirectories } from "../../src/config/directories";
import { waitUntil } from "../support/driver";
import { HOSTS, startHost, type TestHost } from "../support/harness";
import { NO_RESPONSE } from "../support/model";
import { createProbe, getBuiltProbePlugin } from "../support/probe";

describe.if(HOSTS.includes(2))("a released child on OpenCode 2.x", () => {
  const host = {} as TestHost;
  const probe = createProbe(host);
  let worktreeCount = 0;

  beforeAll(async () => void Object.assign(host, await startHost(2, { plugin: getBuiltProbePlugin() })), 120_000);
  afterAll(() => host.close?.());

  /** Creates a child in a new worktree, and aborts its turn while a steering message is still unread. */
  async function createAbortedChild() {
    const { project, env } = host.sandbox;
    const directory = join(resolveAppDirectories(project, env).data, "worktrees", `left-${++worktreeCount}`);
    host.sandbox.git("clone", "--quiet", ".", directory);
    host.model.script(() => NO_RESPONSE);
    const parent = await host.createSession();
    const child = await probe.child({ parent, directory });
    const result = probe.call("run", child, {});
    await waitUntil(() => host.model.requests.length);
    await probe.call("steer", child, "Unread.");
    await probe.call("abort", child);
    await result;
    const getSessionDirectory = async () => (await host.children(parent))[0].directory;
    return { parent, child, directory, getSessionDirectory };
  }

  async function withOtherActiveChild(callback) {
    const otherChild = await probe.child({ parent: await host.createSession() });
    await callback().finally(() => probe.call("release", otherChild));
  }

  test("moves back immediately if it was the last child, and its unread message starts no turn", async () => {
    const { child, getSessionDirectory } = await createAbortedChild();
    await probe.call("release", child);
    expect(await getSessionDirectory()).toBe(host.sandbox.project);
    expect([await host.isBusy(child), host.model.requests.length]).toEqual([false, 1]);
  });

  const worktreeActions = {
    stays: () => {},
    "is removed": (directory) => rmSync(directory, { recursive: true }),
    "is renamed for another task": (directory) => renameSync(directory, `${directory}-next`),
  };
  for (const [description, applyAction] of Object.entries(worktreeActions)) {
    test(`moves back while other children are active, if its worktree ${description}`, () =>
      withOtherActiveChild(async () => {
        const { child, directory, getSessionDirectory } = await createAbortedChild();
        await probe.call("release", child);
        applyAction(directory);
        await waitUntil(
          async () => (await getSessionDirectory()) === host.sandbox.project && !(await host.isBusy(child)),
        );
        expect(host.model.requests).toHaveLength(1);
      }));
  }

  test("stays in its worktree if it is continued there immediately", () =>
    withOtherActiveChild(async () => {
      const { parent, child, directory, getSessionDirectory } = await createAbortedChild();
      await probe.call("release", child);
      await probe.child({ parent, directory, existingSessionId: child });
      const sibling = await createAbortedChild();
      await probe.call("release", sibling.child);
      await waitUntil(async () => (await sibling.getSessionDirectory()) === host.sandbox.project);
      expect(await getSessionDirectory()).toBe(directory);
      await probe.call("release", child);
    }));
});
