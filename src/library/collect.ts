// Finds the importable items in a directory, such as another tool's config directory or a shared collection.
import { basename, dirname, relative, resolve, sep } from "node:path";
import { normalizeName } from "../base/name-matching";
import { getErrorMessage, UserError } from "../base/user-error";
import { isPeerConfig } from "../formats/foreign/data-files";
import { parseFrontMatterLeniently } from "../formats/foreign/markdown";
import type { ItemDraft, ItemKind } from "../formats/items/item";
import { getChildNode } from "../formats/source";
import { readDraftsFromFile, renameDraft } from "./drafts";
import { getKindFromDirectory, parseLibraryFile, readTextFile } from "./parse-file";
import { listFilesRecursively } from "./walk";

export interface ImportCollection {
  items: { draft: ItemDraft; file: string }[];
  peerConfigs: string[];
  skills: string[];
  /** One message for each file that is intended as an item but is invalid. */
  errors: string[];
  /** Markdown and data files that are not items, such as notes and settings. */
  unrelatedFiles: string[];
}

interface LocationHint {
  /** The kind that the file's ancestor directories imply. */
  kind?: ItemKind;
  isTopLevel: boolean;
}

/** Whether a file is intended as an item. A parse failure in a `maybe` file is not reported as an error. */
type ItemLikelihood = "meant" | "maybe" | "no";

const SUPPORTED_EXTENSION = /\.(md|markdown|ya?ml|jsonc?|toml)$/i;
const DOCUMENTATION_FILE = /^(readme|license|changelog|contributing|claude|agents|index)\.md$/i;
const KIND_DIRECTORY = /^(agent|subagent|command)s?$/i;
/** Claude Code's internal directories. They contain marketplaces and conversations, not the user's items. */
const CLAUDE_INTERNAL_DIRECTORY = /(^|[\\/])\.claude[\\/](?!(agents|commands|skills)[\\/])[^\\/]+[\\/]/;

/**
 * Searches the directory `path` recursively for items, skills and oh-my-opencode configs to import. `kindFilter` limits
 * the items to one kind.
 */
export function collectImportableItems(path: string, kindFilter?: ItemKind): ImportCollection {
  const root = resolve(path);
  const collection: ImportCollection = { items: [], peerConfigs: [], skills: [], errors: [], unrelatedFiles: [] };
  const toRelativePath = (file: string): string => relative(dirname(root), file);
  const files = listFilesRecursively(root).filter(
    (file) => SUPPORTED_EXTENSION.test(file) && !CLAUDE_INTERNAL_DIRECTORY.test(toRelativePath(file)),
  );
  collection.skills = files.filter((file) => basename(file) === "SKILL.md").map((file) => dirname(file));
  for (const file of files.filter(
    (candidate) => !collection.skills.some((skill) => candidate.startsWith(skill + sep)),
  )) {
    if (isPeerConfig(file)) collection.peerConfigs.push(file);
    else
      collectFile(
        collection,
        file,
        { kind: inferKindFromPath(toRelativePath(file)), isTopLevel: dirname(file) === root },
        kindFilter,
      );
  }
  return { ...collection, items: deduplicateItems(collection) };
}

function collectFile(collection: ImportCollection, file: string, location: LocationHint, kindFilter?: ItemKind): void {
  const isMarkdown = /\.(md|markdown)$/i.test(file);
  const likelihood = isMarkdown ? classifyMarkdownFile(file, location, kindFilter) : classifyDataFile(file, location);
  try {
    const kindHint = isMarkdown ? (location.kind ?? (location.isTopLevel ? kindFilter : undefined)) : undefined;
    const drafts = likelihood === "no" ? [] : readDraftsFromFile(file, { hint: kindHint });
    // Any Markdown page with a description would parse as an opun prompt.
    const isUnrelatedPage = ({ kind, notes }: ItemDraft): boolean =>
      likelihood === "maybe" && kind === "prompt" && !notes;
    const matchingDrafts = drafts.filter(
      (draft) => (!kindFilter || draft.kind === kindFilter) && !isUnrelatedPage(draft),
    );
    if (matchingDrafts.length === 0) collection.unrelatedFiles.push(file);
    collection.items.push(...matchingDrafts.map((draft) => ({ draft, file })));
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    if (likelihood === "meant" || /^name:/m.test(isMarkdown ? (readTextFile(file).value ?? "") : ""))
      collection.errors.push(getErrorMessage(error));
    else collection.unrelatedFiles.push(file);
  }
}

