// Runs a program with some paths read-only and nothing else restricted: bubblewrap on Linux, `sandbox-exec` on macOS.
import { existsSync } from "node:fs";
import { spawnSync } from "cross-spawn";
import { isAtOrInside, isInside } from "../paths";
import { toSingleLine } from "../text";
import { findOnPath } from "./executables";

/** Lists real paths. The innermost entry that contains a file applies to it, and `writable` wins a tie. */
export interface SandboxPolicy {
  readOnly: string[];
  writable: string[];
}

/** `env` is the path of an `env` program that can block signals, if there is one. */
export type SandboxTool = { kind: "bubblewrap"; program: string; env?: string } | { kind: "seatbelt"; program: string };

/** Has either the `tool` that works on this system, or the `problem` with its fix. */
export interface SandboxSupport {
  tool?: SandboxTool;
  problem?: string;
}

interface PathRule {
  path: string;
  isWritable: boolean;
}

const PROBE_TIMEOUT_MS = 10_000;
/** Succeeds only if the sandboxed program starts and receives signals. */
const PROBE_COMMAND = ["/bin/sh", "-c", 'trap "exit 0" TERM; kill -TERM $$; exit 1'];
const PROBE_POLICY: SandboxPolicy = { readOnly: ["/usr"], writable: [] };
const GROUP_SIGNALS = "HUP,INT,QUIT,TERM,USR1,USR2";

let cachedSupport: SandboxSupport | undefined;

/** Returns whether a sandbox works on this system. Probes it on the first call. */
export function getSandboxSupport(): SandboxSupport {
  cachedSupport ??= detectSandboxSupport();
  return cachedSupport;
}

function detectSandboxSupport(): SandboxSupport {
  if (process.platform === "darwin") {
    const tool: SandboxTool = { kind: "seatbelt", program: "/usr/bin/sandbox-exec" };
    const error = probeSandboxTool(tool);
    return error ? { problem: `sandbox-exec failed (${error}). Start opun outside any other sandbox.` } : { tool };
  }
  if (process.platform !== "linux") return { problem: "This system has no sandbox. On Windows, use WSL 2." };
  const program = findOnPath("bwrap", process.env);
  if (!program) return { problem: "Install bubblewrap, for example with: sudo apt-get install bubblewrap" };
  const preferredTool: SandboxTool = { kind: "bubblewrap", program, env: "/usr/bin/env" };
  if (!probeSandboxTool(preferredTool)) return { tool: preferredTool };
  // BusyBox's `env` has no signal options.
  const tool: SandboxTool = { kind: "bubblewrap", program };
  const error = probeSandboxTool(tool);
  if (!error) return { tool };
  return {
    problem:
      `${program} failed (${error}). Allow it to create user namespaces: on Ubuntu with the AppArmor profile ` +
      "bwrap-userns-restrict, and in a container with its security options.",
  };
}

/** Returns the error message if `tool` cannot run a command. */
function probeSandboxTool(tool: SandboxTool): string | undefined {
  const [program = "", ...args] = [...buildSandboxPrefix(tool, PROBE_POLICY), ...PROBE_COMMAND];
  const { status, stderr, error } = spawnSync(program, args, { cwd: "/", encoding: "utf8", timeout: PROBE_TIMEOUT_MS });
  return status === 0 ? undefined : toSingleLine(error?.message || stderr.trim() || `exit code ${status}`);
}

/** Returns the arguments to put before a command to enforce `policy`. Empty without a policy or a working sandbox. */
export function getSandboxPrefix(policy: SandboxPolicy | undefined): string[] {
  const tool = policy && getSandboxSupport().tool;
  if (!tool) return [];
  // bubblewrap cannot mount a path that is missing or inaccessible.
  const listExisting = (paths: string[]): string[] => paths.filter((path) => existsSync(path));
  return buildSandboxPrefix(tool, { readOnly: listExisting(policy.readOnly), writable: listExisting(policy.writable) });
}

/** Returns the arguments that make `tool` run the command after them under `policy`. */
export function buildSandboxPrefix(tool: SandboxTool, policy: SandboxPolicy): string[] {
  const rules = listPathRules(policy);
  if (tool.kind === "seatbelt") {
    // The last matching rule applies. Paths are parameters, so they need no escaping.
    const profileRules = rules.map(
      ({ isWritable }, index) => `(${isWritable ? "allow" : "deny"} file-write* (subpath (param "PATH_${index}")))`,
    );
    const parameters = rules.flatMap(({ path }, index) => ["-D", `PATH_${index}=${path}`]);
    return [tool.program, "-p", ["(version 1)", "(allow default)", ...profileRules].join("\n"), ...parameters];
  }
  const mounts = rules.flatMap(({ path, isWritable }) => [isWritable ? "--dev-bind-try" : "--ro-bind-try", path, path]);
  const prefix = [tool.program, "--dev-bind", "/", "/", ...mounts, "--"];
  if (!tool.env) return prefix;
  // bubblewrap stays in the process group as the command's parent. If a signal to the group ended it, the command would
  // seem to have exited while it is still handling that signal.
  return [tool.env, `--block-signal=${GROUP_SIGNALS}`, ...prefix, tool.env, `--default-signal=${GROUP_SIGNALS}`];
}

/** Returns whether `policy` forbids writing to `realPath`. */
export function isReadOnlyPath(policy: SandboxPolicy, realPath: string): boolean {
  return listPathRules(policy).findLast(({ path }) => isAtOrInside(path, realPath))?.isWritable === false;
}

/**
 * Returns the rules of `policy`, outermost first. Omits those that change nothing, because renames and hard links
 * cannot cross a mount point.
 */
function listPathRules({ readOnly, writable }: SandboxPolicy): PathRule[] {
  const rules: PathRule[] = [];
  for (const path of [...new Set([...readOnly, ...writable])].sort((first, second) => first.length - second.length)) {
    const isWritable = writable.includes(path);
    const parentRule = rules.findLast((rule) => path.startsWith(rule.path) && isInside(rule.path, path));
    if (isWritable !== (parentRule?.isWritable ?? true)) rules.push({ path, isWritable });
  }
  return rules;
}
