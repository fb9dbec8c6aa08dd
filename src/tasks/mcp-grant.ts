// The tools and permissions that `opun mcp stdio` may serve to one step. They are passed in that process's environment.
import type { AppDirectories } from "../config/directories";
import type { PermissionRule } from "../formats/permissions/rules";

export const GRANT_VARIABLE = "OPUN_MCP_GRANT";

export interface McpGrant {
  directories: AppDirectories;
  /** The tool names as models see them. */
  tools: string[];
  /** The permission rules for the commands and reads of those tools. */
  rules: PermissionRule[];
  /** `directory` is the step's working directory, and `project` is the root of its checkout. */
  directory: string;
  project: string;
}

/**
 * Serializes `grant` for `GRANT_VARIABLE` as base64url JSON, because agent CLIs expand `$NAME` in a server's variables.
 */
export function encodeMcpGrant(grant: McpGrant): string {
  return Buffer.from(JSON.stringify(grant)).toString("base64url");
}

/** Parses a value of `GRANT_VARIABLE`. The inverse of `encodeMcpGrant`. */
export function decodeMcpGrant(text: string): McpGrant {
  return JSON.parse(Buffer.from(text, "base64url").toString());
}
