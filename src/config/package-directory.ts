// Finds a package's directory without parsing its package.json, so that loading the plugin needs no parser.
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { UserError } from "../base/user-error";

/** Returns the nearest directory at or above `path` that has a package.json. */
export function findPackageDirectory(path: string): string | undefined {
  if (existsSync(join(path, "package.json"))) return path;
  return dirname(path) === path ? undefined : findPackageDirectory(dirname(path));
}

/** Returns the directory of the running copy of this package. */
export function getOwnPackageDirectory(): string {
  const directory = findPackageDirectory(fileURLToPath(import.meta.url));
  if (!directory) throw new UserError("The package.json of opencode-opun is missing. Reinstall the package.");
  return directory;
}
