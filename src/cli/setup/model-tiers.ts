// The part of `opun setup` that selects the models for the `fast` and `strong` tiers.
import type { HostModel } from "../../agents/agent";
import { resolveModels } from "../../agents/model-resolution";
import { getErrorMessage, UserError } from "../../base/user-error";
import type { AppDirectories } from "../../config/directories";
import { loadConfig } from "../../config/load";
import { getConfigFilePath, writeSettings } from "../../config/write-settings";
import { parseTier, TIERS, type Tier, type TierModels } from "../../formats/model";
import { withLauncher } from "../terminal/foreground";
import { promptConfirm, promptSelect } from "../terminal/prompts";
import { printStderr, printStdout, UsageError } from "../terminal/terminal";

const TIER_PURPOSES: Record<Tier, string> = { fast: "searching and easy steps", strong: "planning and judging" };
const UNCHANGED = "";

/**
 * Throws if a model in `tiers` is blank, is a tier name, or is offered by no connected provider. Without OpenCode the
 * providers cannot be queried, so that check is skipped.
 */
export async function validateTierModels(
  directories: AppDirectories,
  tiers: TierModels,
  hasOpenCode: boolean,
): Promise<void> {
  const names = TIERS.flatMap((tier) => tiers[tier] ?? []);
  if (names.some((name) => !name.trim() || parseTier(name)))
    throw new UsageError('--fast and --strong require a model name, such as "provider/model".');
  if (names.length === 0 || !hasOpenCode) return;
  const catalog = { agents: [], mcpServers: [], models: await fetchConnectedModels(directories) };
  const { providers } = loadConfig(directories).config;
  for (const model of names)
    resolveModels({ model }, { catalog, providers, env: process.env, describeMissingCli: () => undefined });
}

/** Prompts the user to select a connected model for each tier. Returns only the tiers that the user changed. */
export async function promptForTierModels(directories: AppDirectories): Promise<TierModels> {
  const nonInteractiveError = "Give --fast and --strong.";
  const currentModels = loadConfig(directories).config.models;
  const currentSummary = TIERS.map((tier) => `${tier} is ${currentModels[tier] ?? "the session's model"}`).join(", ");
  if (
    !(await promptConfirm({ message: `Choose a fast and a strong model? Now ${currentSummary}.`, nonInteractiveError }))
  )
    return {};
  printStderr("Asking OpenCode for its models…");
  const models = await fetchConnectedModels(directories).catch((error) => {
    if (!(error instanceof UserError)) throw error;
    printStderr(getErrorMessage(error));
    return undefined;
  });
  if (models?.length === 0)
    printStderr('No provider is connected. Run "opencode auth login", then run "opun setup" again.');
  if (!models?.length) return {};
  const choices = [
    { value: UNCHANGED, label: "Leave it as it is" },
    ...models
      .toSorted((first, second) => (second.released ?? "").localeCompare(first.released ?? ""))
      .map(({ provider, id }) => ({ value: `${provider}/${id}` })),
  ];
  const selectedModels: TierModels = {};
  for (const tier of TIERS) {
    const model = await promptSelect(
      { message: `The ${tier} model, for ${TIER_PURPOSES[tier]}`, nonInteractiveError },
      choices,
    );
    if (model !== UNCHANGED) selectedModels[tier] = model;
  }
  return selectedModels;
}

/** Writes the models in `tiers` to the user's config file and prints each change. */
export function writeTierModels(directories: AppDirectories, tiers: TierModels): void {
  const file = getConfigFilePath(directories, "user");
  const changedTiers = TIERS.filter((tier) => tiers[tier] !== undefined);
  writeSettings(
    file,
    changedTiers.map((tier) => ({ path: ["models", tier], value: tiers[tier] })),
  );
  for (const tier of changedTiers) printStdout(`The ${tier} model is ${tiers[tier]}: ${file}`);
}

async function fetchConnectedModels(directories: AppDirectories): Promise<HostModel[]> {
  const { models } = await withLauncher(directories, undefined, (launcher) => launcher.getHostInfo());
  if (!models)
    throw new UserError('OpenCode loads an older copy of the plugin. "opun doctor" shows where it is listed.');
  return models;
}
