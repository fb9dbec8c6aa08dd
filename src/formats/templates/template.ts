import Handlebars from "handlebars";
import { toSingleLine } from "../../base/text";
import { UserError } from "../../base/user-error";
import { isMap } from "../source";
import {
  assertTextLength,
  getValueAtPath,
  isTruthy,
  memoizeLookup,
  Secret,
  toList,
  toText,
  UnsetValue,
  type ValueLookup,
} from "../value";
import { isOptionalArgument, type PathExpression, type TemplateExpression, toPathExpression } from "./expression";
import type { Formula } from "./formula";
import { TEMPLATE_FUNCTIONS } from "./functions";
import { MAX_INCLUDE_DEPTH, type ScannedTemplate, scanTemplate, type TemplateSlot } from "./scanner";
import { describeNearestParent, describeShape } from "./shape";
import { WorkLimit } from "./work-limit";

export interface Template extends ScannedTemplate {
  program?: Handlebars.TemplateDelegate<RenderScope>;
}

export interface TemplateContext {
  lookup: ValueLookup;
  /** Absent if the template may not read environment variables. */
  env?: Record<string, string | undefined>;
  /**
   * Loads an included prompt. `defaults` supplies the names that `lookup` leaves unset. Absent if includes are not
   * allowed.
   */
  include?(name: string): { template: Template; defaults: ValueLookup };
  /** The work limit of the enclosing condition, if any. */
  workLimit?: WorkLimit;
}

/**
 * A part of a rendered template. A `text` segment is literal template text. `masked` is set on values derived from the
 * environment.
 */
export type TemplateSegment =
  | { type: "text"; text: string }
  | { type: "value"; value: unknown; tag: string; masked?: string }
  | { type: "file"; path: string; tag: string; isSecret: boolean };

export interface RenderedText {
  text: string;
  /** `text` with `{{env.X}}` in place of each value from the environment. */
  masked: string;
}

interface RenderScope {
  lookup: ValueLookup;
  includes: string[];
  loop?: LoopFrame;
}

interface LoopFrame {
  item: unknown;
  /** Loop variables such as `@index`, and the block's aliases. */
  locals: Record<string, unknown>;
  isSecret: boolean;
  outer?: LoopFrame;
}

const MAX_SHAPE_HINTS = 3;
const COMPILE_OPTIONS = { noEscape: true, knownHelpers: { slot: true }, knownHelpersOnly: true };

/**
 * Compiles template `source` for repeated rendering. Never throws: syntax errors are listed in `problems`, and make
 * rendering throw.
 */
export function compileTemplate(source: string, options: { allowsGoSyntax?: boolean } = {}): Template {
  return compileScannedTemplate(scanTemplate(source, options));
}

/** Compiles the result of `scanTemplate` to a renderable template. */
export function compileScannedTemplate(scanned: ScannedTemplate): Template {
  return scanned.skeleton ? { ...scanned, program: Handlebars.compile(scanned.skeleton, COMPILE_OPTIONS) } : scanned;
}

/**
 * Renders `template` to text, value and file segments. The caller reads the files. Throws one `UserError` that lists
 * all missing names.
 */
export function renderSegments(template: Template, context: TemplateContext): TemplateSegment[] {
  const renderer = new Renderer(context);
  const segments = renderer.render(template, { lookup: context.lookup, includes: [] });
  if (renderer.missingPaths.size === 0) return segments;
  const shapes = [...new Set(renderer.missingPaths.values())].filter(Boolean).slice(0, MAX_SHAPE_HINTS);
  const cause = `No value for ${[...renderer.missingPaths.keys()].join(", ")}.`;
  throw new UserError([cause, ...shapes, 'Set each, or add a default: {{name | default: "…"}}.'].join(" "));
}

/**
 * Renders `template` to text, both raw and with environment values masked. Throws if a name is missing or the template
 * has a file tag.
 */
export function renderTemplate(template: Template, context: TemplateContext): RenderedText {
  return joinSegments(renderSegments(template, context));
}

/**
 * Renders `template` to a value. A template that is a single tag keeps the value's type, and a result derived from the
 * environment is wrapped in a `Secret`.
 */
export function renderValue(template: Template, context: TemplateContext): unknown {
  const segments = renderSegments(template, context);
  const { text, masked } = joinSegments(segments);
  const value = segments.length === 1 && segments[0]?.type === "value" ? segments[0].value : text;
  return text === masked ? value : new Secret(value, masked);
}

/**
 * Concatenates `segments` into raw and masked text. Throws for a file segment, or if the text exceeds the length limit.
 */
