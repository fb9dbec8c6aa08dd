// What a task has written in its worktree that its change does not hold, and that a check there can depend on.
import { requireWorktreeRoot } from "../../changes/worktree/worktree-files";
import type { Worktrees } from "../../changes/worktrees";
import { isCodePath } from "../../checks/verdicts/test-files";
import { decodeByteString, resolveBytePath } from "../../worktrees/filesystem/byte-paths";
import { isBuildOutputDirectory } from "../../worktrees/filesystem/directory-kinds";
import { lstatIfExists } from "../../worktrees/filesystem/files";
import { createPackageFinder, findExcludedChanges } from "../../worktrees/sync/excluded-paths";

export interface IgnoredWrites {
  isEmpty: boolean;
  hasPackages: boolean;
  /** Files of code that the user lacks, outside of build output. An ignore rule may have caught them by accident. */
  newCodeFiles: string[];
}

export async function readIgnoredWrites(worktrees: Worktrees, key: string): Promise<IgnoredWrites> {
  const { repository } = worktrees;
  const root = requireWorktreeRoot(worktrees, key);
  const { paths, external = [] } = await findExcludedChanges(repository, root);
  const hasExternalWrites = external.some((changes) => changes.paths.length > 0);
  const findPackage = createPackageFinder(root);
  const isNewCode = (path: string): boolean =>
    isCodePath(path) &&
    !path.split("/").some((name) => isBuildOutputDirectory(name) || name === "coverage") &&
    !lstatIfExists(resolveBytePath(repository.project, path));
  const hasPackages = hasExternalWrites || paths.some(findPackage);
  const newCodeFiles = hasPackages ? [] : paths.filter(isNewCode).map(decodeByteString);
  return { isEmpty: paths.length === 0 && !hasExternalWrites, hasPackages, newCodeFiles };
}
