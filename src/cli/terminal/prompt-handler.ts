// Displays a running job's questions in the terminal, one at a time.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { Mutex } from "async-mutex";
import { stripControlCharacters, toSingleLine } from "../../base/text";
import type { PromptReply } from "../../hosts/host";
import { listApprovalOptions } from "../../operations/answer";
import type { PromptHandler } from "../../operations/launch/follow";
import { promptSelect, promptText } from "./prompts";
import { InterruptedError, printStderr } from "./terminal";

export interface PromptScreen {
  /** Suspends all other output while `prompt` runs. */
  runExclusive<T>(prompt: () => Promise<T>): Promise<T>;
  /** Called when the user cancels a prompt. A prompt reads Ctrl-C as a key press, so no SIGINT is delivered. */
  onInterrupt(): void;
}

const HEADINGS = { permission: "needs permission", question: "asks", approval: "needs approval", conversation: "says" };

/** Creates a `PromptHandler` that asks each question in the terminal, queuing concurrent questions. */
export function createTerminalPromptHandler(screen: PromptScreen): PromptHandler {
  const promptMutex = new Mutex();
  let hasCancelled = false;
  return (question, withdrawalSignal) =>
    new Promise((resolve, reject) => {
      // Cancelling a prompt stops the job. It must not be recorded as a rejection, so the question stays unanswered.
      const onPromptError = (error: unknown): void => {
        if (!(error instanceof InterruptedError)) reject(error);
        else if (!withdrawalSignal.aborted) {
          hasCancelled = true;
          screen.onInterrupt();
        }
      };
      void promptMutex.runExclusive(async () => {
        if (!hasCancelled && !withdrawalSignal.aborted)
          await screen.runExclusive(() => promptForReply(question, withdrawalSignal)).then(resolve, onPromptError);
      });
    });
}

async function promptForReply(
  { on, title, detail, canRevise }: Parameters<PromptHandler>[0],
  signal: AbortSignal,
): Promise<PromptReply> {
  printStderr(`\n${toSingleLine(title ?? "The work")} ${HEADINGS[on]}:\n${detail.replace(/^/gm, "  ")}`);
  const createPromptOptions = (message: string): Parameters<typeof promptSelect>[0] => ({
    message,
    signal,
    nonInteractiveError: "Answering requires an interactive terminal.",
  });
  if (on === "question") return { allow: true, text: await promptText(createPromptOptions("Your answer")) };
  if (on === "conversation")
    return {
      allow: true,
      text: await promptText({ ...createPromptOptions("Reply, or press Enter to go on"), optional: true }),
    };
  while (on === "approval") {
    const options = listApprovalOptions(canRevise);
    // The first choice decides nothing, so that a key pressed before the prompt appeared is harmless.
    const titles = ["Read it in a pager", ...options.map((option) => option.title)];
    const selectedTitle = await promptSelect(
      createPromptOptions("Approve?"),
      titles.map((value) => ({ value })),
    );
    const { allow, notePrompt } = options.find((option) => option.title === selectedTitle) ?? {};
    if (allow !== undefined) return { allow, text: notePrompt && (await promptText(createPromptOptions(notePrompt))) };
    await showInPager(detail, signal);
  }
  // "No" is first, so that a key pressed before the prompt appeared grants nothing.
  const answer = await promptSelect(createPromptOptions("Allow it?"), [
    { value: "no", label: "No" },
    { value: "yes", label: "Yes" },
    { value: "no…", label: "No, and say why" },
  ]);
  return {
    allow: answer === "yes",
    text: answer.endsWith("…") ? await promptText(createPromptOptions("Message")) : undefined,
  };
}

/** Shows `text` in the user's pager, or prints it again if that cannot start. */
async function showInPager(text: string, signal: AbortSignal): Promise<void> {
  const pager = spawn(process.env.PAGER || "less", { shell: true, stdio: ["pipe", process.stderr, "ignore"], signal });
  // The user may quit before the pager has read everything.
  pager.stdin.on("error", () => {}).end(stripControlCharacters(text));
  const [exitCode] = await once(pager, "exit").catch(() => [0]);
  if (exitCode !== 0) printStderr(text);
}
