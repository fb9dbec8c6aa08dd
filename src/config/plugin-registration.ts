// Adds this plugin to OpenCode's config files and removes it, without changing anything else in them.
import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import {
  applyEdits,
  createScanner,
  findNodeAtLocation,
  modify,
  type Node,
  parseTree,
} from "jsonc-parser/lib/esm/main.js";
import { UserError } from "../base/user-error";
import type { AppDirectories } from "./directories";
import { getOwnPackage, type HostConfig, readHostConfig } from "./host-config";
import { findConfigListingPlugin, findOwnPluginEntries, isStalePluginEntry, type PluginEntry } from "./plugin-list";
import { rewriteConfig } from "./rewrite";

type ConfigName = "opencode" | "tui";

export interface RegistrationResult {
  file: string;
  added: boolean;
  /** The entries for other copies of this plugin that were replaced or removed. */
  replaced: PluginEntry[];
}

/**
 * Reads the user-level `opencode.json` or `tui.json` files that exist, including `.jsonc`. Later ones override earlier
 * ones.
 */
export function readUserHostConfigs(
  { globalConfig, profileConfig = globalConfig }: AppDirectories,
  name: ConfigName,
): HostConfig[] {
  const names = [...(name === "opencode" ? ["config.json"] : []), `${name}.json`, `${name}.jsonc`];
  return [...new Set([globalConfig, profileConfig])]
    .flatMap((directory) => names.map((fileName) => join(directory, fileName)))
    .filter((file) => existsSync(file))
    .map(readHostConfig);
}

/**
 * Edits the user's OpenCode config so that it lists the running copy of this plugin, and no other copy.
 * `readsBothDirectories` is as for `findConfigListingPlugin`.
 */
export function registerPlugin(
  directories: AppDirectories,
  name: ConfigName,
  readsBothDirectories: boolean,
): RegistrationResult {
  const spec = pathToFileURL(getOwnPackage().directory).href;
  const replaced = readUserHostConfigs(directories, name).flatMap((config) => replaceStaleEntries(config, spec));
  const configs = readUserHostConfigs(directories, name);
  const listingConfig = findConfigListingPlugin(configs, directories, readsBothDirectories);
  if (listingConfig) return { file: listingConfig.file, added: false, replaced };
  const defaultFile = join(directories.profileConfig ?? directories.globalConfig, `${name}.json`);
  const candidates = configs.filter(({ file }) => file.startsWith(defaultFile));
  // If a directory has two config files, the later file's `plugin` list replaces the earlier one's.
  const { file = defaultFile, keys = {} } =
    candidates.findLast((config) => config.keys.plugin) ?? candidates.at(-1) ?? {};
  if (keys.plugin !== undefined && !Array.isArray(keys.plugin))
    throw new UserError(`"plugin" in ${file} must be a list. Put its value in square brackets.`);
  rewriteConfig(file, (text) => addPluginToText(text, keys.plugin !== undefined, spec));
  return { file, added: true, replaced };
}

/**
 * Removes this plugin's entries from an OpenCode config file. A list that becomes empty is removed too, and so is a
 * file that holds nothing else.
 */
export function unregisterPlugin(config: HostConfig): void {
  let remainingText = "";
  rewriteConfig(config.file, (text) => {
    remainingText = removeEntriesFromText(text, findOwnPluginEntries(config));
    return remainingText;
  });
  if (/^\s*\{\s*\}\s*$/.test(remainingText)) rmSync(config.file);
}

/**
 * If all entries are stale, the first is pointed at `spec` and keeps its position and options. Other stale entries are
 * removed.
 */
function replaceStaleEntries(config: HostConfig, spec: string): PluginEntry[] {
  const entries = findOwnPluginEntries(config);
  const staleEntries = entries.filter(isStalePluginEntry);
  const keptEntry = staleEntries.length === entries.length ? staleEntries[0] : undefined;
  if (staleEntries.length === 0) return [];
  rewriteConfig(config.file, (text) => {
    const specPath = keptEntry?.specPath.map((part) => (typeof part === "number" ? part : String(part)));
    const updatedText = specPath ? applyEdits(text, modify(text, specPath, spec, {})) : text;
    return removeEntriesFromText(
      updatedText,
      staleEntries.filter((entry) => entry !== keptEntry),
    );
  });
  return staleEntries;
}

/** Inserts at the start, because an entry appended at the end would take over the last line's comment. */
function addPluginToText(text: string, hasList: boolean, spec: string): string {
  if (text.trim() === "") return `${JSON.stringify({ plugin: [spec] }, null, 2)}\n`;
  const edits = hasList
    ? modify(text, ["plugin", 0], spec, { isArrayInsertion: true })
    : modify(text, ["plugin"], [spec], { getInsertionIndex: () => 0 });
  const indentedEdits = edits.map((edit) => {
    const indent = /^\r?\n[ \t]*/.exec(text.slice(edit.offset))?.[0] ?? "";
    return { ...edit, content: indent + edit.content };
  });
  return applyEdits(text, indentedEdits);
}

function removeEntriesFromText(text: string, entries: PluginEntry[]): string {
  return entries.reduceRight((editedText, { path }) => {
    const root = parseTree(editedText, [], { allowTrailingComma: true });
    const entry = root && findNodeAtLocation(root, path);
    const list = entry?.parent;
    if (!entry || !list?.parent) return editedText;
    const isOnlyEntry = /^\[[\s,]*\]$/.test(getTextExcludingNode(editedText, list, entry));
    return removeNodeFromText(editedText, isOnlyEntry ? list.parent : entry);
  }, text);
}

function getTextExcludingNode(text: string, outer: Node, inner: Node): string {
  return text.slice(outer.offset, inner.offset) + text.slice(inner.offset + inner.length, outer.offset + outer.length);
}

/**
 * Removes `node` with its comma and its line. jsonc-parser's own removal would also delete the comments of adjacent
 * nodes.
 */
function removeNodeFromText(text: string, node: Node): string {
  const end = node.offset + node.length;
  const previous = node.parent?.children?.findLast(({ offset }) => offset < node.offset);
  const comma = findCommaAfter(text, end) ?? (previous && findCommaAfter(text, previous.offset + previous.length));
  const endsLine = /^[ \t]*,?[ \t]*\r?\n/.test(text.slice(end));
  const leadingWhitespaceLength = endsLine ? (/\r?\n[ \t]*$/.exec(text.slice(0, node.offset))?.[0].length ?? 0) : 0;
  const removals = [
    { offset: node.offset - leadingWhitespaceLength, length: node.length + leadingWhitespaceLength },
    ...(comma ? [{ offset: comma, length: 1 }] : []),
  ];
  return applyEdits(
    text,
    removals.map((removal) => ({ ...removal, content: "" })),
  );
}

function findCommaAfter(text: string, offset: number): number | undefined {
  const scanner = createScanner(text, true);
  scanner.setPosition(offset);
  scanner.scan();
  return text[scanner.getTokenOffset()] === "," ? scanner.getTokenOffset() : undefined;
}
