import type { Environment } from "../base/environment";
import { UserError } from "../base/user-error";
import { CONFIG_NAME } from "../config/defaults";
import { formatModelRef, type ModelRef, parseTier, type Tier, type TierModels } from "../formats/model";
import type { Agent, HostCatalog, HostModel, ModelSpecifier } from "./agent";
import {
  findDefaultFamilyModel,
  findModelById,
  findModelInFamily,
  getModelFamily,
  inferFamilyFromName,
  isModelFamily,
  type ModelFamily,
} from "./model-names";

export interface ModelContext {
  catalog: HostCatalog;
  /** `providers` of the config. */
  providers: Partial<Record<ModelFamily, string>>;
  /** `models` of the config. */
  tiers?: TierModels;
  /** The calling session's model. */
  callerModel?: ModelRef;
  /** Returns installation instructions for the agent CLI `name`, or undefined if it is ready. */
  describeMissingCli(name: string): string | undefined;
  env: Environment;
}

const MAX_LISTED_MODELS = 20;

/**
 * Resolves a model specifier to the first-choice model followed by its fallbacks. Throws a `UserError` if any of them
 * matches no available model, so that a typo is reported immediately.
 */
export function resolveModels(specifier: ModelSpecifier & { fallback?: string[] }, context: ModelContext): ModelRef[] {
  const primaryModel = resolveModel(specifier, context);
  const { variant } = specifier;
  const availableVariants = getModelVariants(primaryModel, context.catalog);
  if (variant && availableVariants && !availableVariants.includes(variant)) {
    const fix =
      availableVariants.length > 0 ? `Use one of: ${availableVariants.join(", ")}.` : 'It has none: remove "variant".';
    throw createNoModelError(
      `The model ${primaryModel.provider}/${primaryModel.id} has no variant "${variant}". ${fix}`,
    );
  }
  const chain = [primaryModel, ...(specifier.fallback ?? []).map((model) => resolveModel({ model }, context))].map(
    (ref) =>
      variant && (ref === primaryModel || getModelVariants(ref, context.catalog)?.includes(variant))
        ? { ...ref, variant }
        : ref,
  );
  return [...new Map(chain.map((ref) => [formatModelRef(ref), ref])).values()];
}

/**
 * Returns `agent` with the temperature from `GEMINI_TEMPERATURE` or its equivalent, if the agent uses that opun
 * provider and sets no temperature itself.
 */
export function withDefaultTemperature(agent: Agent, env: Environment, provider = agent.provider): Agent {
  const family = provider?.trim().toLowerCase();
  if (agent.temperature !== undefined || !isModelFamily(family)) return agent;
  const name = `${family.toUpperCase()}_TEMPERATURE`;
  const rawValue = env[name]?.trim();
  if (!rawValue) return agent;
  const temperature = Number(rawValue);
  if (temperature >= 0 && temperature <= 2) return { ...agent, temperature };
  throw new UserError(
    `The environment variable ${name} must be a number from 0 to 2, such as 0.7. Correct or unset it.`,
  );
}

function resolveModel(specifier: ModelSpecifier, context: ModelContext): ModelRef {
  const { catalog, callerModel } = context;
  const provider = specifier.provider?.trim().toLowerCase();
  const model = specifier.model?.trim() === "inherit" ? undefined : specifier.model?.trim();
  const tier = parseTier(model);
  // If a provider is also given, a tier name may be the id of one of that provider's models.
  if (tier && !findModelById(getProviderModels(provider ?? "", catalog), tier)) return resolveTier(tier, context);
  if (model?.includes("/")) return resolveQualifiedName(model, catalog, provider);
  if (isModelFamily(provider)) return resolveInFamily(provider, model, context);
  if (provider) return resolveInProvider(provider, model, context);
  if (model) return resolveBareName(model, context);
  const defaultModel = callerModel ?? catalog.defaultModel;
  if (defaultModel) return defaultModel;
  throw createNoModelError(
    `No model is chosen. Name one, or set "model" in opencode.json. ${formatAvailableModels(catalog.models)}`,
  );
}

function resolveTier(tier: Tier, context: ModelContext): ModelRef {
  const model = context.tiers?.[tier];
  try {
    return resolveModel({ model }, context);
  } catch (error) {
    if (model === undefined || !(error instanceof UserError)) throw error;
    throw new UserError(`models.${tier} in ${CONFIG_NAME}.json is "${model}". ${error.message}`, error.code);
  }
}

/** Some providers' model ids contain a slash, so `name` may also be a model id of `provider`. */
function resolveQualifiedName(name: string, catalog: HostCatalog, provider?: string): ModelRef {
  const findByLabel = (label: string): HostModel | undefined =>
    catalog.models.find((model) => `${model.provider}/${model.id}`.toLowerCase() === label.toLowerCase());
  const match = (provider ? findByLabel(`${provider}/${name}`) : undefined) ?? findByLabel(name);
  if (match) return toModelRef(match);
  const providerName = name.slice(0, name.indexOf("/"));
  const providerModels = getProviderModels(providerName, catalog);
  if (providerModels.length > 0)
    throw createNoModelError(`There is no model "${name}". ${formatAvailableModels(providerModels)}`);
  throw createNoModelError(
    `The model "${name}" needs the provider "${providerName}". ${formatNotConnectedHint(catalog)}`,
  );
}

function resolveBareName(name: string, context: ModelContext): ModelRef {
  const { catalog, providers, callerModel } = context;
  const family = inferFamilyFromName(name);
  if (family && providers[family]) return resolveInFamily(family, name, context);
  const match =
    findModelById(catalog.models, name, callerModel?.provider) ??
    (family && pickFamilyModel(catalog.models, family, name, context));
  if (match) return toModelRef(match);
  const fix = family ? formatMappingHint(family, context) : 'Write it as "provider/model".';
  throw createNoModelError(
    `No connected provider has the model "${name}". ${fix} ${formatAvailableModels(catalog.models)}`,
  );
}

