// The `steps` argument of `workflow_run`. The advertised schema is sent with every model request, so it has only the
// common keys. Every step key is accepted, and descriptions/step-guide.md documents the others for the model.
import * as z from "zod";
import { createLenientSchema, isPlaceholder, parseNamedValues } from "../app/tool-arguments";
import { UserError } from "../base/user-error";
import { isMap } from "../formats/source";
import { tryParseJson } from "../formats/value";

export const advertisedLandSchema = z.enum(["merge", "hold", "branch"]);

/**
 * Returns `land`, or undefined for the contradictory `isolate: false` with `land: "merge"`. A model that must fill
 * every key sends the first choice of `land` even when it requests no isolation.
 */
export function resolveLandArgument<Land>({ isolate, land }: { isolate?: unknown; land?: Land }): Land | undefined {
  return isolate === false && land === "merge" ? undefined : land;
}

const advertisedStepSchema = z
  .object({
    id: z.string(),
    prompt: z.string(),
    subagent: z.string(),
    model: z.string(),
    files: z.array(z.string()),
    run: z.string(),
    depends_on: z.array(z.string()),
    parallel: z.boolean(),
    condition: z.string(),
    for_each: z.string(),
    batch: z.string(),
    output_schema: z.string(),
    verify: z.string(),
    isolate: z.boolean(),
    land: advertisedLandSchema,
    approve: z.string(),
    repeat: z.object({ until: z.string(), max: z.number() }).partial(),
  })
  .partial();

/** The keys for which a placeholder value such as "default" means that the key is absent. */
const PLACEHOLDER_KEYS = [
  "subagent",
  "model",
  "workflow",
  "for_each",
  "output_schema",
  "verify",
  "condition",
  "approve",
  "revise",
  "skill",
  "branch",
  "onto",
];

export const stepsSchema: z.ZodType<unknown[] | undefined> = createLenientSchema(
  z.array(advertisedStepSchema),
  parseStepsArgument,
);

/** Drops empty steps, which a model may send even when it runs a workflow by name. */
function parseStepsArgument(rawValue: unknown): unknown[] | undefined {
  const hasContent = (step: object): boolean => Object.values(step).some((value) => value !== false);
  const parsedSteps = [rawValue].flat().map(parseStepArgument).filter(hasContent);
  return parsedSteps.length > 0 ? parsedSteps : undefined;
}

function parseStepArgument(rawValue: unknown): object {
  if (!isMap(rawValue)) {
    throw new UserError('Send steps as a list of objects, such as [{"id": "test", "run": "npm test"}].', "usage");
  }
  // Accept `agent` as an alias of `subagent`: `background_task` uses that name, and models reuse it here.
  const { agent, ...otherFields } = rawValue;
  const step = Object.fromEntries(
    Object.entries({ subagent: agent, ...otherFields }).filter(
      ([key, value]) => !(PLACEHOLDER_KEYS.includes(key) && isPlaceholder(value)),
    ),
  );
  const { variables, for_each, output_schema, repeat } = step;
  step.land = resolveLandArgument(step);
  // A model that fills every key sends `batch` where it means nothing.
  if (
    for_each === undefined ||
    step.prompt === undefined ||
    /^(0|none|null|false|default|n\/a)?$/i.test(`${step.batch}`)
  )
    step.batch = undefined;
  if (variables !== undefined) step.variables = parseNamedValues(variables);
  if (typeof for_each === "string" && Array.isArray(tryParseJson(for_each))) step.for_each = tryParseJson(for_each);
  if (output_schema !== undefined) step.output_schema = parseOutputSchemaArgument(output_schema);
  if (isMap(repeat) && repeat.until === undefined && Number(repeat.max) <= 1) step.repeat = undefined;
  return Object.fromEntries(Object.entries(step).filter(([, value]) => value !== undefined));
}

/** An empty schema is treated as absent. */
function parseOutputSchemaArgument(rawValue: unknown): object | undefined {
  const schema = typeof rawValue === "string" ? tryParseJson(rawValue) : rawValue;
  if (isMap(schema)) return Object.keys(schema).length > 0 ? schema : undefined;
  throw new UserError(
    'Send output_schema as a JSON Schema, such as {"type": "array", "items": {"type": "string"}}.',
    "usage",
  );
}
