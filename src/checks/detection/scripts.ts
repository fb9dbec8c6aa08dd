// Reads a project's package.json scripts and Makefile targets, and resolves a command to the programs that it runs.
import { globSync, readFileSync, statSync } from "node:fs";
import { join, resolve } from "node:path";
import { getScriptWords, isShell, parseShell } from "../../formats/shell/syntax";
import { getValueAtPath, toText, tryParseJson } from "../../formats/value";

const MAX_EXPANSION_DEPTH = 8;
const MAX_FILE_SIZE = 1_000_000;
const WORKSPACE_OPTION = /^(-r|-w|-ws|-F|-C|--(recursive|workspaces?|filter|prefix|dir|cwd))(=|$)/;

/** Returns the text of a project's file without a BOM or carriage returns, or "" if there is no such file. */
export function readProjectFile(directory: string, name: string): string {
  const file = resolve(directory, name);
  try {
    const stats = statSync(file);
    const isText = stats.isFile() && stats.size < MAX_FILE_SIZE;
    return isText ? new TextDecoder().decode(readFileSync(file)).replaceAll("\r\n", "\n") : "";
  } catch {
    // `name` may be any word of a command, so it need not be a valid path.
    return "";
  }
}

/** Returns the scripts of the package.json in `directory`. */
export function readPackageScripts(directory: string): Map<string, string> {
  const scripts = getValueAtPath(tryParseJson(readProjectFile(directory, "package.json")), ["scripts"]);
  return new Map(Object.entries(scripts ?? {}).filter(([, script]) => typeof script === "string"));
}

/** Returns the packages of the npm, Yarn, Bun or pnpm workspace whose root is `root`. */
export function listWorkspacePackages(root: string): { name: string; directory: string; dependencies: string[] }[] {
  const list =
    /^packages:(.*(?:\n(?![a-z]).*)*)/m.exec(readProjectFile(root, "pnpm-workspace.yaml"))?.[1] ??
    /"workspaces"\s*:[^[]*\[([^\]]*)/.exec(readProjectFile(root, "package.json"))?.[1];
  const patterns = list?.replace(/#.*/g, "").match(/[\w.@*!][^\s"',\]]*/g) ?? [];
  // `**` would also match every installed dependency.
  const manifestPatterns = patterns.flatMap((pattern) =>
    ["*", "*/*"].map((depth) => `${pattern.replace("**", depth)}/package.json`),
  );
  return [...new Set(manifestPatterns.flatMap((pattern) => globSync(pattern, { cwd: root })))].sort().map((file) => {
    const manifest = tryParseJson(readProjectFile(root, file));
    const listKeys = (field: string): string[] => Object.keys(getValueAtPath(manifest, [field]) ?? {});
    const dependencies = ["dependencies", "devDependencies", "peerDependencies"].flatMap(listKeys);
    return { name: toText(getValueAtPath(manifest, ["name"])), directory: join(root, file, ".."), dependencies };
  });
}

/** Returns the commands of `target` in the Makefile in `directory`, or undefined if there is no such target. */
export function readMakeTarget(directory: string, target: string): string | undefined {
  const makefile = (readProjectFile(directory, "GNUmakefile") || readProjectFile(directory, "Makefile")).replace(
    /\\\n\s*/g,
    " ",
  );
  const rulePattern = String.raw`^(?:[\w-]+ +)*${RegExp.escape(target)}(?: +[\w-]+)* *:(?!:?=)([^#;\n]*).*((?:\n(?:\t.*|#.*|(?=\n)))*)`;
  const [rule, prerequisites = "", recipe = ""] = new RegExp(rulePattern, "m").exec(makefile) ?? [];
  if (rule === undefined) return undefined;
  const getVariable = (name: string): string =>
    name === "MAKE" ? "make" : (new RegExp(`^${name} *[:?]?= *(.*)`, "m").exec(makefile)?.[1] ?? "");
  // A prerequisite that is a file is built, and checks nothing.
  const phonyTargets = prerequisites
    .split(/\s+/)
    .filter((name) => /^[\w-]+$/.test(name) && makefile.includes(`\n${name}:`));
  return [...phonyTargets.map((name) => `make ${name}`), recipe.replace(/^\t[@+-]*/gm, "")]
    .join("\n")
    .replace(/\$[({](\w+)[)}]/g, (_, name: string) => getVariable(name));
}

/**
 * Returns the simple commands that `command` runs in `directory`, in order, as words joined by spaces. Package scripts,
 * Makefile targets, `sh -c` and shell scripts that stop at a failure are replaced by their own commands.
 */
export function expandCommand(command: string, directory: string, callers: string[] = []): string[] {
  let cwd = directory;
  return tryParseCommands(command).flatMap((simpleCommand) => {
    const words = simpleCommand.words.map(({ text }) => text);
    const text = words.join(" ");
    if (words[0] === "cd") cwd = resolve(cwd, words[1] ?? ".");
    const key = join(cwd, text);
    if (callers.length >= MAX_EXPANSION_DEPTH || callers.includes(key)) return text;
    const body =
      getScriptWords(simpleCommand)
        .map((word) => word.text)
        .join(" ") || findCommandBody(words, cwd);
    return body && words[0] !== "trap" ? expandCommand(body, cwd, [...callers, key]) : text || [];
  });
}

function tryParseCommands(command: string): ReturnType<typeof parseShell>["commands"] {
  try {
    return parseShell(command).commands;
  } catch {
    // Only a command that is nested too deeply cannot be parsed.
    return [];
  }
}

/** Returns the shell source that the simple command `words` runs, if it is in one of the project's files. */
function findCommandBody([program = "", ...args]: string[], cwd: string): string | undefined {
  const operands = args.filter((word) => !word.startsWith("-"));
  if (program === "make" && !args.some((word) => /^-[Cf]/.test(word)))
    return operands
      .map((target) => readMakeTarget(cwd, target) ?? "")
      .join("\n")
      .trim();
  if (isShell(program) || program.endsWith(".sh")) {
    const source = readProjectFile(cwd, isShell(program) ? (operands[0] ?? "") : program);
    return /^set -\w*e|^#!.* -\w*e|&&\s+(npm|npx|node|pytest|python|go|cargo)/m.test(source) ? source : undefined;
  }
  if (!/^(npm|pnpm|yarn|bun|node|run-s|run-p|npm-run-all)$/.test(program)) return undefined;
  const scripts = readPackageScripts(cwd);
  if (/^(run-|npm-run-all)/.test(program)) {
    const patterns = operands.map((name) => new RegExp(`^${name.split(/\*+/).map(RegExp.escape).join(".*")}$`));
    const names = patterns.flatMap((pattern) => [...scripts.keys()].filter((name) => pattern.test(name)));
    return names.map((name) => `npm run ${name}`).join("\n");
  }
  const hasRunWord = /^run(-script)?$/.test(operands[0] ?? "");
  const name = operands[hasRunWord ? 1 : 0] ?? "";
  const isScript = program === "node" ? args[0] === "--run" : program !== "bun" || hasRunWord;
  const ownArguments = args.includes("--") ? args.slice(0, args.indexOf("--")) : args;
  if (!isScript || !scripts.has(name) || ownArguments.some((word) => WORKSPACE_OPTION.test(word))) return undefined;
  const scriptArguments = args.slice(args.indexOf(name) + 1).filter((word) => /^-[\w-]*\w$/.test(word));
  const script = [scripts.get(name), ...scriptArguments].join(" ");
  return [scripts.get(`pre${name}`), script, scripts.get(`post${name}`)].join("\n");
}
