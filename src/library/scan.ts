import { readdirSync, statSync } from "node:fs";
import { join, sep } from "node:path";
import { getErrorMessage } from "../base/user-error";
import { computeCacheStamp } from "../config/cache-file";
import type { AppDirectories } from "../config/directories";
import { createFileError, type Diagnostic } from "../formats/diagnostic";
import type { ItemKind } from "../formats/items/item";
import { ITEM_KINDS, LAYOUT_BY_KIND, LIBRARY_CONFIG_FILES } from "./kinds";
import type { LibraryScope } from "./library";

export interface LibraryRoot {
  directory: string;
  scope: LibraryScope;
  /** The file to read instead of the directory's `config.yaml`. */
  configFile?: string;
}

export interface ScannedFile {
  file: string;
  root: LibraryRoot;
  /** The kind that the file's directory implies. Missing for a config file. */
  kindHint?: ItemKind;
  /** The file stamp. Empty if the file's timestamps cannot reliably detect a change. */
  stamp: string;
}

/** Returns the user and project library roots, in ascending order of precedence. */
export function getLibraryRoots({ userLibrary, libraryConfig, projectConfigs }: AppDirectories): LibraryRoot[] {
  const projectRoots = projectConfigs.map(
    (directory): LibraryRoot => ({ directory: join(directory, "opun"), scope: "project" }),
  );
  return [{ directory: userLibrary, scope: "user", configFile: libraryConfig }, ...projectRoots];
}

/**
 * Lists every library file with its file stamp, in the order of `roots`. Hidden files and subdirectories are skipped.
 */
export function scanLibraryRoots(roots: LibraryRoot[]): { files: ScannedFile[]; diagnostics: Diagnostic[] } {
  const files: ScannedFile[] = [];
  const diagnostics: Diagnostic[] = [];
  const now = Date.now();

  function listDirectory(directory: string): string[] {
    try {
      return statSync(directory, { throwIfNoEntry: false }) ? readdirSync(directory).sort() : [];
    } catch (error) {
      const cause = `The directory cannot be read (${getErrorMessage(error)}).`;
      diagnostics.push(createFileError(directory, cause, "Check its permissions."));
      return [];
    }
  }

  function addFile(file: string, root: LibraryRoot, kindHint?: ItemKind): void {
    try {
      const stats = statSync(file);
      if (!stats.isDirectory()) files.push({ file, root, kindHint, stamp: computeCacheStamp(stats, now) });
    } catch {
      // Reading the file will fail too, and report the cause.
      files.push({ file, root, kindHint, stamp: "" });
    }
  }

  for (const root of roots) {
    const topLevelNames = listDirectory(root.directory);
    const configNames = LIBRARY_CONFIG_FILES.filter(
      (name) => topLevelNames.includes(name) && !(root.configFile && name === "config.yaml"),
    );
    for (const name of configNames) addFile(join(root.directory, name), root);
    if (root.configFile) addFile(root.configFile, root);
    if (topLevelNames.length === 0) continue;
    for (const kind of ITEM_KINDS) {
      for (const directory of LAYOUT_BY_KIND[kind].directories.map((name) => join(root.directory, name))) {
        for (const name of listDirectory(directory)) {
          if (!name.startsWith(".") && LAYOUT_BY_KIND[kind].filePattern.test(name))
            addFile(directory + sep + name, root, kind);
        }
      }
    }
  }
  return { files, diagnostics };
}
