// Evaluates permission rules for file paths, following symlinks.
import { stat } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, join, relative, resolve } from "node:path";
import { expandShellHome, fromShellPath, isAtOrInside } from "../base/paths";
import { resolveSymlinks } from "../base/symlinks";
import type { PermissionRule } from "../formats/permissions/rules";
import { decidePermission, type PermissionDecision } from "../formats/shell/permission";
import type { SimpleCommand } from "../formats/shell/syntax";

export interface PermissionScope {
  rules: PermissionRule[];
  /** The project directory. Paths outside it require `external_directory`, and relative paths resolve against it. */
  project: string;
  /** Directories that the plugin created for this work. For these, "ask" becomes "allow", but "deny" still applies. */
  managedDirectories?: string[];
}

/** The commands whose arguments the hosts check against `external_directory`. */
const PATH_COMMAND_PATTERN = /^(cd|pushd|rm|cp|mv|mkdir|touch|chmod|chown|cat)$/;

/**
 * Evaluates the rules for `action` on the file `path`. Returns two verdicts, which must both pass: one for the path as
 * given and one with symlinks resolved. A rule may match the absolute or the project-relative path.
 */
export function evaluateFilePermission(
  { rules, project }: PermissionScope,
  action: string,
  path: string,
): PermissionDecision[] {
  const absolutePath = resolve(project, path);
  const [realPath, realProjectRoot] = [resolveSymlinks(absolutePath), resolveSymlinks(project)];
  const getRuleIndex = ({ rule }: PermissionDecision): number => (rule ? rules.lastIndexOf(rule) : -1);
  return [
    [relative(project, absolutePath), absolutePath],
    [relative(realProjectRoot, realPath), realPath],
  ].map((names) =>
    names
      .map((name) => decidePermission(rules, action, name))
      .reduce((deciding, next) => (getRuleIndex(next) > getRuleIndex(deciding) ? next : deciding)),
  );
}

/** Returns one `external_directory` verdict for each of `paths` that resolves to a location outside the project. */
export async function evaluateExternalPaths(
  { rules, project, managedDirectories = [] }: PermissionScope,
  paths: string[],
): Promise<PermissionDecision[]> {
  const realProjectRoot = resolveSymlinks(project);
  const realPaths = [...new Set(paths)].map((path) => resolveSymlinks(resolve(project, path)));
  const externalPaths = [...new Set(realPaths)].filter(
    (path) => path !== "/dev/null" && !isAtOrInside(realProjectRoot, path),
  );
  return Promise.all(
    externalPaths.map(async (path) => {
      const isDirectory = (await stat(path).catch(() => undefined))?.isDirectory();
      const verdict = decidePermission(rules, "external_directory", join(isDirectory ? path : dirname(path), "*"));
      const isManaged = managedDirectories.some((directory) => isAtOrInside(resolveSymlinks(directory), path));
      return isManaged && verdict.effect === "ask" ? { ...verdict, effect: "allow" as const } : verdict;
    }),
  );
}

/** Returns `cwd`, followed by the absolute paths that file commands in `parts` (cd, rm, cp, …) take as arguments. */
export function getShellCommandPaths(parts: (SimpleCommand | undefined)[], cwd: string): string[] {
  const words = parts.flatMap(
    (part) => (PATH_COMMAND_PATTERN.test(part?.words[0]?.text ?? "") && part?.words.slice(1)) || [],
  );
  const paths = words
    .map(({ text }) => fromShellPath(expandShellHome(text, homedir())))
    .filter((text) => text && !/^([-$]|\/dev\/null$)/.test(text) && text.length < 4096);
  return [cwd, ...paths.map((path) => resolve(cwd, path))];
}
