import { expect, test } from "bun:test";
import {
  createDelegationScript,
  createHostToolCalls,
  createTaskCall,
  extractTaskIds,
  getChildRequests,
  getParentRequests,
  isChildRequest,
  runSyncTask,
  waitForParentText,
} from "../../support/delegation";
import { waitUntil } from "../../support/driver";
import { createToolCall } from "../../support/model";
import { describeEachHost } from "../../support/suite";

const createToolScript = (toolCall) => (request) =>
  request.step === 0 ? toolCall : `tool said: ${request.toolResults[0]?.text}`;

describeEachHost("the Plan agent", {}, (host) => {
  const { write } = createHostToolCalls(host);

  test("nothing started from Plan can write: a task, a workflow step or a shell step", async () => {
    await runSyncTask(host, createToolScript(write("plan.txt", "x")), { agent: "document-writer" }, { agent: "plan" });
    for (const step of [{ prompt: "brief:step" }, { run: "echo x > plan.txt" }]) {
      host.model.script(
        createDelegationScript(
          [createToolCall("workflow_run", { steps: [{ id: "s", ...step }], sync: true })],
          createToolScript(write("plan.txt", "x")),
        ),
      );
      await host.prompt(await host.createSession(), "go", { agent: "plan" });
      expect(getParentRequests(host).at(-1).toolResults[0].text).toMatch(/<opun-run|may not|Cannot|cannot/);
    }
    expect(host.sandbox.exists("plan.txt")).toBe(false);
  });
});

describeEachHost(
  "permissions",
  {
    files: {
      ".opencode/opun/subagents/lead.yaml": "name: lead\ntype: coordinator\ndescription: Delegates\n",
      ".opencode/opun/subagents/finder.yaml": "description: Finds\ntools: [search_code]\n",
    },
    config: {
      default_agent: "build",
      permission: {
        edit: "allow",
        webfetch: "deny",
        external_directory: "deny",
        bash: { "*": "allow", "touch *": "ask" },
      },
      agent: {
        boss: {
          mode: "primary",
          description: "Delegates",
          permission: { edit: "deny", task: { "*": "deny", writer: "allow" } },
        },
        viewer: { mode: "primary", description: "Reads", permission: { edit: "deny" } },
        writer: { mode: "subagent", description: "Writes", permission: { edit: "allow" } },
      },
    },
  },
  (host) => {
    const { read, write, shell } = createHostToolCalls(host);

    test("the user's default agent is preserved, and can use our tools", async () => {
      expect(await runSyncTask(host, () => "fine")).toContain('state="completed"');
      expect(getParentRequests(host)[0].tools).toContain(host.version === 1 ? "task" : "subagent");
    });

    test.each([
      ["build", "finder"],
      ["viewer", "document-writer"],
    ])("OpenCode's own task tool gives %s no way to write through %s", async (primaryAgent, agent) => {
      const task = { agent, subagent_type: agent, description: "Write", prompt: "brief:native" };
      const taskCall = createToolCall(host.version === 1 ? "task" : "subagent", task);
      host.model.script(createDelegationScript([taskCall], createToolScript(write("native.txt", "x"))));
      await host.prompt(await host.createSession(), "go", { agent: primaryAgent });
      const { tools } = getChildRequests(host)[0];
      expect(tools).toContain("grep");
      expect(tools).not.toContain("write");
      expect(host.sandbox.exists("native.txt")).toBe(false);
    });

    test("a read-only primary may delegate to the writer that it names, and to no other", async () => {
      await runSyncTask(host, createToolScript(write("boss.txt", "x")), { agent: "writer" }, { agent: "boss" });
      expect(host.sandbox.read("boss.txt")).toBe("x");
      expect(await runSyncTask(host, () => "", { agent: "document-writer" }, { agent: "boss" })).toContain(
        "does not let boss start",
      );
    });

    test("a read-only agent cannot write, although the user allows edits globally", async () => {
      await runSyncTask(host, createToolScript(write("oracle.txt", "x")), { agent: "oracle" });
      expect(getChildRequests(host).length).toBe(2);
      expect(host.sandbox.exists("oracle.txt")).toBe(false);
    });

    test("a session's deny rules apply to its children", async () => {
      host.model.script(
        createDelegationScript(
          [createTaskCall("a", { agent: "writer", sync: true })],
          createToolScript(write("session.txt", "x")),
        ),
      );
      await host.prompt(await host.createSession({ rules: [{ action: "edit", resource: "*", effect: "deny" }] }), "go");
      expect(getChildRequests(host).length).toBe(2);
      expect(host.sandbox.exists("session.txt")).toBe(false);
    });

    test.each(["librarian", "explore", "document-writer"])(
      "the user's global deny rules apply to %s",
      async (agent) => {
        expect(
          await runSyncTask(host, createToolScript(read(`${host.sandbox.home}/.gitconfig`)), { agent }),
        ).not.toContain("example.invalid");
        expect(getChildRequests(host)[0].tools).not.toContain("webfetch");
      },
    );

    test("a nested child's prompt is answerable, shows as waiting, and is listed under the root session", async () => {
      host.model.script((request) => {
        if (request.firstUser.includes("brief:inner")) return createToolScript(shell("touch asked.txt"))(request);
        if (isChildRequest(request))
          return request.step === 0 ? createTaskCall("inner", { agent: "writer" }) : "lead done";
        if (request.step === 0) return createTaskCall("outer", { agent: "lead" });
        return request.lastUser === "status?" && request.newResults.length === 0
          ? createToolCall("background_output")
          : "noted";
      });
      const session = await host.createSession();
      await host.prompt(session, "go");
      const request = await waitUntil(async () => (await host.listPendingRequests())[0]);
      expect((await host.children(session)).map(({ id }) => id)).toContain(request.session);
      await host.prompt(session, "status?");
      expect(getParentRequests(host).at(-1).transcript).toMatch(
        /waiting.*needs the user \(permission\).*touch asked.txt/,
      );
      await host.answer(request, { allow: true });
      await waitForParentText(host, "lead done");
      expect(host.sandbox.exists("asked.txt")).toBe(true);
    });

    test("a rejected permission fails the task, with its cause", async () => {
      host.model.script(
        createDelegationScript(
          [createTaskCall("a", { agent: "writer" })],
          createToolScript(shell("touch rejected.txt")),
        ),
      );
      await host.prompt(await host.createSession(), "go");
      await host.answer(await waitUntil(async () => (await host.listPendingRequests())[0]), { allow: false });
      const { lastUser } = await waitForParentText(host, "<opun-task");
      expect(lastUser).toMatch(/state="failed".*\n.*reject/i);
      expect(extractTaskIds(lastUser).length).toBe(1);
    });

    test("in a headless run, a child's permission request is denied and the run ends", async () => {
      host.model.script(
        createDelegationScript(
          [createTaskCall("a", { agent: "writer" })],
          createToolScript(shell("touch headless.txt")),
        ),
      );
      expect((await host.run("go")).code).toBe(0);
      expect(getParentRequests(host).at(-1).transcript).toContain("<opun-task");
      expect(host.sandbox.exists("headless.txt")).toBe(false);
    });
  },
);
