// Detects files that appear to be intended for opun but are not loaded, because of their name or location.
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { findClosestName } from "../base/name-matching";
import { CONFIG_NAME, findConfigFiles, listConfigDirectories } from "../config/defaults";
import type { AppDirectories } from "../config/directories";
import { createFileError, type Diagnostic } from "../formats/diagnostic";
import type { ItemKind } from "../formats/items/item";
import { ITEM_KINDS, LAYOUT_BY_KIND, LIBRARY_CONFIG_FILES } from "./kinds";
import { readTextFile } from "./parse-file";
import { getLibraryRoots } from "./scan";

const MISNAMED_CONFIG = /^\.?(opencode-)?opun(\.config)?\.jsonc?$/i;
const ITEM_FILE = /^(?!readme\.|index\.json$|\.).*\.(md|markdown|txt|ya?ml|jsonc?|toml)$/i;
/** Common incorrect names for library directories, each with the intended kind. */
const MISNAMED_DIRECTORIES: [RegExp, ItemKind][] = [
  [/^workflow$/i, "workflow"],
  [/^(agents?|subagent)$/i, "subagent"],
  [/^(prompts?|commands?)$/i, "prompt"],
  [/^(tool|action)$/i, "tool"],
];

/**
 * Returns a warning for each config file, item file or directory that appears to be intended for opun but is not
 * loaded.
 */
export function findMisplacedFiles(directories: AppDirectories): Diagnostic[] {
  const roots = getLibraryRoots(directories).map(({ directory }) => directory);
  const projectLibrary = join(directories.project, ".opencode", "opun");
  const misplacedLibraries = [
    ...(directories.project === directories.home ? [] : [join(directories.project, ".opun")]),
    ...[directories.globalConfig, directories.profileConfig ?? []].flat().map((directory) => join(directory, "opun")),
  ].filter(
    (directory) =>
      !roots.includes(directory) &&
      ITEM_KINDS.some((kind) => hasItemFiles(join(directory, LAYOUT_BY_KIND[kind].directories[0]))),
  );
  return [
    ...findMisplacedConfigs(directories, roots),
    ...misplacedLibraries.map((directory) =>
      createMisplacedWarning(directory, `A library is read from ${projectLibrary} or ${directories.userLibrary}.`),
    ),
    ...roots.flatMap((root) => [...findMisplacedInRoot(root, directories), ...findMisplacedInKindDirectories(root)]),
  ];
}

function findMisplacedConfigs(directories: AppDirectories, roots: string[]): Diagnostic[] {
  const loadedConfigFiles = findConfigFiles(directories);
  const { project, home, globalConfig } = directories;
  const searchDirectories = new Set([
    ...listConfigDirectories(directories),
    project,
    join(home, ".opencode"),
    ...roots,
  ]);
  const fix = `Settings go in ${CONFIG_NAME}.json, in ${globalConfig} or the project's .opencode directory.`;
  const looksLikeOpunConfig = (name: string, directory: string): boolean =>
    MISNAMED_CONFIG.test(name) ||
    // In the project root, this may be a workflow or manifest that is referenced by path.
    (/^(opencode-)?opun\.ya?ml$/i.test(name) && directory !== project) ||
    (/\.(jsonc?|ya?ml|toml)$/i.test(name) &&
      !/slim/i.test(name) &&
      findClosestName(name.replace(/\.\w+$/, ""), [CONFIG_NAME]) !== undefined);
  return [...searchDirectories]
    .flatMap((directory) =>
      listDirectory(directory).flatMap((name) => (looksLikeOpunConfig(name, directory) ? join(directory, name) : [])),
    )
    .filter((file) => !loadedConfigFiles.includes(file))
    .map((file) => createMisplacedWarning(file, fix));
}

function findMisplacedInRoot(root: string, { libraryConfig }: AppDirectories): Diagnostic[] {
  return listDirectory(root).flatMap((name) => {
    const path = join(root, name);
    const kind = MISNAMED_DIRECTORIES.find(([pattern]) => pattern.test(name))?.[1];
    if (kind)
      return hasItemFiles(path)
        ? createMisplacedWarning(path, `Move its files to ${join(root, LAYOUT_BY_KIND[kind].directories[0])}.`)
        : [];
    if (LIBRARY_CONFIG_FILES.includes(name) || path === libraryConfig) return [];
    if (/^config\.(yml|jsonc?)$/i.test(name))
      return createMisplacedWarning(path, "The library's settings go in config.yaml.");
    const isItem = /\.ya?ml$/i.test(name) && /^(steps|agents|system_prompt):/m.test(readTextFile(path).value ?? "");
    return isItem
      ? createMisplacedWarning(path, 'Give it to "opun add", or move it to the directory of its kind.')
      : [];
  });
}

function findMisplacedInKindDirectories(root: string): Diagnostic[] {
  return ITEM_KINDS.flatMap((kind) => {
    const { directories, filePattern, extension } = LAYOUT_BY_KIND[kind];
    const directory = join(root, directories[0]);
    return listDirectory(directory).flatMap((name) => {
      const path = join(directory, name);
      if (!name.startsWith(".") && hasItemFiles(path))
        return createMisplacedWarning(path, `Subdirectories are skipped. Move its files to ${directory}.`);
      return ITEM_FILE.test(name) && !filePattern.test(name)
        ? createMisplacedWarning(path, `A ${kind} is a ${extension} file.`)
        : [];
    });
  });
}

function hasItemFiles(directory: string): boolean {
  return listDirectory(directory).some((name) => ITEM_FILE.test(name));
}

function listDirectory(directory: string): string[] {
  try {
    return statSync(directory).isDirectory() ? readdirSync(directory).sort() : [];
  } catch {
    // Most of these directories do not exist, and `loadLibrary` reports an unreadable library directory.
    return [];
  }
}

function createMisplacedWarning(path: string, fix: string): Diagnostic {
  return {
    ...createFileError(path, "This appears to be intended for opun, but is not loaded.", fix),
    severity: "warning",
  };
}
