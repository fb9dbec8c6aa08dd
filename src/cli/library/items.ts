// `opun show`, `opun add`, `opun update` and `opun delete`, for every kind of item.

import { copyFileSync, statSync } from "node:fs";
import { expandHome } from "../../base/paths";
import { toSingleLine } from "../../base/text";
import { UserError } from "../../base/user-error";
import { formatDiagnostic } from "../../formats/diagnostic";
import type { ItemDraft, ItemKind } from "../../formats/items/item";
import { getBuiltInEntries } from "../../library/built-ins";
import { readDraftsFromFile } from "../../library/drafts";
import {
  addLibraryItems,
  deleteLibraryItem,
  type ItemLocation,
  locateLibraryItem,
  updateLibraryItem,
} from "../../library/edit";
import { ITEM_KINDS } from "../../library/kinds";
import {
  createDiagnosticsError,
  findKindsByName,
  getEntriesByKind,
  type Library,
  requireLibraryEntry,
} from "../../library/library";
import { inspectLibraryFile, loadLibrary } from "../../library/load";
import { readTextFile } from "../../library/parse-file";
import { computeFileHash, getBackupPath } from "../../library/transaction";
import { findMissingWorkflows } from "../../library/unresolved-references";
import { isManifestFile } from "../../manifests/source";
import { getScopeFilter, parseItemKind, promptForItemName } from "../arguments/select-item";
import { promptConfirm, promptSelect, promptText } from "../terminal/prompts";
import { getCurrentDirectories, printStderr, printStdout, printVerbatim, UsageError } from "../terminal/terminal";
import { importPeerConfig, isPeerConfigFile } from "./add-config";
import { addItemsFromDirectory, printReferencedModels } from "./add-directory";

export interface ItemOptions {
  workflow?: boolean;
  prompt?: boolean;
  action?: boolean;
  name?: string;
  path?: string;
  project?: boolean;
  force?: boolean;
}

const URL_PATTERN = /^https?:\/\//i;

/** Implements `opun show [KIND] [NAME]`: prints a library item's file to stdout and its path to stderr. */
export async function showLibraryItem(words: string[]): Promise<void> {
  const { kind: requestedKind, remainingWords } = parseKindArgument(words, {});
  if (remainingWords.length > 1) throw new UsageError("Give one name: opun show KIND NAME");
  const library = await loadLibrary(getCurrentDirectories());
  const { kind, name } = await resolveKindAndName(library, requestedKind, remainingWords[0]);
  const { file } = requireLibraryEntry(library, kind, name);
  const { value, diagnostics } = readTextFile(file);
  if (value === undefined) throw createDiagnosticsError(`${file} cannot be read.`, diagnostics);
  printStderr(file);
  printVerbatim(value);
}

/**
 * Implements `opun add`: adds a file, a directory, a copy of a built-in item, a peer config or a manifest to the
 * library.
 */
export async function runAddCommand(
  words: string[],
  options: ItemOptions & { url?: string; yes?: boolean; sha256?: string; dryRun?: boolean },
): Promise<void> {
  const { kind, remainingWords } = parseKindArgument(words, options);
  const [sourceArgument, extraArgument] = [options.url, options.path, ...remainingWords].filter(
    (argument) => argument !== undefined,
  );
  if (extraArgument) throw new UsageError("Give one file or URL. To choose a name, use --name.");
  const enteredSource =
    sourceArgument ??
    (await promptForPath(
      "A file to add, or a directory, or a manifest's URL",
      'Missing the item to add. Run "opun add --path FILE" or "opun add --url URL".',
    ));
  const source = findBuiltInFile(enteredSource) ?? enteredSource;
  const isRemote = options.url !== undefined || URL_PATTERN.test(source);
  const isDirectory = !isRemote && statSync(source, { throwIfNoEntry: false })?.isDirectory();
  if (isRemote || (!isDirectory && isManifestFile(source))) {
    if (options.name)
      throw new UsageError("--name cannot be used with a manifest, which names its own items. Remove --name.");
    return (await import("./manifests")).installManifestFromSource(source, options);
  }
  if (options.sha256)
    throw new UsageError(`--sha256 applies only to manifests, and ${source} is not one. Remove --sha256.`);
  const isConfig = !isDirectory && !kind && isPeerConfigFile(source);
  if (options.name && (isDirectory || isConfig))
    throw new UsageError(
      `--name applies only to a single item, but ${source} is a directory or a config file. Remove --name.`,
    );
  if (isDirectory) return addItemsFromDirectory(source, kind, options);
  if (isConfig) return importPeerConfig(source, options);
  const drafts = readDraftsFromFile(source, { kind, name: options.name });
  if (!options.force) await requireCalledWorkflows(source, drafts);
  if (!options.dryRun) return saveDrafts(drafts, options);
  for (const { kind: draftKind, name } of drafts) printStdout(`Would add the ${draftKind} "${name}".`);
  printImportNotes(drafts);
}

