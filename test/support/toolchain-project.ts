import { expect } from "bun:test";
import { execFileSync, spawnSync } from "node:child_process";
import { releaseUnusedWorktrees } from "../../src/changes/maintenance";
import { Worktrees } from "../../src/changes/worktrees";
import { snapshotDirectory } from "./worktree-pool";

export const canRunCommand = (command) => spawnSync("sh", ["-c", command], { stdio: "ignore" }).status === 0;

/** Writes to every file that it can reach, also through symlinks to the project, and then deletes them. */
const DESTRUCTIVE_SCRIPT = `
  git stash -qu; git branch -qD main; git config user.name wrecked; git gc -q --prune=now
  git submodule -q foreach 'git reset -q --hard; git clean -qfdx; git branch -qD main; git config user.name wrecked'
  find . -type f -exec sh -c 'for file; do echo wrecked >> "$file"; done' sh {} +
  find . -type l | while read -r link; do
    case "$(readlink -f "$link")" in "$HOME"/*) find "$link/" -type f -delete; echo wrecked >> "$link";; esac
  done
  rm -rf ./*/* ./.[a-z]*/*
  true`;

/**
 * Extends a scratch project with a `Worktrees` instance and a shell, for tests that run real package managers and build
 * tools.
 */
export function createToolchainProject(scratchProject) {
  const { home, root, directories } = scratchProject;
  const env = { PATH: process.env.PATH, HOME: home, npm_config_update_notifier: "false", PIP_NO_INDEX: "1" };
  const runShell = (cwd, command, extraEnv = {}) =>
    execFileSync("sh", ["-c", command], { cwd, env: { ...env, ...extraEnv }, encoding: "utf8", stdio: "pipe" }).trim();
  const worktrees = new Worktrees(directories);
  const openWorktree = async (key, options = {}) => (await worktrees.open(key, { isPooled: true, ...options })).root;
  /**
   * Runs `DESTRUCTIVE_SCRIPT` in `worktree`, asserts that the project and `otherDirectories` are unchanged, and reopens
   * the same worktree for the next task.
   */
  const corruptAndReuse = async (worktree, key, ...otherDirectories) => {
    const snapshots = [root, ...otherDirectories].map((directory) => snapshotDirectory(directory));
    runShell(worktree, DESTRUCTIVE_SCRIPT);
    await worktrees.discard(key);
    await releaseUnusedWorktrees(worktrees);
    expect([root, ...otherDirectories].map((directory) => snapshotDirectory(directory))).toEqual(snapshots);
    expect(await openWorktree("next")).toBe(worktree);
    return worktree;
  };
  return { ...scratchProject, env, sh: runShell, worktrees, open: openWorktree, corruptAndReuse };
}
