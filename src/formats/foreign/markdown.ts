// Distinguishes an opun prompt from another tool's command, agent or skill. All of them are Markdown with front matter.
import { basename, dirname, parse } from "node:path";
import { createFileError } from "../diagnostic";
import type { ItemKind, LibraryItem } from "../items/item";
import { toItemResult } from "../items/parse-item";
import { parseMarkdownPrompt } from "../items/prompt";
import { getChildNode, type ParseResult } from "../source";
import { scanTemplate } from "../templates/scanner";
import { type MarkdownDocument, parseFrontMatter } from "../yaml/front-matter";
import { parseForeignAgent } from "./agent";
import { parseForeignCommand } from "./command";
import { hasArgumentsPlaceholder, hasFirstArgumentPlaceholder } from "./command-text";

type MarkdownFileType = "prompt" | "command" | "agent" | "skill";

export interface MarkdownItemResult extends ParseResult<LibraryItem> {
  kind?: ItemKind;
  /** Whether the item was converted from another tool's format, so that it must be serialized instead of copied. */
  isTranslated?: boolean;
}

const COMMAND_KEYS = ["argument_hint", "allowed_tools", "subtask", "disable_model_invocation"];
/** These keys can also appear in an opun prompt, where they have no effect. */
const LIKELY_COMMAND_KEYS = ["arguments", "agent"];
const AGENT_KEYS = ["tools", "mode", "permission", "permissions", "permission_mode", "max_turns", "color"];

/**
 * Matches a free-text value up to the next key. Example lines in a description, such as `user: …`, do not end the
 * value, but a tool or permission key always does.
 */
const FREE_TEXT_FIELD =
  /^(description|argument-hint): +(\S[\s\S]*?)(?=^(?:---|[ \t]*(?:\w*-?tools|permission\w*) *:|(?!(?:user|assistant|context|examples?):)[\w-]+ *:))/gim;

/**
 * Detects the type of a Markdown file and parses it as a prompt or subagent. `kindHint` is the kind implied by its
 * library directory or given by the user.
 */
export function parseMarkdownItem(text: string, file: string, kindHint?: ItemKind): MarkdownItemResult {
  const { name: stem } = parse(file);
  const { value: markdown, diagnostics } = parseFrontMatterLeniently(text, file);
  if (!markdown) return { kind: kindHint === "subagent" ? kindHint : "prompt", diagnostics };
  const fileType = detectFileType(markdown, file, kindHint);
  if (fileType === "skill") {
    const fix = 'Put its directory in .opencode/skills/, and name it in a workflow step with "skill".';
    return { diagnostics: [createFileError(file, "This is a skill, which is used where it is and not added.", fix)] };
  }
  if (fileType === "agent") {
    const itemResult = toItemResult(parseForeignAgent(markdown, stem), (value) => ({
      kind: "subagent",
      name: value.name,
      value,
    }));
    return { ...itemResult, kind: "subagent", isTranslated: true };
  }
  const keepsTags = !hasCommandMarkers(markdown, file) && hasTemplateTags(markdown.body);
  const promptResult =
    fileType === "command" ? parseForeignCommand(markdown, stem, keepsTags) : parseMarkdownPrompt(text, file, stem);
  const itemResult = toItemResult(promptResult, (value) => ({ kind: "prompt", name: value.name, value }));
  return { ...itemResult, kind: "prompt", isTranslated: fileType === "command" };
}

/**
 * Parses Markdown front matter, also accepting what Claude Code and OpenCode accept but YAML does not: a description
 * that contains ": ", and `argument-hint: [a] [b]`.
 */
export function parseFrontMatterLeniently(text: string, file: string): ParseResult<MarkdownDocument> {
  const strictResult = parseFrontMatter(text, file);
  if (strictResult.value) return strictResult;
  const quoteValue = (match: string, key: string, value: string): string => {
    if (/^(["'])[\s\S]*\1$|^[|>]/.test(value.trim())) return match;
    const lines = value.split(/\r\n?|\n/);
    // Pad with newlines, so that later keys keep their line numbers.
    return `${key}: ${JSON.stringify(lines.join("\n").trim())}${"\n".repeat(lines.length - 1)}`;
  };
  const quotedText = text.replace(/^\s*---[\s\S]*?^---/m, (frontMatter) =>
    frontMatter.replace(FREE_TEXT_FIELD, quoteValue),
  );
  const lenientResult = parseFrontMatter(quotedText, file);
  return lenientResult.value ? lenientResult : strictResult;
}

function detectFileType(markdown: MarkdownDocument, file: string, kindHint?: ItemKind): MarkdownFileType {
  const { body } = markdown;
  if (kindHint === "subagent") return "agent";
  if (kindHint !== "prompt" && basename(file).toLowerCase() === "skill.md") return "skill";
  if (hasKey(markdown, "variables")) return "prompt";
  if (kindHint !== "prompt" && detectTypeFromDirectory(file) === "agent") return "agent";
  if (hasCommandMarkers(markdown, file) || hasArgumentsPlaceholder(body)) return "command";
  if (kindHint === "prompt") return "prompt";
  if (hasKey(markdown, ...AGENT_KEYS, "disallowed_tools")) return "agent";
  if (hasTemplateTags(body)) return "prompt";
  if (hasFirstArgumentPlaceholder(body)) return "command";
  if (hasKey(markdown, "temperature") || (hasKey(markdown, "name") && hasKey(markdown, "model"))) return "agent";
  return hasKey(markdown, "model") ? "command" : "prompt";
}

function hasCommandMarkers(markdown: MarkdownDocument, file: string): boolean {
  if (hasKey(markdown, ...COMMAND_KEYS) || detectTypeFromDirectory(file) === "command") return true;
  return hasKey(markdown, ...LIKELY_COMMAND_KEYS) && !hasTemplateTags(markdown.body);
}

/** Uses the name of the parent directory or, inside a tool's config directory, of the directory directly below that. */
function detectTypeFromDirectory(file: string): "agent" | "command" | undefined {
  const directory = `${dirname(file).replaceAll("\\", "/")}/`;
  const [, ancestorType, parentType] =
    /\/\.?(?:claude|opencode)\/(agent|command)s?\/|\/(agent|command)s?\/$/i.exec(directory) ?? [];
  const fileType = (ancestorType ?? parentType)?.toLowerCase();
  return fileType === "agent" || fileType === "command" ? fileType : undefined;
}

function hasKey({ frontMatter }: MarkdownDocument, ...keys: string[]): boolean {
  return keys.some((key) => getChildNode(frontMatter, [key]).value !== undefined);
}

function hasTemplateTags(body: string): boolean {
  return (
    body.includes("{{{{raw}}}}") ||
    scanTemplate(body, { allowsGoSyntax: true }).slots.some(({ type }) => type !== "text")
  );
}
