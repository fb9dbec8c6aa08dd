// The host's shell hook does not identify a command's session, so the command text is matched to a child session's
// pending shell call.
import type { ShellCreateBefore } from "@opencode/plugin/promise/shell";
import { isAtOrInside } from "../../base/paths";
import { resolveSymlinks } from "../../base/symlinks";
import { ensureShellLauncher, getShellLauncherVariables } from "../shell-launcher";
import { getChildSessions } from "./process-state";

/**
 * If `command` belongs to a child session, mutates `env` to hold the environment of the parent's terminal and the task
 * marker.
 */
export function applyChildShellEnvironment({ command, cwd, env }: ShellCreateBefore): void {
  const calls = [...getChildSessions().values()].flatMap((child) =>
    [...(child.turn?.pendingShellCommands ?? [])]
      .filter(([, text]) => text === command)
      .map(([call]) => ({ call, child })),
  );
  const callsInDirectory = calls.filter(({ child }) => isAtOrInside(child.directory, cwd));
  const candidates = callsInDirectory.length > 0 ? callsInDirectory : calls;
  const [match] = candidates;
  if (!match) return;
  const { turn, env: inheritedEnv } = match.child;
  turn?.pendingShellCommands.delete(match.call);
  if (inheritedEnv) {
    for (const name of Object.keys(env)) delete env[name];
    Object.assign(env, inheritedEnv);
  }
  Object.assign(env, turn?.turn.processes?.getExtraEnvironment(inheritedEnv ?? { ...process.env, ...env }));
  // A command that could belong to either of two tasks gets no marker, since the end of one task must not terminate the
  // other's command.
  if (candidates.some(({ child }) => child !== match.child))
    for (const { child } of candidates) child.turn?.ambiguousCommands.add(command);
  if (!turn?.ambiguousCommands.has(command)) Object.assign(env, turn?.turn.processes?.createMarkerEnvironment());
}

/**
 * If an isolated task works in `instanceDirectory`, whose plugin instance received `creation`, mutates `creation` to run
 * in that task's sandbox. The directory identifies the worktree even if several sessions run the same command text.
 */
export function applyChildShellSandbox(creation: ShellCreateBefore, instanceDirectory: string): void {
  for (const { directory, turn, project } of getChildSessions().values()) {
    const sandbox = turn?.turn.processes?.sandbox;
    if (!sandbox || resolveSymlinks(directory) !== resolveSymlinks(instanceDirectory)) continue;
    creation.shell = ensureShellLauncher(project.directories.data, creation.shell);
    Object.assign(creation.env, getShellLauncherVariables(sandbox));
    return;
  }
}
