// `opun setup`
import { existsSync } from "node:fs";
import { join } from "node:path";
import { formatSuggestion } from "../../base/name-matching";
import { replaceFile } from "../../base/replace-file";
import { toSingleLine } from "../../base/text";
import type { AppDirectories } from "../../config/directories";
import { loadConfig } from "../../config/load";
import { findOwnPluginEntries, getPluginConflictWarnings } from "../../config/plugin-list";
import { type RegistrationResult, readUserHostConfigs, registerPlugin } from "../../config/plugin-registration";
import { formatDiagnostic, isError } from "../../formats/diagnostic";
import type { TierModels } from "../../formats/model";
import { isMap } from "../../formats/source";
import { editYaml, parseSingleYamlDocument } from "../../formats/yaml/parse";
import { CLI_NAMES, describeMissingCli } from "../../hosts/acp/clis";
import { findOpenCode, getOpenCodeVersion, OPENCODE_NOT_INSTALLED_MESSAGE } from "../../hosts/opencode-server";
import { findYamlKey, requireFileText } from "../../library/drafts";
import { createDiagnosticsError, type Library } from "../../library/library";
import { loadLibrary } from "../../library/load";
import { findMisplacedFiles } from "../../library/misplaced-files";
import { promptMultiselect, promptSelect } from "../terminal/prompts";
import { getCurrentDirectories, isInteractive, printStderr, printStdout, UsageError } from "../terminal/terminal";
import { formatFirstSteps } from "./first-steps";
import { findImportSources, importFromSource, printImportHint, promptForImportSources } from "./import-sources";
import { getSandboxAdvice } from "./sandbox-advice";

interface SetupChoices {
  provider?: string;
  mcp?: string[];
}

interface SetupOptions extends SetupChoices, TierModels {
  yes?: boolean;
  remove?: boolean;
  force?: boolean;
}

const OPTIONAL_MCP_SERVERS = new Map([
  ["memory", { package: "@modelcontextprotocol/server-memory", hint: "notes that outlast a session" }],
  ["sequential-thinking", { package: "@modelcontextprotocol/server-sequential-thinking", hint: "step-by-step plans" }],
  ["context7", { package: "@upstash/context7-mcp", hint: "library documentation, from context7.com" }],
]);

/**
 * Implements `opun setup`: registers the plugin with OpenCode, configures the chat provider, MCP servers and model
 * tiers, and offers to import other tools' files. With `remove`, undoes the registration instead.
 */
export async function setUpPlugin(options: SetupOptions): Promise<void> {
  const { yes, remove, force, fast, strong, ...flagChoices } = options;
  const directories = getCurrentDirectories();
  if (remove && [fast, strong, flagChoices.provider, flagChoices.mcp].some((choice) => choice !== undefined))
    throw new UsageError("--remove can be combined only with --yes and --force.");
  if (remove) return (await import("./remove")).removeSetup(directories, { yes, force });
  if (force) throw new UsageError("--force requires --remove.");
  const unknownServer = flagChoices.mcp?.find((name) => !OPTIONAL_MCP_SERVERS.has(name));
  if (unknownServer)
    throw new UsageError(
      `--mcp names an unknown server "${toSingleLine(unknownServer)}". ${formatSuggestion(unknownServer, [...OPTIONAL_MCP_SERVERS.keys()])}`,
    );
  const shouldPrompt = !yes && isInteractive();
  const library = await loadLibrary(directories);
  const usableServers = library.mcpServers.filter(
    ({ command, installed }) => command.length > 0 && installed !== false,
  );
  const addableServers = [...OPTIONAL_MCP_SERVERS.keys()].filter(
    (name) => !usableServers.some((server) => server.name === name),
  );

  // Register first, so that the OpenCode server that is queried for its models loads this copy of the plugin.
  const hasOpenCode = await registerWithOpenCode(directories);
  await setUpModels(directories, { fast, strong }, { shouldPrompt, hasOpenCode });
  const { provider, mcp = [] } = shouldPrompt
    ? await promptForSetupChoices(flagChoices, library, addableServers)
    : flagChoices;
  const addedServers = addableServers.filter((name) => mcp.includes(name));
  if (provider !== undefined || addedServers.length > 0) {
    const file = writeSetupChoices(directories, { provider, mcp: addedServers });
    if (provider) printStdout(`"opun chat" opens ${provider}: ${file}`);
    if (addedServers.length > 0) printStdout(`Added the MCP servers ${addedServers.join(", ")}: ${file}`);
  }
  const importSources = await findImportSources(directories);
  if (shouldPrompt) for (const source of await promptForImportSources(importSources)) await importFromSource(source);
  else for (const source of importSources) printImportHint(source);

  for (const warning of getPluginConflictWarnings(readUserHostConfigs(directories, "opencode")))
    printStderr(`warning: ${warning}`);
  for (const diagnostic of findMisplacedFiles(directories)) printStderr(formatDiagnostic(diagnostic));
  const sandboxAdvice = getSandboxAdvice(loadConfig(directories).config);
  if (sandboxAdvice) printStdout(sandboxAdvice);
  const missingCliMessage = provider && provider !== "opencode" && describeMissingCli(provider, process.env, "chat");
  if (missingCliMessage) printStdout(missingCliMessage);
  printStdout(formatFirstSteps(library, directories));
}