function resolveInFamily(family: ModelFamily, requestedModel: string | undefined, context: ModelContext): ModelRef {
  const { catalog, providers, describeMissingCli, env } = context;
  const providerMapping = providers[family];
  if (providerMapping?.includes("/")) return resolveQualifiedName(providerMapping, catalog);
  const model = requestedModel || env[`${family.toUpperCase()}_MODEL`]?.trim() || undefined;
  const cliModel: ModelRef = { provider: family, id: model ?? "", cli: true };
  if (providerMapping?.toLowerCase() === "cli") {
    const missingCliMessage = describeMissingCli(family);
    if (!missingCliMessage) return cliModel;
    const cause = `providers.${family} is "cli". ${missingCliMessage}\n`;
    throw createNoModelError(`${cause}${formatMappingHint(family, context)} ${formatAvailableModels(catalog.models)}`);
  }
  if (model?.includes("/")) return resolveQualifiedName(model, catalog, providerMapping);
  if (providerMapping) return resolveInProvider(providerMapping, model, context, family);
  const match = pickFamilyModel(catalog.models, family, model, context);
  if (match) return toModelRef(match);
  const missingCliMessage = describeMissingCli(family);
  if (!missingCliMessage && !catalog.partial) return cliModel;
  const cause = `No connected provider has ${model ? `the ${family} model "${model}"` : `a ${family} model`}`;
  throw createNoModelError(
    `${cause}. ${missingCliMessage ?? ""}\n${formatMappingHint(family, context)} ${formatAvailableModels(catalog.models)}`,
  );
}

function resolveInProvider(
  provider: string,
  model: string | undefined,
  context: ModelContext,
  mappedFamily?: ModelFamily,
): ModelRef {
  const { catalog } = context;
  const models = getProviderModels(provider, catalog);
  if (models.length === 0)
    throw createNoModelError(`The provider "${provider}" is needed. ${formatNotConnectedHint(catalog)}`);
  const family = mappedFamily ?? (model ? inferFamilyFromName(model) : undefined);
  const match =
    (family && pickFamilyModel(models, family, model, context)) ??
    (model
      ? findModelById(models, model)
      : (findCurrentModel(models, context) ?? (models.length === 1 ? models[0] : undefined)));
  if (match) return toModelRef(match);
  const cause = model
    ? `The provider "${provider}" has no model "${model}".`
    : `The provider "${provider}" has several models, and none is named.`;
  throw createNoModelError(
    `${cause} ${mappedFamily ? formatMappingHint(mappedFamily, context, models) : 'Set "model".'} ${formatAvailableModels(models)}`,
  );
}

function pickFamilyModel(
  models: HostModel[],
  family: ModelFamily,
  name: string | undefined,
  context: ModelContext,
): HostModel | undefined {
  const preferredProvider = (context.callerModel ?? context.catalog.defaultModel)?.provider;
  const familyModels = models.filter((model) => getModelFamily(model) === family);
  if (!name || name.toLowerCase() === family)
    return findCurrentModel(familyModels, context) ?? findDefaultFamilyModel(familyModels, family, preferredProvider);
  return (
    findModelById(familyModels, name, preferredProvider) ??
    findModelInFamily(familyModels, family, name, preferredProvider)
  );
}

/** Returns the calling session's model or else the default model, if it is among `models`. */
function findCurrentModel(models: HostModel[], { callerModel, catalog }: ModelContext): HostModel | undefined {
  return [callerModel, catalog.defaultModel].map((ref) => ref && findModelByRef(models, ref)).find(Boolean);
}

function findModelByRef(models: HostModel[], ref: ModelRef): HostModel | undefined {
  return models.find(({ provider, id }) => !ref.cli && provider === ref.provider && id === ref.id);
}

function getModelVariants(ref: ModelRef, catalog: HostCatalog): string[] | undefined {
  return findModelByRef(catalog.models, ref)?.variants;
}

function getProviderModels(provider: string, catalog: HostCatalog): HostModel[] {
  return catalog.models.filter((model) => model.provider.toLowerCase() === provider.toLowerCase());
}

function toModelRef({ provider, id }: HostModel): ModelRef {
  return { provider, id };
}

function formatMappingHint(
  family: ModelFamily,
  context: ModelContext,
  models: HostModel[] = context.catalog.models,
): string {
  const example = findCurrentModel(models, context) ?? models[0];
  const line = `"providers": {"${family}": "${example ? formatModelRef(toModelRef(example)) : "provider/model"}"}`;
  return `To run it on another model, put ${line} in ${CONFIG_NAME}.json.`;
}

function createNoModelError(message: string): UserError {
  return new UserError(message, "no-model");
}

function formatNotConnectedHint(catalog: HostCatalog): string {
  return `It is not connected: run "opencode auth login", or change the model. ${formatAvailableModels(catalog.models)}`;
}

function formatAvailableModels(models: HostModel[]): string {
  if (models.length === 0) return "No provider is connected.";
  const newestFirst = models.toSorted((first, second) => (second.released ?? "").localeCompare(first.released ?? ""));
  const labels = newestFirst.slice(0, MAX_LISTED_MODELS).map((model) => formatModelRef(toModelRef(model)));
  const omittedCount = models.length - labels.length;
  return `Models here: ${labels.join(", ")}${omittedCount > 0 ? `, and ${omittedCount} more ("opencode models" lists them)` : ""}.`;
}
