// Determines a project's checks from its own scripts and config files.
import { quote } from "shlex";
import { toPortableRelativePath } from "../../base/paths";
import { detectFormatters } from "./formatter";
import { listEnclosingDirectories, type PackageLocation } from "./project-files";
import { detectStaticCheck, type StaticCheck } from "./static-checks";
import { detectTestCommand } from "./test-command";

/** Shell commands that run in the user's working directory, or in the same directory of a worktree. */
export interface DetectedChecks {
  /** Formats in place those of the files "$@" that the project's formatter covers. */
  format?: string;
  lint?: string;
  types?: string;
  test?: string;
}

/** Returns each check of the nearest directory that has one, from `directory` up to the project's root. */
export function detectChecks(location: PackageLocation): DetectedChecks {
  const test = detectNearestTestCommand(location);
  const detectNearestCheck = (check: StaticCheck, otherCommands: (string | undefined)[]): string | undefined =>
    findNearestCommand(location, (candidate) => {
      const returnCommand = `cd ${quote(location.directory)}`;
      return detectStaticCheck(
        check,
        candidate,
        otherCommands.flatMap((command) => (command ? `${returnCommand}; ${command}` : [])),
      );
    });
  const lint = detectNearestCheck("lint", [test]);
  const checks = {
    format: detectFormatCommand(location),
    lint,
    types: detectNearestCheck("types", [test, lint]),
    test,
  };
  return Object.fromEntries(Object.entries(checks).filter(([, command]) => command));
}

/** Returns only the `test` of `detectChecks`, which reads fewer files. */
export function detectNearestTestCommand(location: PackageLocation): string | undefined {
  return findNearestCommand(location, detectTestCommand);
}

function findNearestCommand(
  location: PackageLocation,
  detect: (candidate: PackageLocation) => string | undefined,
): string | undefined {
  for (const directory of listEnclosingDirectories(location)) {
    const command = detect({ directory, project: location.project });
    if (command === undefined) continue;
    const path = toPortableRelativePath(location.directory, directory);
    return path && command ? `cd ${quote(path)} && ${command}` : command;
  }
  return undefined;
}

/** A formatter runs in the directory of its config, where it finds its ignore files. */
function detectFormatCommand(location: PackageLocation): string | undefined {
  return findNearestCommand(location, (candidate) => {
    const command = detectFormatters(candidate).join(" && ");
    const prefix = toPortableRelativePath(candidate.directory, location.directory);
    if (!command || !prefix) return command || undefined;
    return `for file do shift; case $file in /* | ?:*) ;; *) file=${quote(prefix)}/$file;; esac; set -- "$@" "$file"; done && ${command}`;
  });
}
