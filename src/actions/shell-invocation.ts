// Passes a command's source, values and arguments to its shell or interpreter.
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, join, sep } from "node:path";
import { quote } from "shlex";
import type { Environment } from "../base/environment";
import { findOnPath, findShell } from "../base/process/executables";
import type { PreparedCommand } from "../formats/shell/command";
import { isShell } from "../formats/shell/syntax";

const IS_WINDOWS = process.platform === "win32";
/**
 * Operating systems limit a process's arguments and environment (Linux to 128 KiB per string). Larger input is passed
 * in files.
 */
const MAX_INLINE_BYTES = 100_000;

export type ShellScript = Pick<PreparedCommand, "source" | "values" | "interpreter">;

export interface ShellInvocation {
  /** The program, then its arguments. */
  argv: string[];
  env: Environment;
  /** Never rejects. */
  removeTemporaryFiles(): Promise<void>;
}

/**
 * Returns the argument vector and environment that run a script with its `values` and `args`. Uses temporary files for
 * a non-shell interpreter, for large input, and on Windows.
 */
export async function buildShellInvocation(
  { source, values, interpreter }: ShellScript,
  { env, args, hasInput }: { env: Environment; args: string[]; hasInput: boolean },
): Promise<ShellInvocation> {
  const program = interpreter ? resolveInterpreter(interpreter, env) : [findShell(env)];
  if (interpreter && !interpreter.some(isShell)) {
    return buildFileInvocation(env, async (writeTemporaryFile) => [
      ...program,
      await writeTemporaryFile("script", source),
      ...args,
    ]);
  }
  // Tools such as rg search stdin if it is a pipe, even an empty one.
  const prelude = hasInput ? "" : "exec </dev/null; ";
  const inlineSource = prelude + buildVariableCheck(values) + source;
  const byteCount = Buffer.byteLength([inlineSource, ...Object.entries(values).flat()].join("="));
  // Git for Windows' bash parses its command line by its own rules, which alter backslashes and expand wildcards.
  if (!IS_WINDOWS && byteCount <= MAX_INLINE_BYTES) {
    return {
      argv: [...program, "-c", inlineSource, "opun", ...args],
      env: { ...env, ...values },
      removeTemporaryFiles: async () => {},
    };
  }
  return buildFileInvocation(env, async (writeTemporaryFile) => {
    const assignments = Object.entries(values).map(([name, value]) => `${name}=${quoteShellValue(value)}\n`);
    const valuesFile = await writeTemporaryFile(
      "values",
      `${assignments.join("")}set -- ${args.map(quoteShellValue).join(" ")}\n`,
    );
    return [...program, await writeTemporaryFile("script", `${prelude}. ${quote(valuesFile)} || exit 125; ${source}`)];
  });
}

/**
 * Returns shell code that exits if any of `values` is unset. If a shell wrapper dropped a value, `rm -rf ./{{dir}}/*`
 * would otherwise run with an empty string.
 */
function buildVariableCheck(values: ShellScript["values"]): string {
  const references = Object.keys(values).map((name) => `"\${${name}?}"`);
  return references.length > 0 ? `: ${references.join(" ")}; ` : "";
}

/** Git for Windows' bash strips carriage returns from a script, so they are escaped. */
function quoteShellValue(value: string): string {
  return IS_WINDOWS ? value.split("\r").map(quote).join("$'\\r'") : quote(value);
}

async function buildFileInvocation(
  env: Environment,
  buildArgv: (writeTemporaryFile: (name: string, text: string) => Promise<string>) => Promise<string[]>,
): Promise<ShellInvocation> {
  const temporaryDirectory = await mkdtemp(join(tmpdir(), "opun-"));
  // Windows may still lock a file of a killed shell, and a failed clean-up must not change the outcome.
  const remove = (): Promise<void> =>
    rm(temporaryDirectory, { recursive: true, force: true, maxRetries: 3 }).catch(() => {});
  async function writeTemporaryFile(name: string, text: string): Promise<string> {
    await writeFile(join(temporaryDirectory, name), text);
    return join(temporaryDirectory, name).replaceAll(sep, "/");
  }
  try {
    return { argv: await buildArgv(writeTemporaryFile), env, removeTemporaryFiles: remove };
  } catch (error) {
    await remove();
    throw error;
  }
}

/**
 * Resolves a shebang such as `#!/bin/bash` or `#!/usr/bin/env python3` on systems where the program is at another path.
 */
function resolveInterpreter([program = "", ...interpreterArguments]: string[], env: Environment): string[] {
  const name = basename(program);
  if (name === "env" && interpreterArguments[0] === "-S") return resolveInterpreter(interpreterArguments.slice(1), env);
  if (!IS_WINDOWS) return [(isShell(program) && findOnPath(name, env)) || program, ...interpreterArguments];
  if (name === "env" && interpreterArguments[0]) return resolveInterpreter(interpreterArguments, env);
  // The `bash` on Windows' PATH is usually WSL's.
  if (/^(ba|da)?sh(\.exe)?$/i.test(name)) return [findShell(env), ...interpreterArguments];
  return [program.startsWith("/") ? name : program, ...interpreterArguments];
}
