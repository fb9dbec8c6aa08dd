// Runs the config's `isolation.setup` in a worktree.
import { once } from "node:events";
import type { Environment } from "../../base/environment";
import { summarizeFailures } from "../../base/failure-output";
import { findShell } from "../../base/process/executables";
import { getExitCode, spawnProcessTree } from "../../base/process/spawn";
import { truncateMiddle } from "../../base/text";
import { UserError } from "../../base/user-error";
import type { PathReplacer } from "../rewriting/path-replacer";
import { readSandboxPolicy } from "./sandbox-policy";
import { getWorktreeVariables } from "./worktree-variables";

const SETUP_TIMEOUT_MINUTES = 30;
const MAX_OUTPUT_CHARACTERS = 20_000;
/** A longer output is preceded by its error lines. */
const SHORT_OUTPUT_CHARACTERS = 500;

/** Runs the `isolation.setup` shell command in the worktree `root`. Throws a `UserError` if it fails or times out. */
export async function runSetupCommand(
  command: string,
  root: string,
  pathReplacer: PathReplacer,
  baseEnv: Environment,
  signal?: AbortSignal,
) {
  signal?.throwIfAborted();
  // Rewrite checkout paths: with the checkout's virtual environment active, `pip install` would modify it.
  const rewrittenEnv = { ...baseEnv, ...pathReplacer.replaceInVariables(baseEnv) };
  const env = { ...rewrittenEnv, ...getWorktreeVariables(root, rewrittenEnv) };
  const sandbox = readSandboxPolicy(root);
  const { child, terminate } = spawnProcessTree(findShell(env), ["-c", command], { cwd: root, env, sandbox });
  let output = "";
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding("utf8").on("data", (text) => {
      output = truncateMiddle(output + text, MAX_OUTPUT_CHARACTERS);
    });
  }
  child.stdin.end();
  const timeoutSignal = AbortSignal.timeout(SETUP_TIMEOUT_MINUTES * 60_000);
  try {
    await once(child, "exit", { signal: AbortSignal.any(signal ? [signal, timeoutSignal] : [timeoutSignal]) });
  } catch (error) {
    if (timeoutSignal.aborted)
      throw new UserError(`isolation.setup timed out after ${SETUP_TIMEOUT_MINUTES} minutes:\n${output}`);
    throw error;
  } finally {
    await terminate();
  }
  const exitCode = getExitCode(child);
  if (exitCode === 0) return;
  const errorLines = output.length > SHORT_OUTPUT_CHARACTERS ? `${summarizeFailures(output)}\n\nIts output:\n` : "";
  throw new UserError(`isolation.setup (${command}) exited with code ${exitCode}:\n${errorLines}${output.trim()}`);
}
