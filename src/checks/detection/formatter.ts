// Determines the command that formats the files "$@" in place, as the project's own formatter would.
import { readdirSync } from "node:fs";
import { quote } from "shlex";
import { parseShell } from "../../formats/shell/syntax";
import { findProgram, hasAnyFile, type PackageLocation, readCiConfiguration } from "./project-files";
import { readPackageScripts, readProjectFile } from "./scripts";

/** Prettier's options that select what it does, rather than how it formats. */
const PRETTIER_MODE_OPTION = /^(-[cwlu]|--(check|write|list-different|cache.*|ignore-unknown|log-?level.*))$/;
const PRETTIER_OPTION_WITH_VALUE =
  /^--(config|ignore-path|plugin|parser|print-width|tab-width|trailing-comma|arrow-parens|end-of-line|prose-wrap|quote-props|log-?level|cache-(location|strategy))$/;

/** Returns the commands of the formatters that are configured in `location.directory` and installed. */
export function detectFormatters(location: PackageLocation): string[] {
  const { directory } = location;
  const readFile = (name: string): string => readProjectFile(directory, name);
  const scripts = [...readPackageScripts(directory).values()];
  const automation = [
    ...scripts,
    readFile("Makefile"),
    readFile(".pre-commit-config.yaml"),
    readFile("tox.ini"),
    readCiConfiguration(directory),
  ].join("\n");
  const pyproject = readFile("pyproject.toml");
  const ifInstalled = (
    isUsed: unknown,
    name: string,
    formatCommand: (program: string) => string,
  ): string | undefined => {
    const program = isUsed ? findProgram(location, name) : undefined;
    // Another version of a JavaScript formatter than the project's would format differently.
    return program && (program !== name || !/prettier|biome/.test(name)) ? formatCommand(program) : undefined;
  };
  const biomeConfig = readFile("biome.json") || readFile("biome.jsonc");
  const usesPrettier =
    readdirSync(directory).some((name) => /^(\.prettierrc|prettier\.config\.)/.test(name)) ||
    /"prettier"\s*:\s*(\{|"[@.a-z](?!atest|atalog|orkspace))/.test(readFile("package.json")) ||
    scripts.some((script) => /(^|\s)prettier /.test(script));
  const rustEdition = /^edition *= *"(\d+)"/m.exec(readFile("Cargo.toml"))?.[1] ?? "2021";

  return [
    ifInstalled(usesPrettier, "prettier", (program) => formatPrettierCommand(program, scripts)) ??
      ifInstalled(
        biomeConfig && !/"formatter"\s*:\s*\{[^{}]*"enabled"\s*:\s*false/.test(biomeConfig),
        "biome",
        (program) =>
          forMatchingFiles(
            "*",
            `${program} format --write --no-errors-on-unmatched --files-ignore-unknown=true -- "$@"`,
          ),
      ),
    ifInstalled(
      /ruff[ -]format|^\[(tool\.ruff\.)?format\]/m.test(
        [automation, pyproject, readFile("ruff.toml"), readFile(".ruff.toml")].join("\n"),
      ),
      "ruff",
      (program) => forMatchingFiles("*.py|*.pyi", `${program} format --force-exclude -- "$@"`),
    ) ??
      ifInstalled(/^\[tool\.black\]/m.test(pyproject) || /\bblack( --| \.|$)/m.test(automation), "black", (program) =>
        forMatchingFiles("*.py|*.pyi", `${program} --quiet${formatBlackExclusion(pyproject)} -- "$@"`),
      ),
    ifInstalled(hasAnyFile(directory, "go.mod"), "gofmt", (program) =>
      forMatchingFiles("vendor/*|*/vendor/*|testdata/*|*/testdata/*) ;; *.go", `${program} -w -- "$@"`),
    ),
    // Given a path, rustfmt would also format the modules that the file declares.
    ifInstalled(
      hasAnyFile(directory, "rustfmt.toml", ".rustfmt.toml") || /cargo (\+\S+ )?fmt/.test(automation),
      "rustfmt",
      (program) =>
        forMatchingFiles(
          "*.rs",
          `for file do text=$(RUSTUP_AUTO_INSTALL=0 ${program} --edition ${rustEdition} <"$file") && printf '%s\\n' "$text" >"$file" || exit; done`,
        ),
    ),
  ].filter((command) => command !== undefined);
}

/** Returns a command that runs `command` with those of "$@" that are regular files and match the `case` patterns. */
function forMatchingFiles(patterns: string, command: string): string {
  const keepFile = '[ -f "$file" ] && [ ! -h "$file" ] && set -- "$@" "$file"';
  // With no arguments, a formatter would format the whole project or wait for its input.
  return `(for file do shift; case $file in ${patterns}) ${keepFile};; esac; done; [ $# = 0 ] || ${command})`;
}

/** Uses the options of the project's first Prettier script, and only the kinds of file that its scripts name. */
function formatPrettierCommand(program: string, scripts: string[]): string {
  const calls = scripts
    .filter((script) => script.includes("prettier"))
    .flatMap((script) => parseShell(script).commands.map(({ words }) => words.map(({ text }) => text)))
    .filter(([name]) => name === "prettier")
    .map(([, ...args]) =>
      args.flatMap((word, index) => {
        if (PRETTIER_OPTION_WITH_VALUE.test(args[index - 1] ?? "")) return [];
        return PRETTIER_OPTION_WITH_VALUE.test(word) ? `${word}=${args[index + 1]}` : word;
      }),
    );
  const options = (calls[0] ?? []).filter((word) => word.startsWith("-") && !PRETTIER_MODE_OPTION.test(word));
  const patterns = new Set(
    calls
      .flat()
      .filter((word) => !/^[-!]/.test(word))
      .flatMap(toCasePatterns),
  );
  const command = [program, "--write --ignore-unknown --log-level=warn", ...options.map(quote), '-- "$@"'].join(" ");
  return forMatchingFiles(patterns.size === 0 || patterns.has("*") ? "*" : [...patterns].join("|"), command);
}

/** Converts a glob, or the name of a file or directory, to `case` patterns for relative and absolute paths. */
function toCasePatterns(glob: string): string[] {
  const [braces, alternatives = ""] = /\{([^{}]*)\}/.exec(glob) ?? [];
  if (braces) return alternatives.split(",").flatMap((part) => toCasePatterns(glob.replace(braces, () => part)));
  const pattern = glob.replace(/^\.(\/|$)|\/$/g, "").replace(/\*\*\/?\*?|[^\w./*-]/g, "*");
  if (pattern === "" || pattern.startsWith("*")) return [pattern || "*"];
  return (/\*|\.\w+$/.test(pattern) ? [pattern] : [`${pattern}/*`]).flatMap((path) => [path, `*/${path}`]);
}

/** Black applies `exclude` and `extend-exclude` only to the files that it finds itself. */
function formatBlackExclusion(pyproject: string): string {
  const section = /^\[tool\.black\]\n(.*?)(?=^\[[\w.-]+\]$|$(?!\n))/ms.exec(pyproject)?.[1] ?? "";
  const patterns = [...section.matchAll(/^(?:extend.|force.)?exclude *= *('''|"""|'|")(.*?)\1/gms)].map(
    ([, delimiter = "", pattern = ""]) => (delimiter.startsWith('"') ? pattern.replaceAll("\\\\", "\\") : pattern),
  );
  return patterns.length > 0 ? ` --force-exclude ${quote(patterns.join("|"))}` : "";
}
