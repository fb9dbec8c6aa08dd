// Computes what installing a manifest would change in the current library. Writes nothing.
import { buildAgentRegistry } from "../agents/agent-registry";
import { normalizeName } from "../base/name-matching";
import { toPortableRelativePath } from "../base/paths";
import { computeSha256 } from "../base/sha256";
import type { AppDirectories } from "../config/directories";
import { loadConfig } from "../config/load";
import type { ItemDraft, ItemKind } from "../formats/items/item";
import { getLibraryRoot, type ItemLocation, type LibraryFileChanges, planItemAdditions } from "../library/edit";
import type { LibraryScope } from "../library/library";
import { loadLibrary } from "../library/load";
import { computeFileHash } from "../library/transaction";
import type { Capability } from "./capabilities";
import {
  getReceiptPath,
  type InstalledItem,
  type InstalledManifest,
  type InstallReceipt,
  listInstalledManifests,
} from "./receipts";
import { type FetchedManifest, formatManifestSource } from "./source";
import { getTransitiveCapabilities, type ItemCapabilities } from "./transitive-capabilities";

export interface InstallPlan extends FetchedManifest {
  scope: LibraryScope;
  root: string;
  /** The currently installed manifest of the same name. */
  previous?: InstalledManifest;
  /** Whether the manifest is already installed and there is nothing to write. */
  isCurrent: boolean;
  itemCapabilities: ItemCapabilities[];
  items: InstallReceipt["items"];
  /** The items whose files change, as labels such as `workflow review`. */
  added: string[];
  changed: string[];
  removed: string[];
  /** The files that the user has edited and that are not modified. */
  keptFiles: string[];
  /** What the install would overwrite, which requires a separate approval. */
  conflicts: InstallConflict[];
  changes: LibraryFileChanges;
  receipt: string;
}

export interface InstallConflict {
  file: string;
  description: string;
  /** The hash of the file at the time of the user's approval. */
  sha256?: string;
}

/**
 * Computes the file changes, conflicts and capabilities of installing `fetchedManifest` in the library `scope`, without
 * writing anything.
 */
export async function planInstall(
  directories: AppDirectories,
  fetchedManifest: FetchedManifest,
  scope: LibraryScope,
): Promise<InstallPlan> {
  const { manifest } = fetchedManifest;
  const library = await loadLibrary(directories);
  const installedManifests = (await listInstalledManifests(directories)).manifests.filter(
    (candidate) => candidate.scope === scope,
  );
  const previous = installedManifests.find(({ name }) => normalizeName(name) === normalizeName(manifest.name));
  const previousItems = new Map(previous?.items.map((item): [string, InstalledItem] => [getItemKey(item), item]));
  const retainedItems = new Map<string, InstalledItem>();
  for (const draft of manifest.items) {
    const existingItem = previousItems.get(getItemKey(draft));
    if (existingItem && existingItem.state !== "deleted" && existingItem.sha256 === computeSha256(draft.text))
      retainedItems.set(getItemKey(draft), existingItem);
  }
  const drafts = manifest.items.filter((draft) => !retainedItems.has(getItemKey(draft)));
  const { changes, locations, replaced } = planItemAdditions(library, directories, scope, drafts, true);
  const manifestKeys = new Set(manifest.items.map(getItemKey));
  const droppedItems = [...previousItems.values()].filter((item) => !manifestKeys.has(getItemKey(item)));
  const removed = droppedItems.filter(({ state }) => state === "unchanged");
  for (const { file } of removed) changes.getOrInsert(file, undefined);

  const root = getLibraryRoot(directories, scope);
  const installedItems = [
    ...retainedItems.values(),
    ...locations.map((storedItem, index) => ({ ...storedItem, sha256: computeSha256(drafts[index]?.text ?? "") })),
  ];
  const supersededKeys = new Set([...installedItems, ...removed].map(getItemKey));
  const entries = [...library.entries, ...library.shadowed.filter((entry) => entry.scope !== scope)].filter(
    (entry) => entry.scope !== scope || !supersededKeys.has(getItemKey(entry)),
  );
  const agents = buildAgentRegistry(loadConfig(directories).config, []).map(({ name }) => name);
  return {
    ...fetchedManifest,
    scope,
    root,
    previous,
    isCurrent:
      previous?.sha256 === fetchedManifest.sha256 && previous.source === fetchedManifest.source && changes.size === 0,
    itemCapabilities: getTransitiveCapabilities(manifest.items, { library: { ...library, entries }, scope, agents }),
    items: installedItems.map(({ kind, name, file, sha256 }) => ({
      kind,
      name,
      file: toPortableRelativePath(root, file),
      sha256,
    })),
    added: drafts.filter((draft) => !previousItems.has(getItemKey(draft))).map(formatItemLabel),
    changed: drafts.filter((draft) => previousItems.has(getItemKey(draft))).map(formatItemLabel),
    removed: removed.map(formatItemLabel),
    keptFiles: [...retainedItems.values(), ...droppedItems]
      .filter(({ state }) => state === "edited")
      .map(({ file }) => file),
    conflicts: [
      ...getSourceConflicts(fetchedManifest, previous),
      ...getItemConflicts(drafts, replaced, installedManifests, previous),
    ],
    changes,
    receipt: previous?.receipt ?? getReceiptPath(directories, scope, manifest.name),
  };
}

/** Returns the hash that identifies a capability of `item`. Receipts store it to record the user's approval. */
export function hashCapability(item: string, { action, text }: Capability): string {
  return computeSha256(JSON.stringify([item, action, text])).slice(0, 32);
}

/**
 * Reports an installed manifest of the same name from a different source, because anyone can reuse a manifest's name.
 */
function getSourceConflicts({ source }: FetchedManifest, previous?: InstalledManifest): InstallConflict[] {
  if (!previous || formatManifestSource(previous.source) === formatManifestSource(source)) return [];
  return [
    {
      file: previous.receipt,
      description: `the manifest of this name that came from ${formatManifestSource(previous.source)}`,
    },
  ];
}

function getItemConflicts(
  drafts: ItemDraft[],
  replaced: (ItemLocation | undefined)[],
  installedManifests: InstalledManifest[],
  previous?: InstalledManifest,
): InstallConflict[] {
  const owners = new Map(
    installedManifests.flatMap((owner) => owner.items.map((item) => [item.file, { owner, item }] as const)),
  );
  return replaced.flatMap((existingItem, index): InstallConflict | [] => {
    if (!existingItem) return [];
    const { owner, item } = owners.get(existingItem.file) ?? {};
    const existingFile = { file: existingItem.file, sha256: computeFileHash(existingItem.file) };
    if (!owner) return { ...existingFile, description: `your own ${formatItemLabel(existingItem)}` };
    if (owner !== previous)
      return { ...existingFile, description: `the ${formatItemLabel(existingItem)} of the manifest ${owner.name}` };
    const isSafeToOverwrite =
      item?.state === "unchanged" || existingFile.sha256 === computeSha256(drafts[index]?.text ?? "");
    return isSafeToOverwrite
      ? []
      : { ...existingFile, description: `your edits to the ${formatItemLabel(existingItem)}` };
  });
}

function getItemKey({ kind, name }: { kind: ItemKind; name: string }): string {
  return `${kind} ${normalizeName(name)}`;
}

function formatItemLabel({ kind, name }: { kind: ItemKind; name: string }): string {
  return `${kind} ${name}`;
}
