// The worktree that a workflow's steps share, as trees that a function can compare and restore.
import { join, relative, sep } from "node:path";
import { UserError } from "../../base/user-error";
import type { FileState } from "../../changes/change";
import { requirePendingChange } from "../../changes/worktree/record-edits";
import { applyFileChanges, checkoutFiles, readWorktreeFiles } from "../../changes/worktree/worktree-files";
import type { Worktrees } from "../../changes/worktrees";
import { decodeByteString } from "../../worktrees/filesystem/byte-paths";
import { getTreeDiff } from "../../worktrees/git/patch";
import type { FileChange } from "../../worktrees/git/trees";
import type { FunctionContext } from "../step-function";

/** All paths are relative to the working directory. */
export class MigrationWorktree {
  private constructor(
    private readonly context: FunctionContext,
    private readonly worktrees: Worktrees,
    private readonly key: string,
  ) {}

  static async open(context: FunctionContext): Promise<MigrationWorktree> {
    const worktrees = await context.getWorktrees();
    const key = worktrees.findKeyByDirectory(context.directory);
    if (key === undefined)
      throw new UserError('This function replaces files, so it needs a worktree. Set "settings.land" in the workflow.');
    return new MigrationWorktree(context, worktrees, key);
  }

  /** The tree that the workflow started from. */
  get baseTree(): string {
    return requirePendingChange(this.worktrees, this.key).base;
  }

  readFiles(): Promise<FileState> {
    return readWorktreeFiles(this.worktrees, this.key);
  }

  async listChanges(fromTree: string, toTree: string): Promise<Map<string, FileChange>> {
    const { project, directory } = this.context.directories;
    const changes = await this.worktrees.repository.listFileChanges(fromTree, toTree);
    const toPath = (path: string): string =>
      relative(directory, join(project, decodeByteString(path))).replaceAll(sep, "/");
    return new Map(changes.map((change) => [toPath(change.path), change]));
  }

  /** Returns `tree` with the versions of `paths` that `sourceTree` has. */
  async copyPaths(tree: string, sourceTree: string, paths: string[]): Promise<string> {
    const changes = await this.listChanges(tree, sourceTree);
    return applyFileChanges(
      this.worktrees,
      tree,
      paths.flatMap((path) => changes.get(path) ?? []),
    );
  }

  /** Replaces the worktree's files with `files`, in which `paths` have their versions from `sourceTree`. */
  async checkout(files: FileState, sourceTree = files.tree, paths: string[] = []): Promise<void> {
    const tree = await this.copyPaths(files.tree, sourceTree, paths);
    await this.worktrees.lock.run(() => checkoutFiles(this.worktrees, this.key, { ...files, tree }));
  }

  /** Returns the diff from `baseTree` to `tree`: exactly, and with one line of context and no changes of whitespace. */
  async readDiffs(tree: string): Promise<{ exactDiff: string; compactDiff: string }> {
    const { repository } = this.worktrees;
    const { preview } = await getTreeDiff(repository, this.baseTree, tree);
    const flags = ["--patch", "--unified=1", "--ignore-all-space", "--find-renames"];
    const chunks = await Array.fromAsync(repository.streamGit(["diff-tree", ...flags, this.baseTree, tree]));
    const compactDiff = decodeByteString(chunks.join(""));
    return { exactDiff: preview, compactDiff: compactDiff.includes("\n@@") ? compactDiff : preview };
  }
}
