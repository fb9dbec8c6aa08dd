// A project that refers to a sibling, such as `../lib`, needs a worktree nested in private parent directories. The
// worktree's name encodes the depth, so its path stays the same when the project changes.
import { basename, dirname, join } from "node:path";
import { NESTED_WORKTREE_NAME } from "../../config/worktrees-directory";

/** Returns the worktree name with the suffix `.up<depth>`, or `name` unchanged if `depth` is 0. */
export function formatNestedName(name: string, depth: number): string {
  return depth > 0 ? `${name}.up${depth}` : name;
}

/** Returns the nesting depth in a worktree name's `.up<depth>` suffix, or 0 if it has none. */
export function parseNestingDepth(name: string): number {
  return Number(/\.up(\d+)$/.exec(name)?.[1] ?? 0);
}

/** Returns the worktree's root inside `directory`, whose base name is the worktree's name and encodes the depth. */
export function getNestedRoot(directory: string): string {
  return join(directory, ...Array<string>(parseNestingDepth(basename(directory))).fill(NESTED_WORKTREE_NAME));
}

/**
 * Pairs each private parent directory of the worktree `root` with the corresponding parent of `otherRoot`, innermost
 * first.
 */
export function pairParentDirectories(
  root: string,
  otherRoot: string,
): [worktreeParent: string, otherParent: string][] {
  if (basename(root) !== NESTED_WORKTREE_NAME || dirname(otherRoot) === otherRoot) return [];
  return [[dirname(root), dirname(otherRoot)], ...pairParentDirectories(dirname(root), dirname(otherRoot))];
}
