// Reads one agent's model from an oh-my-opencode or oh-my-opencode-slim config. Their versions use several syntaxes.
import type { Diagnostic } from "../formats/diagnostic";
import { createUnsupportedKeyWarning } from "../formats/foreign/unsupported-keys";
import { getChildNode, isMap, type KeyPath, type SourceNode } from "../formats/source";

export interface ModelChoice {
  model?: string;
  variant?: string;
  fallback?: string[];
  temperature?: number;
}

export const PEER_MODEL_KEYS = [
  "model",
  "models",
  "fallback_models",
  "variant",
  "reasoning",
  "temperature",
  "category",
];

/** Levels of `reasoning` that no model has as a variant. */
const NON_VARIANT_LEVELS = ["auto", "off"];

/**
 * Reads the model, variant, fallbacks and temperature of the agent at `path`, with defaults from its category. Appends
 * a warning to `notes` for each setting that is not imported.
 */
export function readPeerModelChoice(source: SourceNode, path: KeyPath, notes: Diagnostic[]): ModelChoice {
  const { value: category } = getChildNode(source, [...path, "category"]);
  const categoryPath = [["[opencode]", "categories"], ["categories"]]
    .map((parent) => [...parent, String(category)])
    .find((candidatePath) => typeof category === "string" && isMap(getChildNode(source, candidatePath).value));
  const choice = {
    ...(categoryPath && readChoiceAtPath(source, categoryPath, notes)),
    ...readChoiceAtPath(source, path, notes),
  };
  if (category !== undefined && !categoryPath && !choice.model)
    notes.push(
      createUnsupportedKeyWarning(source, [...path, "category"], "The file defines no model for this category."),
    );
  if (choice.model || !choice.variant) return choice;
  const { variant: _, ...rest } = choice;
  notes.push(
    createUnsupportedKeyWarning(
      source,
      [...path, "variant"],
      "A variant needs a model, and this agent has none in the file.",
    ),
  );
  return rest;
}

function readChoiceAtPath(source: SourceNode, path: KeyPath, notes: Diagnostic[]): ModelChoice {
  const getValue = (key: string): unknown => getChildNode(source, [...path, key]).value ?? undefined;
  const readModels = (key: string): { model: string; variant?: string }[] => {
    const entries: unknown[] = [getValue(key) ?? []].flat();
    const models = entries.flatMap((entry) => parseModelEntry(source, entry) ?? []);
    if (models.length < entries.length)
      notes.push(
        createUnsupportedKeyWarning(source, [...path, key], "It must be a model name or a list of model names."),
      );
    return models;
  };
  const [primaryModel, ...otherModels] = [...readModels("model"), ...readModels("models")];
  const fallbacks = [...otherModels, ...readModels("fallback_models")];
  const variant = parseVariant(getChildNode(source, path).value) ?? primaryModel?.variant;
  if (fallbacks.some((fallback) => fallback.variant && fallback.variant !== variant))
    notes.push({
      ...createUnsupportedKeyWarning(source, path),
      cause: "The variants of this agent's fallbacks are not carried over.",
    });
  const temperature = Number(getValue("temperature"));
  const isTemperature = temperature >= 0 && temperature <= 2;
  if (getValue("temperature") !== undefined && !isTemperature)
    notes.push(createUnsupportedKeyWarning(source, [...path, "temperature"], "It must be from 0 to 2."));
  return {
    ...(primaryModel && { model: primaryModel.model }),
    ...(variant && { variant }),
    ...(fallbacks.length > 0 && { fallback: fallbacks.map(({ model }) => model) }),
    ...(isTemperature && { temperature }),
  };
}

/** `entry` is a name, or an object with `model` or `id`. The name may be a key of the file's top-level `models`. */
function parseModelEntry(source: SourceNode, entry: unknown): { model: string; variant?: string } | undefined {
  const name = isMap(entry) ? (entry.model ?? entry.id) : entry;
  if (typeof name !== "string" || !name.trim()) return undefined;
  const { value: aliasEntry } = getChildNode(source, ["models", name]);
  const model = isMap(aliasEntry) && typeof aliasEntry.model === "string" ? aliasEntry.model : name;
  return { model: model.trim(), variant: parseVariant(entry) ?? parseVariant(aliasEntry) };
}

function parseVariant(entry: unknown): string | undefined {
  const variant = isMap(entry) ? (entry.reasoning ?? entry.variant) : undefined;
  return typeof variant === "string" && variant.trim() && !NON_VARIANT_LEVELS.includes(variant) ? variant : undefined;
}
