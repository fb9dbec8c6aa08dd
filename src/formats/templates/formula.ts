// Formulas: expressions in JavaScript syntax, used in conditions and template tags. They are interpreted, never
// executed as code. Values are looked up after parsing, so a value cannot inject syntax.

import arrowFunctions, { type ArrowExpression } from "@jsep-plugin/arrow";
import jsep from "jsep";
import { getErrorMessage, UserError } from "../../base/user-error";
import { getValueAtPath, isTruthy, toList, toNumber, toText, unwrapSecret, type ValueLookup } from "../value";
import { LIST_METHODS, METHODS, OPERATORS } from "./formula-methods";
import { describeNearestParent, describeShape } from "./shape";
import type { WorkLimit } from "./work-limit";

jsep.plugins.register(arrowFunctions);

const MAX_LENGTH = 4000;
const MAX_DEPTH = 64;

export interface FormulaContext {
  lookup: ValueLookup;
  workLimit: WorkLimit;
  /** The environment variables for templates inside a condition. */
  env?: Record<string, string | undefined>;
}

type Evaluator = (context: FormulaContext) => unknown;

export interface Formula {
  /** The variable paths that the formula reads, excluding arrow function parameters. */
  reads: { path: string[]; required: boolean }[];
  evaluate: Evaluator;
}

/** Compiles a string literal or a `{{tag}}`. Returns undefined for a tag whose braces only group a subexpression. */
export type TermCompiler = (text: string, isQuoted: boolean) => Formula | undefined;

/**
 * jsep accepts any non-ASCII character in an identifier, so this one replaces the hyphens in step IDs during parsing.
 */
