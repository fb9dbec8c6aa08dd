// `opun completion`, and the hidden `opun complete` that its scripts call.
import { type Complete, ShellCompDirective, script } from "@bomb.sh/tab";
import tab from "@bomb.sh/tab/commander";
import type { Command } from "commander";
import { toSingleLine } from "../../base/text";
import type { ItemKind } from "../../formats/items/item";
import { findLibraryEntry, getEntriesByKind } from "../../library/library";
import { loadLibrary } from "../../library/load";
import { JobStore } from "../../store/job-store";
import { listRecentJobs } from "../arguments/select-job";
import { getCurrentDirectories, printStdout } from "../terminal/terminal";

const RECENT_JOB_COUNT = 20;
/** Shells expand completion candidates, so only words without special characters are offered. */
const SAFE_WORD_PATTERN = /^[\p{L}\p{N}_.][\p{L}\p{N}_.-]*$/u;

/** Implements `opun completion`: prints the completion script for `shell`. */
export function printCompletionScript(shell: string): void {
  script(shell, "opun", "opun");
  if (shell === "bash") printStdout("complete -o default -F __opun_complete opun");
}

/**
 * Prints the shell completion candidates for the partial command line `words`: commands, flags, item names, job ids and
 * variables.
 */
export async function printCompletions(program: Command, words: string[]): Promise<void> {
  const directories = getCurrentDirectories();
  const library = await loadLibrary(directories);
  const addCompletion = (complete: Complete, name: string, helpText: string): void => {
    if (SAFE_WORD_PATTERN.test(name)) complete(name, toSingleLine(helpText.replace(/[^\p{L}\p{N} .,-]/gu, " "), 60));
  };
  const createNameCompleter =
    (kind: ItemKind) =>
    (complete: Complete): void => {
      for (const { name, description } of getEntriesByKind(library, kind)) addCompletion(complete, name, description);
    };
  const store = await JobStore.open(directories.data);
  const handlers = new Map([
    ["workflow", createNameCompleter("workflow")],
    ["prompt", createNameCompleter("prompt")],
    ["subagent", createNameCompleter("subagent")],
    [
      "id",
      (complete: Complete): void => {
        for (const job of listRecentJobs(store, RECENT_JOB_COUNT))
          addCompletion(complete, job.id, `${job.state} ${job.title}`);
      },
    ],
  ]);
  const root = tab(program);
  for (const command of root.commands.values()) {
    for (const [name, argument] of command.arguments) argument.handler ??= handlers.get(name);
  }
  const [commandName = "", name = ""] = words;
  const kind = commandName === "run" ? "workflow" : commandName === "prompt" ? commandName : undefined;
  for (const variable of (kind && findLibraryEntry(library, kind, name)?.value.variables) || []) {
    addCompletion(
      (flag, helpText) => {
        root.commands.get(commandName)?.option(flag, helpText, (complete) => {
          for (const value of variable.enum ?? []) addCompletion(complete, value, "");
        });
      },
      variable.name,
      variable.description,
    );
  }
  // @bomb.sh/tab always disables file name completion. The shell should fall back to file names when there are no
  // candidates.
  Object.defineProperty(root, "directive", { get: () => ShellCompDirective.ShellCompDirectiveDefault, set() {} });
  root.parse(words);
}
