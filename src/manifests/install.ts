// Installs and removes manifests, each as one atomic change to the library.
import { readFileSync } from "node:fs";
import { toPortableRelativePath } from "../base/paths";
import { UserError } from "../base/user-error";
import type { AppDirectories } from "../config/directories";
import { getLibraryRoot } from "../library/edit";
import type { LibraryScope } from "../library/library";
import { getTransactionDirectory, recoverPendingTransactions } from "../library/pending-transactions";
import { applyTransaction, commitTransaction, getBackupPath, type TransactionContents } from "../library/transaction";
import { localDisk } from "../store/disk";
import { acquireOwnership } from "../store/owner";
import { hashCapability, type InstallPlan, planInstall } from "./plan";
import { type InstalledManifest, type InstallReceipt, listInstalledManifests, requireManifest } from "./receipts";

/**
 * Installs a manifest as the user approved it, overwriting conflicting files. Returns the paths of their backups.
 * Throws if the library has changed since `approvedPlan` was made.
 */
export function applyInstallPlan(directories: AppDirectories, approvedPlan: InstallPlan): Promise<string[]> {
  return withInstallLock(directories, async () => {
    const plan = await planInstall(directories, approvedPlan, approvedPlan.scope);
    if (serializePlanEffects(plan) !== serializePlanEffects(approvedPlan))
      throw new UserError(
        "The library changed while the manifest was being reviewed. Nothing was installed. Try again.",
      );
    const backups = plan.conflicts.flatMap(({ file, sha256 }): [string, Buffer][] =>
      sha256 ? [[getBackupPath(file, sha256), readFileSync(file)]] : [],
    );
    const receipts = [
      ...(await releaseOverwrittenFiles(directories, plan)),
      toReceiptFileEntry(plan.receipt, createReceipt(plan)),
    ];
    writeAtomically(
      directories,
      new Map<string, string | Buffer | undefined>([...backups, ...plan.changes, ...receipts]),
    );
    return [...new Set(backups.map(([file]) => file))];
  });
}

/**
 * Deletes the receipt and the unedited items of the installed manifest `name`, and returns its record. Files that the
 * user has edited are kept.
 */
export function removeManifest(
  directories: AppDirectories,
  name: string,
  scope?: LibraryScope,
): Promise<InstalledManifest> {
  return withInstallLock(directories, async () => {
    const manifest = await requireManifest(directories, name, scope);
    const files = manifest.items.filter(({ state }) => state === "unchanged").map(({ file }) => file);
    writeAtomically(directories, new Map([...files, manifest.receipt].map((file) => [file, undefined])));
    return manifest;
  });
}

function serializePlanEffects({ itemCapabilities, conflicts, changes, previous, keptFiles }: InstallPlan): string {
  return JSON.stringify([itemCapabilities, conflicts, [...changes], previous?.sha256, keptFiles]);
}

function createReceipt({
  manifest: { name, version, description },
  source,
  sha256,
  items,
  itemCapabilities,
}: InstallPlan): InstallReceipt {
  const powers = itemCapabilities.flatMap(({ itemLabel, capabilities: itemCapabilities }) =>
    itemCapabilities.map((capability) => hashCapability(itemLabel, capability)),
  );
  return {
    format: 1,
    name,
    version,
    description,
    source,
    sha256,
    installed_at: new Date().toISOString(),
    items,
    powers,
  };
}

/**
 * Returns updated receipts for other manifests, without the files that this install overwrites, so that those manifests
 * no longer update or remove them.
 */
async function releaseOverwrittenFiles(
  directories: AppDirectories,
  { changes, receipt: currentReceipt }: InstallPlan,
): Promise<[string, string][]> {
  const { manifests } = await listInstalledManifests(directories);
  return manifests
    .filter(({ receipt, items }) => receipt !== currentReceipt && items.some(({ file }) => changes.has(file)))
    .map(({ scope, receipt, items, ...header }) => {
      const remainingItems = items
        .filter(({ file }) => !changes.has(file))
        .map(({ state: _, ...item }) => ({
          ...item,
          file: toPortableRelativePath(getLibraryRoot(directories, scope), item.file),
        }));
      return toReceiptFileEntry(receipt, { ...header, items: remainingItems });
    });
}

function toReceiptFileEntry(file: string, receipt: InstallReceipt): [string, string] {
  return [file, `${JSON.stringify(receipt, null, 2)}\n`];
}

function writeAtomically(directories: AppDirectories, contents: TransactionContents): void {
  applyTransaction(commitTransaction(getTransactionDirectory(directories), contents));
}

async function withInstallLock<T>(directories: AppDirectories, callback: () => Promise<T>): Promise<T> {
  const directory = getTransactionDirectory(directories);
  localDisk.makeDirectory(directory);
  const releaseLock = acquireOwnership(localDisk, directory);
  if (!releaseLock)
    throw new UserError("Another manifest is being installed or removed. Try again when that has finished.");
  try {
    const [pendingError] = await recoverPendingTransactions(directories);
    if (pendingError) throw new UserError(`${pendingError.cause} ${pendingError.fix}`);
    return await callback();
  } finally {
    releaseLock();
  }
}
