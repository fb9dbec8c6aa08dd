import type { ModelRef } from "../formats/model";
import type { HostModel } from "./agent";

export type ModelFamily = "claude" | "gemini" | "qwen";

interface ModelFamilyInfo {
  /** The OpenCode ids of the vendor's own providers. */
  vendorProviders: string[];
  /** Names that imply this family by themselves. The first is the default for a file that names no model. */
  tiers: string[];
}

const MODEL_FAMILIES: Record<ModelFamily, ModelFamilyInfo> = {
  claude: { vendorProviders: ["anthropic"], tiers: ["sonnet", "opus", "haiku", "fable"] },
  gemini: { vendorProviders: ["google", "google-vertex"], tiers: ["flash", "pro"] },
  qwen: { vendorProviders: ["alibaba", "alibaba-cn"], tiers: ["coder"] },
};

/** Words in an id that do not denote a different kind of model, unlike `lite` or `image`. */
const RELEASE_WORDS: string[] = ["latest", "preview", "exp", "instruct"];

export function isModelFamily(name: string | undefined): name is ModelFamily {
  return name !== undefined && Object.hasOwn(MODEL_FAMILIES, name);
}

/** Returns the family (claude, gemini or qwen) of a resolved model, from its agent CLI or from its id. */
export function getModelFamily({ provider, id, cli }: ModelRef): ModelFamily | undefined {
  return cli && isModelFamily(provider) ? provider : splitModelName(id).find(isModelFamily);
}

/** Returns the family that a name such as `sonnet` or `gemini-1.5-pro` belongs to. */
export function inferFamilyFromName(name: string): ModelFamily | undefined {
  const nameWords = splitModelName(name);
  const families = Object.keys(MODEL_FAMILIES).filter(isModelFamily);
  return (
    nameWords.find(isModelFamily) ??
    families.find((family) => MODEL_FAMILIES[family].tiers.includes(nameWords[0] ?? ""))
  );
}

/**
 * Returns the model whose id is `name`, or `name` plus a date. If several providers have it, `preferredProvider` wins.
 */
export function findModelById(models: HostModel[], name: string, preferredProvider?: string): HostModel | undefined {
  const lowerCaseName = name.toLowerCase();
  const exactMatches = models.filter(({ id }) => id.toLowerCase() === lowerCaseName);
  const datedMatches = models.filter(
    ({ id }) => id.toLowerCase().replace(/^.*\/|[-@](latest|\d{4}-?\d\d-?\d\d)$/g, "") === lowerCaseName,
  );
  return pickBestModel(exactMatches.length > 0 ? exactMatches : datedMatches, (model) => [
    getProviderRank(model, preferredProvider),
  ]);
}

/**
 * Returns the model of `family` that matches `name`: the named version if it is still offered, else the newest of that
 * kind. Never returns an older version than was named.
 */
export function findModelInFamily(
  models: HostModel[],
  family: ModelFamily,
  name: string,
  preferredProvider?: string,
): HostModel | undefined {
  const kindWords = splitModelName(name).filter((word) => !RELEASE_WORDS.includes(word));
  const requestedVersion = parseModelVersion(name);
  const candidates = models.filter(({ id }) => {
    const idWords = splitModelName(id);
    return (
      [family, ...kindWords].every((word) => idWords.includes(word)) &&
      (parseModelVersion(id) || requestedVersion) >= requestedVersion
    );
  });
  return pickBestModel(candidates, (model) => [
    requestedVersion > 0 && parseModelVersion(model.id) === requestedVersion ? 0 : 1,
    getProviderRank(model, preferredProvider),
    splitModelName(model.id).filter((word) => !RELEASE_WORDS.includes(word)).length,
    -parseModelVersion(model.id),
  ]);
}

/**
 * Returns the model to use when only `family` is named: the newest of its default tier, or else of the whole family.
 */
export function findDefaultFamilyModel(
  models: HostModel[],
  family: ModelFamily,
  preferredProvider?: string,
): HostModel | undefined {
  return [...MODEL_FAMILIES[family].tiers.slice(0, 1), family]
    .map((name) => findModelInFamily(models, family, name, preferredProvider))
    .find(Boolean);
}

/** Returns the model with the lowest ranks, compared in order. Ties go to the latest release. */
function pickBestModel(models: HostModel[], getRanks: (model: HostModel) => number[]): HostModel | undefined {
  return models.toSorted((first, second) => {
    const secondRanks = getRanks(second);
    const difference = getRanks(first).map((rank, index) => rank - (secondRanks[index] ?? 0));
    return (
      difference.find(Boolean) ??
      ((second.released ?? "").localeCompare(first.released ?? "") ||
        `${first.provider}/${first.id}`.localeCompare(`${second.provider}/${second.id}`, "en"))
    );
  })[0];
}

function getProviderRank({ provider }: HostModel, preferredProvider: string | undefined): number {
  if (provider === preferredProvider) return 0;
  return Object.values(MODEL_FAMILIES).some(({ vendorProviders }) => vendorProviders.includes(provider)) ? 1 : 2;
}

function splitModelName(name: string): string[] {
  return (name.toLowerCase().match(/[a-z]+/g) ?? []).map((word) => (word === "code" ? "coder" : word));
}

/**
 * Returns 3.5 for `claude-3-5-sonnet`, and 0 for a name without a version. Dates and sizes (`30b`) are not versions.
 */
function parseModelVersion(name: string): number {
  const [, major = "0", minor = "0"] = /(?<![\d.])(\d)(?:[.-](\d))?(?![\db])/i.exec(name) ?? [];
  return Number(`${major}.${minor}`);
}
