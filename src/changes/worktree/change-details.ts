import { decodeByteString, resolveBytePath } from "../../worktrees/filesystem/byte-paths";
import { lstatIfExists } from "../../worktrees/filesystem/files";
import { readWorktreeMetadata } from "../../worktrees/filesystem/worktree-metadata";
import { ABSENT_MODE, type FileChange, getPaths } from "../../worktrees/git/trees";
import { IgnoredFiles } from "../../worktrees/sync/ignored-files";
import type { Change, ChangeDetails } from "../change";
import type { ChangeContext } from "../context";
import { formatPaths } from "./build-output";
import { findDroppedUncommittedPaths } from "./dropped-work";
import { importTaskHistory } from "./task-history";

/** Examines `change`, whose files differ by `fileChanges` and are in the worktree `root`. */
export async function readChangeDetails(
  { repository, store }: ChangeContext,
  root: string,
  change: Change,
  fileChanges: FileChange[],
): Promise<ChangeDetails> {
  const { base, tree } = change;
  const { headTree, commit: startCommit } = change.origin;
  const { withheld = [] } = readWorktreeMetadata(root) ?? {};
  const ignoredFiles = withheld.length > 0 ? new IgnoredFiles(repository, root) : undefined;
  const copiedIgnoredPaths = ignoredFiles?.findSeparateCopies(
    withheld,
    getPaths(fileChanges.filter(({ newMode }) => newMode === ABSENT_MODE)),
    getPaths(fileChanges.filter(({ oldMode }) => oldMode === ABSENT_MODE)),
  );
  const copyReason = formatHoldReason(
    copiedIgnoredPaths,
    (list) => `It would land without ${list}: copies of your ignored files may hold secrets.`,
  );
  if (startCommit) {
    const withheldReason = formatHoldReason(
      withheld.filter((path) => ignoredFiles?.isRewritten(path)),
      (list) => `It force-adds ${list}, which the branch would lack: ignored files of yours may hold secrets.`,
    );
    const history = change.destination.branch ? await importTaskHistory(repository, root, change, fileChanges) : {};
    return { ...history, holdReason: withheldReason ?? copyReason ?? history.holdReason };
  }
  const droppedUncommittedPaths = headTree
    ? await findDroppedUncommittedPaths(repository, root, { headTree, baseTree: base, tree }, fileChanges, () =>
        store.listMergedInto({}, "merged").flatMap(({ files }) => files),
      )
    : [];
  // A change to a shared worktree reaches the user's files, and is examined, when that worktree lands.
  const mayUnignore =
    fileChanges.some(({ path }) => /(^|\/)\.gitignore$/.test(path)) && !readWorktreeMetadata(root)?.source;
  const unignoredPaths = mayUnignore ? await new IgnoredFiles(repository, root).findUnignoredPaths() : [];
  const orphanReason = formatHoldReason(
    unignoredPaths.filter((path) => !lstatIfExists(resolveBytePath(root, path))),
    (list) =>
      `Git would no longer ignore your ${list}. A merge never moves or deletes ignored files, so do that first.`,
  );
  const dropReason = formatHoldReason(
    droppedUncommittedPaths,
    (list) => `It drops the uncommitted work in ${list}, as git checkout, stash, reset or clean would.`,
  );
  return {
    holdReason: copyReason ?? orphanReason ?? dropReason,
    unignoredPaths: unignoredPaths.length > 0 ? unignoredPaths.map(decodeByteString) : undefined,
  };
}

function formatHoldReason(paths: string[] = [], format: (list: string) => string): string | undefined {
  return paths.length > 0 ? format(formatPaths(paths)) : undefined;
}
