import { CommanderError } from "commander";
import { getErrorMessage, getUserErrorCode, UserError } from "../base/user-error";
import { buildProgram } from "./program";
import { EXIT_CODES, InterruptedError, printJson, printStderr } from "./terminal/terminal";

const COMMANDS_WITH_VARIABLES = ["run", "refactor", "resume", "prompt"];

/** Runs the `opun` command line `args`. Errors are printed and set `process.exitCode`; they are not thrown. */
export async function main(args: string[]): Promise<void> {
  // A reader such as `head` may close the pipe early, which must not abort the job.
  for (const stream of [process.stdout, process.stderr]) {
    stream.on("error", (error: NodeJS.ErrnoException) => {
      if (error.code === "EPIPE") return;
      process.exitCode = EXIT_CODES.failed;
      if (stream === process.stdout) printStderr(`error: The output cannot be written: ${getErrorMessage(error)}`);
    });
  }
  try {
    const program = buildProgram();
    const itemCommand = program.commands.find((command) => command.name() === args[0]);
    if (args[0] === "complete") await (await import("./commands/completion")).printCompletions(program, args.slice(2));
    else if (args[0] === "detached") await (await import("./runs/detach")).runDetachedProcess();
    else if (itemCommand && isItemHelpRequest(args))
      await (await import("./commands/item-help")).printItemHelp(itemCommand, args[1] ?? "");
    else if (args.length === 0) program.outputHelp();
    else await program.parseAsync(withVersionAsVariable(args), { from: "user" });
  } catch (error) {
    process.exitCode = reportError(error);
    if (process.exitCode !== 0 && hasJsonFlag(args)) printJson({ error: toErrorJson(error) });
  }
}

/** Whether `args` are `run NAME … --help` or `prompt NAME … --help`. */
function isItemHelpRequest([command, name = "-", ...rest]: string[]): boolean {
  const firstMatch = rest.find((word) => ["--", "--help", "-h"].includes(word)) ?? "--";
  return (command === "run" || command === "prompt") && !name.startsWith("-") && firstMatch !== "--";
}

/**
 * Rewrites `--version VALUE` to `--version=VALUE` for commands that take variables. Commander matches the program's own
 * `--version` anywhere in the arguments, and would print the version instead of running `opun run release --version
 * 1.0`. It does not match `--version=1.0`.
 */
function withVersionAsVariable(args: string[]): string[] {
  const flagIndex = args.indexOf("--version");
  const precedingArgs = args.slice(0, Math.max(flagIndex, 0));
  if (precedingArgs.includes("--") || !precedingArgs.some((word) => COMMANDS_WITH_VARIABLES.includes(word)))
    return args;
  const nextArg = args[flagIndex + 1];
  const hasValue = nextArg !== undefined && !nextArg.startsWith("-");
  return [...precedingArgs, `--version=${hasValue ? nextArg : true}`, ...args.slice(flagIndex + (hasValue ? 2 : 1))];
}

/** Inspects the raw arguments, because the error may be that they could not be parsed. */
function hasJsonFlag(args: string[]): boolean {
  return args.slice(0, args.includes("--") ? args.indexOf("--") : undefined).includes("--json");
}

function toErrorJson(error: unknown): { code: string; message: string } {
  if (error instanceof CommanderError) return { code: "usage", message: error.message.replace(/^error: /, "") };
  if (error instanceof InterruptedError) return { code: "interrupted", message: "Interrupted." };
  return { code: getUserErrorCode(error) ?? "unexpected", message: getErrorMessage(error) };
}

/** Prints `error`, unless it needs no message, and returns the exit code for it. */
function reportError(error: unknown): number {
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : EXIT_CODES.usage;
  if (error instanceof InterruptedError) return EXIT_CODES.interrupted;
  const isExpected = error instanceof UserError || !process.env.OPUN_DEBUG;
  printStderr(`error: ${isExpected || !(error instanceof Error) ? getErrorMessage(error) : error.stack}`);
  return getUserErrorCode(error) === "usage" ? EXIT_CODES.usage : EXIT_CODES.failed;
}
