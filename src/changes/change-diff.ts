// Reads the diff of a key's changes. It needs no lease, so it also works while the task runs.
import { existsSync } from "node:fs";
import { getTreeDiff, type PatchReader } from "../worktrees/git/patch";
import { getPaths } from "../worktrees/git/trees";
import { getLandingModeChanges, hasEdits, hasLanded } from "./change";
import type { ChangeContext } from "./context";
import { formatEditedFiles } from "./tree-edits";
import { getWorktreeRoot, readWorktreeFiles } from "./worktree/worktree-files";

export interface TaskChanges {
  /** Relative to the project's root. */
  files: string[];
  /** The patch as text to display. `readPatch` yields its exact bytes. */
  patch: string;
  readPatch: PatchReader;
  /** The paths that the task wrote and that no merge includes. `savedIn` is the directory with their backups. */
  leftBehind: string[];
  savedIn?: string;
}

export async function readTaskChanges(context: ChangeContext, key: string): Promise<TaskChanges> {
  const { store, repository } = context;
  const changes = store.listByKey(key);
  const { leftBehind = [], savedFiles, writerId } = store.getWorktree(key);
  const isLive = store.getPending(key) && getWorktreeRoot(context, key) && !savedFiles && !writerId;
  const lastChange = changes.at(-1);
  const lastEdit = lastChange && { ...lastChange, ...(isLive && (await readWorktreeFiles(context, key))) };
  const isUnlanded = lastEdit && !hasLanded(lastEdit) && lastEdit.status !== "reverted" && hasEdits(lastEdit);
  const landedChanges = changes.filter(hasLanded);
  const landedEdits = landedChanges.flatMap((change) =>
    change.merge ? [{ ...change, base: change.merge.before, tree: change.merge.after }] : [],
  );
  const edits = (isUnlanded ? [lastEdit] : landedEdits).filter(hasEdits);
  const diffs = await Promise.all(edits.map(({ base, tree }) => getTreeDiff(repository, base, tree)));
  // The user may have taken a file's edits out again between two landings.
  const [firstEdit, latestEdit] = isUnlanded || landedEdits.length < 2 ? [] : [landedEdits[0], landedEdits.at(-1)];
  const netChanges = firstEdit && latestEdit && (await repository.listFileChanges(firstEdit.base, latestEdit.tree));
  const netPaths = netChanges && new Set(getPaths(netChanges));
  const files = formatEditedFiles(
    diffs.flatMap(({ paths }, index) =>
      paths.filter((path) => edits[index] === latestEdit || netPaths?.has(path) !== false),
    ),
    edits.flatMap(getLandingModeChanges),
  );
  const branchRefs = landedChanges.map(({ destination }) => `.git/refs/heads/${destination.branch}`);
  const mergedPaths = new Set([...files, ...branchRefs]);
  const { excludedFilesDirectory } = store.getPaths(key);
  return {
    files,
    patch: diffs.map(({ preview }) => preview).join(""),
    async *readPatch(isUtf8Only) {
      for (const diff of diffs) yield* diff.readPatch(isUtf8Only);
    },
    leftBehind: leftBehind.filter((name) => !mergedPaths.has(name)),
    savedIn: existsSync(excludedFilesDirectory) ? excludedFilesDirectory : undefined,
  };
}
