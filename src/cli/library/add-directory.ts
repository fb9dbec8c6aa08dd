// `opun add DIRECTORY`. An invalid file does not prevent the other files from being added.
import { relative } from "node:path";
import { normalizeName } from "../../base/name-matching";
import { formatCount, truncateLines } from "../../base/text";
import { getErrorMessage, UserError } from "../../base/user-error";
import type { AppDirectories } from "../../config/directories";
import { formatDiagnostic } from "../../formats/diagnostic";
import type { ItemDraft, ItemKind } from "../../formats/items/item";
import { collectImportableItems, type ImportCollection } from "../../library/collect";
import { addLibraryItems, getLibraryRoot, getNewItemPath } from "../../library/edit";
import { ITEM_KINDS } from "../../library/kinds";
import { createDiagnosticsError, type LibraryScope } from "../../library/library";
import { loadLibrary } from "../../library/load";
import { readTextFile } from "../../library/parse-file";
import { findMissingWorkflows } from "../../library/unresolved-references";
import { EXIT_CODES, getCurrentDirectories, printStderr, printStdout } from "../terminal/terminal";
import { type AddOptions, importPeerConfig } from "./add-config";

const MAX_LISTED_NAMES = 10;

/**
 * Adds the library items in the directory `path`, optionally only those of `kind`, imports its peer configs, and prints
 * a summary. Sets a failing exit code if a file is invalid.
 */
export async function addItemsFromDirectory(
  path: string,
  kind: ItemKind | undefined,
  options: AddOptions,
): Promise<void> {
  const directories = getCurrentDirectories();
  const scope = options.project ? "project" : "user";
  const collection = collectImportableItems(path, kind);
  const peerConfigs = kind ? [] : collection.peerConfigs;
  const {
    added: newDrafts,
    identical: identicalDrafts,
    conflicting: conflictingDrafts,
  } = await classifyDrafts(directories, scope, collection);
  const library = await loadLibrary(directories);
  const missingWorkflows = options.force ? [] : findMissingWorkflows(library, newDrafts);
  if (missingWorkflows.length > 0) throw createDiagnosticsError(`${path} cannot be used.`, missingWorkflows);
  const drafts = options.force ? [...newDrafts, ...conflictingDrafts] : newDrafts;
  if (!options.dryRun) await addLibraryItems(directories, scope, drafts, { overwrite: options.force });

  for (const note of drafts.flatMap(({ notes = [] }) => notes)) printStderr(formatDiagnostic(note));
  for (const reason of collection.errors) printStderr(reason);
  for (const itemKind of ITEM_KINDS) {
    const names = drafts.filter((draft) => draft.kind === itemKind).map(({ name }) => name);
    const verb = options.dryRun ? "Would add" : "Added";
    if (names.length > 0)
      printStdout(
        `${verb} ${formatCount(names.length, itemKind)} to ${getLibraryRoot(directories, scope)}: ${truncateLines(names, MAX_LISTED_NAMES).join(", ")}`,
      );
  }
  if (identicalDrafts.length > 0)
    printStdout(
      `Skipped ${formatCount(identicalDrafts.length, "item")} from ${path}: already in your library, with identical content.`,
    );
  if (conflictingDrafts.length > 0 && !options.force)
    printStderr(
      `Kept your existing ${conflictingDrafts.map(({ name }) => name).join(", ")}. Add --force to replace them.`,
    );
  printSkippedFiles(path, collection);
  printReferencedModels(drafts);
  for (const file of peerConfigs) importPeerConfig(file, options);

  if (collection.errors.length > 0) {
    printStderr(`${formatCount(collection.errors.length, "file")} could not be used: see above.`);
    process.exitCode = EXIT_CODES.failed;
  } else if (collection.items.length + peerConfigs.length === 0)
    throw new UserError(`${path} contains no ${kind ?? "subagent, command, prompt, workflow or tool"}.`);
}

/**
 * Groups the collected items by comparing each with the library item of the same name in `scope`: `added` (none
 * exists), `identical` (same text) or `conflicting` (different text). An item whose name cannot be saved is appended to
 * the collection's rejected files.
 */
export async function classifyDrafts(
  directories: AppDirectories,
  scope: LibraryScope,
  { items, errors }: ImportCollection,
): Promise<Record<"added" | "identical" | "conflicting", ItemDraft[]>> {
  const { entries, shadowed, broken } = await loadLibrary(directories);
  const existingEntries = [
    ...entries,
    ...shadowed,
    ...broken.map((entry) => ({ ...entry, name: entry.names[0] ?? "" })),
  ];
  const fileByKey = new Map(
    existingEntries
      .filter((entry) => entry.scope === scope)
      .map((entry) => [`${entry.kind} ${normalizeName(entry.name)}`, entry.file]),
  );
  const groups: Record<"added" | "identical" | "conflicting", ItemDraft[]> = {
    added: [],
    identical: [],
    conflicting: [],
  };
  for (const { draft, file } of items) {
    const existingFile = fileByKey.get(`${draft.kind} ${normalizeName(draft.name)}`);
    try {
      getNewItemPath(directories, scope, draft);
      groups[
        existingFile === undefined
          ? "added"
          : readTextFile(existingFile).value === draft.text
            ? "identical"
            : "conflicting"
      ].push(draft);
    } catch (error) {
      errors.push(`${file} cannot be used: ${getErrorMessage(error)}`);
    }
  }
  return groups;
}

function printSkippedFiles(path: string, { skills, unrelatedFiles }: ImportCollection): void {
  if (skills.length > 0)
    printStderr(
      `Left out ${formatCount(skills.length, "skill")}. A step's "skill" key loads skills from .claude/skills or .opencode/skills.`,
    );
  const names = truncateLines(
    unrelatedFiles.map((file) => relative(path, file)),
    MAX_LISTED_NAMES,
  );
  if (unrelatedFiles.length > 0)
    printStderr(`Left out ${formatCount(unrelatedFiles.length, "other file")}: ${names.join(", ")}`);
}

/**
 * Prints the models that imported subagents name, because Claude Code's model aliases need a provider that offers
 * Claude.
 */
export function printReferencedModels(drafts: ItemDraft[]): void {
  const models = drafts.flatMap(({ kind, value, notes }) => (kind === "subagent" && notes ? (value.model ?? []) : []));
  if (models.length > 0)
    printStderr(
      `Models that the subagents use: ${[...new Set(models)].join(", ")}. To see whether they are connected: opun doctor`,
    );
}
