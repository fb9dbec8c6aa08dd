import * as z from "zod";
import type { Diagnostic, SourcePosition } from "../diagnostic";
import { itemNameSchema, providerSchema, trimmedStringSchema } from "../schemas/fields";
import { validateSource, validateSourcePartially } from "../schemas/validate";
import { getChildNode, type SourceNode } from "../source";
import { parsePromptReference } from "./prompt-reference";

const mcpServerSchema = z.object({
  name: itemNameSchema,
  command: trimmedStringSchema.optional(),
  args: z.array(z.string()).optional(),
  package: trimmedStringSchema.optional(),
  env: z.record(z.string(), z.string()).optional(),
  description: z.string().optional(),
  installed: z.boolean().optional(),
  // opun's internal metadata, which is accepted and ignored.
  required: z.unknown().optional(),
  install_path: z.unknown().optional(),
  version: z.unknown().optional(),
});

const slashCommandSchema = z.object({
  name: itemNameSchema,
  description: z.string().default(""),
  type: z.enum(["workflow", "prompt", "plugin", "builtin"]),
  handler: trimmedStringSchema.optional(),
  aliases: z.array(trimmedStringSchema).default([]),
  hidden: z.boolean().default(false),
  arguments: z.unknown().optional(),
});

const opunConfigSchema = z.object({
  default_provider: providerSchema.optional(),
  mcp_servers: z.array(z.unknown()).default([]),
  slash_commands: z.array(z.unknown()).default([]),
  // opun's internal metadata, which is accepted and ignored.
  workflows: z.unknown().optional(),
  version: z.unknown().optional(),
  last_updated: z.unknown().optional(),
});

export interface McpServer {
  name: string;
  /** The program and its arguments. Empty if the config only names the server, which the host may then define. */
  command: string[];
  /** `${VAR}` is not expanded, here or in `command`. */
  env: Record<string, string>;
  /** False for servers that opun lists but the user never selected. */
  installed?: boolean;
  at: SourcePosition;
}

export interface SlashCommand {
  name: string;
  description: string;
  kind: "workflow" | "prompt";
  /** The name of the workflow or prompt. */
  target: string;
  aliases: string[];
  hidden: boolean;
  at: SourcePosition;
}

export interface OpunConfig {
  defaultProvider?: string;
  mcpServers: McpServer[];
  slashCommands: SlashCommand[];
}

/**
 * Parses opun's `config.yaml` or `shared-config.yaml`. An error invalidates only the MCP server or slash command that
 * contains it.
 */
export function parseOpunConfig(source: SourceNode): { value: OpunConfig; diagnostics: Diagnostic[] } {
  const { value: fields, diagnostics } = validateSourcePartially(opunConfigSchema, source);

  function parseList<T>(
    key: "mcp_servers" | "slash_commands",
    schema: z.ZodType<T>,
  ): { item: T; at: SourcePosition }[] {
    return (fields?.[key] ?? []).flatMap((_, index) => {
      const itemNode = getChildNode(source, [key, index]);
      const result = validateSource(schema, itemNode);
      diagnostics.push(...result.diagnostics);
      return result.value === undefined ? [] : { item: result.value, at: itemNode.locate([]) };
    });
  }

  const mcpServers = parseList("mcp_servers", z.union([itemNameSchema, mcpServerSchema])).map(
    ({ item, at: position }): McpServer => {
      if (typeof item === "string") return { name: item, command: [], env: {}, at: position };
      const program = item.command ? [item.command] : item.package ? ["npx", "-y", item.package] : [];
      return {
        name: item.name,
        command: program.length ? [...program, ...(item.args ?? [])] : [],
        env: item.env ?? {},
        installed: item.installed,
        at: position,
      };
    },
  );
  const slashCommands = parseList("slash_commands", slashCommandSchema).flatMap(
    ({ item, at: position }): SlashCommand[] => {
      const { type: kind, description, hidden } = item;
      // The `plugin` and `builtin` types refer to code inside the opun program.
      if (kind !== "workflow" && kind !== "prompt") return [];
      const name = item.name.replace(/^\//, "");
      const aliases = item.aliases.map((alias) => alias.replace(/^\//, ""));
      const target = parsePromptReference(item.handler ?? "") ?? item.handler ?? name;
      return [{ name, description, kind, target, aliases, hidden, at: position }];
    },
  );
  return { value: { defaultProvider: fields?.default_provider, mcpServers, slashCommands }, diagnostics };
}
