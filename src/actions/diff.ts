// Produces the diff of a checkout for a model, without modifying the repository.
import { join, resolve } from "node:path";
import { toSingleLine } from "../base/text";
import { getUserErrorCode, UserError } from "../base/user-error";
import { decodeByteString } from "../worktrees/filesystem/byte-paths";
import { runGit, splitNulTerminated } from "../worktrees/git/git";
import { type AccessContext, authorizeAccess } from "./permissions/authorize";

const MAX_DIFF_FILE_COUNT = 500;
/** Produces a plain patch and runs no external diff programs, regardless of the user's git config. */
const GIT_DIFF_ARGUMENTS = ["-c", "core.quotePath=false", "diff", "--no-ext-diff", "--no-textconv", "--no-color"];

/**
 * Returns a patch of the uncommitted changes or, with `base`, of all changes since the merge base with `base`. Both
 * include untracked files. A range such as `a..b` compares those commits, and `path` limits the diff to one file or
 * directory. Files that `access` may not read are listed by name and excluded.
 */
export async function readCheckoutDiff(
  { access, directory }: { access: AccessContext; directory: string },
  base?: string,
  path?: string,
): Promise<string> {
  const root = decodeByteString(await runGit(directory, ["rev-parse", "--show-toplevel"])).replace(/\r?\n$/, "");
  const listPaths = async (...args: string[]): Promise<string[]> =>
    splitNulTerminated(await runGit(root, args)).map(decodeByteString);
  const pathspec = path === undefined ? [] : [`:(literal)${resolve(directory, path)}`];
  const isRange = base?.includes("..") ?? false;
  const revisionArguments = [
    "--end-of-options",
    base && isRange ? base : await resolveBaseCommit(root, base),
    "--",
    ...pathspec,
  ];
  const changedPaths = await listPaths(
    ...GIT_DIFF_ARGUMENTS,
    "--name-only",
    "--no-renames",
    "-z",
    ...revisionArguments,
  );
  const untrackedPaths = isRange
    ? []
    : await listPaths("ls-files", "-z", "--others", "--exclude-standard", "--", ...pathspec);
  // A nested repository is listed as a directory.
  const newFiles = untrackedPaths.filter((path) => !path.endsWith("/"));
  if (changedPaths.length + newFiles.length > MAX_DIFF_FILE_COUNT) {
    throw new UserError(
      `Cannot attach the diff: it has over ${MAX_DIFF_FILE_COUNT} files. Send single files, or use a more recent base commit.`,
    );
  }
  const deniedPaths = await findDeniedPaths(access, root, [...changedPaths, ...newFiles]);
  const parts = [
    await runGit(root, [
      ...GIT_DIFF_ARGUMENTS,
      ...revisionArguments,
      ...deniedPaths.map((path) => `:(exclude,literal)${path}`),
    ]),
  ];
  for (const path of newFiles.filter((newFile) => !deniedPaths.includes(newFile))) {
    parts.push(
      await runGit(root, [...GIT_DIFF_ARGUMENTS, "--no-index", "--", "/dev/null", path], { allowedExitCode: 1 }),
    );
  }
  const note =
    deniedPaths.length > 0 ? `Changed too, but not to be read: ${toSingleLine(deniedPaths.join(", "), 1000)}\n` : "";
  return note + decodeByteString(parts.join("")) || "Nothing has changed.";
}

async function resolveBaseCommit(root: string, base: string | undefined): Promise<string> {
  const resolveCommit = async (name: string): Promise<string> =>
    (
      await runGit(root, ["rev-parse", "-q", "--verify", "--end-of-options", `${name}^{commit}`], {
        allowedExitCode: 1,
      })
    ).trim();
  const commit = await resolveCommit(base ?? "HEAD");
  // Before the first commit, compare with the empty tree.
  if (base === undefined) return commit || (await runGit(root, ["hash-object", "-t", "tree", "--stdin"])).trim();
  if (!commit)
    throw new UserError(
      `Cannot attach the diff: "${toSingleLine(base)}" is not a branch or commit in this repository.`,
      "usage",
    );
  return (await runGit(root, ["merge-base", commit, "HEAD"], { allowedExitCode: 1 })).trim() || commit;
}

/** The user is not prompted for each file: a file that would require approval counts as denied. */
export async function findDeniedPaths(access: AccessContext, root: string, paths: string[]): Promise<string[]> {
  const deniedPaths: string[] = [];
  for (const path of paths) {
    await authorizeAccess({ ...access, ask: undefined }, { read: join(root, path) }).catch((error) => {
      if (getUserErrorCode(error) !== "not-permitted") throw error;
      deniedPaths.push(path);
    });
  }
  return deniedPaths;
}
