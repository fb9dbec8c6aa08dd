// Lists the files that differ from a revision, each with its diff or the reason why it has none.

import { lstatSync, readFileSync, readlinkSync } from "node:fs";
import { join } from "node:path";
import { decodeByteString, getBaseName, resolveBytePath } from "../../worktrees/filesystem/byte-paths";
import { joinNulTerminated, runGit, splitNulTerminated } from "../../worktrees/git/git";
import { type DiffLine, formatDiffLines, parsePatch } from "./diff-excerpts";

const MAX_FILE_BYTES = 2_000_000;
const MAX_DELETED_FILE_LINES = 80;
const FILES_PER_DIFF = 50;
const GENERATED_NAME_PATTERN =
  /^(package-lock\.json|npm-shrinkwrap\.json|pnpm-lock\.yaml|go\.sum|packages\.lock\.json|Package\.resolved)$|\.(lock|lockb|lockfile|lock\.hcl|min\.js|min\.css|js\.map|css\.map)$/i;
/** Overrides the user's config, and runs none of their diff programs. */
const DIFF_ARGUMENTS = ["diff", "--no-ext-diff", "--no-textconv", "--no-color", "--submodule=short", "-M"];

export interface ChangedFile {
  /** Relative to the repository's root. */
  path: string;
  status: "changed" | "new" | "deleted" | "renamed" | "untracked";
  previousPath?: string;
  /** Why the file is not read. */
  skipReason?: string;
}

/** Returns the files in `root` that differ from `revision`, with the untracked ones that git does not ignore. */
export async function listChangedFiles(root: string, revision: string): Promise<ChangedFile[]> {
  const listEntries = async (args: string[], input?: string): Promise<string[]> =>
    splitNulTerminated(await runGit(root, args, { input }));
  const filesByBytePath = new Map<string, ChangedFile>();
  const addFile = (bytePath: string, status: ChangedFile["status"], previousPath?: string): void => {
    const path = decodeByteString(bytePath);
    const size = lstatSync(resolveBytePath(root, bytePath), { throwIfNoEntry: false })?.size ?? 0;
    const skipReason = [
      path.endsWith("/") && "a repository of its own",
      !Buffer.from(path).equals(Buffer.from(bytePath, "latin1")) && "its name is not UTF-8",
      GENERATED_NAME_PATTERN.test(getBaseName(path)) && "generated",
      size > MAX_FILE_BYTES && `over ${MAX_FILE_BYTES / 1e6} MB`,
    ].find((reason) => reason !== false);
    filesByBytePath.set(bytePath, { path, status, previousPath, skipReason });
  };
  const entries = (await listEntries([...DIFF_ARGUMENTS, "--name-status", "-z", revision, "--"])).values();
  for (const code of entries) {
    const bytePath = entries.next().value ?? "";
    if (code.startsWith("R")) addFile(entries.next().value ?? "", "renamed", decodeByteString(bytePath));
    else addFile(bytePath, code === "A" ? "new" : code === "D" ? "deleted" : "changed");
  }
  for (const bytePath of await listEntries(["ls-files", "-z", "--others", "--exclude-standard"]))
    addFile(bytePath, "untracked");

  const pathList = joinNulTerminated([...filesByBytePath.keys()]);
  // Each path is followed by the attribute's name and value.
  const attributes = await listEntries(["check-attr", "-z", "--stdin", "linguist-generated"], pathList);
  for (const [index, file] of [...filesByBytePath.values()].entries())
    if (/^(set|true)$/.test(attributes[index * 3 + 2] ?? "")) file.skipReason ??= "generated";
  return [...filesByBytePath.values()];
}

type PatchReader = (file: ChangedFile) => Promise<string>;

/**
 * Returns a function that reads the patch of one of `files`, as a byte string. Each `git diff` loads the whole index, so
 * one process also reads the patches of the files that follow.
 */
export function createPatchReader(root: string, revision: string, files: ChangedFile[]): PatchReader {
  const runDiff = (paths: string[]): Promise<string> => {
    const options = [`--unified=${MAX_FILE_BYTES}`, "--src-prefix=a/", "--dst-prefix=b/"];
    const args = [...DIFF_ARGUMENTS, ...options, revision, "--", ...paths.map((path) => `:(literal)${path}`)];
    // This variable would override `--unified`.
    return runGit(root, args, { env: { GIT_DIFF_OPTS: "" } });
  };
  const unreadFiles = files.filter(
    ({ status, skipReason }) => !skipReason && (status === "changed" || status === "new"),
  );
  let patchesByHeader = new Map<string, string[]>();
  return async (file) => {
    const { path, previousPath = path } = file;
    const index = unreadFiles.indexOf(file);
    if (index >= 0) {
      const batch = unreadFiles.splice(0, index + FILES_PER_DIFF).slice(index);
      const patches = (await runDiff(batch.map((other) => other.path))).split(/(?<=\n)(?=diff --git )/);
      patchesByHeader = Map.groupBy(patches, (patch) => decodeByteString(patch.slice(0, patch.indexOf("\n"))));
    }
    // A renamed or deleted file is in no batch, and the header of a path that git quotes does not match.
    return patchesByHeader.get(`diff --git a/${path} b/${path}`)?.join("") ?? runDiff([path, previousPath]);
  };
}

/** Returns the formatted lines of the diff of `file`, or undefined if it is binary. */
export async function readFileDiff(
  root: string,
  file: ChangedFile,
  readPatch: PatchReader,
): Promise<string[] | undefined> {
  const { path, status } = file;
  if (status === "untracked") {
    const absolutePath = join(root, path);
    const isLink = lstatSync(absolutePath).isSymbolicLink();
    const content = isLink ? `A symbolic link to ${readlinkSync(absolutePath)}` : readFileSync(absolutePath, "utf8");
    const lines = content.replace(/\n$/, "").split("\n");
    return content.includes("\0") ? undefined : formatDiffLines(lines.map((text): DiffLine => ({ sign: "+", text })));
  }
  const patch = decodeByteString(await readPatch(file));
  if (/^Binary files .* differ$/m.test(patch)) return undefined;
  const lines = [...(patch.match(/^(old|new) mode \d+$/gm) ?? []), ...formatDiffLines(parsePatch(patch))];
  const omittedCount = status === "deleted" ? lines.length - MAX_DELETED_FILE_LINES : 0;
  return omittedCount > 0 ? [...lines.slice(0, MAX_DELETED_FILE_LINES), `-… [${omittedCount} more lines]`] : lines;
}
