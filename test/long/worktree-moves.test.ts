// Background tasks share a worktree pool, so a continued task may find its previous worktree assigned to another task.
import { expect, test } from "bun:test";
import { existsSync } from "node:fs";
import {
  callToolInSession,
  createGate,
  createHostToolCalls,
  createTaskCall,
  extractTaskIds,
  getBriefName,
  getChildRequests,
} from "../support/delegation";
import { waitUntil } from "../support/driver";
import { createToolCall } from "../support/model";
import { describeEachHost } from "../support/suite";

const getPromptedWorktree = ({ firstUser }) => firstUser.match(/<worktree>, is (\S+)\./)[1];

describeEachHost("a background task's worktree", {}, (host) => {
  const tools = createHostToolCalls(host);
  const createWriterTask = (name, sync = true) => createTaskCall(name, { agent: "general", isolate: true, sync });
  const createContinueCall = (result) =>
    createToolCall("background_task", { session_id: extractTaskIds(result)[0], prompt: "Go on.", sync: true });
  const createReplySequence =
    (...replies) =>
    () =>
      replies.shift() ?? "Done.";
  const expectAppendedOnly = (requests) => {
    for (const [index, request] of requests.slice(1).entries()) {
      const previousRequest = requests[index];
      expect(request.system).toBe(previousRequest.system);
      expect(request.messages.slice(0, previousRequest.messages.length)).toEqual(previousRequest.messages);
    }
  };

  test("is reused by the next task, and by the first task when it is continued", async () => {
    const session = await host.createSession();
    const firstResult = await callToolInSession(
      host,
      session,
      createWriterTask("a"),
      createReplySequence(tools.write("a1.txt", "1")),
    );
    await callToolInSession(host, session, createWriterTask("b"), createReplySequence(tools.write("b1.txt", "1")));
    expect(
      await callToolInSession(
        host,
        session,
        createContinueCall(firstResult),
        createReplySequence(tools.write("a2.txt", "2")),
      ),
    ).toContain("Merged: a2.txt");
    expect(new Set(getChildRequests(host).map(getPromptedWorktree)).size).toBe(1);
    expect(getChildRequests(host, "a").at(-1).transcript).not.toContain("has moved");
    expectAppendedOnly(getChildRequests(host, "a"));
  });

  test("changes if the previous worktree was reassigned, and access to that one is denied", async () => {
    const session = await host.createSession();
    const firstResult = await callToolInSession(
      host,
      session,
      createWriterTask("c"),
      createReplySequence(tools.write("c1.txt", "1")),
    );
    const previousWorktree = getPromptedWorktree(getChildRequests(host, "c")[0]);
    const finishGate = createGate();
    const getNextReply = createReplySequence(
      tools.write(`${previousWorktree}/stray.txt`, "x"),
      tools.shell(`cd ${previousWorktree} && touch stray.txt`),
      tools.read(`${previousWorktree}/c1.txt`),
      tools.shell("cat c1.txt > c2.txt; pwd"),
    );
    const answerChild = (request) =>
      getBriefName(request) === "d" ? finishGate.opened.then(() => "Done.") : getNextReply();
    await callToolInSession(host, session, createWriterTask("d", false), answerChild);
    expect(getPromptedWorktree(await waitUntil(() => getChildRequests(host, "d")[0]))).toBe(previousWorktree);

    expect(await callToolInSession(host, session, createContinueCall(firstResult), answerChild)).toContain(
      'state="completed"',
    );
    const requests = getChildRequests(host, "c");
    const [writeResult, shellResult, readResult, currentWorktree] = requests
      .at(-1)
      .toolResults.slice(-4)
      .map(({ text }) => text.trim());
    expect(currentWorktree).not.toContain(previousWorktree);
    expect(requests.at(-1).transcript).toContain(`<worktree> is now ${currentWorktree}.`);
    for (const denial of [writeResult, shellResult, readResult])
      expect(denial).toContain(`Its files are now in ${currentWorktree}.`);
    expect([host.sandbox.read("c2.txt"), existsSync(`${previousWorktree}/stray.txt`)]).toEqual(["1", false]);
    expectAppendedOnly(requests);
    finishGate.open();
  });
});
