import type { Environment } from "../base/environment";
import type { ModelRef } from "../formats/model";
import type { PermissionRule } from "../formats/permissions/rules";
import type { CallContext } from "../hosts/plugin";

/** The session that requests work, with its permissions. */
export interface Caller extends CallContext {
  /** The id of the root session, under which every child session is created. */
  root: string;
  /** The task id, if the caller is one of this plugin's coordinator tasks. */
  task?: string;
  /** The caller's working directory: the project, or its task's worktree. */
  directory: string;
  /** The environment of the caller's terminal, if it differs from this process's. */
  env?: Environment;
  model?: ModelRef;
  agentRules: PermissionRule[];
  sessionRules: PermissionRule[];
  /** Whether a user is present to answer prompts. */
  attended: boolean;
  /** Whether the caller can be notified of a result after its call has returned. */
  background: boolean;
  /** The user typed a slash command, so the result goes to the transcript and no model call is made for it. */
  isSlashCommand?: boolean;
  /** No user is actively waiting, so tasks wait for a provider's quota to reset unless the config says otherwise. */
  waitsForQuota?: boolean;
}

/** Returns the caller's permission rules. The session's rules come last, and therefore override the agent's. */
export function getCallerRules({ agentRules, sessionRules }: Caller): PermissionRule[] {
  return [...agentRules, ...sessionRules];
}

/** Returns the environment for the caller's commands and templates: its own, or else the app's. */
export function getCallerEnv(app: { env: Environment }, caller: Caller): Environment {
  return caller.env ?? app.env;
}
