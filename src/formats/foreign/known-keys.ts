import type * as z from "zod";
import { validateSource } from "../schemas/validate";
import { findKey, isMap, type ParseResult, type SourceNode } from "../source";

/**
 * Validates only the keys of `source` that `schema` defines. Other keys belong to another tool's format, so they are
 * not reported as typos.
 */
export function validateKnownKeys<T>(schema: z.ZodType<T> & { shape: object }, source: SourceNode): ParseResult<T> {
  if (!isMap(source.value)) return validateSource(schema, source);
  const knownEntries = Object.entries(source.value).filter(([key]) => findKey(schema.shape, key) !== undefined);
  return validateSource(schema, { ...source, value: Object.fromEntries(knownEntries) });
}
