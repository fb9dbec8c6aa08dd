// Background tasks and their file edits follow an undo, a redo or a fork of the conversation.
import { expect, test } from "bun:test";
import {
  countOccurrences,
  createGate,
  createHostToolCalls,
  createTaskCall,
  extractTaskIds,
  getChildRequests,
  getParentRequests,
  isChildRequest,
  waitForSessionIdle,
} from "../support/delegation";
import { waitUntil } from "../support/driver";
import { combineToolCalls, createToolCall, NO_RESPONSE } from "../support/model";
import { describeEachHost } from "../support/suite";

describeEachHost("a conversation's history", { config: { snapshot: true } }, (host) => {
  const isVersion1 = host.version === 1;
  const postToSession = (session, route, body = {}) =>
    host.api("POST", `${isVersion1 ? "" : "/api"}/session/${session}/${route}`, body);
  const redoMessages = (session) =>
    isVersion1 ? postToSession(session, "unrevert") : host.api("DELETE", `/api/session/${session}/revert`);

  async function undoMessage(session: string, text: string) {
    const messages = isVersion1
      ? (await host.api("GET", `/session/${session}/message`)).map(({ info, parts }) => ({
          ...info,
          text: parts[0]?.text,
        }))
      : (await host.api("GET", `/api/session/${session}/message`)).data;
    await postToSession(session, isVersion1 ? "revert" : "revert/stage", {
      messageID: messages.find((message) => message.text === text).id,
    });
  }

  async function forkSession(session: string): Promise<string> {
    const response = await postToSession(session, "fork");
    return isVersion1 ? response.id : response.data.id;
  }

  /** Scripts the parent to start a task on the message "start NAME", and to list the tasks on "list". */
  function scriptModel(answerChild, args = {}) {
    host.model.script((request) => {
      if (isChildRequest(request)) return answerChild(request);
      const [, verb, name] = /^(start|list) ?(\w*)/m.exec(request.lastUser) ?? [];
      if (!verb || request.newResults.length > 0) return "noted";
      return verb === "start" ? createTaskCall(name, args) : createToolCall("background_output");
    });
  }

  const waitForParentRequest = (session: string, text: string) =>
    waitUntil(() =>
      getParentRequests(host).find((request) => request.session === session && request.transcript.includes(text)),
    );

  test("an undo cancels only the undone message's tasks, and sends no notification for them", async () => {
    const childGate = createGate();
    scriptModel(({ firstUser }) =>
      firstUser.includes("early") ? childGate.opened.then(() => "early result") : NO_RESPONSE,
    );
    const session = await host.createSession();
    await host.prompt(session, "start early");
    await host.prompt(session, "start late");
    await waitUntil(() => getChildRequests(host).length === 2);
    await undoMessage(session, "start late");
    await waitUntil(() => getChildRequests(host, "late")[0].closed);
    await host.prompt(session, "something else");
    childGate.open();
    expect((await waitForParentRequest(session, "early result")).transcript).not.toMatch(/\blate\b/);
  });

  test("after a redo, the conversation is notified that its task was cancelled", async () => {
    scriptModel(() => NO_RESPONSE);
    const session = await host.createSession();
    await host.prompt(session, "start one");
    await waitUntil(() => getChildRequests(host).length);
    await undoMessage(session, "start one");
    await waitUntil(() => getChildRequests(host)[0].closed);
    await redoMessages(session);
    expect((await waitForParentRequest(session, "The user undid")).transcript).toContain('state="cancelled"');
  });

  test("a result delivered after the undone message is redelivered once", async () => {
    const childGate = createGate();
    scriptModel(() => childGate.opened.then(() => "the result"));
    const session = await host.createSession();
    await host.prompt(session, "start one");
    await host.prompt(session, "meanwhile");
    childGate.open();
    await waitForParentRequest(session, "the result");
    await waitForSessionIdle(host, session);
    await undoMessage(session, "meanwhile");
    await host.prompt(session, "instead");
    await waitUntil(() =>
      getParentRequests(host).find(({ transcript }) => /instead/.test(transcript) && /the result/.test(transcript)),
    );
    await waitForSessionIdle(host, session);
    await host.prompt(session, "and then");
    const { transcript } = getParentRequests(host).at(-1);
    expect([countOccurrences(transcript, "the result"), countOccurrences(transcript, "meanwhile")]).toEqual([1, 0]);
  });

  test.each([false, true])(
    "an undo reverts a task's edits, and a redo restores them (isolate: %p)",
    async (isolate) => {
      const childGate = createGate();
      const { write } = createHostToolCalls(host);
      const [createdFile, sharedFile] = [`made-${isolate}.txt`, `shared-${isolate}.txt`];
      const writeCalls = combineToolCalls(
        write(createdFile, "x"),
        ...(isolate ? [] : [write(sharedFile, "the task's")]),
      );
      scriptModel(({ step }) => (step === 0 ? childGate.opened.then(() => writeCalls) : "wrote it"), {
        agent: "document-writer",
        isolate,
      });
      const session = await host.createSession();
      await host.prompt(session, "start one");
      childGate.open();
      await waitForParentRequest(session, "wrote it");
      await waitForSessionIdle(host, session);
      host.sandbox.write({ [sharedFile]: "the user's" });
      await undoMessage(session, "start one");
      await waitUntil(() => !host.sandbox.exists(createdFile));
      expect(host.sandbox.read(sharedFile)).toBe("the user's");
      await redoMessages(session);
      await waitUntil(() => host.sandbox.exists(createdFile));
    },
  );

  test("a fork lists its inherited tasks, and gets each result once", async () => {
    const childGate = createGate();
    scriptModel(() => childGate.opened.then(() => "the result"));
    const session = await host.createSession();
    await host.prompt(session, "start one");
    const [id] = extractTaskIds(getParentRequests(host).at(-1).transcript);
    const [activeFork, idleFork] = [await forkSession(session), await forkSession(session)];
    await host.prompt(activeFork, "list");
    expect(getParentRequests(host).at(-1).newResults[0].text).toContain(id);
    childGate.open();
    for (const targetSession of [session, activeFork])
      await waitForParentRequest(targetSession, "the result").then(() => waitForSessionIdle(host, targetSession));
    for (const targetSession of [idleFork, await forkSession(session), activeFork]) {
      await host.prompt(targetSession, "well?");
      expect(countOccurrences(getParentRequests(host).at(-1).transcript, "the result")).toBe(1);
    }
  });

  test.if(isVersion1)("stopping an idle session cancels its tasks; a turn that fails does not", async () => {
    scriptModel(() => NO_RESPONSE);
    const session = await host.createSession();
    await host.prompt(session, "start one");
    const [childRequest] = await waitUntil(() => getChildRequests(host).length && getChildRequests(host));
    host.model.script(() => ({ error: { status: 400, message: "No" } }));
    await host.prompt(session, "fail");
    scriptModel(() => NO_RESPONSE);
    await host.prompt(session, "list");
    expect(getParentRequests(host).at(-1).newResults[0].text).toContain("running");
    await host.command(session, "opun", "status");
    await waitForSessionIdle(host, session);
    expect(childRequest.closed).toBe(false);
    await host.interrupt(session);
    await waitUntil(() => childRequest.closed);
    await host.prompt(session, "what now");
    await waitForParentRequest(session, "The user interrupted");
  });

  test.if(!isVersion1)(
    "a new library file is registered as a command immediately, and unregistered when deleted",
    async () => {
      const isListed = async () => (await host.api("GET", "/api/command")).data.some(({ name }) => name === "greet");
      const file = `${host.sandbox.home}/.opun/workflows/greet.yaml`;
      host.sandbox.write({ [file]: "name: greet\nsteps:\n  - id: a\n    run: echo hello > greeting.txt\n" });
      await waitUntil(isListed);
      scriptModel(() => "");
      await host.command(await host.createSession(), "greet");
      await waitUntil(() => host.sandbox.exists("greeting.txt"));
      await Bun.file(file).delete();
      await waitUntil(async () => !(await isListed()));
    },
  );
});
