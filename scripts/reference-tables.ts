// Renders the reference tables of docs/ from the zod schemas, the commander program and the function registry.
//
// A page requests a table with `<!-- table SOURCE NAME… -->`, and the table ends at `<!-- end -->`. The names select
// rows of the source. A table without names gets the rows that no other table of its page selects, so a new key or
// command is documented without an edit to the page.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { Command, Option } from "commander";
import * as z from "zod";
import { buildProgram } from "../src/cli/program";
import { agentConfigSchema, configFileSchema } from "../src/config/schema";
import { stepSchema } from "../src/formats/items/step";
import { subagentSchema } from "../src/formats/items/subagent";
import { toolSchema } from "../src/formats/items/tool";
import { workflowSchema } from "../src/formats/items/workflow";
import { STEP_FUNCTIONS } from "../src/functions/registry";

export const DOCS_DIRECTORY: string = join(import.meta.dirname, "..", "docs");

const TABLE_PATTERN = /^(<!-- table (\S+)(.*?) -->\n)[\s\S]*?(?=^<!-- end -->)/gm;
const SCHEMAS: Record<string, z.ZodType> = {
  workflow: workflowSchema,
  step: stepSchema,
  config: configFileSchema,
  agent: agentConfigSchema,
  subagent: subagentSchema,
  tool: toolSchema,
};

interface Table {
  header: string[];
  /** A page selects a row by `name`, which need not be unique. */
  rows: { name: string; cells: string[] }[];
}

/** Returns the current text of each page that has generated tables, by file name. */
export function renderReferencePages(): Record<string, string> {
  const pages = readdirSync(DOCS_DIRECTORY)
    .filter((name) => name.endsWith(".md"))
    .map((name) => [name, readFileSync(join(DOCS_DIRECTORY, name), "utf8")] as const)
    .filter(([, text]) => text.includes("<!-- table "));
  return Object.fromEntries(pages.map(([name, text]) => [name, renderTables(text)]));
}

/** Returns `page` with each marked table regenerated. Throws if a marker names an unknown source or row. */
export function renderTables(page: string): string {
  const splitNames = (text = ""): string[] => text.match(/\S+/g) ?? [];
  return page.replace(TABLE_PATTERN, (_, marker: string, source: string, nameList: string) => {
    const { header, rows } = buildTable(source);
    const selectedNames = [...page.matchAll(TABLE_PATTERN)].flatMap((match) =>
      match[2] === source ? splitNames(match[3]) : [],
    );
    const unknownName = selectedNames.find((name) => !rows.some((row) => row.name === name));
    if (unknownName) throw new Error(`The table source "${source}" has no row "${unknownName}".`);
    const tableRows = nameList
      ? splitNames(nameList).flatMap((name) => rows.filter((row) => row.name === name))
      : rows.filter(({ name }) => !selectedNames.includes(name));
    const lines = [header, ...tableRows.map(({ cells }) => cells)].map(
      (cells) => `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |\n`,
    );
    return `${marker}\n${lines.toSpliced(1, 0, `|${"---|".repeat(header.length)}\n`).join("")}\n`;
  });
}

/** `source` is `functions`, `commands`, `flags.COMMAND`, or a key of `SCHEMAS` followed by a dotted path into it. */
function buildTable(source: string): Table {
  const [root = "", ...path] = source.split(".");
  if (root === "functions") return buildFunctionTable();
  if (root === "commands") return buildCommandTable();
  if (root === "flags") return buildFlagTable(findCommand(path));
  const schema = SCHEMAS[root];
  if (!schema) throw new Error(`Unknown table source "${source}".`);
  return buildKeyTable(schema, path);
}

/** An alias, or a key with the same description as an earlier key, shares that key's row. */
function buildKeyTable(schema: z.ZodType, path: string[]): Table {
  type JsonSchema = { description?: string; properties?: Record<string, JsonSchema>; items?: JsonSchema };
  let node = z.toJSONSchema(schema, { io: "input" }) as JsonSchema | undefined;
  for (const key of path) node = node?.properties?.[key]?.items ?? node?.properties?.[key];
  if (!node?.properties) throw new Error(`The schema has no object at "${path.join(".")}".`);
  const { properties } = node;
  const keysByDescription = Map.groupBy(Object.keys(properties), (key) => {
    const aliasTarget = /^Another name for `(\w+)`/.exec(properties[key]?.description ?? "")?.[1];
    return properties[aliasTarget ?? key]?.description;
  });
  const rows = [...keysByDescription].map(([description, keys]) => {
    if (!description) throw new Error(`The key "${keys[0]}" has no description. Add one with .describe().`);
    return { name: keys[0] ?? "", cells: [keys.map(formatCode).join(", "), description] };
  });
  return { header: [path.length > 0 ? `Key under ${formatCode(path.join("."))}` : "Key", "Meaning"], rows };
}

/** A subcommand's row is named after its group. `--json`, and the flags that start a run, are described separately. */
function buildCommandTable(): Table {
  const listFlags = (command: Command): string[] =>
    listOptions(command).flatMap(({ short, long }) =>
      long === "--json" ? [] : formatCode([short, long].filter(Boolean).join("/")),
    );
  const runFlags = listFlags(findCommand(["runs", "resume"]));
  const rows = buildProgram().commands.flatMap((group) =>
    (group.commands.length > 0 ? group.commands : [group]).map((command) => {
      const words = new Set([group.name(), command.name(), command.usage().replace("[options]", "").trim()]);
      const flags = listFlags(command);
      const flagCell = runFlags.every((flag) => flags.includes(flag))
        ? ["[Run flags](#run-flags)", ...flags.filter((flag) => !runFlags.includes(flag))]
        : flags;
      const cells = [
        formatCode([...words].join(" ").trim()),
        formatSentence(command.description()),
        flagCell.join(" "),
      ];
      return { name: group.name(), cells };
    }),
  );
  return { header: ["Command", "What it does", "Flags"], rows };
}

function buildFlagTable(command: Command): Table {
  const rows = listOptions(command).map((option) => ({
    name: option.name(),
    cells: [formatCode(option.flags), formatSentence(option.description)],
  }));
  return { header: ["Flag", "What it does"], rows };
}

function buildFunctionTable(): Table {
  const listFields = (schema: z.ZodType, marksOptional: boolean): string =>
    Object.entries<z.ZodType>(schema instanceof z.ZodObject ? schema.shape : {})
      .map(([name, field]) => formatCode(marksOptional && field.safeParse(undefined).success ? `${name}?` : name))
      .join(", ");
  const rows = STEP_FUNCTIONS.map(({ name, description, input, result }) => ({
    name,
    cells: [formatCode(name), description, listFields(input, true), listFields(result, false)],
  }));
  return { header: ["`uses`", "What it does", "`with`", "`id.data`"], rows };
}

function findCommand(path: string[]): Command {
  return path.reduce((parent, name) => {
    const command = parent.commands.find((child) => child.name() === name);
    if (!command) throw new Error(`There is no command "opun ${path.join(" ")}".`);
    return command;
  }, buildProgram());
}

function listOptions(command: Command): Option[] {
  return command.options.filter(({ hidden }) => !hidden);
}

function formatCode(text: string): string {
  return `\`${text}\``;
}

function formatSentence(text: string): string {
  return `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
}
