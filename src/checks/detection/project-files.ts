// Finds the files and programs of a project that its checks depend on.
import { existsSync, readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { quote } from "shlex";
import { isInside, toPortableRelativePath } from "../../base/paths";
import { findOnPath } from "../../base/process/executables";
import { ignoreErrorCode } from "../../base/system-error";
import { readProjectFile } from "./scripts";

/** A directory in which checks are detected, and the root of the project that contains it. */
export interface PackageLocation {
  directory: string;
  project: string;
}

const LOCK_FILES = {
  "pnpm-lock.yaml": "pnpm",
  "pnpm-workspace.yaml": "pnpm",
  "yarn.lock": "yarn",
  "bun.lock": "bun",
  "bun.lockb": "bun",
  "package-lock.json": "npm",
};
const PROGRAM_DIRECTORIES = ["node_modules/.bin", ".venv/bin", "venv/bin", ".venv/Scripts"];

/** Returns `directory` and its ancestors up to the project's root, nearest first. */
export function listEnclosingDirectories({ directory, project }: PackageLocation): string[] {
  const ancestors = isInside(project, directory)
    ? listEnclosingDirectories({ directory: dirname(directory), project })
    : [];
  return [directory, ...ancestors];
}

export function hasAnyFile(directory: string, ...names: string[]): boolean {
  return names.some((name) => existsSync(join(directory, name)));
}

/** Returns the package manager that the nearest lock file or `packageManager` field names. */
export function findPackageManager(location: PackageLocation): string {
  const managers = listEnclosingDirectories(location).map(
    (directory) =>
      /"packageManager"\s*:\s*"(npm|pnpm|yarn|bun)@/.exec(readProjectFile(directory, "package.json"))?.[1] ??
      Object.entries(LOCK_FILES).find(([name]) => hasAnyFile(directory, name))?.[1],
  );
  return managers.find(Boolean) ?? "npm";
}

/** Returns the command that runs the package.json script `name`. */
export function formatScriptCommand(location: PackageLocation, name: string): string {
  const manager = findPackageManager(location);
  return name === "test" && manager !== "bun" ? `${manager} test` : `${manager} run ${quote(name)}`;
}

/**
 * Returns the shell word that starts the installed program `name` from `location.directory`. The project's own copy is
 * preferred to one on PATH. Launchers such as npx are avoided, because they download what is missing.
 */
export function findProgram(location: PackageLocation, name: string): string | undefined {
  const file = listEnclosingDirectories(location)
    .flatMap((directory) => PROGRAM_DIRECTORIES.map((programDirectory) => join(directory, programDirectory, name)))
    .find((path) => existsSync(path) || existsSync(`${path}.exe`));
  if (file) return quote(toPortableRelativePath(location.directory, file));
  return findOnPath(name, process.env) && name;
}

/** Returns the text of the CI configuration files in `directory`. */
export function readCiConfiguration(directory: string): string {
  const workflowsDirectory = join(directory, ".github", "workflows");
  const workflows = ignoreErrorCode("ENOENT", () => readdirSync(workflowsDirectory)) ?? [];
  const files = [
    ...workflows.sort().map((name) => join(workflowsDirectory, name)),
    ".gitlab-ci.yml",
    ".circleci/config.yml",
  ];
  return files.map((file) => readProjectFile(directory, file)).join("\n");
}
