// Finds other tools' files that `opun setup` offers to import.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { quote } from "shlex";
import { formatCount } from "../../base/text";
import { getErrorMessage, UserError } from "../../base/user-error";
import type { AppDirectories } from "../../config/directories";
import { collectImportableItems } from "../../library/collect";
import { countNewSettings, importPeerConfig } from "../library/add-config";
import { addItemsFromDirectory, classifyDrafts } from "../library/add-directory";
import { promptMultiselect } from "../terminal/prompts";
import { printStderr, printStdout } from "../terminal/terminal";

export interface ImportSource {
  path: string;
  /** Describes the content that the user has not imported yet, such as "3 Claude Code subagents". */
  summary: string;
  isConfig: boolean;
  isProjectScope: boolean;
}

const PEER_CONFIG_NAMES = ["oh-my-opencode", "oh-my-openagent", "oh-my-opencode-slim"];

/**
 * Finds Claude Code agent and command directories and oh-my-opencode configs that have content which is not imported
 * yet. OpenCode's own agents and commands are excluded, because they work without being imported.
 */
export async function findImportSources(directories: AppDirectories): Promise<ImportSource[]> {
  const { home, project, globalConfig, profileConfig = globalConfig } = directories;
  const locations = [
    { base: home, configs: [...new Set([globalConfig, profileConfig])], isProjectScope: false },
    ...(project === home ? [] : [{ base: project, configs: [join(project, ".opencode")], isProjectScope: true }]),
  ];
  const candidates = locations.flatMap(({ base, configs, isProjectScope: inProject }) => {
    const basePaths = [
      join(base, ".omo", "omo"),
      ...configs.flatMap((directory) => PEER_CONFIG_NAMES.map((name) => join(directory, name))),
    ];
    return [
      ...["agents", "commands"].map((name) => ({ path: join(base, ".claude", name), isConfig: false })),
      ...basePaths.flatMap((basePath) =>
        [".json", ".jsonc"].map((extension) => ({ path: basePath + extension, isConfig: true })),
      ),
    ].map((candidate) => ({ ...candidate, isProjectScope: inProject }));
  });
  const sources: ImportSource[] = [];
  for (const candidate of candidates.filter(({ path }) => existsSync(path))) {
    const summary = await withUserErrorsPrinted(() => describeNewContent(directories, candidate));
    if (summary) sources.push({ ...candidate, summary });
  }
  return sources;
}

/** Prompts the user to select which of `sources` to import, and returns the selected ones. */
export async function promptForImportSources(sources: ImportSource[]): Promise<ImportSource[]> {
  if (sources.length === 0) return [];
  const question = {
    message: "Found these. Which should be added? (Space picks, Enter goes on)",
    nonInteractiveError: "Add --yes to run setup without prompts.",
  };
  const selectedPaths = await promptMultiselect(
    question,
    sources.map(({ path, summary }) => ({ value: path, label: `${summary} in ${path}` })),
  );
  return sources.filter(({ path }) => selectedPaths.includes(path));
}

/** Imports a source's settings or library items. A `UserError` is printed instead of thrown. */
export async function importFromSource({ path, isConfig, isProjectScope }: ImportSource): Promise<void> {
  await withUserErrorsPrinted(() =>
    isConfig
      ? importPeerConfig(path, { project: isProjectScope })
      : addItemsFromDirectory(path, undefined, { project: isProjectScope }),
  );
}

/** Prints what a source contains and the `opun add` command that imports it. */
export function printImportHint({ path, summary, isProjectScope }: ImportSource): void {
  printStdout(`Found ${summary}. To add: opun add ${quote(path)}${isProjectScope ? " --project" : ""}`);
}

async function describeNewContent(
  directories: AppDirectories,
  { path, isConfig, isProjectScope }: Omit<ImportSource, "summary">,
): Promise<string | undefined> {
  if (isConfig) {
    const count = countNewSettings(path, { project: isProjectScope });
    return count > 0 ? formatCount(count, "model setting") : undefined;
  }
  const { added: newDrafts } = await classifyDrafts(
    directories,
    isProjectScope ? "project" : "user",
    collectImportableItems(path),
  );
  const noun = newDrafts[0]?.kind === "subagent" ? "Claude Code subagent" : "Claude Code command";
  return newDrafts.length > 0 ? formatCount(newDrafts.length, noun) : undefined;
}

/**
 * Calls `callback`, and prints a `UserError` instead of throwing it: an error in another tool's file must not stop the
 * setup.
 */
async function withUserErrorsPrinted<T>(callback: () => T | Promise<T>): Promise<T | undefined> {
  try {
    return await callback();
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    printStderr(getErrorMessage(error));
    return undefined;
  }
}
