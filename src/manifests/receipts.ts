// A receipt records an installed manifest, as `installs/<name>.json` in the library that contains its items.
import { existsSync, readdirSync } from "node:fs";
import { join, posix } from "node:path";
import * as z from "zod";
import { formatSuggestion, normalizeName } from "../base/name-matching";
import { toSingleLine } from "../base/text";
import { UserError } from "../base/user-error";
import type { AppDirectories } from "../config/directories";
import { tryParseJson } from "../formats/value";
import { getLibraryRoot } from "../library/edit";
import { ITEM_KINDS, LAYOUT_BY_KIND } from "../library/kinds";
import type { LibraryScope } from "../library/library";
import { readTextFile } from "../library/parse-file";
import { recoverPendingTransactions } from "../library/pending-transactions";
import { computeFileHash } from "../library/transaction";

const receiptItemSchema = z
  .object({ kind: z.enum(ITEM_KINDS), name: z.string(), file: z.string(), sha256: z.string() })
  // Anyone can write a project's receipts, so a path must not make a removal delete files outside the library.
  .refine(
    ({ kind, file }) => LAYOUT_BY_KIND[kind].directories.includes(posix.dirname(file)) && !/\\|\/\.[^/]*$/.test(file),
  );

const receiptSchema = z.object({
  format: z.literal(1),
  name: z.string(),
  version: z.string().optional(),
  description: z.string(),
  source: z.string(),
  sha256: z.string(),
  installed_at: z.string(),
  items: z.array(receiptItemSchema),
  /** The hash of each approved capability. */
  powers: z.array(z.string()),
});

export type InstallReceipt = z.output<typeof receiptSchema>;

/** An item of a receipt with its current state. Unlike in the receipt, `file` is absolute. */
export type InstalledItem = InstallReceipt["items"][number] & { state: "unchanged" | "edited" | "deleted" };

export interface InstalledManifest extends Omit<InstallReceipt, "items"> {
  scope: LibraryScope;
  receipt: string;
  items: InstalledItem[];
}

/** Returns the path of the receipt of the manifest `name` in the library `scope`. */
export function getReceiptPath(directories: AppDirectories, scope: LibraryScope, name: string): string {
  return join(getLibraryRoot(directories, scope), "installs", `${normalizeName(name).replace(/[\\/]/g, "-")}.json`);
}

/**
 * Returns the manifests that are installed in the user's and the project's library, after completing any interrupted
 * install. `problems` describes a failure to do so, and each unreadable receipt (install record); the items of such a
 * manifest count as the user's own.
 */
export async function listInstalledManifests(
  directories: AppDirectories,
): Promise<{ manifests: InstalledManifest[]; problems: string[] }> {
  const problems = (await recoverPendingTransactions(directories)).map(({ cause, fix }) => `${cause} ${fix}`);
  const manifests: InstalledManifest[] = [];
  for (const scope of ["user", "project"] as const) {
    const root = getLibraryRoot(directories, scope);
    const directory = join(root, "installs");
    for (const name of existsSync(directory) ? readdirSync(directory).sort() : []) {
      if (!name.endsWith(".json")) continue;
      const receipt = join(directory, name);
      const { data } = receiptSchema.safeParse(tryParseJson(readTextFile(receipt).value ?? ""));
      if (data)
        manifests.push({ ...data, scope, receipt, items: data.items.map((item) => toInstalledItem(item, root)) });
      else problems.push(`${receipt} cannot be read as a receipt. Install its manifest again, or delete it.`);
    }
  }
  return { manifests, problems };
}

/** Returns the installed manifest `name`, or throws. Without `scope`, the project's library takes precedence. */
export async function requireManifest(
  directories: AppDirectories,
  name: string,
  scope?: LibraryScope,
): Promise<InstalledManifest> {
  const { manifests, problems } = await listInstalledManifests(directories);
  const candidates = manifests.filter((manifest) => scope === undefined || manifest.scope === scope);
  const match = candidates.findLast((manifest) => normalizeName(manifest.name) === normalizeName(name));
  if (match) return match;
  const names = candidates.map((manifest) => toSingleLine(manifest.name));
  throw new UserError(
    [`No manifest "${toSingleLine(name)}" is installed. ${formatSuggestion(name, names)}`, ...problems].join("\n"),
  );
}

function toInstalledItem(item: InstallReceipt["items"][number], root: string): InstalledItem {
  const file = join(root, item.file);
  const hash = computeFileHash(file);
  return { ...item, file, state: hash === undefined ? "deleted" : hash === item.sha256 ? "unchanged" : "edited" };
}
