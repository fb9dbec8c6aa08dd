// Scans a template before Handlebars compiles it. Handlebars receives only block tags, whitespace and numbered slots,
// so user text cannot be misparsed.

import { toSingleLine } from "../../base/text";
import { collectPaths, getFormulaError, parseTemplateExpression, type TemplateExpression } from "./expression";

const MAX_TEMPLATE_LENGTH = 4_000_000;
const MAX_TAGS = 20_000;
/** Handlebars compares each block with all previous blocks, which takes quadratic time. */
const MAX_BLOCKS = 2000;
const MAX_BLOCK_DEPTH = 64;
const MAX_WARNINGS = 100;
/** Handlebars nests each `else if` inside the previous one, so this limit applies to the whole template. */
const MAX_ELSE_IFS = 200;
export const MAX_INCLUDE_DEPTH = 16;

export interface NameReference {
  /** The first segment of `path`: a variable name or a step ID. */
  name: string;
  path: string[];
  /** False if the name is only tested, has a default, or is used inside a block. */
  required: boolean;
}

/**
 * The variables, includes and files that a template or condition refers to. A name that is used twice is listed twice.
 */
export interface TemplateReferences {
  names: NameReference[];
  env: { name: string; required: boolean }[];
  includes: { name: string; required: boolean }[];
  /** The paths as written, with their tags unexpanded. */
  files: string[];
}

/**
 * `line` and `column` are one-based and relative to the template. A warning refers to braces that were left as text.
 */
export interface TemplateProblem {
  severity: "error" | "warning";
  line: number;
  column: number;
  cause: string;
  fix: string;
}

export type TemplateSlot =
  | { type: "text"; text: string }
  | { type: "value" | "test"; tag: string; expression: TemplateExpression }
  | { type: "each" | "with"; tag: string; expression: TemplateExpression; aliases: string[] }
  | { type: "file"; tag: string; path: TemplateExpression[] }
  | { type: "include"; name: string };

export interface ScannedTemplate extends TemplateReferences {
  problems: TemplateProblem[];
  slots: TemplateSlot[];
  /**
   * The Handlebars source. Absent if the template has no blocks or comments, so that the slots are rendered in order.
   */
  skeleton?: string;
}

interface OpenBlock {
  /** The content of the tag that closes the block in the user's template. */
  closingTag: string;
  handlebarsClosingTag: string;
  aliases: string[];
  isLoop: boolean;
  hasElse: boolean;
  tag: string;
  offset: number;
}

