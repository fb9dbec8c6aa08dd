// Runs the built `opun` command under Node, in a sandbox.
import { join } from "node:path";
import { type HostProcess, launchProcess } from "./driver";
import { getBuiltPlugin, type Sandbox } from "./sandbox";
import { openTerminal, type Terminal } from "./terminal";

export interface OpunCli {
  /** Runs the command in a terminal, whose screen shows "exit N" when it ends. */
  inTerminal(...args: string[]): Terminal;
  /** The program and its first arguments. */
  command: string[];
  start(args: string[], stdin?: string): HostProcess;
  run(...args: string[]): HostProcess["ended"];
  /** Runs the command with --json, and returns its parsed stdout. */
  json(...args: string[]): Promise<ReturnType<typeof JSON.parse>>;
}

/** Returns runners for the built CLI in `sandbox`. Without `openCodePath`, the CLI finds no OpenCode binary. */
export function createOpunCli(sandbox: Sandbox, openCodePath?: string, env: Record<string, string> = {}): OpunCli {
  const variables = Object.entries({ ...(openCodePath && { OPUN_OPENCODE: openCodePath }), ...env });
  const envArguments = [
    ...variables.map(([name, value]) => `${name}=${value}`),
    "node",
    join(getBuiltPlugin(), "dist/cli.js"),
  ];
  const startCli = (args: string[], stdin = "") => launchProcess("env", [...envArguments, ...args], sandbox, stdin);
  const runCli = (...args: string[]) => startCli(args).ended;
  async function runJson(...args: string[]) {
    const { stdout, stderr } = await runCli(...args, "--json");
    if (!stdout) throw new Error(`opun ${args.join(" ")} printed nothing:\n${stderr}`);
    return JSON.parse(stdout);
  }
  const command = ["env", ...envArguments];
  const shellWrapper = ["sh", "-c", 'trap : INT; "$@"; echo "exit $?"', "sh"];
  return {
    command,
    start: startCli,
    run: runCli,
    json: runJson,
    inTerminal: (...args) => openTerminal(sandbox, [...shellWrapper, ...command, ...args]),
  };
}

/** Removes the built-in items from the output of `opun list --json`. */
export const excludeBuiltIns = (items) => items.filter(({ scope }) => scope !== "built-in");