export function joinSegments(segments: TemplateSegment[]): RenderedText {
  const rendered = { text: "", masked: "" };
  for (const segment of segments) {
    if (segment.type === "file") throw new UserError(`${toSingleLine(segment.tag)} works only in a prompt.`);
    const text = segment.type === "text" ? segment.text : toText(segment.value);
    rendered.text += text;
    rendered.masked += segment.type === "text" ? text : (segment.masked ?? text);
    assertTextLength(rendered.text.length);
  }
  return rendered;
}

class Renderer {
  /** Maps each path that has no value to a description of its parent's shape. */
  readonly missingPaths = new Map<string, string>();
  private readonly workLimit: WorkLimit;
  /** Set when the expression being evaluated has read a secret. */
  private secret?: Secret;
  /** Set if the last path that was read resolved to an `UnsetValue`. */
  private unsetValue?: UnsetValue;

  constructor(private readonly context: TemplateContext) {
    this.workLimit = context.workLimit ?? new WorkLimit();
  }

  render({ problems, program, slots }: Template, scope: RenderScope): TemplateSegment[] {
    const errors = problems.filter(({ severity }) => severity === "error");
    if (errors.length > 0) {
      const locationPrefix = scope.includes.length > 0 ? `Prompt "${scope.includes.at(-1)}", line` : "Template line";
      throw new UserError(
        errors
          .map((problem) => `${locationPrefix} ${problem.line}:${problem.column}: ${problem.cause} ${problem.fix}`)
          .join("\n"),
      );
    }
    if (!program) return slots.flatMap((slot) => this.renderSlot(slot, scope));

    // Handlebars outputs only whitespace, and a `#` for each slot that it reaches.
    const renderedSlots: TemplateSegment[][] = [];
    const visit = (innerScope: RenderScope, slot: TemplateSlot | undefined, shouldTrim: boolean): unknown => {
      if (slot?.type === "test") return isTruthy(this.evaluateTag(slot, innerScope, true));
      if (slot?.type === "each" || slot?.type === "with") return this.createIterationScopes(slot, innerScope);
      if (slot)
        renderedSlots.push(
          this.renderSlot(slot.type === "text" && shouldTrim ? { ...slot, text: slot.text.trim() } : slot, innerScope),
        );
      return "#";
    };
    function renderSlotHelper(this: RenderScope, index: number, shouldTrim: unknown): unknown {
      return visit(this, slots[index], shouldTrim === true);
    }
    return program(scope, { helpers: { slot: renderSlotHelper } })
      .split("#")
      .flatMap((text, index): TemplateSegment[] => [
        ...(text ? [{ type: "text" as const, text }] : []),
        ...(renderedSlots[index] ?? []),
      ]);
  }

  private renderSlot(slot: TemplateSlot, scope: RenderScope): TemplateSegment[] {
    this.workLimit.charge(1);
    if (slot.type === "text") return [slot];
    if (slot.type === "include") return this.renderInclude(slot.name, scope);
    if (slot.type === "file") {
      this.secret = undefined;
      const path = slot.path.map((part) => toText(this.evaluate(part, scope, false))).join("");
      return [{ type: "file", path, tag: slot.tag, isSecret: this.secret !== undefined }];
    }
    const evaluated = this.evaluateTag(slot, scope, false);
    const value = evaluated === null && slot.expression.type === "path" ? (this.unsetValue?.note ?? null) : evaluated;
    const masked = this.secret && ((this.secret.value === value && this.secret.masked) || slot.tag);
    return [{ type: "value", value, tag: slot.tag, masked }];
  }

  private renderInclude(name: string, scope: RenderScope): TemplateSegment[] {
    const includes = [...scope.includes, name];
    if (scope.includes.includes(name)) throw new UserError(`Prompts include each other: ${includes.join(" → ")}.`);
    if (includes.length > MAX_INCLUDE_DEPTH)
      throw new UserError(`Includes may nest ${MAX_INCLUDE_DEPTH} deep at most.`);
    if (!this.context.include) throw new UserError(`{{include:${name}}} works only in a prompt.`);
    const { template, defaults } = this.context.include(name);
    return this.render(template, { ...scope, includes, lookup: addLookupDefaults(scope.lookup, defaults) });
  }

  private createIterationScopes(slot: Extract<TemplateSlot, { aliases: string[] }>, scope: RenderScope): RenderScope[] {
    const value = this.evaluateTag(slot, scope, slot.type === "with");
    const subject = slot.type === "with" ? [value].filter(isTruthy) : value;
    const entries = isMap(subject)
      ? Object.entries(subject)
      : [...this.withErrorContext(slot.tag, () => toList(subject, slot.tag)).entries()];
    this.workLimit.charge(entries.length);
    const [itemName = "@item", keyName = "@key"] = slot.aliases;
    return entries.map(([key, item], index) => {
      const loopVariables = {
        "@index": index,
        "@key": key,
        "@first": index === 0,
        "@last": index === entries.length - 1,
      };
      const locals = { ...loopVariables, [itemName]: item, [keyName]: key };
      return { ...scope, loop: { item, locals, isSecret: this.secret !== undefined, outer: scope.loop } };
    });
  }