const TAG = new RegExp(
  [
    /\{\{\{\{raw\}\}\}\}(?<raw>[\s\S]*?)(?:\{\{\{\{\/raw\}\}\}\}|$)/,
    /\{\{(?<comment>!--(?:(?!\{\{!--)[\s\S])*?--|![^{}]*|(?:- )?\/\*(?:(?!\/\*)[\s\S])*?\*\/(?: -)?)\}\}/,
    /\{\{\s*file:(?<file>(?:[^{}\n"]|\{\{[^{}\n]+\}\}){1,1000})\}\}/,
    /\{\{\s*(?:include:|promptgarden:\/\/|>)(?<include>[^{}\n"]{1,1000})\}\}/,
    /\{\{\{(?<triple>[^{}]{1,1000})\}\}\}/,
    /\{\{(?<body>(?:[^{}"']|"(?:[^"\\\n]|\\.){0,10000}"|'[^'\n]{0,10000}'){1,1000})\}\}/,
  ]
    .map((form) => form.source)
    .join("|"),
  "g",
);

/** After a `$`, these prefixes identify a CI expression. `${{price}}` is a dollar sign followed by a variable. */
const CI_EXPRESSION =
  /^\{\{(\s|!|(github|secrets|env|vars|matrix|steps|needs|inputs|runner|jobs?|strategy|parameters|variables)\.)/;

/**
 * Splits a template into slots and collects its references and syntax problems. Never throws. `options.allowsGoSyntax`
 * also enables Go template syntax, which otherwise stays text, as in `docker ps --format '{{.ID}}'`.
 */
export function scanTemplate(source: string, options: { allowsGoSyntax?: boolean } = {}): ScannedTemplate {
  return new TemplateScanner(source, options.allowsGoSyntax ?? false).scan();
}

class TemplateScanner {
  private readonly result: ScannedTemplate = { names: [], env: [], includes: [], files: [], problems: [], slots: [] };
  private readonly blocks: OpenBlock[] = [];
  private readonly skeleton: string[] = [];
  private needsHandlebars = false;
  private blockCount = 0;
  private elseIfCount = 0;
  private warningCount = 0;
  private tag = "";
  private offset = 0;
  private position = { offset: 0, line: 1, lineStart: 0 };

  constructor(
    private readonly source: string,
    private readonly allowsGoSyntax: boolean,
  ) {}

  scan(): ScannedTemplate {
    const { source, result } = this;
    if (source.length > MAX_TEMPLATE_LENGTH) return this.reportLimitExceeded(`${MAX_TEMPLATE_LENGTH} characters`);
    const tags = new RegExp(TAG);
    let textStart = 0;
    let tagCount = 0;
    for (let match = tags.exec(source); match; match = tags.exec(source)) {
      this.tag = match[0];
      this.offset = match.index;
      const isCiExpression = source[match.index - 1] === "$" && CI_EXPRESSION.test(this.tag);
      const emit = isCiExpression ? undefined : this.parseTag(match.groups ?? {});
      if (!emit) {
        tags.lastIndex = match.index + 2;
        continue;
      }
      if (++tagCount > MAX_TAGS) return this.reportLimitExceeded(`${MAX_TAGS} tags`);
      const precedingText = source.slice(textStart, match.index);
      this.addText(/^\{\{(~|-\s)/.test(this.tag) ? precedingText.trimEnd() : precedingText);
      emit();
      if (this.blocks.length > MAX_BLOCK_DEPTH) return this.reportLimitExceeded(`${MAX_BLOCK_DEPTH} nested blocks`);
      if (this.blockCount > MAX_BLOCKS) return this.reportLimitExceeded(`${MAX_BLOCKS} blocks`);
      if (/(~|\s-)\}\}$/.test(this.tag)) while (/\s/.test(source.charAt(tags.lastIndex))) tags.lastIndex++;
      textStart = tags.lastIndex;
    }
    this.addText(source.slice(textStart));
    for (const { tag, offset, closingTag } of this.blocks) {
      this.offset = offset;
      this.reportProblem("error", `${toSingleLine(tag)} is never closed.`, `Add {{${closingTag}}}.`);
    }
    return this.needsHandlebars ? { ...result, skeleton: this.skeleton.join("") } : result;
  }

  /** Returns a function that records the tag, or undefined if the braces are not template syntax. */
  private parseTag(groups: Record<string, string | undefined>): (() => void) | undefined {
    const { raw, comment, file, include, triple, body } = groups;
    if (raw !== undefined) return () => this.emitSlot({ type: "text", text: raw });
    if (comment !== undefined)
      return comment.startsWith("!") || this.allowsGoSyntax ? () => this.emitBlockTag("{{!}}") : undefined;
    if (include !== undefined) return () => this.addIncludeSlot(include.trim());
    if (file !== undefined) return this.parseFileTag(file.trim());
    const text = (triple ?? body ?? "").replace(/^(~|-\s)|(~|\s-)$/g, "").trim();
    return this.parseBlockTag(text) ?? this.parseValueTag(text);
  }

  private parseFileTag(rawPath: string): (() => void) | undefined {
    const parts = rawPath.split(/\{\{|\}\}/);
    const path = parts.flatMap((part, index): TemplateExpression | [] =>
      index % 2 === 0 ? { type: "literal", value: part } : (parseTemplateExpression(part, this.allowsGoSyntax) ?? []),
    );
    return path.length === parts.length ? () => this.addFileSlot(rawPath, path) : undefined;
  }

  private parseBlockTag(text: string): (() => void) | undefined {
    const [, keyword = "", rest = ""] = /^(else\s+(?:if|unless)\b|[#/]?\s*\w+\b)\s*(.*)$/s.exec(text) ?? [];
    const normalizedKeyword = keyword.replace(/^([#/])\s+/, "$1");
    if (/^#(if|unless|each|with)$/.test(normalizedKeyword))
      return () => this.openBlock(normalizedKeyword.slice(1), rest, `/${normalizedKeyword.slice(1)}`);
    if (this.allowsGoSyntax && /^(if|range|with)\s/.test(text))
      return () => this.openBlock(normalizedKeyword.replace("range", "each"), rest, "end");
    if (/^\/(if|unless|each|with)$/.test(normalizedKeyword)) return () => this.closeBlock(normalizedKeyword);
    if (text === "end" && this.blocks.some((block) => block.closingTag === "end")) return () => this.closeBlock("end");
    if (this.blocks.length === 0 || !(text === "else" || /^else\s/.test(normalizedKeyword))) return undefined;
    return () => this.addElseBranch(normalizedKeyword.slice(4).trim(), rest);
  }

  private parseValueTag(text: string): (() => void) | undefined {
    const [, loader, argument = ""] = /^(readFile|include)\s+(.+)$/s.exec(text) ?? [];
    const expression = parseTemplateExpression(loader ? argument : text, this.allowsGoSyntax);
    if (expression && loader === "readFile") return () => this.addFileSlot(argument, [expression]);
    if (expression?.type === "literal" && loader) return () => this.addIncludeSlot(String(expression.value));
    if (!expression || loader || /^else\b(?![-.])/.test(text) || !this.isMeaningful(expression)) {
      this.warnIfLikelyTypo(text);
      return undefined;
    }
    // A variable named `now` or `date` takes precedence over the function of that name.
    const isDateFunction = this.allowsGoSyntax && /^(now|date)$/.test(text);
    const value: TemplateExpression = isDateFunction
      ? { type: "call", name: "default", args: [expression, { type: "call", name: text, args: [] }] }
      : expression;
    return () => {
      this.recordReferences(value, false);
      this.emitSlot({ type: "value", tag: this.tag, expression: value });
    };
  }

  /** Warns about braces that stay as text only if they look like a mistyped template tag. */
  private warnIfLikelyTypo(text: string): void {
    const problem = getFormulaError(text);
    const looksLikeTag = /^[#/]|^[\p{L}_][^:,=(]*$|^[\w.-]+\s*\|/u.test(text);
    const looksLikeGo = /(^|\s)[.$]|^end$/.test(text);
    if (!problem && (!looksLikeTag || (looksLikeGo && !this.allowsGoSyntax))) return;
    const cause = `${toSingleLine(this.tag)} is not template syntax, so it stays as text.`;
    this.reportProblem("warning", cause, problem ?? "Check its spelling.");
  }

  /** `{{1}}` and `{{"a"}}` are nested initializers in C, and `{{this}}` has no meaning outside a loop. */
  private isMeaningful(expression: TemplateExpression): boolean {
    if (expression.type === "literal") return /\{\{|\}\}/.test(String(expression.value));
    const isInLoop = this.blocks.some((block) => block.isLoop);
    return collectPaths(expression, false).every(
      ({ pathExpression }) => isInLoop || !isLoopOnly(pathExpression.from, pathExpression.path[0]),
    );
  }

  private openBlock(kind: string, argument: string, closingTag: string): void {
    this.blockCount++;
    const isLoop = kind === "each" || kind === "with";
    const { subject, aliases } = splitAliases(argument);
    const expression = this.parseBlockArgument(subject, kind !== "each");
    const { tag, offset } = this;
    const slotIndex = this.addSlot(
      isLoop ? { type: kind, tag, expression, aliases } : { type: "test", tag, expression },
    );
    const helper = isLoop ? "each" : kind;
    this.emitBlockTag(`{{#${helper} (slot ${slotIndex})}}`);
    this.blocks.push({
      closingTag,
      handlebarsClosingTag: `{{/${helper}}}`,
      aliases,
      isLoop,
      hasElse: false,
      tag,
      offset,
    });
  }

  private addElseBranch(kind: string, argument: string): void {
    const block = this.blocks.at(-1);
    if (!block) return;
    if (block.hasElse)
      this.reportProblem("error", `${toSingleLine(block.tag)} already has an {{else}}.`, "Remove one.");
    if (kind && ++this.elseIfCount === MAX_ELSE_IFS + 1) this.reportLimitExceeded(`${MAX_ELSE_IFS} {{else if}} tags`);
    block.hasElse = !kind;
    block.isLoop = false;
    const test =
      kind && this.addSlot({ type: "test", tag: this.tag, expression: this.parseBlockArgument(argument, true) });
    this.emitBlockTag(kind ? `{{else ${kind} (slot ${test})}}` : "{{else}}");
  }

  private closeBlock(closingTag: string): void {
    const block = this.blocks.pop();
    if (block?.closingTag === closingTag) this.emitBlockTag(block.handlebarsClosingTag);
    else if (block)
      this.reportProblem(
        "error",
        `{{${closingTag}}} cannot close ${toSingleLine(block.tag)}.`,
        `Use {{${block.closingTag}}}.`,
      );
    else this.reportProblem("error", `{{${closingTag}}} closes nothing.`, "Remove it, or open the block before it.");
  }

  private parseBlockArgument(text: string, optional: boolean): TemplateExpression {
    const expression = parseTemplateExpression(text, this.allowsGoSyntax);
    if (expression) this.recordReferences(expression, optional);
    else {
      const fix = getFormulaError(text) ?? 'Give it a name, or a test such as (eq level "high").';
      this.reportProblem("error", `Cannot read ${toSingleLine(this.tag)}.`, fix);
    }
    return expression ?? { type: "literal", value: null };
  }

  private addFileSlot(rawPath: string, path: TemplateExpression[]): void {
    for (const part of path) this.recordReferences(part, false);
    this.result.files.push(rawPath);
    this.emitSlot({ type: "file", tag: this.tag, path });
  }

  private addIncludeSlot(rawName: string): void {
    const name = rawName.replace(/^promptgarden:\/\//, "");
    this.result.includes.push({ name, required: this.blocks.length === 0 });
    this.emitSlot({ type: "include", name });
  }

  private recordReferences(expression: TemplateExpression, isOptional: boolean): void {
    for (const { pathExpression, optional } of collectPaths(expression, isOptional)) {
      const [name = "", variable] = pathExpression.path;
      if (isLoopOnly(pathExpression.from, name) || this.blocks.some((block) => block.aliases.includes(name))) continue;
      const required = !optional && this.blocks.length === 0;
      if (name === "env" && variable) this.result.env.push({ name: variable, required });
      else this.result.names.push({ name, path: pathExpression.path, required });
    }
  }

  /**
   * Leading and trailing whitespace goes into the skeleton, so that Handlebars can remove lines that contain only a
   * block tag.
   */
  private addText(text: string): void {
    if (text) this.addSlot({ type: "text", text });
    const trimmedText = text.trim();
    const start = text.length - text.trimStart().length;
    this.skeleton.push(text.slice(0, start), trimmedText && `{{slot ${this.result.slots.length - 1} true}}`);
    this.skeleton.push(text.slice(start + trimmedText.length));
  }

  private emitSlot(slot: TemplateSlot): void {
    this.skeleton.push(`{{slot ${this.addSlot(slot)}}}`);
  }

  private addSlot(slot: TemplateSlot): number {
    return this.result.slots.push(slot) - 1;
  }

  private emitBlockTag(tag: string): void {
    this.needsHandlebars = true;
    this.skeleton.push(tag);
  }

  private reportLimitExceeded(limit: string): ScannedTemplate {
    this.reportProblem("error", `A template may have at most ${limit}.`, "Split it, or move text into a file.");
    return this.result;
  }

  private reportProblem(severity: TemplateProblem["severity"], cause: string, fix: string): void {
    if (severity === "warning" && ++this.warningCount > MAX_WARNINGS) return;
    if (this.offset < this.position.offset) this.position = { offset: 0, line: 1, lineStart: 0 };
    const position = this.position;
    for (; position.offset < this.offset; position.offset++) {
      if (this.source[position.offset] === "\n")
        Object.assign(position, { line: position.line + 1, lineStart: position.offset + 1 });
    }
    this.result.problems.push({
      severity,
      line: position.line,
      column: position.offset - position.lineStart + 1,
      cause,
      fix,
    });
  }
}

function isLoopOnly(from: string, name = ""): boolean {
  return from === "item" || /^[@$]/.test(name);
}

/** Parses `list as |item index|` and Go's `$index, $item := list`. The item's name comes first in `aliases`. */
function splitAliases(text: string): { subject: string; aliases: string[] } {
  const [, names, list] = /^(\$\w+(?:\s*,\s*\$\w+)?)\s*:=(.*)$/s.exec(text) ?? [];
  if (names && list) return { subject: list, aliases: names.split(/\s*,\s*/).reverse() };
  const [, subject = text, params] = /^(.*)\sas\s+\|([^|]+)\|$/s.exec(text) ?? [];
  return { subject, aliases: params?.trim().split(/\s+/) ?? [] };
}
