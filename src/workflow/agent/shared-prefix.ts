// Finds the prompt prefix that all items of a step have in common, which a provider then caches once.
import type { ValueLookup } from "../../formats/value";
import type { StepInstance, TemplateValues } from "../context";
import { createTemplateSources } from "../outputs/template-values";

/** No real item contains this text. */
const SENTINEL_TEXT = "\0";

/** A shorter prefix saves too little to justify a separate cache block. */
const MIN_PREFIX_LENGTH = 200;

/**
 * Returns a template lookup for a synthetic item that differs from the instance's in every value, so that the shared
 * prefix does not depend on the other items. Returns undefined if the instance is not an item.
 */
export function createSiblingLookup(instance: StepInstance<TemplateValues>): ValueLookup | undefined {
  if (!("item" in instance.locals)) return undefined;
  const locals = { ...instance.locals, item: createDifferentValue(instance.locals.item), index: -1 };
  return createTemplateSources(
    { ...instance, key: `${instance.key}~`, locals, ownResult: undefined },
    "prompt",
    () => {},
  ).lookup;
}

/**
 * Returns the whole lines of the prompt prefix `shared`, leaving at least one line of `text` to follow. Returns
 * undefined if they are too short to cache.
 */
export function getSharedPrefix(shared: string, text: string): string | undefined {
  const prefix = text.trimEnd().slice(0, shared.length);
  const wholeLines = prefix.slice(0, prefix.lastIndexOf("\n") + 1);
  return wholeLines.length >= MIN_PREFIX_LENGTH ? wholeLines : undefined;
}

/** Returns a value of the same shape as `value`, so that a template accepts it, with every leaf changed. */
function createDifferentValue(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(createDifferentValue);
  if (typeof value === "number") return value + 1;
  if (typeof value === "boolean") return !value;
  if (value === null || typeof value !== "object") return SENTINEL_TEXT;
  return Object.fromEntries(Object.entries(value).map(([key, fieldValue]) => [key, createDifferentValue(fieldValue)]));
}
