import type { ItemKind } from "../formats/items/item";

interface KindLayout {
  /** The directories to read, relative to a library root. The first receives new files and wins name conflicts. */
  directories: [string, ...string[]];
  /** Matches the names of the files to read. */
  filePattern: RegExp;
  /** The extension of new files. */
  extension: string;
}

const DATA_FILE = /\.(ya?ml|json)$/i;

export const LAYOUT_BY_KIND: Record<ItemKind, KindLayout> = {
  workflow: { directories: ["workflows", "plugins/workflows"], filePattern: DATA_FILE, extension: ".yaml" },
  prompt: {
    directories: ["promptgarden", "plugins/promptgarden"],
    filePattern: /^(?!(index\.json|readme\.md)$).*\.(md|ya?ml|json)$/i,
    extension: ".md",
  },
  subagent: { directories: ["subagents"], filePattern: /^(?!readme\.md$).*\.(md|ya?ml|json)$/i, extension: ".yaml" },
  tool: {
    directories: ["tools", "actions", "mcp/tools", "plugins/actions"],
    filePattern: DATA_FILE,
    extension: ".yaml",
  },
};

export const ITEM_KINDS = ["workflow", "prompt", "subagent", "tool"] as const satisfies ItemKind[];

/** The files that define the default provider, MCP servers and slash commands. The later file takes precedence. */
export const LIBRARY_CONFIG_FILES = ["shared-config.yaml", "config.yaml"];
