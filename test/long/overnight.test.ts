// Tests a long unattended run through a closed terminal, an exhausted quota and a crash.
import { expect, onTestFinished, test } from "bun:test";
import { resolveAppDirectories } from "../../src/config/directories";
import { JobStore } from "../../src/store/job-store";
import { createOpunCli } from "../support/cli";
import { createHostToolCalls } from "../support/delegation";
import { waitUntil } from "../support/driver";
import { NO_RESPONSE } from "../support/model";
import { readOwnerPid, waitForProcessExit } from "../support/processes";
import { describeOneHost } from "../support/suite";
import { HAS_TMUX, openTerminal } from "../support/terminal";
import { selectCount } from "../support/test-scale";

const ITEMS = Array.from({ length: selectCount(20, 50) }, (_, index) => `m${index + 10}`);
const CONCURRENCY = 3;
/** The number of started items at which the quota is exhausted, and at which the run is killed. */
const [ITEMS_BEFORE_QUOTA, ITEMS_BEFORE_CRASH] = [selectCount(6, 15), selectCount(14, 35)];
/** Only a retry delay of over one minute counts as an exhausted quota. */
const QUOTA_RESET_MS = 62_000;
const TIMEOUT_MS = 240_000;

const WORKFLOW = {
  name: "overnight",
  settings: { land: "branch", branch: "night", max_concurrent: CONCURRENCY },
  agents: [
    { id: "list", run: `printf '%s\\n' ${ITEMS.join(" ")}` },
    { id: "port", for_each: "list.output", prompt: "PORT {{item}}", isolate: true, verify: "test -s {{item}}.txt" },
  ],
};

const options = { plugin: false as const, serve: false, files: { "night.yaml": WORKFLOW } };

// The test waits for a real minute, so it runs on one host.
describeOneHost(2, "overnight", options, (host) => {
  test.skipIf(!HAS_TMUX)(
    "a detached run survives a closed terminal, an exhausted quota and a SIGKILL, and runs each item once",
    async () => {
      const { sandbox } = host;
      const opun = createOpunCli(sandbox, host.binary);
      const startedItems: string[] = [];
      let resetAt: number | undefined;
      let isResumed = false;
      let hangingCount = 0;
      host.model.script(({ firstUser, toolResults }) => {
        if (startedItems.length >= ITEMS_BEFORE_QUOTA) resetAt ??= Date.now() + QUOTA_RESET_MS;
        if (Date.now() < resetAt) {
          const headers = { "retry-after": `${Math.ceil((resetAt - Date.now()) / 1000)}` };
          return { error: { status: 429, message: "Too many requests", headers } };
        }
        if (toolResults.length === 0) {
          const item = /PORT (m\d+)/.exec(firstUser)[1];
          startedItems.push(item);
          return createHostToolCalls(host).shell(`echo ported >> ${item}.txt`);
        }
        if (isResumed || startedItems.length < ITEMS_BEFORE_CRASH) return "Ported.";
        // At the crash, these items have written their file but have not received their final answer.
        hangingCount++;
        return NO_RESPONSE;
      });

      const terminal = openTerminal(sandbox, [
        "sh",
        "-c",
        '"$@"; sleep 600',
        "sh",
        ...opun.command,
        "run",
        "night.yaml",
        "--detach",
      ]);
      const [id] = /run_\w+/.exec(await terminal.waitForText("opun runs watch"));
      await waitForProcessExit(terminal.hangUp());
      const store = new JobStore(resolveAppDirectories(sandbox.project, sandbox.env).data);
      const readJob = store.createIncrementalReader(id);
      const showRun = async () => (await opun.run("runs", "show", id)).stdout;
      onTestFinished(() => opun.run("runs", "cancel", id));
      async function waitForCondition(condition: () => boolean) {
        const isReached = await waitUntil(() => condition() || readJob().outcome, TIMEOUT_MS).catch(() => false);
        if (isReached !== true) throw new Error(`The run never reached ${condition}:\n${await showRun()}`);
      }

      await waitForCondition(() =>
        [...readJob().tasks.values()].some(({ activity }) => activity.detail?.includes("quota")),
      );
      expect(await showRun()).toContain("waiting until");

      await waitForCondition(() => hangingCount >= CONCURRENCY);
      process.kill(readOwnerPid(store, id), "SIGKILL");
      expect(await waitUntil(() => readJob().outcome)).toMatchObject({ state: "interrupted" });

      isResumed = true;
      expect(await opun.json("run", "--resume", id, "--detach")).toMatchObject({ id });
      expect(await waitUntil(() => readJob().outcome, TIMEOUT_MS)).toMatchObject({ state: "completed" });

      expect(startedItems.toSorted()).toEqual(ITEMS);
      expect(sandbox.git("branch", "--format=%(refname:short)").split("\n")).toEqual(["main", "night"]);
      expect(sandbox.git("diff", "--numstat", "main", "night").split("\n")).toEqual(
        ITEMS.map((item) => `1\t0\t${item}.txt`),
      );
      expect([sandbox.git("status", "--porcelain"), sandbox.git("branch", "--show-current")]).toEqual(["", "main"]);
    },
    2 * TIMEOUT_MS,
  );
});