function classifyMarkdownFile(file: string, { kind, isTopLevel }: LocationHint, kindFilter?: ItemKind): ItemLikelihood {
  const { value: text } = readTextFile(file);
  const frontMatter = text === undefined ? undefined : parseFrontMatterLeniently(text, file).value?.frontMatter;
  // Unparsable front matter counts as present, so that its error is reported.
  const hasNameOrDescription =
    !frontMatter || ["description", "name"].some((key) => getChildNode(frontMatter, [key]).value !== undefined);
  if (!hasNameOrDescription && DOCUMENTATION_FILE.test(basename(file))) return "no";
  if (hasNameOrDescription || text?.includes("$ARGUMENTS")) return kind || isTopLevel ? "meant" : "maybe";
  return kind === "prompt" || (isTopLevel && kindFilter) ? "meant" : "no";
}

/**
 * Settings and other tools' data also have keys such as `model`, so the criteria are strict outside library
 * directories.
 */
function classifyDataFile(file: string, { isTopLevel }: LocationHint): ItemLikelihood {
  if (getKindFromDirectory(file) && basename(dirname(dirname(file))) !== ".github") return "meant";
  if (!/^\s*\{?\s*"?(name|id|steps|agents)"?\s*:/m.test(readTextFile(file).value ?? "")) return "no";
  if (isTopLevel) return /\.ya?ml$/i.test(file) ? "meant" : "maybe";
  return parseLibraryFile(file).diagnostics.length === 0 ? "maybe" : "no";
}

/**
 * Infers the kind from a parent directory named for prompts, or else from the nearest ancestor named for agents or
 * commands.
 */
function inferKindFromPath(path: string): ItemKind | undefined {
  const directories = dirname(path).split(sep);
  if (/^prompt(s|garden)$/i.test(directories.at(-1) ?? "")) return "prompt";
  const directory = directories.findLast((name) => KIND_DIRECTORY.test(name));
  if (directory === undefined) return undefined;
  return /agent/i.test(directory) ? "subagent" : "prompt";
}

/**
 * Removes identical copies. When different items share a name, the later ones are prefixed with their directory's name.
 */
function deduplicateItems({ items, errors }: ImportCollection): ImportCollection["items"] {
  const draftsByKey = new Map<string, ItemDraft>();
  const seenTexts = new Set<string>();
  return items.flatMap(({ draft, file }) => {
    if (seenTexts.has(`${draft.name}\n${draft.text}`)) return [];
    seenTexts.add(`${draft.name}\n${draft.text}`);
    const directory =
      dirname(file)
        .split(sep)
        .findLast((name) => !KIND_DIRECTORY.test(name)) ?? "";
    const getKey = (name: string): string => `${draft.kind} ${normalizeName(name)}`;
    const name = [draft.name, `${directory.replace(/^\./, "")}-${draft.name}`].find(
      (candidate) => !draftsByKey.has(getKey(candidate)),
    );
    try {
      if (name === undefined) throw new UserError(`another ${draft.kind} in the directory has the same name.`);
      draftsByKey.set(getKey(name), draft);
      return { draft: renameDraft(draft, name), file };
    } catch (error) {
      errors.push(`${file} cannot be used: ${getErrorMessage(error)}`);
      return [];
    }
  });
}
