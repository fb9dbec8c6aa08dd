// Binds values to the declared variables of a workflow, prompt or tool, applying defaults, types and allowed values.

import { toSingleLine } from "../../base/text";
import { getErrorMessage, UserError } from "../../base/user-error";
import type { Variable } from "../schemas/fields";
import { isMap } from "../source";
import {
  areLooselyEqual,
  containsRoundedInteger,
  describeType,
  parseBoolean,
  Secret,
  toList,
  toNumber,
  toText,
  tryParseExactJson,
} from "../value";

export interface VariableBinding {
  /** The value of each declared variable that is neither missing nor invalid. An unset optional variable is null. */
  values: Record<string, unknown>;
  /** The required variables that have neither a value nor a default. */
  missing: Variable[];
  /** One message for each invalid value. */
  problems: string[];
}

/** Creates the declaration for a variable that a template uses but does not declare. */
export function createInferredVariable(name: string, required: boolean): Variable {
  return { name, description: "", required, internal: false };
}

/** Whether the caller must supply a value: `variable` is required and has neither `default` nor `detect`. */
export function isInputRequired(variable: Variable): boolean {
  return variable.required && variable.default === undefined && variable.detect === undefined;
}

/** Returns the variables that a caller may set and be prompted for. */
export function excludeInternalVariables(variables: Variable[]): Variable[] {
  return variables.filter(({ internal }) => !internal);
}

/** Returns the values to offer the user if the variable is a boolean or a single-valued enum, otherwise undefined. */
export function getVariableChoices({ type, enum: allowedValues }: Variable): string[] | undefined {
  if (type === "boolean") return ["true", "false"];
  return type === "array" ? undefined : allowedValues;
}

/**
 * Returns the entries of `values` that are neither null nor "". Some models send those for every unused optional
 * argument.
 */
export function getNonEmptyEntries(values: object): [string, unknown][] {
  return Object.entries(values).filter(([, value]) => value !== null && value !== "");
}

/**
 * Resolves each of `variables` from `getValue` or its default, and converts the value to the declared type. Missing and
 * invalid values are reported in the result, not thrown.
 */
export function bindVariables(variables: Variable[], getValue: (name: string) => unknown): VariableBinding {
  const values: [string, unknown][] = [];
  const missing: Variable[] = [];
  const problems: string[] = [];
  for (const variable of variables) {
    const providedValue = getValue(variable.name);
    // An empty string counts as a value only for a string variable without `enum`.
    const isBlank = providedValue === "" && ((variable.type ?? "string") !== "string" || variable.enum !== undefined);
    const value = (isBlank ? undefined : providedValue) ?? variable.default ?? null;
    if (value === null && variable.required) missing.push(variable);
    else {
      try {
        values.push([variable.name, value === null || value === "" ? value : coerceVariableValue(variable, value)]);
      } catch (error) {
        const displayValue = value instanceof Secret ? value.masked : JSON.stringify(toSingleLine(toText(value), 60));
        problems.push(`${variable.name} cannot be ${displayValue}. ${getErrorMessage(error)}`);
      }
    }
  }
  return { values: Object.fromEntries(values), missing, problems };
}

/** Returns one message for each missing variable and each invalid value of a binding. */
export function formatBindingProblems({ missing, problems }: VariableBinding): string[] {
  const missingMessages = missing.map(
    ({ name, description }) => `${name} is required${description ? `: ${toSingleLine(description)}` : "."}`,
  );
  return [...missingMessages, ...problems];
}

function coerceVariableValue(variable: Variable, value: unknown): unknown {
  if (value instanceof Secret) return new Secret(coerceVariableValue(variable, value.value), value.masked);
  const converted = convertToType(variable.type, value);
  if (containsRoundedInteger(value) || (variable.type === "number" && containsRoundedInteger(converted)))
    throw new UserError(
      "A number of over 15 digits would be rounded. Pass it as a string, to a variable of type string.",
    );
  const choices = variable.enum;
  if (!choices) return converted;
  const matchChoice = (item: unknown): unknown => {
    const normalizedItem = toText(item).trim().toLowerCase();
    const choice =
      choices.find((candidate) => areLooselyEqual(candidate, item)) ??
      choices.find((candidate) => candidate.toLowerCase() === normalizedItem);
    if (choice === undefined) throw new UserError(`Use one of: ${choices.join(", ")}.`);
    return typeof item === "string" ? choice : item;
  };
  return Array.isArray(converted) ? converted.map(matchChoice) : matchChoice(converted);
}

function convertToType(type: Variable["type"], value: unknown): unknown {
  switch (type) {
    case "number":
      return toNumber(value);
    case "integer":
      if (Number.isSafeInteger(toNumber(value))) return toNumber(value);
      throw new UserError("Expected a whole number.");
    case "boolean": {
      const parsedBoolean = parseBoolean(toText(value).trim());
      if (parsedBoolean === undefined) throw new UserError("Use true or false.");
      return parsedBoolean;
    }
    case "array":
      return typeof value === "number" || typeof value === "boolean" ? [value] : toList(value);
    case "object": {
      const parsed = typeof value === "string" ? tryParseExactJson(value) : value;
      if (isMap(parsed)) return parsed;
      throw new UserError(`Expected a JSON object, but got ${describeType(value)}.`);
    }
    case "string":
    case "file":
      return toText(value);
    case undefined:
      return value;
  }
}
