// Lists, searches and describes library items for a model, or for the user in chat.

import { getCallerAccess } from "../actions/permissions/access";
import { prepareGardenPrompt, renderPrompt } from "../actions/prompts";
import type { App } from "../app/app";
import type { OperationResult } from "../app/operation";
import type { Environment } from "../base/environment";
import { toSingleLine } from "../base/text";
import { UserError } from "../base/user-error";
import { formatDiagnostic } from "../formats/diagnostic";
import type { ItemKind } from "../formats/items/item";
import type { Variable } from "../formats/schemas/fields";
import { getValueAtPath } from "../formats/value";
import { excludeInternalVariables } from "../formats/variables/binding";
import { type Caller, getCallerEnv } from "../jobs/caller";
import { maskEnvironment } from "../jobs/secret-masker";
import {
  findKindsByName,
  type Library,
  type LibraryEntry,
  type LibraryQuery,
  requireLibraryEntry,
  searchLibrary,
} from "../library/library";

const MAX_LISTED_ENTRIES = 50;

export interface BrowseRequest {
  kind?: ItemKind;
  query?: string;
  name?: string;
  variables?: Record<string, unknown>;
}

/**
 * Implements the `opun_library` tool. Without `name`, lists the items that match `kind` and `query`. With `name`,
 * describes that item, or renders it if it is a prompt and `variables` is set.
 */
export async function browseLibrary(
  app: App,
  caller: Caller,
  { kind, query, name, variables }: BrowseRequest,
): Promise<OperationResult> {
  const { library } = await app.loadSnapshot();
  if (name === undefined) return { title: "Library", text: describeLibrary(library, { kind, text: query }) };
  const kinds = findKindsByName(library, name);
  const resolvedKind = kind ?? (variables && kinds.includes("prompt") ? "prompt" : kinds[0]);
  if (!resolvedKind)
    throw new UserError(`No library item is named "${toSingleLine(name)}".\n${describeLibrary(library, {})}`);
  const entry = requireLibraryEntry(library, resolvedKind, name);
  const renderedPrompt =
    resolvedKind === "prompt" &&
    variables &&
    (await renderLibraryPrompt(app, caller, library, name, variables, maskEnvironment(getCallerEnv(app, caller))));
  return { title: `${resolvedKind} ${entry.name}`, text: renderedPrompt || (await describeEntry(library, entry)) };
}

/**
 * Formats the library entries that match `query`, one per line, followed by the errors of up to 5 invalid files. In
 * `query.text`, `tag:x` and `category:x` are filters.
 */
export function describeLibrary(library: Library, query: LibraryQuery): string {
  const getFilterValue = (key: string): string | undefined =>
    new RegExp(`(?<!\\S)${key}:(\\S+)`).exec(query.text ?? "")?.[1];
  const text = query.text?.replace(/(?<!\S)(tag|category):\S+/g, "");
  const entries = searchLibrary(library, {
    ...query,
    text,
    tag: getFilterValue("tag"),
    category: getFilterValue("category"),
  });
  const lines = entries.slice(0, MAX_LISTED_ENTRIES).map(formatEntryLine);
  if (entries.length > MAX_LISTED_ENTRIES)
    lines.push(`and ${entries.length - MAX_LISTED_ENTRIES} more: narrow the search.`);
  if (entries.length === 0) lines.push("Nothing matches.");
  const errorLines = library.broken
    .slice(0, 5)
    .flatMap(({ diagnostics }) => diagnostics.slice(0, 1).map(formatDiagnostic));
  return [...lines, ...errorLines].join("\n");
}

/**
 * Renders the library prompt `name` with the variable `values` and returns its text. Included files are read with the
 * permissions of `caller`.
 */
export async function renderLibraryPrompt(
  app: App,
  caller: Caller,
  library: Library,
  name: string,
  values: Record<string, unknown>,
  env: Environment = getCallerEnv(app, caller),
): Promise<string> {
  const context = { access: getCallerAccess(app, caller), directory: caller.directory, env };
  return (
    await renderPrompt(prepareGardenPrompt(library, name), {
      ...context,
      lookup: (path) => getValueAtPath(values, path),
    })
  ).text;
}

function formatEntryLine({ kind, name, description, tags }: LibraryEntry): string {
  return [
    `${kind} ${name}`,
    description && `: ${toSingleLine(description, 160)}`,
    tags.length > 0 ? ` [${toSingleLine(tags.join(", "))}]` : "",
  ].join("");
}

async function describeEntry(library: Library, entry: LibraryEntry): Promise<string> {
  const headerLines = [formatEntryLine(entry), `File: ${entry.file}`];
  if (entry.kind === "prompt") {
    const { variables } = prepareGardenPrompt(library, entry.name);
    return [...headerLines, ...variables.map(formatVariableLine), "", entry.value.content].join("\n");
  }
  if (entry.kind === "workflow") {
    const { variables, steps } = (await import("../workflow/planning/plan")).planWorkflow(entry.value, library);
    const stepsLine = `Steps: ${toSingleLine(steps.map(({ id }) => id).join(", "), 2000)}`;
    return [...headerLines, ...excludeInternalVariables(variables).map(formatVariableLine), stepsLine].join("\n");
  }
  const { at: _, ...definition } = entry.value;
  return [...headerLines, JSON.stringify(definition)].join("\n");
}

function formatVariableLine({
  name,
  type,
  required,
  detect,
  description,
  enum: choices,
  default: defaultValue,
}: Variable): string {
  const unsetLabel = detect ? "found in the project" : required ? "required" : "optional";
  const requirementLabel = defaultValue === undefined ? unsetLabel : `default ${JSON.stringify(defaultValue)}`;
  const attributes = [type, requirementLabel, choices?.join(" | ")].filter(Boolean).join(", ");
  return `Variable ${name} (${attributes})${description ? `: ${toSingleLine(description, 300)}` : ""}`;
}
