// The journals of multi-file transactions. They are stored in the user's library regardless of which library they
// change, so that a cloned project cannot supply one.
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { getErrorMessage } from "../base/user-error";
import type { AppDirectories } from "../config/directories";
import { createFileError, type Diagnostic } from "../formats/diagnostic";

/** Returns the directory that holds the journals of unfinished library transactions. */
export function getTransactionDirectory({ userLibrary }: AppDirectories): string {
  return join(userLibrary, ".pending");
}

/**
 * Applies every transaction that was committed but interrupted, so that no reader sees a partial one. Returns a
 * diagnostic on failure.
 */
export async function recoverPendingTransactions(directories: AppDirectories): Promise<Diagnostic[]> {
  const directory = getTransactionDirectory(directories);
  try {
    const journals = existsSync(directory) ? readdirSync(directory).filter((name) => name.endsWith(".json")) : [];
    for (const name of journals) (await import("./transaction")).applyTransaction(join(directory, name));
    return [];
  } catch (error) {
    const cause = `An install was interrupted and cannot be finished (${getErrorMessage(error)}).`;
    return [createFileError(directory, cause, "Check the library's permissions.")];
  }
}
