import { split } from "shlex";
import type { OperationResult } from "../../app/operation";
import { toSingleLine } from "../../base/text";
import { UserError } from "../../base/user-error";
import { detectTestCommand } from "../../checks/detection/test-command";
import { resolveAppDirectories } from "../../config/directories";
import type { Tool } from "../../formats/items/tool";
import { prepareCommand } from "../../formats/shell/command";
import { parseShell } from "../../formats/shell/syntax";
import { compileTemplate } from "../../formats/templates/template";
import { getValueAtPath, toText } from "../../formats/value";
import { authorizeAccess } from "../permissions/authorize";
import { runCommand } from "../shell";
import { RUN_TESTS_TOOL } from "./built-ins";
import { getToolPresets } from "./catalog";
import { MAX_TOOL_OUTPUT_LENGTH, type UserToolContext } from "./context";

const DEFAULT_TIMEOUT_SECONDS = 120;
/** These commands exit with code 1 when they find no match. */
const SEARCH_COMMAND_PATTERN = /^(\S*\/)?(rg|[ef]?grep|ag|ack|pgrep|git grep)( |$)/;

/**
 * Renders a user's `command` or `script` tool with the argument `values`, checks the shell permission, runs it and
 * returns its output. Throws a `UserError` if the command fails.
 */
export async function runCommandTool(
  tool: Extract<Tool, { type: "command" | "script" }>,
  values: Record<string, unknown>,
  { access, directory, env, sandbox, signal }: UserToolContext,
): Promise<OperationResult> {
  const isScript = tool.type === "script";
  const template = compileTemplate(
    isScript ? tool.script : tool === RUN_TESTS_TOOL ? requireTestCommand(directory) : tool.command,
  );
  const args = toArgumentList(values.args);
  const templateValues = { ...getToolPresets(tool), config: tool.config, context: tool.context, ...values, args };
  const isReferenced = (name: string): boolean => template.names.some((reference) => reference.name === name);
  const declaredArguments = tool.arguments.filter(({ name }) => name !== "args");
  // A script receives each declared argument at a fixed position. A command has those appended that its template does
  // not reference.
  const positionalArguments = isScript
    ? [...declaredArguments.map(({ name }) => toText(values[name])), ...args]
    : [
        ...declaredArguments.flatMap(({ name }) => (isReferenced(name) ? [] : (values[name] ?? []))).map(toText),
        ...(isReferenced("args") ? [] : args),
      ];

  const command = prepareCommand(
    template,
    { lookup: (path) => getValueAtPath(templateValues, path), env },
    isScript ? [] : positionalArguments,
  );
  await authorizeAccess(access, { shell: command, cwd: directory });
  const { ended, exitCode, output, failure } = await runCommand(command, {
    cwd: directory,
    env: { ...env, OPUN_CONFIG: JSON.stringify(tool.config), OPUN_CONTEXT: JSON.stringify(tool.context) },
    args: isScript ? positionalArguments : [],
    timeoutMs: (tool.timeout ?? DEFAULT_TIMEOUT_SECONDS) * 1000,
    maxOutputLength: MAX_TOOL_OUTPUT_LENGTH,
    sandbox,
    signal,
  });
  const title = isScript ? tool.name : toSingleLine(command.masked);
  if (!failure) return { title, text: output || "(no output)" };
  if (ended === "exit" && exitCode === 1 && !output && isSearchCommand(command.source))
    return { title, text: "No matches." };
  throw new UserError(`${tool.id} ${failure}.\n${output}`.trimEnd());
}

/** A string is split by shell quoting rules, with no expansion. */
function toArgumentList(args: unknown): string[] {
  if (Array.isArray(args)) return args.map(toText);
  try {
    return split(toText(args));
  } catch {
    throw new UserError("args has an unclosed quote. Give it as a list, with one argument per item.");
  }
}

function isSearchCommand(source: string): boolean {
  return parseShell(source).commands.some(({ words }) =>
    SEARCH_COMMAND_PATTERN.test(words.map(({ text }) => text).join(" ")),
  );
}

/**
 * Returns the test command for `directory`, in a form to which arguments can be appended. Throws a `UserError` if none
 * is detected.
 */
function requireTestCommand(directory: string): string {
  const command = detectTestCommand(resolveAppDirectories(directory, {}));
  // npm treats appended arguments as its own unless they follow `--`.
  if (command) return command === "npm test" ? "npm test --" : command;
  throw new UserError("Cannot detect this project's test command. Add a tool with the id run-tests and a command.");
}
