// Helpers that drive a `SessionRunner` as the core does, and record its progress events.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import type { PermissionRule } from "../../src/formats/permissions/rules";
import type { PromptReply, SessionRunner, TurnProgress, TurnRequest } from "../../src/hosts/host";
import type { ModelAnswer, ModelScript } from "./model";

export const createPermissionRule = (
  action: string,
  resource: string,
  effect: PermissionRule["effect"],
): PermissionRule => ({
  action,
  resource,
  effect,
});
export const ALLOW_ALL = createPermissionRule("*", "*", "allow");

/**
 * Runs one turn in `session`, and returns its result and `getEvents(type)`, which lists its progress events of a type.
 * `answer` is the reply to every request that blocks on the user.
 */
export async function runTurn(
  runner: SessionRunner,
  session: string,
  { answer, ...turn }: Partial<TurnRequest> & Pick<TurnRequest, "model"> & { answer?: PromptReply },
) {
  const progress: TurnProgress[] = [];
  const result = await runner.run(session, {
    text: "Do the task.",
    files: [],
    signal: new AbortController().signal,
    guard: async () => undefined,
    onProgress(event) {
      progress.push(event);
      if (event.type === "blocked" && answer) void runner.reply(session, event.request, answer);
    },
    ...turn,
  });
  const getEvents = <T extends TurnProgress["type"]>(type: T) =>
    progress.filter((event): event is Extract<TurnProgress, { type: T }> => event.type === type);
  return { result, getEvents };
}

/**
 * Returns a script that responds with `answers` in order, then with "Done.". Requests without tools consume no answer.
 */
export function createSequenceScript(...answers: (ModelAnswer | string)[]): ModelScript {
  return ({ tools }) => (tools.length === 0 ? "Side call" : (answers.shift() ?? "Done."));
}

/** Returns the config of a stdio MCP server whose only tool, `word`, returns `word`. */
export function createWordServer(name: string, word: string) {
  const resolveSdkModule = (path: string) =>
    JSON.stringify(createRequire(import.meta.url).resolve(`@modelcontextprotocol/${path}`));
  const source = [
    `const server = new (require(${resolveSdkModule("server")}).McpServer)({ name: "words", version: "1" });`,
    `server.registerTool("word", { description: "A word" }, () => ({ content: [{ type: "text", text: process.env.WORD }] }));`,
    `server.connect(new (require(${resolveSdkModule("server/stdio")}).StdioServerTransport)());`,
  ];
  return { name, command: ["node", "-e", source.join(" ")], environment: { WORD: word } };
}

export function hasProcessExited(pid: string) {
  try {
    process.kill(Number(pid), 0);
    // An orphaned process stays a zombie if no init process reaps it.
    return process.platform === "linux" && / Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return true;
  }
}
