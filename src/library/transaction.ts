// Changes several files atomically. Each new content is first staged in a hidden file next to its destination, and
// writing the journal commits the transaction. Only renames remain after that, which are idempotent and which any
// process can perform.
import { randomUUID } from "node:crypto";
import * as fs from "node:fs";
import { basename, dirname, join } from "node:path";
import * as z from "zod";
import { renameWithRetry } from "../base/rename";
import { replaceFile } from "../base/replace-file";
import { computeSha256 } from "../base/sha256";
import { ignoreErrorCode } from "../base/system-error";
import { getErrorMessage, UserError } from "../base/user-error";

const STAGED_FILE_PREFIX = ".opun-staged-";

/**
 * For each file, `staged` is the path of its new content (missing for a deletion), and `before` is its hash at commit
 * time.
 */
const journalSchema = z.array(
  z.object({ file: z.string(), staged: z.string().optional(), before: z.string().optional() }),
);

type FileOperation = z.output<typeof journalSchema>[number];

/** Maps each file path to its new content, or to undefined to delete the file. */
export type TransactionContents = ReadonlyMap<string, string | Buffer | undefined>;

/** Returns the SHA-256 digest of `file`, or undefined if it is not an existing regular file. */
export function computeFileHash(file: string): string | undefined {
  return fs.statSync(file, { throwIfNoEntry: false })?.isFile() ? computeSha256(fs.readFileSync(file)) : undefined;
}

/** Returns the hidden file next to `file` that keeps its content with the digest `sha256`. */
export function getBackupPath(file: string, sha256: string): string {
  return join(dirname(file), `.${basename(file)}.${sha256.slice(0, 8)}.bak`);
}

/**
 * Stages `contents` and writes the journal that commits them. Returns the journal's path, for `applyTransaction`. The
 * caller must be the only writer.
 */
export function commitTransaction(journalDirectory: string, contents: TransactionContents): string {
  const id = randomUUID();
  const journalFile = join(journalDirectory, `${id}.json`);
  const affectedDirectories = new Set([...contents.keys()].map((file) => dirname(file)));
  try {
    for (const directory of affectedDirectories) {
      fs.mkdirSync(directory, { recursive: true });
      fs.accessSync(directory, fs.constants.W_OK);
      removeStagedFiles(directory);
    }
    const operations = [...contents].map(([file, content], index): FileOperation => {
      if (fs.statSync(file, { throwIfNoEntry: false })?.isDirectory()) throw new Error(`${file} is a directory`);
      if (content === undefined) return { file, before: computeFileHash(file) };
      const stagedFile = join(dirname(file), `${STAGED_FILE_PREFIX}${id}-${index}`);
      fs.writeFileSync(stagedFile, content, { flush: true });
      return { file, staged: stagedFile, before: computeFileHash(file) };
    });
    replaceFile(journalFile, JSON.stringify(operations));
    return journalFile;
  } catch (error) {
    for (const directory of affectedDirectories) removeStagedFiles(directory);
    throw new UserError(`Nothing was changed, as the library cannot be written: ${getErrorMessage(error)}`);
  }
}

/**
 * Performs the renames and deletions in a committed journal, then deletes the journal. Safe if another process applies
 * the same journal concurrently.
 */
export function applyTransaction(journalFile: string): void {
  const text = ignoreErrorCode("ENOENT", () => fs.readFileSync(journalFile, "utf8"));
  for (const { file, staged: stagedFile, before: originalHash } of journalSchema.parse(JSON.parse(text ?? "[]"))) {
    // A different hash means that the operation is already done, or that the user edited the file after a crash. That
    // edit is preserved.
    const isUnchanged = computeFileHash(file) === originalHash;
    if (stagedFile && isUnchanged) ignoreErrorCode("ENOENT", () => renameWithRetry(stagedFile, file));
    else if (stagedFile || isUnchanged) fs.rmSync(stagedFile ?? file, { force: true });
  }
  fs.rmSync(journalFile, { force: true });
}

/** Removes the staged files left by a transaction that was never committed. */
function removeStagedFiles(directory: string): void {
  const names = fs.statSync(directory, { throwIfNoEntry: false })?.isDirectory() ? fs.readdirSync(directory) : [];
  for (const name of names) if (name.startsWith(STAGED_FILE_PREFIX)) fs.rmSync(join(directory, name), { force: true });
}
