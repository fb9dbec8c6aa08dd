// Adapts `@cfworker/json-schema` to users' schemas: accepts any `$schema`, and names the values of `enum` and `const`.

import { type OutputUnit, type Schema, Validator } from "@cfworker/json-schema";
import { isMap } from "./source";

/** Keywords whose values are instances, not schemas. */
const INSTANCE_KEYWORDS = new Set(["const", "enum", "default", "examples"]);
/** Keywords whose values map arbitrary names to schemas. */
const SCHEMA_MAP_KEYWORDS = new Set([
  "properties",
  "patternProperties",
  "dependencies",
  "dependentSchemas",
  "definitions",
  "$defs",
]);

/** Applies draft 4 if `schema.$schema` names it, and otherwise draft 2020-12. Throws if `schema` is unusable. */
export function findValidationErrors(schema: Record<string, unknown>, value: unknown): OutputUnit[] {
  const isDraft4 = String(schema.$schema).includes("draft-04");
  const root = normalizeSchema(schema, isDraft4 ? "id" : "$id") as Schema;
  const validator = new Validator(root, { defaultDraft: isDraft4 ? "4" : "2020-12", shortCircuit: false });
  return validator.validate(value).errors.map((outputUnit) => {
    if (outputUnit.keyword !== "enum" && outputUnit.keyword !== "const") return outputUnit;
    // The library's message omits the allowed values, which a model needs to correct its output.
    const allowed = getKeywordValue(validator, root, outputUnit.keywordLocation);
    if (allowed === undefined) return outputUnit;
    const quantifier = outputUnit.keyword === "enum" ? "any of " : "";
    return { ...outputUnit, error: `Instance does not match ${quantifier}${JSON.stringify(allowed)}.` };
  });
}

/**
 * Copies `schema` without `$schema`, because the library throws on unknown and mixed dialects. It also reads only
 * `idKeyword` as an identifier, so `$id` or `id` is copied there.
 */
function normalizeSchema(schema: unknown, idKeyword: "id" | "$id"): unknown {
  if (Array.isArray(schema)) return schema.map((item) => normalizeSchema(item, idKeyword));
  if (!isMap(schema)) return schema;
  const { items, additionalItems, ...otherKeywords } = schema;
  // Draft 2020-12 renamed the tuple keywords of drafts 6 to 2019-09.
  if (idKeyword === "$id" && Array.isArray(items))
    return normalizeSchema({ ...otherKeywords, prefixItems: items, items: additionalItems ?? true }, idKeyword);
  const entries = Object.entries(schema).map(([keyword, value]): [string, unknown] => {
    if (INSTANCE_KEYWORDS.has(keyword)) return [keyword, value];
    if (!SCHEMA_MAP_KEYWORDS.has(keyword) || !isMap(value)) return [keyword, normalizeSchema(value, idKeyword)];
    const subschemas = Object.entries(value).map(([name, subschema]) => [name, normalizeSchema(subschema, idKeyword)]);
    return [keyword, Object.fromEntries(subschemas)];
  });
  const id = schema.$id || schema.id;
  if (typeof id === "string") entries.push([idKeyword, id]);
  return Object.fromEntries(entries.filter(([keyword, value]) => keyword !== "$schema" || typeof value !== "string"));
}

/** `keywordLocation` is a JSON Pointer fragment in which a `$ref` segment continues in the referenced schema. */
function getKeywordValue(validator: Validator, root: Schema, keywordLocation: string): unknown {
  let node: unknown = root;
  for (const segment of keywordLocation.split("/").slice(1)) {
    const key = decodeURIComponent(segment).replaceAll("~1", "/").replaceAll("~0", "~");
    const child: unknown = Reflect.get(Object(node), key);
    node = key === "$ref" && typeof child === "string" ? validator.resolve(child, node as Schema) : child;
  }
  return node;
}
