import { expect, test } from "bun:test";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { resolveAppDirectories } from "../../src/config/directories";
import { JobStore } from "../../src/store/job-store";
import { createGate, createHostToolCalls } from "../support/delegation";
import { waitUntil } from "../support/driver";
import { combineToolCalls, createToolCall, NO_RESPONSE } from "../support/model";
import { REPOSITORY_ROOT } from "../support/sandbox";
import { describeEachHost } from "../support/suite";
import { selectCount } from "../support/test-scale";

const TIMEOUT_MS = 900_000;
const files = {
  ".opencode/opun/workflows/migrate.yaml": readFileSync(join(REPOSITORY_ROOT, "examples/workflows/migrate.yaml")),
  "ported.txt": "ported:\n",
  "notes.txt": "committed\n",
};

const getFilePath = (number) => `src/f${`${number}`.padStart(3, "0")}.js`;
const getFileNumber = (request) => Number(request.transcript.match(/Migrate src\/f(\d+)\.js/)?.[1] ?? Number.NaN);

// The longest scenario runs on hosts with their default settings (`tuned: false`), as users do.
describeEachHost("the shipped migration", { files, tuned: false }, (host) => {
  const fileCount = Number(process.env.OPUN_TEST_FILES ?? (host.version === 2 ? selectCount(24, 200) : 24));

  test(
    `ports ${fileCount} files of a dirty repository across a SIGKILL`,
    async () => {
      const { sandbox, model } = host;
      const tools = createHostToolCalls(host);
      const numbers = Array.from({ length: fileCount }, (_, number) => number);
      const [conflictingNumbers, userEditedNumber] = [[1, 2], fileCount - 1];
      const isFirstEditWrong = (number) => number % 7 === 4;
      const directories = resolveAppDirectories(sandbox.project, sandbox.env);
      const store = new JobStore(directories.data);

      sandbox.write(
        Object.fromEntries(numbers.slice(1).map((number) => [getFilePath(number), `oldLog(${number});\n`])),
      );
      sandbox.git("add", "src");
      sandbox.git("commit", "-qm", "Add the sources");
      sandbox.write({ "notes.txt": "stashed\n" });
      sandbox.git("stash", "-q");
      sandbox.write({ "notes.txt": "staged\n" });
      sandbox.git("add", "notes.txt");
      sandbox.write({
        "notes.txt": "unstaged\n",
        [getFilePath(0)]: "oldLog(0);\n",
        [getFilePath(3)]: "oldLog(3);\n// mine\n",
      });
      const readGitState = () =>
        ["ls-files --stage", "symbolic-ref HEAD", "for-each-ref refs/heads refs/stash", "stash list"].map((args) =>
          sandbox.git(...args.split(" ")),
        );
      const initialGitState = readGitState();

      const overlapGate = createGate();
      const startedNumbers = new Set();
      // The model never answers for this file before the kill, so that the resume always has work left.
      let hangingNumber = fileCount - 2;
      const values = { pattern: "oldLog\\(", change: "Call newLog.", check: 'grep -q "^newLog(" "$1"' };
      let workflowCall = createToolCall("workflow_run", {
        name: "migrate",
        variables: Object.entries(values).map(([name, value]) => ({ name, value })),
      });
      model.script(async (request) => {
        const number = getFileNumber(request);
        if (Number.isNaN(number)) return request.messages.at(-1).text.startsWith("Go") ? workflowCall : "Noted.";
        if (number === hangingNumber) return NO_RESPONSE;
        const [path, { lastUser, newResults, step }] = [getFilePath(number), request];
        const hasToolResult = request.messages.at(-1).role === "tool";
        const conflictedPath = number === userEditedNumber ? path : "ported.txt";
        if (hasToolResult && newResults[0].name === "read") {
          const { text } = newResults[0];
          const resolvedContent =
            number === userEditedNumber
              ? `newLog(${text.match(/'mine'/)});`
              : `ported: ${text.match(/#\d/g).sort().join(" ")}`;
          return tools.write(conflictedPath, `${resolvedContent}\n`);
        }
        if (hasToolResult) return `Ported ${path}.`;
        if (/conflict/i.test(lastUser)) return tools.read(conflictedPath);
        if (number === userEditedNumber) sandbox.write({ [path]: "oldLog('mine');\n" });
        if (!conflictingNumbers.includes(number))
          return tools.edit(
            path,
            lastUser.includes("The check") ? "nwLog" : "oldLog",
            isFirstEditWrong(number) && step === 0 ? "nwLog" : "newLog",
          );
        if (startedNumbers.add(number).size === 2) overlapGate.open();
        await overlapGate.opened;
        return combineToolCalls(
          tools.edit(path, "oldLog", "newLog"),
          tools.write("ported.txt", `ported: #${number}\n`),
        );
      });

      await host.send(await host.createSession(), "Go.");
      const id = await waitUntil(() => store.listJobIds()[0]);
      const readJob = store.createIncrementalReader(id);
      const listCompletedItems = () =>
        [...(readJob()?.run?.steps.values() ?? [])]
          .filter(({ parent, state }) => parent && state === "completed")
          .map(({ title }) => title);
      const listMergedNumbers = () =>
        numbers.filter((number) => sandbox.read(getFilePath(number)).startsWith("newLog"));
      // Kills the host when a merge has reached the user's files but is not yet in the journal. That window is short,
      // so the fallback is to kill the host once all other items have completed.
      await waitUntil(() => {
        const completedItems = listCompletedItems();
        const isHalfWay =
          completedItems.length >= fileCount / 2 - 4 &&
          conflictingNumbers.every((number) => completedItems.includes(getFilePath(number)));
        return (
          readJob()?.outcome ||
          completedItems.length === fileCount - 1 ||
          (isHalfWay && listMergedNumbers().length > listCompletedItems().length)
        );
      }, TIMEOUT_MS);
      await host.kill();
      const [mergedBeforeKill, requestCountBeforeKill] = [listMergedNumbers(), model.requests.length];
      expect(store.read(id).outcome).toMatchObject({ state: "interrupted" });
      expect(mergedBeforeKill.length).toBeLessThan(fileCount);

      hangingNumber = undefined;
      await host.start();
      workflowCall = createToolCall("workflow_run", { resume: id, sync: false });
      await host.send(await host.createSession(), "Go on.");
      await waitUntil(() => store.read(id).resumes > 0);
      const readResumedJob = store.createIncrementalReader(id);
      const { outcome, tasks } = await waitUntil(() => readResumedJob().outcome && readResumedJob(), TIMEOUT_MS);

      expect(outcome).toMatchObject({ state: "completed" });
      expect(
        model.requests
          .slice(requestCountBeforeKill)
          .map(getFileNumber)
          .filter((number) => mergedBeforeKill.includes(number)),
      ).toEqual([]);
      const expectedOverrides = { 3: "newLog(3);\n// mine\n", [userEditedNumber]: "newLog('mine');\n" };
      expect(numbers.map((number) => sandbox.read(getFilePath(number)))).toEqual(
        numbers.map((number) => expectedOverrides[number] ?? `newLog(${number});\n`),
      );
      expect(sandbox.read("ported.txt")).toBe("ported: #1 #2\n");
      expect(sandbox.read("notes.txt")).toBe("unstaged\n");
      expect(readGitState()).toEqual(initialGitState);
      const findPromptedNumbers = (pattern) =>
        new Set(
          model.requests
            .filter(({ lastUser }) => pattern.test(lastUser))
            .map(getFileNumber)
            .filter(Number.isInteger),
        );
      expect(findPromptedNumbers(/^The check/).size).toBeGreaterThanOrEqual(
        numbers.filter(isFirstEditWrong).length - 2,
      );
      expect(findPromptedNumbers(/conflict/i).size).toBe(2);
      const isolatedTasks = [...tasks.values()].filter(({ worktree }) => worktree);
      const countConcurrentTasks = ({ startedAt: timestamp }) =>
        isolatedTasks.filter(({ startedAt, endedAt }) => startedAt <= timestamp && timestamp < endedAt).length;
      expect(Math.max(...isolatedTasks.map(countConcurrentTasks))).toBe(8);
      expect(sandbox.git("worktree", "list").split("\n")).toHaveLength(1);
      expect(readdirSync(join(directories.data, "worktrees/held"))).toEqual([]);
    },
    TIMEOUT_MS,
  );
});
