// A scripted stand-in for the agents of /follow-up and /backlog. It answers a prompt with a shell command and a text, so
// that the fake host and the real hosts can both run it.
import { execSync } from "node:child_process";
import { quote } from "shlex";
import type { FakeHostScript } from "./fake-host";

export interface AgentReply {
  command?: string;
  text: string;
}

const toCommand = (commands: string[]) => commands.filter(Boolean).join(" && ") || undefined;
const createWriteCommand = (path: string, text: string) => `echo ${quote(text)} > ${quote(path)}`;
const listItems = (prompt: string) =>
  [...prompt.matchAll(/<item number="(\d+)"(?: kind="(\w+)")?>\n(.*?)\n<\/item>/gs)].map(([, number, kind, text]) => ({
    number: Number(number),
    kind,
    text,
  }));

/**
 * An item is fixed if it says "write TEXT to PATH", or if it is a log that says "TEXT is missing from PATH". A backlog
 * item says "add TEXT to PATH", and may go on with "after item N".
 */
export function getAgentReply(prompt: string): AgentReply {
  if (prompt.includes("These items are open on this branch")) return fixItems(prompt);
  const mergeCommand = /`(git merge [^`]+)`/.exec(prompt)?.[1];
  if (mergeCommand) {
    const keepBothSides = "git diff --name-only --diff-filter=U | xargs -r sed -i '/^[<=>]\\{7\\}/d'";
    return { command: `${mergeCommand}; ${keepBothSides}; git add -A`, text: "Merged." };
  }
  if (prompt.includes("A review of the latest commits on this branch"))
    return { command: "sed -i s/sloppy/careful/ src/*.txt", text: '{"answers":[]}' };
  if (prompt.includes("Review these follow-up commits")) {
    const addedLines = prompt.split("<patch>")[1].match(/^\+(?!\+).*/gm) ?? [];
    const isFaulty = addedLines.some((line) => line.includes("hopeless")) || addedLines.at(-1)?.includes("sloppy");
    return { text: JSON.stringify({ findings: isFaulty ? ["src/a.txt:1 is sloppy"] : [] }) };
  }
  if (prompt.includes("Plan each item of this backlog"))
    return { text: JSON.stringify({ plans: listItems(prompt).map(planItem) }) };
  const [, text, path] = /Append (\w+) to (\S+)/.exec(prompt) ?? [];
  if (prompt.includes("Your part:") && path)
    return {
      command: `grep -qsx ${text} ${path} || echo ${text} >> ${path}`,
      text: `<commit>Add ${text}</commit>Done.`,
    };
  return { text: '{"findings":[]}' };
}

function fixItems(prompt: string): AgentReply {
  const commands: string[] = [];
  const answers = listItems(prompt).map(({ number: item, kind, text }) => {
    const [, content, path] = [...text.matchAll(/write (\w+) to (\S+)/g)].at(-1) ?? [];
    const [, missingText, missingPath] = /(\w+) is missing from (\S+)/.exec(text) ?? [];
    if (missingPath ?? content) {
      commands.push(createWriteCommand(missingPath ?? path, missingText ?? content));
      return { item, outcome: "fixed", reply: `Wrote ${missingText ?? content}.` };
    }
    if (kind === "check")
      return { item, outcome: text.includes("ETIMEDOUT") ? "flaky" : "unrelated", reply: "Not this branch." };
    return {
      item,
      outcome: text.includes("Thanks") ? "no-request" : "declined",
      reply: "That belongs in another change.",
    };
  });
  return { command: toCommand(commands), text: JSON.stringify({ answers }) };
}

function planItem({ number: item, text: itemText }) {
  const [, text, path] = /add (\w+) to (\S+)/i.exec(itemText) ?? [];
  const dependency = /after item (\d+)/.exec(itemText)?.[1];
  const title = `Add ${text}`;
  return {
    ...{ item, title, summary: path ? `Adds ${text}.` : "It is done already.", small: false },
    depends_on: dependency ? [Number(dependency)] : [],
    questions: itemText.includes("?") ? [`Is ${text} spelt right? I assume so.`] : [],
    // A path that ends in "!" is one that the planner fails to predict.
    parts: path
      ? [{ title, brief: `Append ${text} to ${path.replace("!", "")}`, files: path.endsWith("!") ? [] : [path] }]
      : [],
  };
}

/** Runs `getAgentReply` on a fake host, at a cent for each turn. A later turn of a session repeats its first answer. */
export function createAgentScript(): FakeHostScript {
  const answersBySession = new Map<string, string>();
  return ({ session, text: prompt, spec, onProgress }) => {
    onProgress({ type: "usage", usage: { input: 1, output: 1, cost: 0.01 } });
    if (answersBySession.has(session)) return answersBySession.get(session);
    const { command, text } = getAgentReply(prompt);
    if (command) execSync(command, { cwd: spec.directory, env: { PATH: process.env.PATH }, stdio: "pipe" });
    answersBySession.set(session, text);
    return text;
  };
}