async function requireCalledWorkflows(source: string, drafts: ItemDraft[]): Promise<void> {
  const errors = findMissingWorkflows(await loadLibrary(getCurrentDirectories()), drafts);
  if (errors.length > 0) throw createDiagnosticsError(`${source} cannot be used.`, errors);
}

/**
 * Returns the file of the built-in item `name`. The name takes precedence over a path, so a project directory called
 * `migrate` must be written as `./migrate`.
 */
function findBuiltInFile(name: string): string | undefined {
  return getBuiltInEntries().find((entry) => entry.name === name)?.file;
}

/**
 * Saves `drafts` to the user's or the project's library and prints their paths. Prompts before replacing an item,
 * unless `force` is set.
 */
export async function saveDrafts(drafts: ItemDraft[], { project, force }: ItemOptions): Promise<void> {
  const directories = getCurrentDirectories();
  const scope = project ? "project" : "user";
  const { entries, shadowed } = await loadLibrary(directories);
  const conflictingEntries = [...entries, ...shadowed].filter(
    (entry) => entry.scope === scope && drafts.some(({ kind, name }) => kind === entry.kind && name === entry.name),
  );
  for (const { kind, name, file } of force ? [] : conflictingEntries) {
    const conflictMessage = `There is already a ${kind} "${name}", in ${file}.`;
    const nonInteractiveError = `${conflictMessage} Add --force to replace it, or choose another --name.`;
    if (!(await promptConfirm({ message: `${conflictMessage} Replace it?`, nonInteractiveError })))
      throw new UserError("Nothing was changed.");
  }
  await printSavedItems(
    "Added",
    await addLibraryItems(directories, scope, drafts, { overwrite: force || conflictingEntries.length > 0 }),
  );
  printImportNotes(drafts);
}

/** Implements `opun update`: replaces a library item with the content of a file. */
export async function runUpdateCommand(words: string[], options: ItemOptions): Promise<void> {
  const { kind, remainingWords } = parseKindArgument(words, options);
  const directories = getCurrentDirectories();
  const endsWithFilePath =
    remainingWords.length > 1 ||
    options.name !== undefined ||
    /[\\/]|\.(ya?ml|json|md|txt)$/i.test(remainingWords[0] ?? "");
  const path = options.path ?? (endsWithFilePath ? remainingWords.pop() : undefined);
  const [name, extraArgument] = [options.name, ...remainingWords].filter((argument) => argument !== undefined);
  if (extraArgument) throw new UsageError("Give one name and one file: opun update KIND NAME FILE");
  const nonInteractiveError = "Give the new content with --path FILE.";
  const target = path === undefined ? await findEditableItem(kind, name, options) : { kind, name };
  const [draft, secondDraft] = readDraftsFromFile(
    path ?? (await promptForPath("The file with the new content", nonInteractiveError)),
    target,
  );
  if (!draft || secondDraft)
    throw new UserError('The file must contain exactly one item. To replace several, use "opun add --force".');
  await requireCalledWorkflows(draft.name, [draft]);
  await printSavedItems("Updated", [
    await updateLibraryItem(directories, target.name ?? draft.name, draft, getScopeFilter(options)),
  ]);
  printImportNotes([draft]);
}

