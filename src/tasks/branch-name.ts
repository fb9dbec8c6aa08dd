// Chooses and validates the branch that a task's changes are committed to.
import { UserError } from "../base/user-error";
import type { BranchOptions } from "../changes/change";
import type { AppDirectories } from "../config/directories";
import type { WorktreeStatus } from "../engine/task";

const MAX_SLUG_LENGTH = 40;

/** An empty value counts as absent. */
export interface BranchRequest {
  /** A new branch. */
  branch?: string;
  /** An existing branch. */
  onto?: string;
  base?: string;
  fixup?: boolean;
}

export interface ResolvedBranch {
  branch?: string;
  branchOptions?: BranchOptions;
}

/**
 * Validates `request`. Without `onto`, an existing branch causes a `UserError`, unless one of the earlier tasks in
 * `listOwnWorktrees` has used it. Work that `isDiscarded` only starts from its branch.
 */
export async function resolveBranch(
  { project }: AppDirectories,
  request: BranchRequest,
  listOwnWorktrees: () => (WorktreeStatus | undefined)[],
  isDiscarded = false,
): Promise<ResolvedBranch> {
  const [branch, onto, baseName] = [request.branch, request.onto, request.base].map(
    (name) => name?.trim() || undefined,
  );
  if (!branch && !onto && !baseName) return {};
  if (branch && onto && branch !== onto)
    throw new UserError(
      `"branch" (${branch}) names a new branch, and "onto" (${onto}) an existing one. Give only one.`,
    );
  const git = await import("../worktrees/git/branches");
  const name = onto ?? branch ?? "";
  const listUses = () => listOwnWorktrees().filter((worktree) => worktree?.branch === name);
  const hasCommittedWork = listUses().some((worktree) => worktree?.state === "branched");
  const tip = name && (await git.getBranchTip(project, name));
  // The branch may have been merged or abandoned, and only the user knows whether the work should be redone.
  if (!tip && !isDiscarded && hasCommittedWork)
    throw new UserError(
      `The branch ${name}, which had the earlier work, no longer exists. ` +
        `Recreate it with "git branch", or start a new task or run.`,
    );
  const isFixup = request.fixup || undefined;
  if (onto) return { branch: await git.ensureLocalBranch(project, onto), branchOptions: { isExisting: true, isFixup } };
  const base = baseName && !tip ? await git.requireBaseCommit(project, baseName) : undefined;
  // Another item of the step may create the branch during the git query.
  if (branch && !isDiscarded && listUses().length === 0)
    await git.requireNewBranch(project, branch).catch((error) => listUses().length > 0 || Promise.reject(error));
  return { branch, branchOptions: { base, isFixup } };
}

/** Returns `opun/<slug of title>-<jobId without its prefix>`. */
export function getDefaultBranchName(title: string, jobId: string): string {
  const words = title.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
  const slug = [...words.join("-")].slice(0, MAX_SLUG_LENGTH).join("").replace(/-$/, "");
  return `opun/${slug ? `${slug}-` : ""}${jobId.replace(/^\w+?_/, "")}`;
}
