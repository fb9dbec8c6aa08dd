// Determines the commands that lint a package and check its types, without writing to its files.
import {
  findProgram,
  formatScriptCommand,
  hasAnyFile,
  type PackageLocation,
  readCiConfiguration,
} from "./project-files";
import { expandCommand, listWorkspacePackages, readMakeTarget, readPackageScripts, readProjectFile } from "./scripts";
import { isWatchCommand } from "./test-command";

export type StaticCheck = "lint" | "types";

/** The conventional names of scripts and Makefile targets, in order of preference. */
const SCRIPT_NAMES: Record<StaticCheck, string[]> = {
  lint: ["lint:ci", "lint:check", "check:lint", "lint", "test:lint", "eslint"],
  types: ["typecheck", "type-check", "check-types", "check:types", "types:check", "test:types", "lint:types", "mypy"],
};
const CHECK_COMMANDS: Record<StaticCheck, RegExp> = {
  lint: /^(eslint|oxlint|stylelint|standard|xo|biome (check|ci|lint)|ruff check|flake8|pylint|cargo clippy|go vet|golangci-lint run|staticcheck)( |$)/,
  types: /^((vue-)?tsc|tsgo|svelte-check|flow check|mypy|pyright|ty check|cargo check)( |$)/,
};
const FORMAT_CHECK = /^(prettier|biome format|ruff format|black|isort|cargo fmt|gofmt)( |$)/;
const WRITING_COMMAND =
  / --(fix|write|apply)(-unsafe|-only)?(=true)?( |$)|\b(prettier|gofmt|goimports|tsc)\b.* -w( |$)|\b(black|isort|ruff format|cargo fmt)(?!.* --(check|diff))( |$)|\bgo fmt\b|\bpre-commit run\b/;
const LAUNCHER = /^(npx|bunx|pnpm exec|yarn|uv run|poetry run|python3? -m) /;
const WORKSPACE_COMMAND = /^(turbo|lerna|nx) | (-r|--recursive|--workspaces|-ws|--filter|workspaces)\b/;

/**
 * Returns the command for `check` in `location.directory`: a script or Makefile target, else what CI runs, else what a
 * config file implies. Returns "" if one of `otherCommands` already runs it.
 */
export function detectStaticCheck(
  check: StaticCheck,
  location: PackageLocation,
  otherCommands: string[],
): string | undefined {
  const { directory } = location;
  const listParts = (command: string): string[] =>
    expandCommand(command, directory).map((part) => part.replace(LAUNCHER, "").replace(/^\S*\//, ""));
  const isCheckByContent = (command: string): boolean => {
    const parts = listParts(command);
    const patterns = [...Object.values(CHECK_COMMANDS), FORMAT_CHECK];
    return (
      parts.some((part) => CHECK_COMMANDS[check].test(part)) &&
      parts.every((part) => patterns.some((pattern) => pattern.test(part)))
    );
  };
  const scripts = readPackageScripts(directory);
  const formatScripts = (names: string[]): string[] =>
    names.filter((name) => scripts.has(name)).map((name) => formatScriptCommand(location, name));
  const command = [
    ...formatScripts(SCRIPT_NAMES[check]),
    ...SCRIPT_NAMES[check].filter((name) => readMakeTarget(directory, name)).map((name) => `make ${name}`),
    ...[...listCiCommands(location), ...formatScripts(["check", "types", "tsc"])].filter(isCheckByContent),
    ...listConfiguredCommands(check, location),
  ].find((candidate) => !isWatchCommand(candidate, directory) && !writesFiles(candidate, directory));
  if (!command) return undefined;
  const otherParts = new Set(otherCommands.flatMap(listParts));
  const hasTsc = (parts: Iterable<string>): boolean => [...parts].some((part) => /^tsc( --\w+( false)?)*$/.test(part));
  return listParts(command).every((part) => otherParts.has(part) || (hasTsc([part]) && hasTsc(otherParts)))
    ? ""
    : command;
}

function writesFiles(command: string, directory: string): boolean {
  const hasNoEmit = /"noEmit"\s*:\s*true/.test(readProjectFile(directory, "tsconfig.json"));
  return expandCommand(command, directory).some((part) => {
    if (WRITING_COMMAND.test(part) || (/^(\S*\/)?tsc( -b| --build)?$/.test(part) && !hasNoEmit)) return true;
    if (!WORKSPACE_COMMAND.test(part)) return false;
    return listWorkspacePackages(directory).some((workspacePackage) => {
      const scripts = readPackageScripts(workspacePackage.directory);
      return part.split(" ").some((word) => WRITING_COMMAND.test(scripts.get(word) ?? ""));
    });
  });
}

/** Returns the one-line commands of the CI configuration that can run here as they are. */
function listCiCommands(location: PackageLocation): string[] {
  const lines = readCiConfiguration(location.directory).matchAll(/^ +(?:- )?(?:run: )?([a-z][\w ./=,:-]*)$/gm);
  return [...lines].flatMap(([, line = ""]) => {
    const scriptName = /^(?:npm|pnpm|yarn|bun)(?: run)? (\S+)$/.exec(line)?.[1] ?? "";
    if (readPackageScripts(location.directory).has(scriptName)) return formatScriptCommand(location, scriptName);
    const command = line.replace(LAUNCHER, "").trim();
    const isCheck =
      command.startsWith("make ") || Object.values(CHECK_COMMANDS).some((pattern) => pattern.test(command));
    return isCheck ? resolveProgram(location, command) : [];
  });
}

function listConfiguredCommands(check: StaticCheck, location: PackageLocation): string[] {
  const { directory } = location;
  const hasSection = (pattern: RegExp): boolean =>
    ["pyproject.toml", "setup.cfg"].some((name) => pattern.test(readProjectFile(directory, name)));
  const tsconfig = readProjectFile(directory, "tsconfig.json");
  const mypyConfig = ["mypy.ini", ".mypy.ini", "pyproject.toml", "setup.cfg"]
    .map((name) => readProjectFile(directory, name))
    .join("\n");
  const commands = {
    lint: [
      (hasAnyFile(directory, "ruff.toml", ".ruff.toml") || hasSection(/^\[tool\.ruff/m)) && "ruff check --no-fix",
      hasAnyFile(directory, "go.mod") && "go vet ./...",
    ],
    types: [
      tsconfig &&
        (/"references"\s*:/.test(tsconfig)
          ? "tsc --build --noEmit"
          : "tsc --noEmit --incremental false --composite false"),
      /^\[(tool\.)?mypy\]/m.test(mypyConfig) && (/^(files|packages|modules) *=/m.test(mypyConfig) ? "mypy" : "mypy ."),
    ],
  };
  return commands[check].flatMap((command) => (command ? resolveProgram(location, command) : []));
}

/** Returns `command` with the path of its program, or nothing if that is not installed. */
function resolveProgram(location: PackageLocation, command: string): string[] {
  const [name = "", ...args] = command.split(" ");
  const program = findProgram(location, name);
  const isInstalled = program && (args[0] !== "clippy" || findProgram(location, "cargo-clippy"));
  return isInstalled ? [[program, ...args].join(" ")] : [];
}
