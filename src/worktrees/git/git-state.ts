// Saves and restores what a task did to its worktree's git repository: HEAD, the index, refs and objects. A worktree's
// initial refs are packed, so its loose refs are the task's own.
import * as fs from "node:fs";
import { join } from "node:path";
import { lstatIfExists, readFileOrSymlink, removeTree, writeFileAtomically } from "../filesystem/files";
import { createWorktreeGitRunner } from "./git";

/** Inside `.git`: the commit that HEAD had before the task, which a later attempt may inherit with the task's commits. */
export const START_HEAD_FILE = "OPUN_START_HEAD";
export const REBASE_DIRECTORIES = ["rebase-merge", "rebase-apply"];
const STATE_NAMES = ["HEAD", "refs", "index", START_HEAD_FILE, "MERGE_HEAD", "MERGE_MSG", ...REBASE_DIRECTORIES];
/** Inside `.git`: the state at the start of the current attempt. */
const CHECKPOINT_DIRECTORY = "opun-checkpoint";

/** Returns the trimmed byte string in the file `name` of the worktree's `.git`, or "". */
export function readGitFile(root: string, name: string): string {
  return readFileOrSymlink(join(root, ".git", name))?.trim() ?? "";
}

/** Remembers the git state of the worktree `root`, at the start of an attempt. */
export function createGitCheckpoint(root: string): void {
  copyState(join(root, ".git"), join(root, ".git", CHECKPOINT_DIRECTORY));
}

/** Gives a worktree without a checkpoint one at `commit`, if HEAD has moved on from there. Returns whether it has. */
export async function createGitCheckpointAt(root: string, commit: string): Promise<boolean> {
  const git = createWorktreeGitRunner(root, { allowedExitCode: 128 });
  const head = (await git(["rev-parse", "--revs-only", "HEAD"])).trim();
  if (!head || head === commit) return false;
  writeFileAtomically(join(root, ".git", CHECKPOINT_DIRECTORY, "HEAD"), `${commit}\n`);
  return true;
}

export function restoreGitCheckpoint(root: string): void {
  copyState(join(root, ".git", CHECKPOINT_DIRECTORY), join(root, ".git"));
}

/** Saves the git state of the worktree `root` as `name` in `directory`, if it has changed since the checkpoint. */
export async function saveGitState(root: string, directory: string, name: string): Promise<void> {
  const gitDirectory = join(root, ".git");
  if (!(await hasChangedSinceCheckpoint(root, gitDirectory))) return;
  copyObjects(gitDirectory, directory);
  copyState(gitDirectory, join(directory, name));
}

/** Gives the worktree `root` the git state that was saved as `name` in `directory`, if there is one. */
export function restoreGitState(root: string, directory: string, name: string): void {
  if (!lstatIfExists(join(directory, name))) return;
  copyObjects(directory, join(root, ".git"));
  copyState(join(directory, name), join(root, ".git"));
}

async function hasChangedSinceCheckpoint(root: string, gitDirectory: string): Promise<boolean> {
  const directories = [gitDirectory, join(gitDirectory, CHECKPOINT_DIRECTORY)];
  if (!directories.every((directory) => lstatIfExists(join(directory, "HEAD")))) return false;
  const hasDifference = (values: unknown[]): boolean => values[0] !== values[1];
  if (hasDifference(directories.map(readRefs))) return true;
  const indexFiles = directories.map((directory) => join(directory, "index"));
  if (!hasDifference(indexFiles.map((file) => lstatIfExists(file)?.ino))) return false;
  // `git status` also rewrites the index. If the task has corrupted it, git exits with 128.
  const git = createWorktreeGitRunner(root, { allowedExitCode: 128 });
  const listIndex = (file: string) => git(["ls-files", "--stage"], { env: { GIT_INDEX_FILE: file } });
  return hasDifference(await Promise.all(indexFiles.map(listIndex)));
}

function readRefs(directory: string): string {
  const paths = fs.globSync(["HEAD", "MERGE_HEAD", "refs/**"], { cwd: directory }).sort();
  return JSON.stringify(paths.map((path) => [path, readFileOrSymlink(join(directory, path))]).filter(([, id]) => id));
}

function copyState(from: string, to: string): void {
  // The task may have deleted or replaced its `.git`.
  if (!lstatIfExists(join(from, "HEAD"))) return;
  fs.mkdirSync(to, { recursive: true });
  for (const name of STATE_NAMES) {
    const [source, target] = [join(from, name), join(to, name)];
    removeTree(target);
    if (!lstatIfExists(source)) continue;
    // Git replaces the index and never modifies it in place, so a hard link preserves its contents.
    if (name === "index" && [from, to].some((path) => path.endsWith(CHECKPOINT_DIRECTORY))) fs.linkSync(source, target);
    else fs.cpSync(source, target, { recursive: true, preserveTimestamps: true });
  }
}

/** `objects/info` names the user's repository, from which the other objects are borrowed. */
function copyObjects(from: string, to: string): void {
  const filter = (path: string): boolean => path !== join(from, "objects", "info");
  if (lstatIfExists(join(from, "objects")))
    fs.cpSync(join(from, "objects"), join(to, "objects"), { recursive: true, force: false, filter });
}
