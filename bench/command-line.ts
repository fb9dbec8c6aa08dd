import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { getBuiltPlugin, type Sandbox } from "../test/support/sandbox";

export const getCliScriptPath = (): string => join(getBuiltPlugin(), "dist/cli.js");

/** Runs Node with `args` in `sandbox`, and returns its stdout followed by its stderr. Rejects if it fails. */
export async function runNode(sandbox: Sandbox, ...args: string[]): Promise<string> {
  const options = { cwd: sandbox.project, env: sandbox.env, maxBuffer: Infinity, timeout: 120_000 };
  const { stdout, stderr } = await promisify(execFile)("node", args, options);
  return stdout + stderr;
}
