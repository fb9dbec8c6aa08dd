// The flags of `opun run`, which share the command line with the workflow's variables.

import { findMatchingName, normalizeName } from "../../base/name-matching";
import { landModeSchema as landKey } from "../../formats/items/step";
import type { RunRequest } from "../../workflow/launch/prepare";
import { type JsonOption, UsageError } from "../terminal/terminal";

export interface RunOptions extends JsonOption {
  var?: string[];
  model?: string;
  changed?: boolean;
  dryRun?: boolean;
  detach?: boolean;
  attach?: string;
  resume?: string;
  fromStep?: string;
  /** `true` if the flag has no value. */
  approve?: string[] | true;
  maxCost?: string;
  land?: string;
  branch?: string;
  onto?: string;
  /** Prompt for optional variables too. */
  interactive?: boolean;
}

/**
 * Flags that yield to a workflow variable of the same name. Workflows had such variables before the flags existed, and
 * their command lines must keep their meaning.
 */
const VARIABLE_NAME_BY_FLAG = {
  approve: "approve",
  maxCost: "max_cost",
  fromStep: "from_step",
  land: "land",
  branch: "branch",
  onto: "onto",
} as const;

/**
 * Splits `options` into run options and variable values. A flag in `VARIABLE_NAME_BY_FLAG` that matches one of
 * `variableNames` becomes that variable's value, unless `-v` sets the variable. If ignoring the option could spend money
 * or change files, and the value is valid for it, the option applies too.
 */
export function separateVariableFlags(
  options: RunOptions,
  variableNames: string[],
): { runOptions: RunOptions; variableValues: [string, string][] } {
  const runOptions = { ...options };
  const variableValues: [string, string][] = [];
  const namesSetByVarFlag = (options.var ?? [])
    .flatMap((pairs) => pairs.match(/[\w.-]+(?==)/g) ?? [])
    .map(normalizeName);
  for (const key of Object.keys(VARIABLE_NAME_BY_FLAG) as (keyof typeof VARIABLE_NAME_BY_FLAG)[]) {
    const name = findMatchingName(variableNames, VARIABLE_NAME_BY_FLAG[key]);
    if (options[key] === undefined || name === undefined || namesSetByVarFlag.includes(normalizeName(name))) continue;
    variableValues.push([name, String(options[key])]);
    if (!isRestrictingOption(key, String(options[key]))) runOptions[key] = undefined;
  }
  return { runOptions, variableValues };
}

function isRestrictingOption(key: keyof typeof VARIABLE_NAME_BY_FLAG, text: string): boolean {
  if (key === "maxCost") return toDollarAmount(text) !== undefined;
  return key === "land" && /^(hold|branch)$/i.test(text.trim());
}

/**
 * Throws a `UsageError` if a flag such as `--model` is used while the workflow has a variable of the same name that
 * `values` does not set.
 */
export function rejectAmbiguousFlags(variableNames: string[], values: Map<string, string>, options: RunOptions): void {
  const { model, attach, detach, changed, json, dryRun } = options;
  const flags = { model, attach, detach, changed, json, dry_run: dryRun };
  for (const [name, value] of Object.entries(flags)) {
    if (value === undefined || values.has(name) || !variableNames.includes(name)) continue;
    const flag = `--${name.replace("_", "-")}`;
    throw new UsageError(
      `This workflow has a variable "${name}", and ${flag} is an option too. Set the variable with -v ${name}=…; ${flag} then means the option.`,
    );
  }
}

/** Validates the flags of `opun run` and converts them to the fields of a `RunRequest`. */
export function toRunRequest({
  model,
  changed,
  fromStep,
  approve,
  maxCost,
  land,
  branch,
  onto,
}: RunOptions): RunRequest {
  if (approve === true) throw new UsageError("--approve requires a step id: --approve STEP_ID");
  return {
    model,
    changed,
    fromStep,
    approved: approve,
    maxCost: maxCost === undefined ? undefined : parseMaxCost(maxCost),
    land: land === undefined ? undefined : parseLandMode(land),
    branch,
    onto,
  };
}

function parseLandMode(text: string): RunRequest["land"] {
  const { data } = landKey.safeParse(text.trim().toLowerCase());
  if (data) return data;
  throw new UsageError(`--land takes merge, hold or branch, not ${JSON.stringify(text)}.`);
}

function toDollarAmount(text: string): number | undefined {
  const amount = Number(text.trim().replace(/^\$/, ""));
  return amount > 0 && Number.isFinite(amount) ? amount : undefined;
}

function parseMaxCost(text: string): number {
  const amount = toDollarAmount(text);
  if (amount !== undefined) return amount;
  throw new UsageError(`--max-cost takes an amount in dollars above 0, such as 2.50, not ${JSON.stringify(text)}.`);
}
