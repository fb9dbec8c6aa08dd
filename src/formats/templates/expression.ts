// Parses the content of a template tag: a path, a literal, a function call, a formula, or a pipeline of them.
import { getErrorMessage } from "../../base/user-error";
import { tryParseJson } from "../value";
import { compileFormula, type Formula } from "./formula";
import { TEMPLATE_FUNCTIONS } from "./functions";

export type TemplateExpression =
  | { type: "literal"; value: unknown }
  | PathExpression
  | { type: "call"; name: string; args: TemplateExpression[] }
  | { type: "formula"; formula: Formula };

export interface PathExpression {
  type: "path";
  path: string[];
  /**
   * Where lookup starts. `name` searches each enclosing loop's item, then the variables. `item` is the current item.
   * `root` skips all loops.
   */
  from: "name" | "item" | "root";
  /** The number of enclosing loops to skip: one for each `../`. */
  parentLevels: number;
}

const MAX_FORMULAS_PER_TAG = 32;
const TOKEN = /"(?:[^"\\]|\\.)*"|'[^']*'|`[^`]*`|\|\||[|():,]|[^\s|():,"'`]+|\S/g;
const DOTTED_PATH = /^[\p{L}\p{N}_][\p{L}\p{M}\p{N}_-]*(\.[\p{L}\p{N}_][\p{L}\p{M}\p{N}_-]*)*$/u;

/**
 * A tag is a formula only if it has an arrow function: `{{ a.b(c) }}` and `{{ a > b }}` belong to other template
 * languages.
 */
