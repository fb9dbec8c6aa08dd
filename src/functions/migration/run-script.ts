// Runs a migration's script, and the checks of single files.
import { mkdirSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { quote } from "shlex";
import { toSingleLine } from "../../base/text";
import { getErrorMessage, getUserErrorCode } from "../../base/user-error";
import type { FunctionCommandOptions, FunctionContext } from "../step-function";
import { findMatches } from "./grep-files";
import type { MigrationWorktree } from "./migration-worktree";

const SCRIPT_TIMEOUT_MS = 60_000;
const SCRIPT_TIMEOUT_PER_FILE_MS = 5000;
const MAX_OUTPUT_LENGTH = 1500;

export interface ScriptInput {
  script: string;
  /** Matches the old code. A file that still matches is not done. */
  pattern?: string;
  /** A command that each file must pass, with the file as `$1`. */
  check?: string;
}

export interface FileSelection {
  files: string[];
  /** Why the other files were rejected, for the script's author. */
  reason: string;
}

/** Returns the path under which the run keeps its script. */
export function getScriptPath({ task }: FunctionContext): string {
  return join(task.job.state.run?.outputFolder ?? task.job.directory, "migration-script");
}

/**
 * Runs the script on each of `files` and returns the resulting tree, with the files that it has done: it succeeded,
 * changed the file, and left no match of `pattern`. The caller must restore the worktree's files.
 */
export async function runScript(
  context: FunctionContext,
  worktree: MigrationWorktree,
  { script, pattern }: ScriptInput,
  files: string[],
): Promise<FileSelection & { tree: string }> {
  const source = script.trimStart().replaceAll("\r\n", "\n");
  const interpreter = (/^#!(.+)/.exec(source)?.[1] ?? "sh")
    .trim()
    .replace(/^\S*\/env\s+(-S\s*)?/, "")
    .split(/\s+/);
  const codeOption = /^(node|bun|perl|ruby)/.test(basename(interpreter[0] ?? "")) ? "-e" : "-c";
  const agentCommand = [...interpreter, codeOption, source].map(quote).join(" ");
  const path = getScriptPath(context);
  mkdirSync(join(path, ".."), { recursive: true });
  writeFileSync(path, `${source}\n`);
  const before = await worktree.readFiles();
  const timeoutMs = SCRIPT_TIMEOUT_MS + SCRIPT_TIMEOUT_PER_FILE_MS * files.length;
  const passed = await runForEachFile(context, [...interpreter, path], files, { timeoutMs, agentCommand }).catch(
    (error): FileSelection => {
      // Agents can still edit the files.
      if (getUserErrorCode(error) !== "not-permitted") throw error;
      return { files: [], reason: getErrorMessage(error) };
    },
  );
  const { tree } = await worktree.readFiles();
  const changes = await worktree.listChanges(before.tree, tree);
  const [strayFile] = new Set(changes.keys()).difference(new Set(files));
  if (strayFile !== undefined) return { tree, files: [], reason: `It changed ${strayFile}, which it was not given.` };
  const changedFiles = passed.files.filter((file) => changes.has(file));
  if (changedFiles.length === 0) return { tree, files: [], reason: `It changed no file. ${passed.reason}`.trim() };
  try {
    const matches = pattern ? await findMatches(context, pattern, ["."]) : [];
    const leftovers = new Map(matches.map(({ file, line }) => [file, line]));
    const example = toSingleLine(leftovers.get(changedFiles[0] ?? "") ?? "", 200);
    return {
      tree,
      files: changedFiles.filter((file) => !leftovers.has(file)),
      reason: `It left the old code: ${example}`,
    };
  } catch (error) {
    // The pattern may be a model's.
    return { tree, files: [], reason: getErrorMessage(error) };
  }
}

/** Returns those of `files` that pass `check`. */
export async function checkFiles(
  context: FunctionContext,
  { check }: ScriptInput,
  files: string[],
): Promise<FileSelection> {
  if (!check || files.length === 0) return { files, reason: "" };
  const passed = await runForEachFile(context, ["sh", "-c", check, "sh"], files);
  return { ...passed, reason: `The check \`${check}\` failed. ${passed.reason}`.trim() };
}

/** One command runs the whole loop, so that a permission prompt is asked once. */
async function runForEachFile(
  context: FunctionContext,
  command: string[],
  files: string[],
  options: Pick<FunctionCommandOptions, "timeoutMs" | "agentCommand"> = {},
): Promise<FileSelection> {
  const toArgument = (file: string): string => (file.startsWith("-") ? `./${file}` : file);
  const loop = `while IFS= read -r file; do if ${command.map(quote).join(" ")} "$file" </dev/null >&2; then printf '%s\\n' "$file"; fi; done`;
  const stdin = files.flatMap((file) => (file.includes("\n") ? [] : `${toArgument(file)}\n`)).join("");
  // The script is outside the project, and may use its packages.
  const env = { NODE_PATH: join(context.directory, "node_modules") };
  const { stdout, stderr } = await context.runCommand(loop, { stdin, env, ...options });
  const passedArguments = new Set(stdout.split("\n"));
  return {
    files: files.filter((file) => passedArguments.has(toArgument(file))),
    reason: stderr.slice(0, MAX_OUTPUT_LENGTH),
  };
}
