import * as z from "zod";

const MAX_NAME_LENGTH = 100;
/** Timer delays are 32-bit millisecond counts, which is a little over 24 days. */
const MAX_SECONDS = 24 * 24 * 3600;
const SECONDS_PER_UNIT: Record<string, number> = { ms: 0.001, s: 1, m: 60, h: 3600 };

export const trimmedStringSchema = z.string().trim().min(1);
export const textSchema = z.string().regex(/\S/, "Write some text.");
/** The user-defined name of a library item. */
export const itemNameSchema = trimmedStringSchema.max(MAX_NAME_LENGTH).regex(/^\P{Cc}*$/u, "Write a name on one line.");
export const providerSchema = trimmedStringSchema.normalize("NFKC").toLowerCase();
export const strategySchema = z.enum(["explicit", "automatic", "proactive"]);
export const anyMapSchema = z.record(z.string(), z.unknown());
/** User data. Coercion keeps a number in it as the string that was written, if it would print differently. */
export const exactValueSchema = z.unknown();
export const anyValueSchema = z.union([
  z.string(),
  z.number(),
  z.boolean(),
  z.array(exactValueSchema),
  z.record(z.string(), exactValueSchema),
]);
export const temperatureSchema = z.number().min(0).max(2);

/** A list of names. An entry such as `a, b` is split at the commas. */
export const nameListSchema = z
  .array(z.string())
  .transform((list) => list.flatMap((entry) => entry.split(",").map((part) => part.trim())).filter(Boolean));

/** A non-negative integer. 0 becomes undefined, because opun writes 0 for an unset value. */
export const optionalCountSchema = z
  .int()
  .min(0)
  .transform((value) => value || undefined);

/** Seconds, or a duration such as `90s` or `1h30m`. */
export const secondsSchema = z
  .union([
    z.number().min(0),
    z
      .string()
      .regex(/^\s*(\d+(\.\d+)?\s*(ms|s|m|h)\s*)*(\d+(\.\d+)?\s*)?$/i, "Write seconds, or a duration such as 2m."),
  ])
  .transform((value) => (typeof value === "number" ? value : parseDurationSeconds(value)) || undefined)
  .pipe(z.number().max(MAX_SECONDS).optional());

function parseDurationSeconds(duration: string): number {
  const parts = [...duration.toLowerCase().matchAll(/([\d.]+)\s*([a-z]*)/g)];
  return parts.reduce((sum, [, amount, unit = ""]) => sum + Number(amount) * (SECONDS_PER_UNIT[unit] ?? 1), 0);
}

const rawVariableSchema = z.object({
  name: trimmedStringSchema.describe("Required. Used as `{{name}}` in templates and `--name` on the command line."),
  description: z.string().default("").describe("Shown when the value is asked for."),
  type: z
    .enum(["string", "number", "integer", "boolean", "file", "array", "list", "object"])
    .optional()
    .describe("`string`, `number`, `integer`, `boolean`, `file`, `array` or `object`."),
  required: z.boolean().default(false).describe("A value must be given, unless there is a default."),
  default: anyValueSchema.optional().describe("The value when none is given."),
  enum: z.array(z.string()).optional().describe("The allowed values."),
  choices: z.array(z.string()).optional().describe("Another name for `enum`."),
  rest: z.boolean().optional().describe("Takes all the words that are typed without a variable name."),
  detect: z
    .enum(["test_command"])
    .optional()
    .describe("In a workflow, `test_command` makes the project's test command the default."),
  internal: z.boolean().default(false).describe("Never ask for this value."),
});

const variableSchema = rawVariableSchema.transform(({ choices, enum: allowedValues = choices, type, ...rest }) => ({
  ...rest,
  ...(type && { type: type === "list" ? ("array" as const) : type }),
  ...(allowedValues?.length ? { enum: allowedValues } : {}),
}));

/** An input of a workflow, prompt or tool. */
export type Variable = z.output<typeof variableSchema>;

export const variableListSchema = z.array(variableSchema).superRefine((list, context) => {
  for (const [index] of findDuplicates(list.map(({ name }) => name)))
    context.addIssue({ code: "custom", path: [index, "name"], message: "Variable names must be unique." });
});

/** Returns the index and value of each element of `list` that equals an earlier element. */
export function findDuplicates(list: string[]): [number, string][] {
  const seen = new Set<string>();
  return [...list.entries()].filter(([, name]) => seen.size === seen.add(name).size);
}