const ARROW_CALL = /\.\w+\(\(?[^()=]*\)?=>/;

/**
 * Parses the content of a tag, or returns undefined if it is not a valid expression. `allowsGoSyntax` also accepts
 * `.name` and `$name`.
 */
export function parseTemplateExpression(text: string, allowsGoSyntax: boolean): TemplateExpression | undefined {
  return new ExpressionParser(text, allowsGoSyntax).parseAll();
}

/** Returns the compile error if `text` looks like a formula but is invalid, otherwise undefined. */
export function getFormulaError(text: string): string | undefined {
  const parser = new ExpressionParser(text, false);
  return parser.parseAll() ? undefined : parser.formulaError;
}

class ExpressionParser {
  formulaError?: string;
  private readonly tokens: RegExpExecArray[];
  private readonly hasArrow: boolean;
  private tokenIndex = 0;
  private formulaAttemptCount = 0;

  constructor(
    private readonly text: string,
    private readonly allowsGoSyntax: boolean,
  ) {
    this.tokens = [...text.matchAll(TOKEN)];
    this.hasArrow = text.includes("=>");
  }

  parseAll(): TemplateExpression | undefined {
    const expression = this.parsePipeline();
    return this.tokenIndex === this.tokens.length ? expression : undefined;
  }

  private parsePipeline(): TemplateExpression | undefined {
    const isOperand = isStageEnd(this.peek(1)) || this.peek() === "(";
    let value = this.parseFormula() ?? (isOperand ? this.parseOperand() : this.parseCall([]));
    while (value && this.consumeIf("|")) value = this.parseCall([value]);
    return value;
  }

  /** Consumes the whole first stage of a pipeline, or no tokens. */
  private parseFormula(): TemplateExpression | undefined {
    if (!this.hasArrow || ++this.formulaAttemptCount > MAX_FORMULAS_PER_TAG) return undefined;
    let length = 0;
    for (let depth = 0; this.peek(length) && (depth > 0 || !isStageEnd(this.peek(length))); length++)
      depth += Number(this.peek(length) === "(") - Number(this.peek(length) === ")");
    const stage = this.tokens.slice(this.tokenIndex, this.tokenIndex + length);
    const unquoted = stage.map(([token]) => (/^["'`]/.test(token) ? '""' : token)).join("");
    if (!ARROW_CALL.test(unquoted)) return undefined;
    try {
      const formula = compileFormula(this.text.slice(stage[0]?.index, this.tokens[this.tokenIndex + length]?.index));
      this.tokenIndex += length;
      return { type: "formula", formula };
    } catch (error) {
      // The stage may still be a function call with a parenthesized formula as an argument.
      this.formulaError = getErrorMessage(error);
      return undefined;
    }
  }

  private parseCall(args: TemplateExpression[]): TemplateExpression | undefined {
    const name = this.consumeToken();
    const templateFunction = TEMPLATE_FUNCTIONS.get(name);
    if (!templateFunction) return undefined;
    // Only a piped filter accepts a colon: `{{ title: x }}` is an object literal in the user's text.
    if (args.length > 0) this.consumeIf(":");
    while (!isStageEnd(this.peek())) {
      const argument = this.parseOperand();
      if (!argument) return undefined;
      args.push(argument);
      this.consumeIf(",");
    }
    return args.length >= templateFunction.arity[0] && args.length <= templateFunction.arity[1]
      ? { type: "call", name, args }
      : undefined;
  }

  private parseOperand(): TemplateExpression | undefined {
    const token = this.consumeToken();
    if (token === "(") {
      const inner = this.parsePipeline();
      return this.consumeIf(")") ? inner : undefined;
    }
    if (/^["'`]./s.test(token)) return { type: "literal", value: tryParseJson(token) ?? token.slice(1, -1) };
    if (/^(true|false|null)$/.test(token)) return { type: "literal", value: tryParseJson(token) };
    if (/^-?\d+(\.\d+)?$/.test(token)) return { type: "literal", value: Number(token) };
    return parsePath(token, this.allowsGoSyntax);
  }

  private peek(lookahead = 0): string | undefined {
    return this.tokens[this.tokenIndex + lookahead]?.[0];
  }

  private consumeToken(): string {
    return this.tokens[this.tokenIndex++]?.[0] ?? "";
  }

  private consumeIf(token: string): boolean {
    const isMatch = this.peek() === token;
    if (isMatch) this.tokenIndex++;
    return isMatch;
  }
}

function isStageEnd(token: string | undefined): boolean {
  return token === undefined || token === "|" || token === ")";
}

/** Converts a path that a formula reads to a `PathExpression`. A leading `this` refers to the current loop item. */
export function toPathExpression(path: readonly string[]): PathExpression {
  const isItem = path[0] === "this";
  return { type: "path", path: path.slice(isItem ? 1 : 0), from: isItem ? "item" : "name", parentLevels: 0 };
}

function parsePath(token: string, allowsGoSyntax: boolean): PathExpression | undefined {
  const [, parents = "", prefix = "", rest = ""] =
    /^((?:\.\.\/)*)(this(?:\.|$)|@root\.|\$\.|[.@$]|)(.*)$/.exec(token.replace(/\.?\[(\d+)\]/g, ".$1")) ?? [];
  const parentLevels = parents.length / 3;
  const isItem = prefix.startsWith("this") || prefix === ".";
  if (/^[.$]/.test(prefix) && !allowsGoSyntax) return undefined;
  if (isItem && !rest) return { type: "path", path: [], from: "item", parentLevels };
  if (!DOTTED_PATH.test(rest)) return undefined;
  if (prefix === "@" || prefix === "$")
    return { type: "path", path: (prefix + rest).split("."), from: "name", parentLevels };
  const from = prefix === "this." ? "item" : prefix.length > 1 ? "root" : "name";
  return { type: "path", path: rest.split("."), from, parentLevels };
}

/** Returns every path that `expression` reads, each with whether its value may be missing. */
export function collectPaths(
  expression: TemplateExpression,
  optional: boolean,
): { pathExpression: PathExpression; optional: boolean }[] {
  if (expression.type === "literal") return [];
  if (expression.type === "path") return [{ pathExpression: expression, optional }];
  if (expression.type === "formula")
    return expression.formula.reads.map(({ path, required }) => ({
      pathExpression: toPathExpression(path),
      optional: optional || !required,
    }));
  return expression.args.flatMap((argument, index) =>
    collectPaths(argument, optional || isOptionalArgument(expression, index)),
  );
}

/** Whether the argument at `index` may be missing: true for all but the last argument of `default` and `or`. */
export function isOptionalArgument(call: { name: string; args: TemplateExpression[] }, index: number): boolean {
  return (call.name === "default" || call.name === "or") && index < call.args.length - 1;
}
