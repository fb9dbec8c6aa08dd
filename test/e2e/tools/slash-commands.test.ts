import { expect, test } from "bun:test";
import { callToolInSession, getChildRequests, isChildRequest, waitForParentText } from "../../support/delegation";
import { waitUntil } from "../../support/driver";
import { createToolCall } from "../../support/model";
import { describeEachHost } from "../../support/suite";

const LIBRARY = {
  ".opun/workflows/code-check.yaml": `name: code-check
command: review
description: Checks one file
variables:
  - {name: file, required: true, description: The file to check}
  - {name: depth, default: shallow, enum: [shallow, deep]}
agents:
  - id: look
    prompt: "brief:look at {{file}}, {{depth}}"
`,
  ".opun/workflows/gated.yaml":
    "name: gated\nagents:\n  - {id: gate, approve: Ship it?}\n  - {id: ship, prompt: 'brief:ship'}\n",
  ".opun/promptgarden/teach.md": "---\ndescription: Teaches a topic\ntags: [learning]\n---\nTeach me {{topic}}.\n",
};

describeEachHost("slash commands and the library", { homeFiles: LIBRARY }, (host) => {
  const scriptAnswers = () => host.model.script((request) => (isChildRequest(request) ? "step answer" : "noted"));
  const waitForMessage = (session, pattern) =>
    waitUntil(async () => (await host.messages(session)).find(({ text }) => pattern.test(text)));

  test.each([
    ["main.go", "main.go, shallow"],
    ['depth=DEEP "my file.go"', "my file.go, deep"],
    ["it's !`touch ran.txt` @README.md $1", "it's !`touch ran.txt` @README.md $1, shallow"],
  ])(
    "/review %s costs no parent call, and the model reads the report with the next message",
    async (text, expectedPrompt) => {
      scriptAnswers();
      const session = await host.createSession();
      await host.command(session, "review", text);
      await waitForMessage(session, /step answer/);
      await host.prompt(session, "And now?");
      expect(JSON.stringify(host.model.requests.at(-1).messages).match(/step answer|And now/g)).toEqual([
        "step answer",
        "And now",
      ]);
      expect(getChildRequests(host)[0].firstUser).toContain(`brief:look at ${expectedPrompt}`);
      expect(host.model.requests.map(isChildRequest)).toEqual([true, false]);
      expect(host.sandbox.exists("ran.txt")).toBe(false);
    },
  );

  test.if(host.version === 1)("`opencode run --command` prints the report, with no parent call", async () => {
    scriptAnswers();
    const { code, stdout } = await host.run("", { args: ["--command", "review", "main.go"] });
    expect([code, stdout]).toEqual([0, expect.stringMatching(/^code-check.*: completed.*step answer/s)]);
    expect(host.model.requests.map(isChildRequest)).toEqual([true]);
  });

  test("a report that is ready at once costs no model call", async () => {
    host.sandbox.write({ ".opencode/opun/workflows/instant.yaml": "steps: [{ text: at once }]\n" });
    scriptAnswers();
    const session = await host.createSession();
    await host.command(session, "opun", "run instant");
    await waitForMessage(session, /at once/);
    await host.prompt(session, "And now?");
    expect(host.model.requests).toHaveLength(1);
  });

  test("the model is told to ask for a missing variable", async () => {
    scriptAnswers();
    await host.command(await host.createSession(), "review", "depth=deep");
    expect((await waitForParentText(host, "Ask me")).lastUser).toMatch(/file: The file to check\n.*"depth":"deep"/);
    expect(getChildRequests(host)).toEqual([]);
  });

  test("a prompt's command sends the rendered prompt", async () => {
    scriptAnswers();
    await host.command(await host.createSession(), "teach", "how git's index works");
    expect((await waitForParentText(host, "Teach me")).lastUser).toBe("Teach me how git's index works.");
  });

  test("a workflow and a subagent added mid-session run by name", async () => {
    host.sandbox.write({
      ".opencode/opun/workflows/late.yaml":
        "name: late\nagents:\n  - {id: a, subagent: newcomer, prompt: 'brief:late'}\n",
      ".opencode/opun/subagents/newcomer.yaml":
        "name: newcomer\ndescription: New\nsystem_prompt: You are the newcomer.\n",
    });
    scriptAnswers();
    const session = await host.createSession();
    await host.command(session, "opun", "run late");
    await waitForMessage(session, /step answer/);
    expect(getChildRequests(host)[0].system).toContain("You are the newcomer.");
  });

  test("an approval is answered in chat", async () => {
    scriptAnswers();
    const session = await host.createSession();
    await host.command(session, "gated");
    const [id] = (await callToolInSession(host, session, createToolCall("background_output"))).match(/run_\w+/);
    expect(getChildRequests(host)).toEqual([]);
    scriptAnswers();
    await host.command(session, "opun", `approve ${id}`);
    await waitForMessage(session, /<opun-run.*state="completed"/);
  });

  test("the report of a workflow that the model waits for is shown, and costs no further call", async () => {
    const call = createToolCall("workflow_run", { name: "code-check", variables: { file: "a.go" }, sync: true });
    host.model.script((request) => (isChildRequest(request) ? "step answer" : request.step === 0 ? call : "noted"));
    const session = await host.createSession();
    await host.prompt(session, "Check it.");
    await waitForMessage(session, /^code-check.*: completed.*step answer/s);
    expect(host.model.requests.map(isChildRequest)).toEqual([false, true, false]);
    expect(host.model.requests.at(-1).messages.at(-1).text).toMatch(/step answer.*Do not repeat/s);
  });

  test("opun_library lists, searches, shows and renders", async () => {
    const session = await host.createSession();
    const queryLibrary = (args) => callToolInSession(host, session, createToolCall("opun_library", args));
    expect(await queryLibrary({})).toContain("workflow code-check: Checks one file");
    expect(await queryLibrary({ query: "tag:learning" })).toBe("prompt teach: Teaches a topic [learning]");
    expect(await queryLibrary({ name: "review" })).toContain('Variable depth (default "shallow", shallow | deep)');
    expect(await queryLibrary({ name: "teach", variables: { topic: "{{sets}}" } })).toStartWith("Teach me {{sets}}.");
  });
});
