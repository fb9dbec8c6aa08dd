// Runs the repository's commit hooks on a change, in its worktree, as `git commit` would. The commit itself is made
// later and elsewhere, once the change has been checked together with the branch.
import * as fs from "node:fs";
import { join, resolve } from "node:path";
import { decodeByteString, resolveBytePath } from "../../worktrees/filesystem/byte-paths";
import { readFileOrSymlink } from "../../worktrees/filesystem/files";
import { createWorktreeGitRunner, type GitRunner, joinNulTerminated } from "../../worktrees/git/git";
import { runUpdateIndex } from "../../worktrees/git/git-index";
import { REBASE_DIRECTORIES, readGitFile, START_HEAD_FILE } from "../../worktrees/git/git-state";
import { copyIndexFile } from "../../worktrees/git/repository";
import { ABSENT_MODE, type FileChange, getPaths, parseFileChanges } from "../../worktrees/git/trees";
import type { Change } from "../change";
import type { ChangeContext } from "../context";
import {
  applyFileChanges,
  readWorktreeFiles,
  requireWorktreeRoot,
  restoreSavedFiles,
  toFileState,
} from "./worktree-files";

const HOOK_NAMES = ["pre-commit", "prepare-commit-msg", "commit-msg"] as const;
export type HookName = (typeof HOOK_NAMES)[number];

/** Runs git with `args` and `env` in the worktree's root, as the user. Returns a description if it fails. */
export type HookRunner = (args: string[], env: Record<string, string>) => Promise<string | undefined>;

export interface HookResult {
  message: string;
  rejection?: { hook: HookName; failure: string };
}

/** Returns the directory of the hooks for the worktree `root`, or undefined if no commit hook is defined. */
export async function findCommitHooks(project: string, root: string): Promise<string | undefined> {
  const args = ["config", "-z", "--type=path", "--get-regexp", "^(core\\.hookspath|hook\\..*\\.event)$"];
  const output = await createWorktreeGitRunner(root)(args, { allowedExitCode: 1 });
  const settings = decodeByteString(output)
    .split("\0")
    .map((entry) => entry.split("\n"));
  // The last value is the one with which `runGit` disables hooks.
  const hooksPath = settings.filter(([key]) => key === "core.hookspath").at(-2)?.[1] ?? join(root, ".git", "hooks");
  // A branch's worktree lacks a directory that is untracked, or outside the project.
  const directory =
    [root, project].map((base) => resolve(base, hooksPath)).find((path) => fs.existsSync(path)) ?? hooksPath;
  const isDefined = (name: HookName): boolean =>
    fs.existsSync(join(directory, name)) || settings.some(([, value]) => value === name);
  return HOOK_NAMES.some(isDefined) ? directory : undefined;
}

/** Returns why `git commit` would not conclude the task's work in the worktree `root`, if it would not. */
export async function describeUnfinishedOperation(root: string): Promise<string | undefined> {
  if (REBASE_DIRECTORIES.some((name) => fs.existsSync(join(root, ".git", name))))
    return "A rebase is still in progress. Finish it with git rebase --continue, or abort it.";
  const entries = await createWorktreeGitRunner(root)(["ls-files", "-z", "--unmerged"], { allowedExitCode: 128 });
  const paths = new Set(entries.match(/(?<=\t)[^\0]+/g))
    .values()
    .filter((path) => /^<{7} /m.test(readFileOrSymlink(resolveBytePath(root, path)) ?? ""))
    .map(decodeByteString)
    .toArray();
  return paths.length > 0 ? `Conflict markers remain in ${paths.join(", ")}. Resolve them.` : undefined;
}

/**
 * Runs the hooks in `hooksDirectory` for a commit of `change` with `message`. Their edits to the committed files stay in
 * the worktree, and any other write is undone. `post-commit` does not run, since it may push unchecked work.
 */
