// Schemas for the `permission` key of the config and of a subagent.
import * as z from "zod";
import { findKey } from "../source";

const effectSchema = z.enum(["allow", "ask", "deny"]);

// The map comes first in each union, so that an error inside it is reported at the offending key.
export const actionRulesSchema = z.union([z.record(z.string(), effectSchema), effectSchema]);
export const permissionSchema = z.union([z.record(z.string(), actionRulesSchema), effectSchema]);

/** The OpenCode 2.x format, in which the last matching rule wins. */
export const ruleListSchema = z.array(z.object({ action: z.string(), resource: z.string(), effect: effectSchema }));

export const PERMISSION_ACTIONS: string[] = [
  ...["read", "edit", "bash", "glob", "grep", "list", "task", "skill", "lsp", "question"],
  ...["todowrite", "webfetch", "websearch", "external_directory", "doom_loop"],
];
const ACTION_ALIASES: Record<string, string> = {
  write: "edit",
  patch: "edit",
  apply_patch: "edit",
  multiedit: "edit",
  shell: "bash",
  subagent: "task",
};

/**
 * Returns OpenCode's canonical name for the permission action `key`, resolving aliases such as `write`. An unknown name
 * may be an MCP or user-defined tool, and is returned unchanged.
 */
export function normalizeActionName(key: string): string {
  const alias = findKey(ACTION_ALIASES, key);
  return (
    (alias && ACTION_ALIASES[alias]) ?? PERMISSION_ACTIONS.find((action) => findKey({ [action]: true }, key)) ?? key
  );
}
