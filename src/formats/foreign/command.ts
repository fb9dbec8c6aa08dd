// Converts a Claude Code or OpenCode command to a prompt.
import * as z from "zod";
import { toSingleLine } from "../../base/text";
import type { Diagnostic } from "../diagnostic";
import type { Prompt } from "../items/prompt";
import { itemNameSchema, nameListSchema, trimmedStringSchema } from "../schemas/fields";
import {
  createErrorAt,
  createWarningAt,
  getChildNode,
  type KeyPath,
  type ParseResult,
  type SourceNode,
} from "../source";
import { createInferredVariable } from "../variables/binding";
import type { MarkdownDocument } from "../yaml/front-matter";
import { stripMarkdownCode, type TranslatedCommand, translateCommand } from "./command-text";
import { validateKnownKeys } from "./known-keys";
import { createUnsupportedKeyWarning, getUnsupportedKeyWarnings } from "./unsupported-keys";

const foreignCommandSchema = z.object({
  name: itemNameSchema.optional(),
  description: z.string().optional(),
  category: trimmedStringSchema.optional(),
  tags: nameListSchema.default([]),
  version: z.string().optional(),
  author: z.string().optional(),
  argument_hint: z.unknown().optional(),
  arguments: z.unknown().optional(),
  agent: trimmedStringSchema.optional(),
  subtask: z.boolean().optional(),
  context: z.unknown().optional(),
});

