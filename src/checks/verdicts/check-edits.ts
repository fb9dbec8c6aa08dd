// Notices a change that edits what judges it. Tests are compared one by one, but a linter only passes or fails.
import { posix } from "node:path";
import { expandCommand } from "../detection/scripts";
import type { ProjectChecks } from "../project-checks";

const CONFIG_FILE_PATTERN =
  /^(\.?eslint(rc|ignore|\.config)|biome\.json|\.oxlintrc|[jt]sconfig.*\.json|\.?ruff\.toml|\.?mypy\.ini|\.flake8|\.?pylintrc|pyrightconfig|\.golangci|\.?clippy\.toml)/;

/** Returns what the lint and types commands of `checks` run in `directory`, through its scripts. */
export function expandStaticChecks(checks: ProjectChecks, directory: string): Record<string, string> {
  const entries = (["types", "lint"] as const).flatMap((name) => {
    const command = checks[name];
    return command ? [[name, expandCommand(command, directory).join(" && ")]] : [];
  });
  return Object.fromEntries(entries);
}

/** Says what is unverified since the commands `before` have become `after`, or since `changedPaths` configure them. */
export function describeCheckEdits(
  before: Record<string, string>,
  after: Record<string, string>,
  changedPaths: string[],
): string[] {
  const names = Object.keys(before);
  const configFiles = changedPaths.filter((path) => names.length > 0 && CONFIG_FILE_PATTERN.test(posix.basename(path)));
  return [
    ...names
      .filter((name) => before[name] !== after[name])
      .map((name) => `${name}, since the change turns \`${before[name]}\` into \`${after[name]}\``),
    ...configFiles.map((path) => `whether the checks are as strict as before, since the change edits ${path}`),
  ];
}
