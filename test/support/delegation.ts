// Model scripts in which a parent session delegates. A child's prompt contains "brief:NAME", which distinguishes its
// requests from its parent's.
import { waitUntil } from "./driver";
import type { TestHost } from "./harness";
import { combineToolCalls, createToolCall, type ModelAnswer, type ModelRequest, type ModelScript } from "./model";

export const isChildRequest = (request: ModelRequest) => request.firstUser.includes("brief:");
/** Returns the NAME of "brief:NAME" in the request's first user message, or "". */
export const getBriefName = (request: ModelRequest) => request.firstUser.match(/brief:(\S*)/)?.[1] ?? "";
export const extractTaskIds = (text: string) => [...new Set(text.match(/\bbg_[0-9a-z]{8}\b/g))];
export const getParentRequests = (host: TestHost) => host.model.requests.filter((request) => !isChildRequest(request));
export const getChildRequests = (host: TestHost, name?: string) =>
  host.model.requests.filter(
    (request) => isChildRequest(request) && (name === undefined || getBriefName(request) === name),
  );

/** Returns a model answer that calls `background_task` with the prompt "brief:`name`". */
export function createTaskCall(name: string, args: object = {}) {
  return createToolCall("background_task", { description: name, prompt: `brief:${name}`, agent: "explore", ...args });
}

/**
 * Returns builders of read, write, edit and shell tool calls, whose names and arguments depend on the host's `version`.
 */
export function createHostToolCalls({ version }: Pick<TestHost, "version">) {
  const toPathArgument = (path: string) => (version === 1 ? { filePath: path } : { path });
  return {
    read: (path: string) => createToolCall("read", toPathArgument(path)),
    write: (path: string, content: string) => createToolCall("write", { ...toPathArgument(path), content }),
    edit: (path: string, oldString: string, newString: string) =>
      createToolCall("edit", { ...toPathArgument(path), oldString, newString }),
    shell: (command: string) =>
      version === 1 ? createToolCall("bash", { command, description: "Run" }) : createToolCall("shell", { command }),
  };
}

/**
 * Returns a script in which the parent makes `firstCalls` in its first reply and then replies with text. `childScript`
 * answers child requests.
 */
export function createDelegationScript(firstCalls: (ModelAnswer & { tools })[], childScript: ModelScript): ModelScript {
  return (request) =>
    isChildRequest(request) ? childScript(request) : request.step === 0 ? combineToolCalls(...firstCalls) : "noted";
}

/** Runs one synchronous task from a new session, and returns the tool result that the parent receives. */
export async function runSyncTask(host: TestHost, childScript: ModelScript, args: object = {}, options = {}) {
  host.model.script(createDelegationScript([createTaskCall("one", { sync: true, ...args })], childScript));
  await host.prompt(await host.createSession(), "go", options);
  return getParentRequests(host).at(-1).toolResults[0].text;
}

/** Makes the parent model call the tool in `answer` in an existing `session`, and returns the tool's result. */
export async function callToolInSession(
  host: TestHost,
  session: string,
  answer: ModelAnswer,
  childScript: ModelScript = () => "child answer",
) {
  let hasCalledTool = false;
  host.model.script((request) => {
    if (isChildRequest(request)) return childScript(request);
    if (hasCalledTool) return "noted";
    hasCalledTool = true;
    return answer;
  });
  await host.prompt(session, "next");
  return getParentRequests(host).at(-1).toolResults.at(-1).text;
}

/** Waits for a parent request whose transcript contains `text`, and returns that request. */
export function waitForParentText(host: TestHost, text: string) {
  return waitUntil(() => getParentRequests(host).find((request) => request.transcript.includes(text)));
}

/** Waits until a parent request contains at least `resultCount` tool results. */
export function waitForParentToolResults(host: TestHost, resultCount: number) {
  return waitUntil(() => getParentRequests(host).some(({ toolResults }) => toolResults.length >= resultCount));
}

export function waitForSessionIdle(host: TestHost, session: string) {
  return waitUntil(async () => !(await host.isBusy(session)));
}

/** Returns a promise, `opened`, and the function `open` that resolves it. */
export function createGate() {
  const { promise, resolve } = Promise.withResolvers<void>();
  return { opened: promise, open: resolve };
}

export const countOccurrences = (text: string, substring: string) => text.split(substring).length - 1;