const UNSUPPORTED_KEY_HINTS = {
  model: "The prompt runs on your session's model.",
  // In a Claude Code command, this key approves tools in advance. It does not restrict the others.
  allowed_tools: "Your OpenCode permissions decide what needs asking.",
  disable_model_invocation: "A model can read the prompt in the library.",
};
const PRIMARY_AGENTS = /^(build|orchestrator)$/i;
const FILE_MENTION = /(?<!\S)@(\$\w+|[\w.~/-]+\.[a-z]\w*)(?![\w(])/;

/**
 * Converts a Claude Code or OpenCode command file to a `Prompt`, with a warning for each feature that has no
 * equivalent. `keepsTags` treats `{{…}}` in the body as template tags.
 */
export function parseForeignCommand(
  markdown: MarkdownDocument,
  defaultName: string,
  keepsTags: boolean,
): ParseResult<Prompt> {
  const { frontMatter, body, bodyLine } = markdown;
  const { value: fields, diagnostics } = validateKnownKeys(foreignCommandSchema, frontMatter);
  if (!fields) return { diagnostics };
  const restrictionErrors = findRestrictionErrors(frontMatter, fields.agent);
  if (restrictionErrors.length > 0) return { diagnostics: restrictionErrors };
  const position = { file: frontMatter.locate([]).file, line: bodyLine, column: 1 };
  if (!body.trim())
    return { diagnostics: [{ ...position, severity: "error", cause: "The command has no text.", fix: "Write it." }] };
  const hint = [fields.argument_hint].flat().filter((entry) => typeof entry === "string");
  const argumentNames = parseArgumentNames(fields.arguments);
  const translated = translateCommand(body.trimEnd(), {
    names: argumentNames ?? [],
    hasArgumentHint: hint.length > 0,
    keepsTags,
  });
  const { category, tags, version, author } = fields;
  const value: Prompt = {
    ...{ category, tags, version, author, at: position },
    name: fields.name ?? defaultName,
    description: fields.description ?? toSingleLine(/\S.*/.exec(body.replace(/^#+ /, ""))?.[0] ?? "", 100),
    variables: translated.variables.map((name, index) => ({
      ...createInferredVariable(name, false),
      description: index === 0 ? hint.join(" ") : "",
    })),
    content: [translated.template, getDelegationInstruction(fields)].filter(Boolean).join("\n\n"),
  };
  const warnings = [
    ...getUnsupportedKeyWarnings(frontMatter, [], Object.keys(foreignCommandSchema.shape), UNSUPPORTED_KEY_HINTS),
    ...(argumentNames
      ? []
      : [createUnsupportedKeyWarning(frontMatter, ["arguments"], "Only a list of names is read.")]),
    ...getAgentWarnings(markdown, fields.agent),
    ...getBodyWarnings(body, translated).map(
      (warning): Diagnostic => ({ ...position, severity: "warning", ...warning }),
    ),
  ];
  return { value, diagnostics: [...diagnostics, ...warnings] };
}

/** A prompt runs with the permissions of the user's session, so it cannot keep a restriction of the command. */
function findRestrictionErrors(frontMatter: SourceNode, agent: string | undefined): Diagnostic[] {
  const createError = (path: KeyPath, name: string, fix: string): Diagnostic =>
    createErrorAt(frontMatter, path, `"${name}" restricts this command, and a prompt cannot enforce it.`, fix);
  const subagentFix = 'Add the file with "opun add subagent FILE", which enforces it, or remove the key.';
  const keyErrors = [["disallowed-tools"], ["hooks", "PreToolUse"]]
    .filter((path) => [getChildNode(frontMatter, path).value || []].flat().length > 0)
    .map((path) => createError(path, path.join("."), subagentFix));
  if (agent?.toLowerCase() !== "plan") return keyErrors;
  const planFix = "Keep the file in OpenCode's commands directory, or remove the key and use the prompt in Plan.";
  return [...keyErrors, createError(["agent"], "agent: plan", planFix)];
}

/** Returns undefined unless `rawArguments` consists only of distinct identifiers. */
function parseArgumentNames(rawArguments: unknown): string[] | undefined {
  const list: unknown[] = typeof rawArguments === "string" ? rawArguments.split(/[\s,]+/) : [rawArguments ?? []].flat();
  const validNames = list.filter((name): name is string => typeof name === "string" && /^[A-Za-z_]\w*$/.test(name));
  return new Set(validNames).size === list.length ? validNames : undefined;
}

function getDelegationInstruction({
  agent,
  subtask,
  context,
}: z.output<typeof foreignCommandSchema>): string | undefined {
  const isSubagentName = agent !== undefined && !PRIMARY_AGENTS.test(agent) && /^[\w./ -]+$/.test(agent);
  if (isSubagentName && subtask !== false)
    return `Give this whole task to the subagent "${agent}", and report its answer.`;
  return subtask || context === "fork" ? "Give this whole task to a subagent, and report its answer." : undefined;
}

function getAgentWarnings({ frontMatter }: MarkdownDocument, agent: string | undefined): Diagnostic[] {
  if (agent === undefined || PRIMARY_AGENTS.test(agent)) return [];
  const cause = `"agent" is only a request here: the prompt goes to your session's agent, not to "${toSingleLine(agent)}".`;
  return [
    createWarningAt(frontMatter, ["agent"], cause, "To enforce it, use the prompt in a workflow step with a subagent."),
  ];
}

function getBodyWarnings(
  body: string,
  { template, shellCommands, hasLiteralNumber }: TranslatedCommand,
): { cause: string; fix: string }[] {
  const mention = FILE_MENTION.exec(stripMarkdownCode(body))?.[0];
  const tag = template.includes("{{{{raw}}}}") && /\{\{\s*\w+\s*\}\}/.exec(stripMarkdownCode(body))?.[0];
  const variable = /\$\{CLAUDE_\w+\}/.exec(body)?.[0];
  return [
    shellCommands.length > 0 && {
      cause: `!\`${toSingleLine(shellCommands[0] ?? "", 60)}\` and other inline commands are not run in advance.`,
      fix: "The agent is told to run them, under your permissions.",
    },
    mention && {
      cause: `${mention} is not attached.`,
      fix: "The agent can read it. To attach it, write {{file:PATH}}.",
    },
    variable && { cause: `${variable} has no value here.`, fix: "Write the value in its place." },
    tag && { cause: `${tag} stays as text, as in any command.`, fix: 'To fill it in, list it under "variables".' },
    hasLiteralNumber && { cause: "$1 stays as text, as it seems to belong to a script.", fix: "" },
  ].flatMap((warning) => warning || []);
}