const HYPHEN_PLACEHOLDER = "\u2011";
const TERM = new RegExp(
  [
    /(["'])(?:\{\{[^{}]*\}\}|\\.|(?!\1)[^\\{]|\{(?!\{[^{}]*\}\}))*\1/u, // quoted text, whose tags may hold quotes
    /\$?\{\{(?:[^{}]|\{\{[^{}]*\}\})*\}\}/u, // a tag
    /(?<![\w.])\d[\w.]*/u, // a number
    /[\p{L}_$][\p{L}\p{N}_$]*(?:-[\p{L}\p{N}_]+)*/u, // a name
  ]
    .map(({ source }) => source)
    .join("|"),
  "gsu",
);
const ESCAPES: Record<string, string> = { n: "\n", r: "\r", t: "\t" };

/** Creates a formula that always evaluates to `text`. */
export function createLiteralFormula(text: string): Formula {
  return { reads: [], evaluate: () => text };
}

/** Parses `source` and compiles it to an evaluator. Throws a `UserError` for invalid or unsupported syntax. */
export function compileFormula(source: string, compileTerm: TermCompiler = createLiteralFormula): Formula {
  if (source.length > MAX_LENGTH) throw new UserError(`The expression is over ${MAX_LENGTH} characters long.`);
  const compiler = new FormulaCompiler(compileTerm);
  const evaluate = compiler.compile(parseFormula(compiler.preprocess(source)));
  return { reads: compiler.references, evaluate };
}

function parseFormula(code: string): jsep.Expression {
  let depth = 0;
  for (const character of code) {
    depth += Number("([".includes(character)) - Number(")]".includes(character));
    if (depth > MAX_DEPTH) throw new UserError(`Brackets may nest ${MAX_DEPTH} deep at most.`);
  }
  try {
    return jsep(code);
  } catch (error) {
    // jsep's offsets refer to the preprocessed text, not to the user's source.
    throw new UserError(getErrorMessage(error).replace(/ at character \d+$/, "."));
  }
}

class FormulaCompiler {
  readonly references: Formula["reads"] = [];
  private readonly terms = new Map<string, Formula>();
  /** The parameters of the arrow functions that enclose the node being compiled. */
  private parameters: string[] = [];

  constructor(private readonly compileTerm: TermCompiler) {}

  /**
   * Replaces each string literal and tag with a generated identifier, and each hyphen in a name with
   * `HYPHEN_PLACEHOLDER`.
   */
  preprocess(source: string): string {
    return source.replace(TERM, (rawText) => {
      const isQuoted = /^["']/.test(rawText);
      if (!isQuoted && !rawText.endsWith("}}"))
        return rawText.replace(/^\$/, "$$$$").replaceAll("-", HYPHEN_PLACEHOLDER);
      const text = isQuoted ? unquote(rawText) : rawText.replace(/^\$/, "");
      const term = this.compileTerm(text, isQuoted);
      if (!term) return `(${this.preprocess(text.slice(2, -2))})`;
      const name = `$${this.terms.size}`;
      this.terms.set(name, term);
      return ` ${name} `;
    });
  }

  compile(node: jsep.Expression | null, isOptional = false): Evaluator {
    const evaluate = this.compileNode(node, isOptional);
    return (context) => {
      context.workLimit.charge(1);
      return evaluate(context);
    };
  }

  private compileNode(node: jsep.Expression | null, isOptional: boolean): Evaluator {
    if (isNodeType(node, "Literal")) return () => node.value;
    const path = this.getPath(node);
    if (path) return this.compileReference(path, isOptional || node?.optional === true);
    const term = isNodeType(node, "Identifier") && this.terms.get(node.name);
    if (term) {
      for (const { path, required } of term.reads) this.recordReference(path, required);
      return term.evaluate;
    }
    if (isNodeType(node, "MemberExpression")) return this.compileMember(node, isOptional || node.optional === true);
    if (isNodeType(node, "CallExpression")) return this.compileCall(node);
    if (isNodeType(node, "BinaryExpression")) return this.compileBinary(node);
    if (isNodeType(node, "UnaryExpression") && (node.operator === "!" || node.operator === "-")) {
      const evaluateArgument = this.compileOperand(node.argument);
      return (context) =>
        node.operator === "!" ? !isTruthy(evaluateArgument(context)) : -toNumber(evaluateArgument(context));
    }
    if (isNodeType(node, "ArrayExpression")) {
      const elements = node.elements.map((element) => this.compileOperand(element));
      return (context) => elements.map((evaluateElement) => evaluateElement(context));
    }
    if (isNodeType(node, "ConditionalExpression")) {
      const [evaluateTest, evaluateConsequent, evaluateAlternate] = [
        this.compileOperand(node.test),
        this.compile(node.consequent),
        this.compile(node.alternate),
      ];
      return (context) => (isTruthy(evaluateTest(context)) ? evaluateConsequent(context) : evaluateAlternate(context));
    }
    if (isArrow(node)) throw new UserError(`An arrow function goes in one of: ${[...LIST_METHODS.keys()].join(", ")}.`);
    throw new UserError("Write one expression: quote text, and join tests with &&, || and !.");
  }

  /**
   * Compiles a value that an operation will traverse. Inside an arrow function this repeats per item, so its size is
   * charged to the work limit.
   */
  private compileOperand(node: jsep.Expression | null, isOptional = false): Evaluator {
    const evaluate = this.compile(node, isOptional);
    return this.parameters.length === 0 ? evaluate : (context) => context.workLimit.chargeForSize(evaluate(context));
  }

  private getPath(node: jsep.Expression | null): string[] | undefined {
    if (isNodeType(node, "ThisExpression")) return ["this"];
    if (isNodeType(node, "Identifier")) return this.terms.has(node.name) ? undefined : [getIdentifierName(node)];
    if (!isNodeType(node, "MemberExpression") || node.computed || !isNodeType(node.property, "Identifier"))
      return undefined;
    const objectPath = this.getPath(node.object);
    return objectPath && [...objectPath, getIdentifierName(node.property)];
  }

  private recordReference(path: string[], required: boolean): void {
    if (!this.parameters.includes(path[0] ?? "")) this.references.push({ path, required });
  }

  private compileReference(path: string[], isOptional: boolean): Evaluator {
    const mayBeMissing = isOptional || (path[0] === "env" && path.length > 1);
    this.recordReference(path, !mayBeMissing);
    return ({ lookup }) => {
      const value = unwrapSecret(lookup(path));
      if (value !== undefined || mayBeMissing) return value ?? null;
      throw createMissingValueError(path.join("."), describeNearestParent(path, lookup));
    };
  }

  private compileMember(node: jsep.MemberExpression, isOptional: boolean): Evaluator {
    const { property } = node;
    const evaluateObject = this.compile(node.object, isOptional);
    const name = !node.computed && isNodeType(property, "Identifier") ? getIdentifierName(property) : undefined;
    const evaluateKey = name === undefined ? this.compileOperand(property) : () => name;
    const objectLabel = this.getPath(node.object)?.join(".") ?? "The parent value";
    return (context) => {
      const object = evaluateObject(context);
      const value = getValueAtPath(object, [toText(evaluateKey(context))]);
      if (value !== undefined || isOptional) return value ?? null;
      throw createMissingValueError(name ?? "The entry in [ ]", describeShape(objectLabel, object));
    };
  }

  private compileCall({ callee, arguments: argumentNodes }: jsep.CallExpression): Evaluator {
    const name = isNodeType(callee, "MemberExpression") && !callee.computed ? String(callee.property.name) : "";
    if (LIST_METHODS.has(name) && isNodeType(callee, "MemberExpression"))
      return this.compileListCall(name, callee, argumentNodes);
    const method = METHODS.get(name);
    if (!method || !isNodeType(callee, "MemberExpression")) {
      throw new UserError(
        `Only these methods can be called: ${[...METHODS.keys(), ...LIST_METHODS.keys()].join(", ")}.`,
      );
    }
    if (!method.arity.includes(argumentNodes.length))
      throw new UserError(`${name} takes ${method.arity.join(" or ")} argument(s).`);
    const evaluateSubject = this.compileOperand(callee.object, callee.optional === true);
    const args = argumentNodes.map((argument) => this.compileOperand(argument));
    const isInArrowFunction = this.parameters.length > 0;
    return (context) => {
      const result = method.apply(
        evaluateSubject(context),
        ...args.map((evaluateArgument) => evaluateArgument(context)),
      );
      return isInArrowFunction ? context.workLimit.chargeForSize(result) : result;
    };
  }

  private compileListCall(name: string, callee: jsep.MemberExpression, argumentNodes: jsep.Expression[]): Evaluator {
    const [arrow = null] = argumentNodes;
    if (argumentNodes.length !== 1 || !isArrow(arrow))
      throw new UserError(`Give ${name} an arrow function: ${name}(x => …).`);
    const evaluateSubject = this.compile(callee.object, callee.optional === true);
    const label = this.getPath(callee.object)?.join(".") ?? "The parent value";
    const outerParameters = this.parameters;
    const arrowParameters = this.getParameterNames(arrow);
    this.parameters = [...outerParameters, ...arrowParameters];
    const evaluateBody = this.compileOperand(arrow.body);
    this.parameters = outerParameters;
    return (context) => {
      const value = evaluateSubject(context);
      if (typeof value === "string") context.workLimit.chargeForSize(value);
      else if (value !== null && !Array.isArray(value))
        throw new UserError(`${name} needs a list. ${describeShape(label, value)}`);
      return LIST_METHODS.get(name)?.(toList(value, label), (...values) => {
        const lookup: ValueLookup = (path) => {
          const parameterIndex = arrowParameters.indexOf(path[0] ?? "");
          return parameterIndex < 0
            ? context.lookup(path)
            : getValueAtPath(values[parameterIndex] ?? null, path.slice(1));
        };
        return evaluateBody({ ...context, lookup });
      });
    };
  }

  private getParameterNames({ params }: ArrowExpression): string[] {
    const names = (params ?? []).map((parameter) =>
      isNodeType(parameter, "Identifier") && !this.terms.has(parameter.name) ? getIdentifierName(parameter) : "",
    );
    if (names.length < 1 || names.length > 2 || names.includes("") || names[0] === names[1])
      throw new UserError("An arrow function takes the item and an optional index: x => … or (x, i) => ….");
    if (names.includes("env")) throw new UserError("env is the environment. Give the parameter another name.");
    return names;
  }

  private compileBinary({ operator, ...operands }: jsep.BinaryExpression): Evaluator {
    const evaluateLeft = this.compileOperand(operands.left, operator === "??");
    const evaluateRight = this.compileOperand(operands.right);
    if (operator === "??") return (context) => evaluateLeft(context) ?? evaluateRight(context);
    if (operator === "&&" || operator === "||") {
      return (context) => {
        const first = evaluateLeft(context);
        return isTruthy(first) === (operator === "||") ? first : evaluateRight(context);
      };
    }
    const apply = OPERATORS.get(operator);
    if (!apply)
      throw new UserError(`${operator} is not supported. Use one of && || ?? ${[...OPERATORS.keys()].join(" ")}.`);
    return (context) => apply(evaluateLeft(context), evaluateRight(context));
  }
}

function isNodeType<Type extends jsep.CoreExpression["type"]>(
  node: jsep.Expression | null,
  type: Type,
): node is Extract<jsep.CoreExpression, { type: Type }> {
  return node?.type === type;
}

function getIdentifierName({ name }: { name: string }): string {
  return name.replaceAll(HYPHEN_PLACEHOLDER, "-");
}

function isArrow(node: jsep.Expression | null): node is ArrowExpression {
  return node?.type === "ArrowFunctionExpression";
}

function unquote(rawText: string): string {
  return rawText.slice(1, -1).replace(/\\(.)/gs, (_, letter: string) => ESCAPES[letter] ?? letter);
}

function createMissingValueError(label: string, shape: string): UserError {
  const fix = shape
    ? `${shape} Check the name, or give a fallback with ??.`
    : "Check the name, put quotes around text, or give a fallback with ??.";
  return new UserError(`${label} has no value. ${fix}`);
}
