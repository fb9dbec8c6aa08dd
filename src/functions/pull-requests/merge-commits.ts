import { decodeByteString } from "../../worktrees/filesystem/byte-paths";
import { runGit } from "../../worktrees/git/git";

/** Merges two commits as `git merge` would, without touching a file or a ref. `conflicts` are paths. */
export async function mergeCommits(
  directory: string,
  first: string,
  second: string,
): Promise<{ tree: string; conflicts: string[] }> {
  const args = ["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", first, second];
  const output = decodeByteString(await runGit(directory, args, { allowedExitCode: 1 }));
  const [tree = "", ...conflicts] = output.split("\0").filter(Boolean);
  return { tree, conflicts };
}
