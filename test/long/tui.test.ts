// Tests the real TUI of each host through keyboard input.
import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { rmSync } from "node:fs";
import { join } from "node:path";
import {
  createHostToolCalls,
  createTaskCall,
  getBriefName,
  getChildRequests,
  getParentRequests,
  isChildRequest,
  waitForParentText,
} from "../support/delegation";
import { waitUntil } from "../support/driver";
import { HOSTS, type TestHost } from "../support/harness";
import { combineToolCalls, createToolCall, NO_RESPONSE } from "../support/model";
import { getBuiltPlugin } from "../support/sandbox";
import { HAS_TMUX, openTerminal, type Terminal } from "../support/terminal";
import { openMenu, openTui, pressButton, startTui, submitDialog } from "../support/tui";

const VERSION = '1.0 "it\'s" !`touch ran` $HOME';

for (const version of HOSTS) {
  describe.skipIf(!HAS_TMUX)(`the TUI of OpenCode ${version}.x`, () => {
    let host: TestHost;
    let tui: Terminal;
    beforeAll(async () => ({ host, tui } = await startTui(version, getBuiltPlugin())), 120_000);
    afterAll(() => tui?.close().finally(host.close), 120_000);

    test("three tasks appear, each call takes one line, and one is cancelled from the dialog", async () => {
      const taskCalls = combineToolCalls(
        createTaskCall("alpha"),
        createTaskCall("beta", { agent: "frontend-ui-ux" }),
        createTaskCall("gamma"),
      );
      host.model.script((request) => {
        if (!isChildRequest(request)) return request.step === 0 ? taskCalls : "noted";
        return getBriefName(request) === "beta" ? createHostToolCalls(host).shell("sleep 100") : NO_RESPONSE;
      });
      await submitDialog(tui, "Orchestrator", "go");
      const screen = await tui.waitForText(
        "3 running",
        "● alpha",
        "● beta",
        "● gamma",
        "explore · m1",
        "sleep 100",
        "noted",
      );
      expect(screen).toContain("background_task [description=alpha, agent=explore]");
      expect(getParentRequests(host).at(-1).toolResults[0].args).toMatchObject({ prompt: "brief:alpha" });

      await submitDialog(tui, "3 running", "/tasks");
      await submitDialog(tui, "Switch preset", "gamma");
      await submitDialog(tui, "gamma: running", "Cancel this");
      await tui.waitForText(/⊘ gamma +cancelled/, "2 running · 1 cancelled");
      await waitUntil(() => getChildRequests(host, "gamma")[0].closed);
      expect(getChildRequests(host, "alpha")[0].closed).toBe(false);
    });

    test("opun runs watch shows the same tasks in another terminal", async () => {
      const watchTerminal = openTerminal(
        host.sandbox,
        ["node", join(getBuiltPlugin(), "dist/cli.js"), "runs", "watch"],
        130,
        20,
      );
      const screen = await watchTerminal.waitForText("2 running").finally(watchTerminal.close);
      expect(screen).toMatch(/● beta +frontend-ui-ux +mock\/m1 .* sleep 100/);
    });

    test("a narrow terminal keeps the counts, and the dialog opens a child's session", async () => {
      tui.resize(80, 30);
      await tui.waitForTextGone("● alpha");
      await tui.waitForText("● 2 running");
      await openMenu(tui);
      await submitDialog(tui, "Switch preset", "alpha");
      await submitDialog(tui, "alpha: running", "Open its");
      expect(await tui.waitForText("brief:alpha")).not.toContain("noted");
      tui.press(version === 1 ? "Up" : "Escape");
      tui.resize(150, 45);
      await tui.waitForText("noted", "● alpha");
      await openMenu(tui);
      await submitDialog(tui, "Switch preset", "Cancel all");
      await waitForParentText(host, 'title="beta"');
      await tui.waitForText("3 cancelled");
    });

    test("a workflow is started with its variable as plain text, and its approval is answered", async () => {
      host.model.script(() => "noted");
      await openMenu(tui);
      await submitDialog(tui, "Switch preset", "Start a w");
      await submitDialog(tui, "talk", "release");
      await submitDialog(tui, "What to call it", VERSION);
      await submitDialog(tui, "Variables", "Start");
      await tui.waitForText("release › ship", "Publish it now?");
      expect(host.sandbox.read("version.txt")).toBe(VERSION);
      expect([host.sandbox.exists("ran"), host.sandbox.exists("shipped"), host.model.requests]).toEqual([
        false,
        false,
        [],
      ]);

      await pressButton(tui, "Approve with a note");
      await submitDialog(tui, "next steps", "fine by me");
      await tui.waitForText("release is done");
      expect(host.sandbox.exists("shipped")).toBe(true);
      await tui.waitForTextGone("Permission required");
    });

    test("a built-in job is started with the test command that the project has", async () => {
      host.sandbox.write({ "package.json": { scripts: { test: "true" } } });
      await openMenu(tui);
      await submitDialog(tui, "Switch preset", "Start a w");
      await submitDialog(tui, "talk", "fix-tests");
      await tui.waitForText("npm test");
      await submitDialog(tui, "Variables", "Start");
      await tui.waitForText("Nothing to do: npm test passes.");
    });

    test("the user converses with an interactive step", async () => {
      host.model.script((request) => {
        if (isChildRequest(request)) return `Draft ${request.step + 1}`;
        return request.messages.at(-1).text === "talk" ? createToolCall("workflow_run", { name: "talk" }) : "noted";
      });
      await submitDialog(tui, "ctrl+p", "talk");
      await tui.waitForText("Permission required");
      for (const [draft, action, text] of [
        ["Draft 1", "Reply", "shorter please"],
        ["Draft 2", "Accept and go on", ""],
      ]) {
        await tui.waitForText(`your turn: ${draft}`);
        await openMenu(tui);
        await submitDialog(tui, "Needs you", "chat");
        await submitDialog(tui, "chat: waiting", action);
        await submitDialog(tui, `${action}: chat`, text);
      }
      await tui.waitForText("✓ talk");
      await tui.waitForTextGone("Permission required");
      expect(getChildRequests(host).map(({ lastUser }) => lastUser.includes("shorter please"))).toEqual([false, true]);
    });

    test("a long plan opens by itself, is sent back with a note, and is approved only once its end was shown", async () => {
      const clauses = Array.from({ length: 46 }, (_, index) => `clause ${index + 1}; ${"and so on ".repeat(9)}`);
      host.sandbox.write({
        ".opencode/opun/workflows/contract.yaml": {
          steps: [
            { id: "plan", prompt: "brief:plan" },
            { id: "sign", approve: "{{plan.output}}", revise: "plan", run: "touch signed" },
          ],
        },
      });
      host.model.script((request) => {
        if (!isChildRequest(request)) return "noted";
        return request.lastUser.includes("drop clause 7") ? ["Revised.", ...clauses].join("\n") : clauses.join("\n");
      });
      await submitDialog(tui, "ctrl+p", "/opun run contract");
      await tui.waitForText("contract › sign", "46 lines", "clause 1;");
      await tui.waitForTextGone("Permission required");
      tui.press(...Array(12).fill("Enter"));
      await tui.waitForText("clause 46;", " Approve ");
      await pressButton(tui, "Send back with a note");
      await submitDialog(tui, "What should change?", "drop clause 7");

      await tui.waitForText("47 lines", "Revised.");
      await pressButton(tui, "Approve");
      await tui.waitForText("clause 16;", "[Approve]");
      expect(host.sandbox.exists("signed")).toBe(false);
      tui.press("End");
      await tui.waitForText("clause 46;");
      tui.press("Enter");
      await tui.waitForText("contract is done");
      expect(host.sandbox.exists("signed")).toBe(true);
    });

    test("a running task is sent a message", async () => {
      const messageSent = Promise.withResolvers();
      host.model.script(async (request) => {
        if (!isChildRequest(request))
          return request.messages.at(-1).text === "work" ? createTaskCall("worker") : "noted";
        return request.transcript.includes("use tabs") ? "Tabs it is." : messageSent.promise.then(() => "Spaces.");
      });
      await submitDialog(tui, "ctrl+p", "work");
      await waitUntil(() => getChildRequests(host, "worker").length > 0);
      await openMenu(tui);
      await submitDialog(tui, "Switch preset", "worker");
      await submitDialog(tui, "worker: running", "Send it");
      await submitDialog(tui, "Message: worker", "use tabs");
      await tui.waitForText("It has your message.");
      messageSent.resolve();
      await waitForParentText(host, "Tabs it is.");
      expect(getParentRequests(host).at(-1).transcript).toContain("The user told it: use tabs");
    });

    test("held work is read and applied", async () => {
      const workflowCall = createToolCall("workflow_run", {
        steps: [{ id: "make", land: "hold", run: "echo HERON > held.txt" }],
      });
      host.model.script((request) => (request.messages.at(-1).text === "hold" ? workflowCall : "noted"));
      await submitDialog(tui, "ctrl+p", "hold");
      await waitForParentText(host, "held.txt");
      await openMenu(tui);
      await tui.waitForText("Changes to review");
      await submitDialog(tui, "Changes to review", "");
      await submitDialog(tui, "Apply its changes", "Show its diff");
      await tui.waitForText("+HERON", "Apply its changes");
      expect(host.sandbox.exists("held.txt")).toBe(false);
      await pressButton(tui, "Apply its changes");
      await tui.waitForText("Applied run_");
      expect(host.sandbox.read("held.txt")).toBe("HERON\n");
      await tui.waitForTextGone("held: 1 file");
    });

    test("a subagent's question is answered, and its permission allowed or rejected", async () => {
      const options = [{ label: "Red", description: "Warm" }];
      const question = createToolCall("question", {
        questions: [{ header: "Colour", question: "Which colour?", options }],
      });
      const { shell } = createHostToolCalls(host);
      const calls = [question, shell("mkdir allowed"), shell("mkdir refused")];
      host.model.script((request) => {
        if (isChildRequest(request)) return calls[request.step] ?? "Went without.";
        return request.messages.at(-1).text === "ask" ? createTaskCall("asker", { agent: "curious" }) : "noted";
      });
      await submitDialog(tui, "ctrl+p", "ask");
      for (const [request, action, text] of [
        ["Which colour?", "Answer", "Teal"],
        ["mkdir allowed", "Allow once", ""],
        ["mkdir refused", "Reject", "not that one"],
      ]) {
        await tui.waitForText(request, "? asker");
        // The palette does not open over the host's question.
        tui.click("? asker");
        await submitDialog(tui, "asker: waiting", action);
        await submitDialog(tui, `${action}: asker`, text);
      }
      await waitForParentText(host, "Went without.");
      await tui.waitForTextGone("Permission required");
      expect(getChildRequests(host).at(-1).transcript).toMatch(/Teal.*not that one/s);
      expect([host.sandbox.exists("allowed"), host.sandbox.exists("refused")]).toEqual([true, false]);
    });

    test("an approval is rejected, with a reason", async () => {
      const workflowCall = createToolCall("workflow_run", {
        steps: [{ id: "wipe", approve: "Wipe it?", run: "touch wiped" }],
      });
      host.model.script((request) => (request.messages.at(-1).text === "clean" ? workflowCall : "noted"));
      await submitDialog(tui, "ctrl+p", "clean");
      await tui.waitForText("Esc later");
      tui.press("Escape");
      await tui.waitForTextGone("Esc later");
      await openMenu(tui);
      await submitDialog(tui, "Needs you", "wipe");
      await pressButton(tui, "Stop with a note");
      await submitDialog(tui, "Why?", "too soon");
      await waitForParentText(host, "too soon");
      await tui.waitForTextGone("Permission required");
      expect(host.sandbox.exists("wiped")).toBe(false);
    });

    test("a preset is switched", async () => {
      await openMenu(tui);
      await submitDialog(tui, "Switch preset", "Switch p");
      await submitDialog(tui, "mock/m2", "best");
      await tui.waitForText("Preset: best");
      expect(JSON.parse(host.sandbox.read(".opencode/oh-my-opencode-lite.json")).preset).toBe("best");
    });

    test("an approval that outlived its host is answered, which resumes the run", async () => {
      rmSync(join(host.sandbox.project, "shipped"));
      await submitDialog(tui, "ctrl+p", "/opun run release 2.0");
      await tui.waitForText("release › ship");
      await tui.close();
      host.sandbox.write({ "version.txt": "kept" });
      tui = openTui(host, "--continue");
      await tui.waitForText("! release");
      await openMenu(tui);
      await submitDialog(tui, "Needs you", "ship");
      await pressButton(tui, "Approve");
      await tui.waitForText("release is done");
      expect([host.sandbox.exists("shipped"), host.sandbox.read("version.txt")]).toEqual([true, "kept"]);
    });
  });
}
