// Conditions and `for_each` expressions: formulas in which tags and string literals are templates.

import { toSingleLine } from "../../base/text";
import { getErrorMessage, UserError } from "../../base/user-error";
import { isTruthy, memoizeLookup, toText, unwrapSecret } from "../value";
import { compileFormula, createLiteralFormula, type Formula } from "./formula";
import type { TemplateReferences } from "./scanner";
import { compileTemplate, lookUpPath, renderValue, type TemplateContext } from "./template";
import { WorkLimit } from "./work-limit";

export interface Condition extends TemplateReferences {
  source: string;
  formula: Formula;
}

/**
 * Compiles a condition or `for_each` expression and collects the names that it references. Throws a `UserError` if it
 * is invalid.
 */
export function parseCondition(source: string): Condition {
  return withErrorContext(source, () => {
    const formula = compileFormula(source, compileTerm);
    const condition: Condition = { source, formula, names: [], env: [], includes: [], files: [] };
    for (const { path, required } of formula.reads) {
      const [name = "", variable] = path;
      if (name === "this") throw new UserError('"this" is defined only inside an {{#each}} or {{#with}} block.');
      if (name === "env" && variable !== undefined) condition.env.push({ name: variable, required });
      else condition.names.push({ name, path, required });
    }
    return condition;
  });
}

/**
 * Evaluates a parsed expression and returns its value. Throws a `UserError` for an unknown name or a value of the wrong
 * type.
 */
export function evaluateExpression({ source, formula }: Condition, context: TemplateContext): unknown {
  const lookup = memoizeLookup((path) => lookUpPath(path, context));
  return withErrorContext(source, () => formula.evaluate({ lookup, env: context.env, workLimit: new WorkLimit() }));
}

/** Evaluates `condition` and returns whether its value is truthy, as defined by `isTruthy`. */
export function evaluateCondition(condition: Condition, context: TemplateContext): boolean {
  return isTruthy(evaluateExpression(condition, context));
}

function compileTerm(text: string, isQuoted: boolean): Formula | undefined {
  if (!text.includes("{{")) return createLiteralFormula(text);
  const template = compileTemplate(text);
  if (!isQuoted && !template.slots.every((slot) => slot.type === "value")) return undefined;
  const [problem] = template.problems;
  if (problem) throw new UserError(`${problem.cause} ${problem.fix}`);
  if (template.files.length + template.includes.length > 0)
    throw new UserError("Files and includes work only in a prompt.");
  return {
    reads: [...template.names, ...template.env.map(({ name, required }) => ({ path: ["env", name], required }))],
    evaluate(context) {
      const value = unwrapSecret(renderValue(template, context));
      return isQuoted ? toText(value) : value;
    },
  };
}

function withErrorContext<T>(source: string, operation: () => T): T {
  try {
    return operation();
  } catch (error) {
    throw new UserError(`Cannot evaluate \`${toSingleLine(source, 200)}\`: ${getErrorMessage(error)}`);
  }
}
