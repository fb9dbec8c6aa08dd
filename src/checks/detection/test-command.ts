// Determines the command that runs a package's tests once.
import { findPackageManager, formatScriptCommand, hasAnyFile, type PackageLocation } from "./project-files";
import { expandCommand, listWorkspacePackages, readMakeTarget, readPackageScripts, readProjectFile } from "./scripts";

const PYTHON_MARKER_FILES = ["pyproject.toml", "pytest.ini", "conftest.py", "setup.py", "setup.cfg", "tox.ini"];
const PYTHON_COMMANDS: [marker: string, command: string][] = [
  [".venv/bin/python", ".venv/bin/python -m pytest"],
  ["venv/bin/python", "venv/bin/python -m pytest"],
  [".venv/Scripts/python.exe", ".venv/Scripts/python -m pytest"],
  ["uv.lock", "uv run pytest"],
  ["poetry.lock", "poetry run pytest"],
];
const OTHER_ECOSYSTEM_COMMANDS: [marker: string, command: string][] = [
  ["Cargo.toml", "cargo test"],
  ["go.mod", "go test ./..."],
  ["gradlew", "./gradlew test"],
  ["mvnw", "./mvnw test"],
  ["pom.xml", "mvn test"],
  ["mix.exs", "mix test"],
  [".rspec", "bundle exec rspec"],
];
const WORKSPACE_COMMANDS: Record<string, string> = {
  npm: "npm test --workspaces --if-present",
  pnpm: "pnpm -r test",
};
const SINGLE_RUN_SCRIPTS = ["test:ci", "test:run", "test:once", "ci:test"];
/** Each pattern matches what makes a command watch for changes, and is followed by its replacement. */
const WATCH_FORMS: [RegExp, string][] = [
  [/ --watch(All|-path[= ]\S+|-preserve-output)?(=true)?(?! false)(?=\s|$)/g, ""],
  [/(?<=\b(mocha|vitest|ava)\b[^&|;]*) -w(?=\s|$)/g, ""],
  [/\bvitest (watch|dev)\b/g, "vitest run"],
  [/\bng test\b(?!.*--(no-)?watch)/g, "ng test --watch=false"],
  [/\bkarma start\b(?!.*--single-run)/g, "karma start --single-run"],
  [/\bnodemon\b.*? (?:--exec|-x) (["']?)(.+?)\1$/g, "$2"],
];

/** Returns the test command implied by the files directly in `location.directory`, such as package.json or Cargo.toml. */
export function detectTestCommand(location: PackageLocation): string | undefined {
  const { directory } = location;
  const findCommand = (table: [string, string][]): string | undefined =>
    table.find(([marker]) => hasAnyFile(directory, marker))?.[1];
  const scripts = readPackageScripts(directory);
  // `npm init` writes a placeholder script that only prints this text.
  if (scripts.get("test")?.includes("no test specified") === false) return formatSingleRunCommand(location, scripts);
  if (/^\[workspace\]/m.test(readProjectFile(directory, "Cargo.toml"))) return "cargo test --workspace";
  const otherCommand = findCommand(OTHER_ECOSYSTEM_COMMANDS);
  if (otherCommand) return otherCommand;
  if (hasAnyFile(directory, ...PYTHON_MARKER_FILES)) return findCommand(PYTHON_COMMANDS) ?? "python3 -m pytest";
  if (readMakeTarget(directory, "test") !== undefined) return "make test";
  const hasPackageTests = listWorkspacePackages(directory).some((member) =>
    readPackageScripts(member.directory).has("test"),
  );
  return hasPackageTests ? WORKSPACE_COMMANDS[findPackageManager(location)] : undefined;
}

/** Whether `command`, or a script that it calls, would watch for changes instead of exiting. */
export function isWatchCommand(command: string, directory: string): boolean {
  return expandCommand(command, directory).some((part) => removeWatchOptions(part) !== part);
}

function removeWatchOptions(command: string): string {
  return WATCH_FORMS.reduce((text, [pattern, replacement]) => text.replace(pattern, replacement), command);
}

function formatSingleRunCommand(location: PackageLocation, scripts: Map<string, string>): string {
  const name = ["test", ...SINGLE_RUN_SCRIPTS].find(
    (scriptName) => scripts.has(scriptName) && !isWatchCommand(`npm run ${scriptName}`, location.directory),
  );
  if (name) return formatScriptCommand(location, name);
  const inlineScript = (scriptName: string, depth: number): string =>
    [`pre${scriptName}`, scriptName, `post${scriptName}`]
      .flatMap((part) => scripts.get(part) ?? [])
      .join(" && ")
      .replace(/\b(?:npm|pnpm|yarn)(?: run)? ([\w:-]+)( --(?= ))?/g, (call, calledName: string) =>
        scripts.has(calledName) && depth < scripts.size ? inlineScript(calledName, depth + 1) : call,
      );
  // The programs of a workspace's package may be installed at its root.
  const depth = location.directory.slice(location.project.length).split(/[\\/]/).length;
  const binDirectories = Array.from({ length: depth }, (_, index) => `$PWD/${"../".repeat(index)}node_modules/.bin`);
  return `export PATH="${binDirectories.join(":")}:$PATH" && ${removeWatchOptions(inlineScript("test", 0))}`;
}