  private evaluateTag(
    slot: { tag: string; expression: TemplateExpression },
    scope: RenderScope,
    optional: boolean,
  ): unknown {
    this.secret = undefined;
    return this.withErrorContext(slot.tag, () => this.evaluate(slot.expression, scope, optional));
  }

  private evaluate(expression: TemplateExpression, scope: RenderScope, optional: boolean): unknown {
    if (expression.type === "literal") return expression.value;
    if (expression.type === "formula") return this.evaluateFormula(expression.formula, scope, optional);
    if (expression.type === "call") {
      const args: unknown[] = [];
      for (const [index, argument] of expression.args.entries()) {
        const isUnused = expression.name === "default" && toText(args[0]) !== "";
        args.push(isUnused ? null : this.evaluate(argument, scope, optional || isOptionalArgument(expression, index)));
      }
      const result = TEMPLATE_FUNCTIONS.get(expression.name)?.apply(...args);
      if (typeof result === "string") assertTextLength(result.length);
      return result;
    }
    const value = this.resolvePath(expression, scope);
    if (value === undefined && !optional) this.recordMissingPath(expression, scope);
    this.unsetValue = value instanceof UnsetValue ? value : undefined;
    if (this.unsetValue) return null;
    if (!(value instanceof Secret)) return value;
    this.secret = value;
    return value.value;
  }

  private evaluateFormula(formula: Formula, scope: RenderScope, optional: boolean): unknown {
    const lookup = memoizeLookup((path) => {
      const value = this.resolvePath(toPathExpression(path), scope);
      if (value instanceof Secret) this.secret = value;
      return value instanceof UnsetValue || (value === undefined && optional) ? null : value;
    });
    return formula.evaluate({ lookup, workLimit: this.workLimit });
  }

  private recordMissingPath(expression: PathExpression, scope: RenderScope): void {
    const label = expression.path.join(".") || "this";
    if (this.missingPaths.has(label)) return;
    const parentShape = describeNearestParent(expression.path, (path) =>
      this.resolvePath({ ...expression, path: [...path] }, scope),
    );
    const item = scope.loop && !scope.loop.isSecret && isMap(scope.loop.item) ? scope.loop.item : undefined;
    this.missingPaths.set(label, parentShape || (item ? describeShape("The item", item) : ""));
  }

  private resolvePath({ path, from, parentLevels }: PathExpression, scope: RenderScope): unknown {
    let loop = from === "root" ? undefined : scope.loop;
    for (let level = 0; level < parentLevels; level++) loop = loop?.outer;
    for (; loop; loop = loop.outer) {
      const containers = from === "item" ? [loop.item] : [loop.locals, loop.item].filter(isMap);
      const container = containers.find(
        (candidate) => from === "item" || getValueAtPath(candidate, path.slice(0, 1)) !== undefined,
      );
      if (container === undefined) continue;
      const value = getValueAtPath(container, path);
      return loop.isSecret && value !== undefined ? new Secret(value, "") : value;
    }
    return path.length === 0 ? undefined : lookUpPath(path, { lookup: scope.lookup, env: this.context.env });
  }

  private withErrorContext<T>(tag: string, operation: () => T): T {
    try {
      return operation();
    } catch (error) {
      throw error instanceof UserError ? new UserError(`${toSingleLine(tag)}: ${error.message}`) : error;
    }
  }
}

/** Returns the value at `path`. `env.NAME` resolves to a `Secret`, and throws if the context has no `env`. */
export function lookUpPath(path: readonly string[], { lookup, env }: TemplateContext): unknown {
  const [name, variable] = path;
  if (name !== "env" || variable === undefined) return lookup(path);
  if (!env) throw new UserError("The environment cannot be read here. Pass the value as a variable.");
  const value = getValueAtPath(env, path.slice(1));
  return value === undefined ? undefined : new Secret(value, `{{env.${variable}}}`);
}

/** Returns a lookup that falls back to `defaults` for paths at which `lookup` returns null or undefined. */
export function addLookupDefaults(lookup: ValueLookup, defaults: ValueLookup): ValueLookup {
  return (path) => {
    const value = lookup(path);
    if (value !== undefined && value !== null) return value;
    const fallback = defaults(path);
    return fallback === undefined ? value : fallback;
  };
}
