// Finds the git commands in shell text that discard working files. This prevents mistakes; it is not a sandbox.
import { getScriptWords, isCommandWrapper, isShell, parseShell, type SimpleCommand } from "../formats/shell/syntax";

const MAX_SHELL_DEPTH = 5;
const GIT_EXECUTABLE = /(^|[\\/])git(\.exe)?$/;
const OPTION_WITH_VALUE = /^(-C|-c|--git-dir|--work-tree|--namespace)$/;

/**
 * Returns the names of the git subcommands in the shell `text` that discard working files, such as `stash` or `reset`.
 * Also searches nested shells. Throws if `text` is nested too deeply to parse.
 */
export function findDestructiveGitCommands(text: string, depth = 0): string[] {
  if (depth > MAX_SHELL_DEPTH || !text.includes("git")) return [];
  const { commands, heredocs } = parseShell(text);
  const scripts = [
    ...commands.map((command) =>
      getScriptWords(command)
        .map((word) => word.text)
        .join(" "),
    ),
    ...heredocs
      .filter(({ commandWords }) => isShell(commandWords.findLast((word) => !word.text.startsWith("-"))?.text ?? ""))
      .map(({ start, end }) => text.slice(start, end)),
  ];
  return [
    ...commands.flatMap(findInSimpleCommand),
    ...scripts.flatMap((script) => findDestructiveGitCommands(script, depth + 1)),
  ];
}

function findInSimpleCommand(command: SimpleCommand): string[] {
  const words = command.words.map(({ text }) => text);
  const gitIndex = words.findIndex((word) => GIT_EXECUTABLE.test(word));
  const isGitCommand = gitIndex === 0 || (gitIndex > 0 && isCommandWrapper(words[0] ?? ""));
  return isGitCommand ? findInGitArguments(words.slice(gitIndex + 1)) : [];
}

function findInGitArguments(words: string[]): string[] {
  const subcommandIndex = words.findIndex(
    (word, index) => !word.startsWith("-") && !OPTION_WITH_VALUE.test(words[index - 1] ?? ""),
  );
  const [name = "", ...args] = words.slice(subcommandIndex);
  const hasArgument = (pattern: RegExp): boolean => args.some((arg) => pattern.test(arg));
  if (hasArgument(/^(--help|-h)$/)) return [];
  if (hasArgument(/^--autostash$/)) return ["stash"];
  return isDestructive(name, args, hasArgument) ? [name] : [];
}

function isDestructive(name: string, args: string[], hasArgument: (pattern: RegExp) => boolean): boolean {
  switch (name) {
    case "stash":
      return args[0] !== "list" && args[0] !== "show";
    case "reset":
      return hasArgument(/^--(hard|merge|keep)$/);
    case "clean":
      return !hasArgument(/^(--dry-run|-[a-z]*n[a-z]*)$/i);
    case "restore":
      return !hasArgument(/^(--staged|-S)$/) || hasArgument(/^(--worktree|-W)$/);
    case "checkout":
    case "switch":
      // Creating a branch at the current commit changes no files.
      return !(args.length === 2 && /^-[bc]$/.test(args[0] ?? ""));
    case "read-tree":
    case "checkout-index":
    case "rm":
      return hasArgument(/^(--force|-[a-z]*[uf][a-z]*)$/);
    case "merge":
    case "rebase":
    case "cherry-pick":
    case "revert":
    case "am":
      return hasArgument(/^--(abort|skip)$/);
    default:
      return false;
  }
}
