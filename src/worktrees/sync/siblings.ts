// Finds siblings: files and directories outside the checkout that its manifests and tracked symlinks refer to by a
// relative path.
import * as fs from "node:fs";
import { dirname, isAbsolute, join, relative, resolve, sep } from "node:path";
import { isAtOrInside } from "../../base/paths";
import { decodeByteString } from "../filesystem/byte-paths";
import { ignoreAccessErrors, lstatIfExists } from "../filesystem/files";
import { listSymlinkPaths } from "../git/git-index";

const MANIFEST_PATTERN = String.raw`(?:package\.json|pnpm-workspace\.yaml|tsconfig[\w.-]*\.json|Cargo\.toml|go\.(?:mod|work)|pyproject\.toml|requirements[\w.-]*\.(?:txt|in)|Pipfile|Gemfile|composer\.json|pubspec\.yaml)`;
const MANIFEST_NAME_PATTERN = new RegExp(`^${MANIFEST_PATTERN}$`);
const LISTED_MANIFEST_PATTERN = new RegExp(`[\t/]${MANIFEST_PATTERN}(?=\0)`, "g");
/**
 * All manifest formats write paths the same way. Only a quoted path may contain spaces, and a glob is read up to its
 * `*`.
 */
const PARENT_PATH_PATTERNS = [
  /(?<=["'](?:\w+:)?(?:\.\/)?)\.\.\/[^"'*\r\n]*/g,
  /(?<=(?:^|[\s"'=:])(?:\.\/)?)\.\.\/[^\s"'*,;#[)]*/g,
];

/**
 * Returns the existing paths outside `project` that its package manifests and tracked symlinks refer to by a relative
 * path, including those that the siblings' own manifests refer to. `indexListing` lists the project's git index.
 */
export function findSiblings(project: string, indexListing: string): string[] {
  const siblings = new Set<string>();
  const addSibling = (path: string): void => {
    if (!isAtOrInside(project, path) && !isAtOrInside(path, project) && fs.existsSync(path)) siblings.add(path);
  };
  const trackedManifests = [...indexListing.matchAll(LISTED_MANIFEST_PATTERN)].map(({ 0: name, index }) =>
    join(project, decodeByteString(indexListing.slice(indexListing.lastIndexOf("\t", index) + 1, index + name.length))),
  );
  for (const manifest of new Set([...trackedManifests, ...listPackageManifests(project)]))
    extractParentPaths(manifest).forEach(addSibling);
  for (const link of listSymlinkPaths(indexListing).map((path) => join(project, decodeByteString(path)))) {
    const target = lstatIfExists(link)?.isSymbolicLink() ? fs.readlinkSync(link) : undefined;
    if (target !== undefined && !isAbsolute(target)) addSibling(resolve(dirname(link), target));
  }
  for (const sibling of siblings) listPackageManifests(sibling).flatMap(extractParentPaths).forEach(addSibling);
  return [...siblings];
}

/** Returns how many levels above `project` the nearest directory is that contains all `siblings`. */
export function getRequiredNestingDepth(project: string, siblings: string[]): number {
  const relativePaths = siblings.map((sibling) => relative(project, sibling).split(sep));
  return Math.max(0, ...relativePaths.map((segments) => segments.filter((segment) => segment === "..").length));
}

/** Returns the paths of the package manifests, such as `package.json` or `Cargo.toml`, directly in `directory`. */
export function listPackageManifests(directory: string): string[] {
  const names = ignoreAccessErrors(() => (fs.statSync(directory).isDirectory() ? fs.readdirSync(directory) : [])) ?? [];
  return names.filter((name) => MANIFEST_NAME_PATTERN.test(name)).map((name) => join(directory, name));
}

function extractParentPaths(manifest: string): string[] {
  const text =
    ignoreAccessErrors(() => (fs.statSync(manifest).isFile() ? fs.readFileSync(manifest, "utf8") : "")) ?? "";
  if (!text.includes("../")) return [];
  return PARENT_PATH_PATTERNS.flatMap((pattern) => text.match(pattern) ?? []).map((path) =>
    resolve(dirname(manifest), path),
  );
}
