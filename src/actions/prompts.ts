// Prepares and renders library prompts (the prompt garden), and any other template that may include them or read files.
import { readFile, stat } from "node:fs/promises";
import { homedir } from "node:os";
import { resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { expandHome } from "../base/paths";
import { toSingleLine } from "../base/text";
import { getErrorMessage, UserError } from "../base/user-error";
import type { SourcePosition } from "../formats/diagnostic";
import type { Prompt } from "../formats/items/prompt";
import { parsePromptReference } from "../formats/items/prompt-reference";
import type { Variable } from "../formats/schemas/fields";
import {
  MAX_INCLUDE_DEPTH,
  type ScannedTemplate,
  scanTemplate,
  type TemplateProblem,
  type TemplateReferences,
} from "../formats/templates/scanner";
import type { RenderedText, Template, TemplateContext, TemplateSegment } from "../formats/templates/template";
import { getValueAtPath, type ValueLookup } from "../formats/value";
import {
  bindVariables,
  createInferredVariable,
  formatBindingProblems,
  isInputRequired,
} from "../formats/variables/binding";
import { type Library, requireLibraryEntry } from "../library/library";
import { type AccessContext, authorizeAccess } from "./permissions/authorize";

const MAX_FILE_BYTES = 2_000_000;
const MAX_FILE_COUNT = 1000;

/** A prompt with all prompts that it includes, transitively. The references and variables cover all of them. */
export interface PreparedPrompt extends TemplateReferences {
  /** Declared variables come first. `required` means that the caller must supply a value. */
  variables: Variable[];
  /** A problem in a library prompt has that prompt's file and line. */
  problems: (TemplateProblem & Partial<SourcePosition>)[];
  root: TemplatePart;
  /** Keyed by the name used in the include tag. */
  included: Map<string, TemplatePart>;
  /** If true, no file is read: each `{{file:…}}` remains a tag, with its path rendered. */
  keepsFileTags?: boolean;
}

interface TemplatePart {
  text: string;
  scannedTemplate: ScannedTemplate;
  declaredVariables: Variable[];
  /** Set at the first rendering, so that listing prompts does not load Handlebars. */
  compiledTemplate?: Template;
}

export interface PromptContext extends Omit<TemplateContext, "include"> {
  access: AccessContext;
  /** Base directory for the paths in `{{file:…}}`. */
  directory: string;
  /** Looks up a sibling item's values, to determine the prefix that both rendered prompts share. */
  siblingLookup?: ValueLookup;
}

/**
 * Scans a step's prompt `text` and resolves its includes, without rendering it. `text` is a template, or exactly
 * `@name` or `promptgarden://name`. Throws a `UserError` for an unknown prompt or an include cycle.
 */
export function preparePrompt(library: Library, text: string): PreparedPrompt {
  const name = parsePromptReference(text);
  return name
    ? prepareGardenPrompt(library, name)
    : collectPromptReferences(library, { text, scannedTemplate: scanTemplate(text), declaredVariables: [] });
}

/**
 * Scans the library prompt `name` and resolves its includes, without rendering it. Throws a `UserError` for an unknown
 * prompt or an include cycle.
 */
export function prepareGardenPrompt(library: Library, name: string): PreparedPrompt {
  const prompt = requireLibraryEntry(library, "prompt", name).value;
  return collectPromptReferences(library, toTemplatePart(prompt), prompt.name);
}

function toTemplatePart({ content, variables, at }: Prompt): TemplatePart {
  const scanned = scanTemplate(content, { allowsGoSyntax: true });
  const problems = scanned.problems.map((problem) => ({ ...problem, file: at.file, line: at.line + problem.line - 1 }));
  return { text: content, scannedTemplate: { ...scanned, problems }, declaredVariables: variables };
}

function collectPromptReferences(library: Library, root: TemplatePart, rootName?: string): PreparedPrompt {
  const prepared: PreparedPrompt = {
    names: [],
    env: [],
    includes: [],
    files: [],
    variables: [],
    problems: [],
    root,
    included: new Map(),
  };
  const declaredByName = new Map<string, Variable>();
  const visited = new Map<TemplatePart, boolean>();

  function visitPart(
    part: TemplatePart,
    includeStack: string[],
    isUnconditional: boolean,
    outerVariables: Variable[],
  ): void {
    const { names, env, includes, files, problems } = part.scannedTemplate;
    if (!visited.has(part)) {
      prepared.files.push(...files);
      prepared.problems.push(...problems);
    }
    visited.set(part, isUnconditional);
    const variablesInScope = [...outerVariables, ...part.declaredVariables];
    const optionalNames = new Set(
      variablesInScope.filter((variable) => !isInputRequired(variable)).map(({ name }) => name),
    );
    const requiredReferences = part.declaredVariables
      .filter(({ required }) => required)
      .map(({ name }) => ({ name, path: [name], required: true }));
    for (const reference of [...requiredReferences, ...names])
      prepared.names.push({
        ...reference,
        required: reference.required && isUnconditional && !optionalNames.has(reference.name),
      });
    for (const reference of env) prepared.env.push({ ...reference, required: reference.required && isUnconditional });
    for (const variable of part.declaredVariables) declaredByName.getOrInsert(variable.name, variable);
    for (const { name, required } of includes) {
      const prompt = requireLibraryEntry(library, "prompt", name).value;
      const includeChain = [...includeStack, prompt.name];
      if (includeStack.includes(prompt.name))
        throw new UserError(`Prompts include each other: ${includeChain.join(" → ")}. Remove one include.`);
      if (includeStack.length > MAX_INCLUDE_DEPTH)
        throw new UserError(`Includes may nest ${MAX_INCLUDE_DEPTH} deep at most.`);
      const includedPart = prepared.included.getOrInsertComputed(name, () => toTemplatePart(prompt));
      const isRequired = isUnconditional && required;
      prepared.includes.push({ name, required: isRequired });
      if (!visited.has(includedPart) || (isRequired && !visited.get(includedPart)))
        visitPart(includedPart, includeChain, isRequired, variablesInScope);
    }
  }
  visitPart(root, rootName ? [rootName] : [], true, []);

  const requiredNames = new Set(prepared.names.filter((reference) => reference.required).map(({ name }) => name));
  for (const name of new Set([...declaredByName.keys(), ...prepared.names.map((reference) => reference.name)])) {
    prepared.variables.push({
      ...(declaredByName.get(name) ?? createInferredVariable(name, false)),
      required: requiredNames.has(name),
    });
  }
  return prepared;
}

/**
 * Renders `prompt` with the values of `context`, and inserts the contents of `{{file:…}}` tags. Throws one `UserError`
 * that lists every missing or invalid value. `files` are the absolute paths that were read. `sharedPrefix` is the
 * prefix that the text rendered with `siblingLookup` has too.
 */
export async function renderPrompt(
  prompt: PreparedPrompt,
  context: PromptContext,
): Promise<RenderedText & { files: string[]; segments: string[]; sharedPrefix: string }> {
  const { compileScannedTemplate, joinSegments, renderSegments, addLookupDefaults } = await import(
    "../formats/templates/template"
  );
  const compilePart = (part: TemplatePart | undefined): ReturnType<NonNullable<TemplateContext["include"]>> => {
    if (!part) throw new Error("An include was not prepared.");
    part.compiledTemplate ??= compileScannedTemplate(part.scannedTemplate);
    const { values } = bindVariables(part.declaredVariables, () => undefined);
    return { template: part.compiledTemplate, defaults: (path) => getValueAtPath(values, path) };
  };
  const renderWithLookup = (lookup: ValueLookup): TemplateSegment[] => {
    const boundValues = bindPromptValues(prompt, { ...context, lookup });
    const { template, defaults } = compilePart(prompt.root);
    return renderSegments(template, {
      lookup: addLookupDefaults(
        (path) =>
          boundValues.has(path[0] ?? "") ? getValueAtPath(boundValues.get(path[0] ?? ""), path.slice(1)) : lookup(path),
        defaults,
      ),
      env: context.env,
      include: (name) => compilePart(prompt.included.get(name)),
    });
  };
  const pieces = renderWithLookup(context.lookup);
  const contentsByPath = new Map<string, string>();
  const resolvedPieces: TemplateSegment[] = [];
  for (const piece of pieces) {
    if (piece.type !== "file") resolvedPieces.push(piece);
    else if (prompt.keepsFileTags)
      resolvedPieces.push({ type: "text", text: piece.isSecret ? piece.tag : `{{file:${piece.path}}}` });
    else resolvedPieces.push({ type: "text", text: await readInsertedFile(piece, context, contentsByPath) });
  }
  const { siblingLookup } = context;
  const sharedPieceCount = siblingLookup ? countSharedPieces(pieces, () => renderWithLookup(siblingLookup)) : 0;
  return {
    ...joinSegments(resolvedPieces),
    files: [...contentsByPath.keys()],
    segments: resolvedPieces.map((piece) => joinSegments([piece]).text),
    sharedPrefix: joinSegments(resolvedPieces.slice(0, sharedPieceCount)).text,
  };
}

function countSharedPieces(pieces: TemplateSegment[], renderOther: () => TemplateSegment[]): number {
  try {
    const otherPieces = renderOther();
    const firstDifferenceIndex = pieces.findIndex((piece, index) => !isDeepStrictEqual(piece, otherPieces[index]));
    return firstDifferenceIndex < 0 ? pieces.length : firstDifferenceIndex;
  } catch {
    // If the sibling's values are invalid for the prompt, no prefix is known to be shared.
    return 0;
  }
}

/** Validates the supplied values of declared variables, and returns them converted to their declared types. */
function bindPromptValues(prompt: PreparedPrompt, { lookup, env }: PromptContext): Map<string, unknown> {
  const declaredNames = new Set(
    [prompt.root, ...prompt.included.values()].flatMap((part) => part.declaredVariables.map(({ name }) => name)),
  );
  const variables = prompt.variables.filter(({ name }) => declaredNames.has(name));
  const binding = bindVariables(variables, (name) => lookup([name]));
  const problems = formatBindingProblems(binding);
  if (problems.length > 0) {
    // Rendering would report these missing values, but the error below is thrown first.
    const missingNames = prompt.names.filter(
      ({ name, path, required }) => required && !declaredNames.has(name) && lookup(path) === undefined,
    );
    const missingEnvVariables = prompt.env.filter(({ name, required }) => required && env?.[name] === undefined);
    const missingReferences = [
      ...missingNames.map(({ path }) => path.join(".")),
      ...missingEnvVariables.map(({ name }) => `env.${name}`),
    ];
    throw new UserError([...problems, ...new Set(missingReferences.map((name) => `${name} is required.`))].join("\n"));
  }
  // Defaults are applied per prompt, since two prompts may declare different defaults for one name.
  return new Map(Object.entries(binding.values).filter(([name]) => (lookup([name]) ?? null) !== null));
}

async function readInsertedFile(
  piece: Extract<TemplateSegment, { type: "file" }>,
  { access, directory }: PromptContext,
  contentsByPath: Map<string, string>,
): Promise<string> {
  const path = resolve(directory, expandHome(piece.path, homedir()));
  const displayPath = toSingleLine(piece.isSecret ? piece.tag : piece.path, 200);
  const cachedText = contentsByPath.get(path);
  if (cachedText !== undefined) return cachedText;
  if (contentsByPath.size === MAX_FILE_COUNT) throw new UserError(`A prompt may read ${MAX_FILE_COUNT} files at most.`);
  await authorizeAccess(access, { read: path, displayPath });
  try {
    const stats = await stat(path);
    if (!stats.isFile()) throw new UserError("it is not a file.");
    if (stats.size > MAX_FILE_BYTES)
      throw new UserError(`it is over ${MAX_FILE_BYTES / 1e6} MB. Give the agent its path instead.`);
    const text = new TextDecoder().decode(await readFile(path));
    if (text.includes("\0")) throw new UserError("it is not UTF-8 text.");
    contentsByPath.set(path, text);
    return text;
  } catch (error) {
    const cause =
      getValueAtPath(error, ["code"]) === "ENOENT"
        ? `there is no such file. Relative paths are resolved against ${directory}.`
        : getErrorMessage(error).replace(path, displayPath);
    throw new UserError(`Cannot insert ${displayPath}: ${cause}`);
  }
}