/** Implements `opun delete`: deletes a library item, after confirmation unless `force` is set. */
export async function runDeleteCommand(
  words: string[],
  options: ItemOptions & { usesBackup?: boolean },
): Promise<void> {
  const { kind: requestedKind, remainingWords } = parseKindArgument(words, options);
  const [nameArgument, extraArgument] = [options.name, ...remainingWords].filter((argument) => argument !== undefined);
  if (extraArgument) throw new UsageError("Give one name: opun delete KIND NAME");
  const item = await findEditableItem(requestedKind, nameArgument, options);
  const itemLabel = `the ${item.kind} "${item.name}" in ${item.file}`;
  const isConfirmed =
    options.force ||
    options.usesBackup ||
    (await promptConfirm({
      message: `Delete ${itemLabel}?`,
      nonInteractiveError: `To delete ${itemLabel}, add --force.`,
    }));
  if (!isConfirmed) throw new UserError("Nothing was deleted.");
  if (options.usesBackup && !options.force) {
    const backupPath = getBackupPath(item.file, computeFileHash(item.file) ?? "");
    copyFileSync(item.file, backupPath);
    printStderr(`Kept a copy as ${backupPath}. With --force, no copy is kept.`);
  }
  await deleteLibraryItem(getCurrentDirectories(), item.kind, item.name, item.scope);
  printStdout(`Deleted ${itemLabel}.`);
}

function parseKindArgument(
  words: string[],
  { workflow, prompt, action }: ItemOptions,
): { kind?: ItemKind; remainingWords: string[] } {
  const positionalKind = parseItemKind(words[0] ?? "");
  const flags = { workflow, prompt, tool: action, subagent: false };
  const [kind, conflictingKind] = ITEM_KINDS.filter((candidate) => flags[candidate] || candidate === positionalKind);
  if (conflictingKind)
    throw new UsageError(`The arguments specify two kinds, ${kind} and ${conflictingKind}. Specify only one.`);
  return { kind, remainingWords: words.slice(positionalKind ? 1 : 0) };
}

/**
 * Locates the item to update or delete. Built-in items are not offered, and naming one throws an error with the fix.
 */
async function findEditableItem(
  requestedKind: ItemKind | undefined,
  nameArgument: string | undefined,
  options: ItemOptions,
): Promise<ItemLocation> {
  const directories = getCurrentDirectories();
  const library = await loadLibrary(directories);
  const { kind, name } = await resolveKindAndName(
    nameArgument === undefined ? { ...library, builtIn: [] } : library,
    requestedKind,
    nameArgument,
  );
  return locateLibraryItem(directories, kind, name, getScopeFilter(options));
}

async function resolveKindAndName(
  library: Library,
  requestedKind?: ItemKind,
  name?: string,
): Promise<{ kind: ItemKind; name: string }> {
  const hasEntries = (kind: ItemKind): boolean => getEntriesByKind(library, kind).length > 0;
  const candidateKinds = name === undefined ? ITEM_KINDS.filter(hasEntries) : findKindsByName(library, name);
  const kinds = requestedKind ? [requestedKind] : candidateKinds;
  const [firstKind, secondKind] = kinds;
  if (!firstKind)
    throw new UserError(
      name
        ? `No library item is named "${toSingleLine(name)}". See "opun list".`
        : 'Your library is empty. Add an item with "opun add".',
    );
  const question = {
    message: "Which kind?",
    nonInteractiveError: `Specify the item's kind before its name: ${kinds.join(" or ")}.`,
  };
  const kind =
    (secondKind &&
      parseItemKind(
        await promptSelect(
          question,
          kinds.map((value) => ({ value })),
        ),
      )) ||
    firstKind;
  return { kind, name: name ?? (await promptForItemName(library, kind)) };
}

/** No shell processes this input, so `~` and the quotes around a dragged-in file are handled here. */
async function promptForPath(message: string, nonInteractiveError: string): Promise<string> {
  const path = (await promptText({ message, nonInteractiveError })).trim().replace(/^(['"])(.*)\1$/, "$2");
  return expandHome(path, getCurrentDirectories().home);
}

/** Prints what was lost in converting another tool's file. */
function printImportNotes(drafts: ItemDraft[]): void {
  for (const note of drafts.flatMap(({ notes = [] }) => notes)) printStderr(formatDiagnostic(note));
  printReferencedModels(drafts);
}

async function printSavedItems(verb: string, savedItems: ItemLocation[]): Promise<void> {
  for (const { kind, name, file } of savedItems) {
    printStdout(`${verb} the ${kind} "${name}": ${file}`);
    for (const diagnostic of (await inspectLibraryFile(file, kind)).diagnostics)
      printStderr(formatDiagnostic(diagnostic));
  }
}
