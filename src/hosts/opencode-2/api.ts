// Types from OpenCode 2.x's plugin API, and conversions between its representations and the plugin's.
import type { Plugin } from "@opencode/plugin";
import type { SessionRequestMessage } from "@opencode/plugin/promise/session";
import type { ModelRef } from "../../formats/model";
import { createRule, type PermissionRule } from "../../formats/permissions/rules";

export type OpenCode2Context = Plugin.Context;
export type OpenCode2Session = Awaited<ReturnType<OpenCode2Context["session"]["get"]>>;
export type OpenCode2Message = Awaited<ReturnType<OpenCode2Context["session"]["context"]>>[number];
export type OpenCode2ModelInfo = Awaited<ReturnType<OpenCode2Context["model"]["list"]>>["data"][number];
export type DisposableRegistration = Awaited<ReturnType<OpenCode2Context["agent"]["transform"]>>;
type HostModelRef = NonNullable<OpenCode2Session["model"]>;

/** Pairs of a permission action's 1.x name, which the plugin uses, and its 2.x name. */
const RENAMED_ACTIONS: [string, string][] = [
  ["bash", "shell"],
  ["task", "subagent"],
];

/**
 * Code Mode's tools for moving sessions and for creating and removing worktrees request no permission. With them, a
 * subagent could leave its directory or delete files regardless of its rules.
 */
export const DENY_RELOCATION_RULES: PermissionRule[] = ["opencode_session_*", "opencode_worktree_*"].map((action) =>
  createRule(action, "deny"),
);

/** This tool uses the `edit` permission, so no rule can deny it separately. */
export const REMOVE_WORKTREE_TOOL = "opencode_worktree_remove";

/** Converts a permission action to its OpenCode 2.x name (`bash` to `shell`, `task` to `subagent`). */
export function toOpenCode2Action(action: string): string {
  return action.replace(/^\w+/, (name) => RENAMED_ACTIONS.find(([version1Name]) => version1Name === name)?.[1] ?? name);
}

/** Converts an OpenCode 2.x permission action to the plugin's name (`shell` to `bash`, `subagent` to `task`). */
export function fromOpenCode2Action(action: string): string {
  return action.replace(
    /^\w+/,
    (name) => RENAMED_ACTIONS.find(([, version2Name]) => version2Name === name)?.[0] ?? name,
  );
}

export function toOpenCode2Rules(rules: PermissionRule[]): PermissionRule[] {
  return rules.map((rule) => ({ ...rule, action: toOpenCode2Action(rule.action) }));
}

/** Converts OpenCode 2.x permission rules to the plugin's action names, omitting `DENY_RELOCATION_RULES`. */
export function fromOpenCode2Rules(rules: readonly PermissionRule[] = []): PermissionRule[] {
  return rules
    .filter((rule) => !DENY_RELOCATION_RULES.some(({ action }) => action === rule.action))
    .map((rule) => ({ ...rule, action: fromOpenCode2Action(rule.action) }));
}

export function toOpenCode2Model({ provider, id, variant }: ModelRef): HostModelRef {
  return { providerID: provider, id, ...(variant && { variant }) };
}

export function fromOpenCode2Model({ providerID, id, variant }: HostModelRef): ModelRef {
  return { provider: providerID, id, ...(variant && variant !== "default" && { variant }) };
}

/**
 * Returns a copy of `message` with `content` replaced. Keeps the prototype, since the host accepts only instances of
 * its message class.
 */
export function cloneMessageWithContent(message: SessionRequestMessage, content: object[]): SessionRequestMessage {
  return Object.assign(Object.create(Object.getPrototypeOf(message)), message, { content });
}

/** Returns the message of an OpenCode 2.x error, or its `_tag` if it has no message. */
export function getHostErrorMessage(error: unknown): string {
  const { message, _tag } = Object(error) as { message?: string; _tag?: string };
  return message || _tag || String(error);
}

export function isSessionNotFoundError(error: unknown): boolean {
  return /^Session\.?NotFound/.test((Object(error) as { _tag?: string })._tag ?? "");
}
