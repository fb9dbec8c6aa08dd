// Resolves a command's argument, or the user's selection from a list, to a library item.
import { statSync } from "node:fs";
import { resolve } from "node:path";
import { formatSuggestion } from "../../base/name-matching";
import { toSingleLine } from "../../base/text";
import { UserError } from "../../base/user-error";
import type { ItemKind } from "../../formats/items/item";
import type { Workflow } from "../../formats/items/workflow";
import { ITEM_KINDS } from "../../library/kinds";
import {
  findLibraryEntry,
  getEntriesByKind,
  type Library,
  type LibraryScope,
  requireLibraryEntry,
} from "../../library/library";
import { loadWorkflowsFromFile } from "../../library/load";
import { promptSelect } from "../terminal/prompts";
import { UsageError } from "../terminal/terminal";

const EXTENSION_PATTERN = /\.(ya?ml|json|md)$/i;

/** Returns the item kind that `word` names, or undefined. Accepts plurals, and "action" as an alias of "tool". */
export function parseItemKind(word: string): ItemKind | undefined {
  const name = word
    .toLowerCase()
    .replace(/s$/, "")
    .replace(/^action$/, "tool");
  return ITEM_KINDS.find((kind) => kind === name);
}

/**
 * Returns the item kind that `word` names. Otherwise throws a `UsageError` that suggests the closest kind or entry of
 * `extraSuggestions`.
 */
export function requireItemKind(word: string, extraSuggestions: string[] = []): ItemKind {
  const kind = parseItemKind(word);
  if (kind) return kind;
  throw new UsageError(
    `There is no item kind "${toSingleLine(word)}". ${formatSuggestion(word, [...ITEM_KINDS, "action", ...extraSuggestions])}`,
  );
}

/** Prompts the user to select a library item of `kind` and returns its name. */
export async function promptForItemName(library: Library, kind: ItemKind): Promise<string> {
  const choices = getEntriesByKind(library, kind).map(({ name, description }) => ({ value: name, hint: description }));
  if (choices.length === 0) throw new UserError(`There are no ${kind}s yet. Add one with: opun add ${kind} FILE`);
  const names = choices.map(({ value }) => value);
  return promptSelect(
    { message: `Which ${kind}?`, nonInteractiveError: `Name a ${kind}. ${formatSuggestion("", names)}` },
    choices,
  );
}

/**
 * Resolves `nameOrPath` to a workflow, prompting for a name if it is undefined. A value with a slash or an extension
 * refers to a file if that file exists. Otherwise a library name takes precedence.
 */
export async function selectWorkflow(
  library: Library,
  nameOrPath?: string,
): Promise<{ workflow: Workflow; file?: string }> {
  const reference = nameOrPath ?? (await promptForItemName(library, "workflow"));
  const hasSlash = /[\\/]/.test(reference);
  const isFile = nameOrPath !== undefined && statSync(reference, { throwIfNoEntry: false })?.isFile();
  const entry = findLibraryEntry(library, "workflow", reference);
  if (entry && !(isFile && (hasSlash || EXTENSION_PATTERN.test(reference)))) return { workflow: entry.value };
  if (!isFile && !hasSlash)
    return { workflow: requireLibraryEntry(library, "workflow", reference.replace(EXTENSION_PATTERN, "")).value };
  const workflows = await loadWorkflowsFromFile(reference);
  const [workflow] = workflows;
  if (workflow && workflows.length === 1) return { workflow, file: resolve(reference) };
  throw new UserError(
    `${reference} contains ${workflows.length} workflows, expected 1. Add the file with "opun add", then select a workflow by name.`,
  );
}

/**
 * Returns the library scope that `--project` selects, or undefined to search both the project's and the user's library.
 */
export function getScopeFilter({ project }: { project?: boolean }): LibraryScope | undefined {
  return project ? "project" : undefined;
}