async function setUpModels(
  directories: AppDirectories,
  tierModels: TierModels,
  { shouldPrompt, hasOpenCode }: { shouldPrompt: boolean; hasOpenCode: boolean },
): Promise<void> {
  const hasTierFlags = tierModels.fast !== undefined || tierModels.strong !== undefined;
  if (!hasTierFlags && !(shouldPrompt && hasOpenCode)) return;
  const { validateTierModels, promptForTierModels, writeTierModels } = await import("./model-tiers");
  if (hasTierFlags) await validateTierModels(directories, tierModels, hasOpenCode);
  writeTierModels(directories, hasTierFlags ? tierModels : await promptForTierModels(directories));
}

async function promptForSetupChoices(
  flagChoices: SetupChoices,
  { defaultProvider }: Library,
  servers: string[],
): Promise<SetupChoices> {
  const nonInteractiveError = "Add --yes to run setup without prompts.";
  const serverChoices = servers.map((value) => ({ value, hint: OPTIONAL_MCP_SERVERS.get(value)?.hint }));
  const message = "MCP servers to add (Space picks, Enter goes on). Each is fetched with npx.";
  const mcp =
    flagChoices.mcp ??
    (serverChoices.length > 0 ? await promptMultiselect({ message, nonInteractiveError }, serverChoices) : []);
  const installedClis = CLI_NAMES.filter((name) => !describeMissingCli(name, process.env, "chat"));
  if (flagChoices.provider || installedClis.length === 0) return { provider: flagChoices.provider, mcp };
  const providers = ["opencode", ...installedClis].map((value) => ({ value }));
  const question = { message: 'What should "opun chat" open?', nonInteractiveError };
  return { provider: await promptSelect(question, providers, defaultProvider), mcp };
}

/** Registers the plugin and, where needed, its TUI view. Returns whether OpenCode is installed. */
async function registerWithOpenCode(directories: AppDirectories): Promise<boolean> {
  const executable = findOpenCode(directories, process.env);
  const version = executable && (await getOpenCodeVersion(executable, process.env));
  printStdout(
    version ? `Found OpenCode ${version}: ${executable}` : `${OPENCODE_NOT_INSTALLED_MESSAGE} Then run this again.`,
  );
  const isVersion1 = version?.startsWith("1.") ?? false;
  printRegistration("plugin", registerPlugin(directories, "opencode", isVersion1));
  // OpenCode 2.x finds the TUI view through the plugin's entry, but an old copy must not stay registered for 1.x.
  const isTuiRegistered = readUserHostConfigs(directories, "tui").some(
    (config) => findOwnPluginEntries(config).length > 0,
  );
  if (isVersion1 || isTuiRegistered) printRegistration("TUI view", registerPlugin(directories, "tui", true));
  return executable !== undefined;
}

function printRegistration(componentName: string, { file, added, replaced }: RegistrationResult): void {
  for (const oldEntry of replaced)
    printStdout(`Replaced the ${componentName} ${oldEntry.spec} with this copy: ${oldEntry.file}. Restart OpenCode.`);
  if (added) printStdout(`Registered the ${componentName}: ${file}`);
  else if (replaced.length === 0) printStdout(`The ${componentName} is already registered: ${file}`);
}

function writeSetupChoices(directories: AppDirectories, { provider, mcp = [] }: SetupChoices): string {
  const file = directories.libraryConfig ?? join(directories.userLibrary, "config.yaml");
  const originalText = existsSync(file) ? requireFileText(file) : "";
  const { value: source, diagnostics } = parseSingleYamlDocument(originalText, file);
  const isBlank = originalText.replace(/^\s*#.*/gm, "").trim() === "";
  if (!isBlank && (diagnostics.some(isError) || !isMap(source?.value)))
    throw createDiagnosticsError(`${file} cannot be read, so it was not modified.`, diagnostics);
  const text = isBlank ? `${originalText.replace(/[^\n]$/, "$&\n")}default_provider: opencode\n` : originalText;
  const serversKey = findYamlKey(text, "mcp_servers");
  const editedText = editYaml(text, (document) => {
    if (provider) document.set(findYamlKey(text, "default_provider"), provider);
    const existingServers: unknown = document.toJS()[serversKey] ?? [];
    if (mcp.length > 0 && !(Array.isArray(existingServers) && existingServers.length > 0))
      document.set(serversKey, document.createNode([existingServers].flat()));
    for (const name of mcp)
      document.addIn([serversKey], document.createNode({ name, package: OPTIONAL_MCP_SERVERS.get(name)?.package }));
  });
  replaceFile(file, editedText);
  return file;
}