export async function runCommitHooks(
  context: ChangeContext,
  change: Change,
  { hooksDirectory, message }: { hooksDirectory: string; message: string },
  runHookCommand: HookRunner,
): Promise<HookResult> {
  const { store, repository } = context;
  const { key, head, integration, tree } = change;
  const root = requireWorktreeRoot(context, key);
  const gitDirectory = join(root, ".git");
  // Plain commits of the task are examined again, since it may have used --no-verify.
  const parent = (integration && head) || change.headBase || readGitFile(root, START_HEAD_FILE);
  const edits = await repository.listFileChanges(parent === head ? head : change.base, tree);
  const isMerge = Boolean(integration?.mergeHeads.length);
  if (edits.length === 0 && !isMerge) return { message };

  const [indexFile, messageFile] = [join(gitDirectory, "OPUN_INDEX"), join(gitDirectory, "COMMIT_EDITMSG")];
  const env = { GIT_INDEX_FILE: indexFile, GIT_EDITOR: ":" };
  const git = createWorktreeGitRunner(root, { env });
  const runHook = async (hook: HookName, ...args: string[]): Promise<HookResult["rejection"]> => {
    const hookArgs = ["-c", `core.hooksPath=${hooksDirectory}`, "hook", "run", "--ignore-missing", hook, "--", ...args];
    const failure = await runHookCommand(hookArgs, env);
    return failure === undefined ? undefined : { hook, failure };
  };
  await using cleanups = new AsyncDisposableStack();
  const saveFiles = (savedTree: string) =>
    store.write(() => store.updateWorktree(key, { savedFiles: { ...toFileState(change), tree: savedTree } }));
  await saveFiles(tree);
  cleanups.defer(() => restoreSavedFiles(context, key));
  let finalHead = readGitFile(root, "HEAD");
  cleanups.defer(() => fs.writeFileSync(join(gitDirectory, "HEAD"), `${finalHead}\n`, "latin1"));
  // Hooks read the branch's name, to refuse it or to add its ticket to the message.
  const ref = `refs/heads/${change.destination.branch}`;
  const previousTip = readGitFile(root, ref);
  cleanups.defer(() =>
    previousTip
      ? fs.writeFileSync(join(gitDirectory, ref), `${previousTip}\n`)
      : fs.rmSync(join(gitDirectory, ref), { force: true }),
  );
  await git(["update-ref", ref, parent || "HEAD"]);
  await git(["symbolic-ref", "HEAD", ref]);
  copyIndexFile(join(gitDirectory, "index"), indexFile);
  await git(["read-tree", "--reset", "HEAD"]);

  const { paths, rejection } = await runPreCommitHook(git, root, edits, () => runHook("pre-commit"));
  const hookEdits = await repository.listFileChanges(tree, (await readWorktreeFiles(context, key)).tree);
  const keptEdits = hookEdits.filter(({ path }) => paths.has(path));
  if (keptEdits.length > 0) await saveFiles(await applyFileChanges(context, tree, keptEdits));
  // What was rejected would otherwise stay in the task's own commits after a repair.
  if (rejection && parent && !integration) finalHead = parent;
  const needsCommit = !head || isMerge || keptEdits.length > 0 || (await repository.getCommitTree(head)) !== tree;
  if (rejection || !needsCommit) return { message, rejection };
  fs.writeFileSync(messageFile, `${message}\n`);
  const messageRejection =
    (await runHook("prepare-commit-msg", messageFile, "message")) ?? (await runHook("commit-msg", messageFile));
  return { message: fs.readFileSync(messageFile, "utf8").trim() || message, rejection: messageRejection };
}

/**
 * Stages `edits` and runs the hook. A hook that fails after fixing files runs once more, as its user would commit again.
 * Returns the paths of the commit, whose working files then equal the index.
 */
async function runPreCommitHook(
  git: GitRunner,
  root: string,
  edits: FileChange[],
  runHook: () => Promise<HookResult["rejection"]>,
): Promise<Pick<HookResult, "rejection"> & { paths: Set<string> }> {
  const listPaths = (fileChanges: FileChange[], isDeleted: boolean): string[] =>
    getPaths(fileChanges.filter(({ newMode }) => (newMode === ABSENT_MODE) === isDeleted));
  const stageEdits = async (): Promise<string> => {
    await runUpdateIndex(git, ["--force-remove"], listPaths(edits, true));
    await runUpdateIndex(git, ["--add", "--remove", "--replace"], listPaths(edits, false));
    return (await git(["write-tree", "--missing-ok"])).trim();
  };
  const stagedTree = await stageEdits();
  let rejection = await runHook();
  if (rejection && (await stageEdits()) !== stagedTree) rejection = await runHook();
  const indexEdits = rejection
    ? []
    : parseFileChanges(await git(["diff-index", "--cached", "-z", "--raw", stagedTree]));
  for (const path of listPaths(indexEdits, true)) fs.rmSync(resolveBytePath(root, path), { force: true });
  await git(["checkout-index", "--force", "-z", "--stdin"], { input: joinNulTerminated(listPaths(indexEdits, false)) });
  return { paths: new Set(getPaths([...edits, ...indexEdits])), rejection };
}
