// Everything that the plugin runs or reads for a model is checked against the same permission rules as the host's own
// tools.

import { stripControlCharacters, toSingleLine } from "../../base/text";
import { UserError } from "../../base/user-error";
import type { PreparedCommand } from "../../formats/shell/command";
import {
  decidePermission,
  decideShellPermissions,
  getStrictestDecision,
  listShellCommands,
  type PermissionDecision,
} from "../../formats/shell/permission";
import { isShell } from "../../formats/shell/syntax";
import {
  evaluateExternalPaths,
  evaluateFilePermission,
  getShellCommandPaths,
  type PermissionScope,
} from "../../hosts/path-permission";
import { createConfirmationRequest, type PermissionPrompter } from "../../hosts/plugin";

/** `rules` are the agent's, followed by the session's. For an isolated task, `project` is the worktree. */
export interface AccessContext extends PermissionScope {
  ask?: PermissionPrompter;
}

export type AccessRequest =
  /** `cwd` defaults to the project directory. */
  | { shell: string | PreparedCommand; cwd?: string }
  /** A relative path resolves against the project directory. `displayPath` replaces the path in messages. */
  | { read: string; displayPath?: string }
  | { write: string }
  | { fetch: string }
  /** A tool, by its name in the host. */
  | { tool: string };

/**
 * Checks a shell command, file read or write, URL fetch or tool call against `access.rules`, and prompts the user if a
 * rule says "ask". Throws a `UserError` with the code `not-permitted` unless the request is allowed.
 */
export async function authorizeAccess(access: AccessContext, request: AccessRequest): Promise<void> {
  if ("tool" in request) {
    const verdict = decidePermission(access.rules, request.tool, "*");
    return enforceVerdicts(access, { verb: "use", subject: request.tool, hasSecret: false }, [
      [request.tool, [verdict]],
    ]);
  }
  if ("fetch" in request) {
    const verdict = decidePermission(access.rules, "webfetch", request.fetch);
    return enforceVerdicts(access, { verb: "fetch", subject: request.fetch, hasSecret: false }, [
      ["webfetch", [verdict]],
    ]);
  }
  if ("read" in request) {
    return enforceVerdicts(access, { verb: "read", subject: request.displayPath ?? request.read, hasSecret: false }, [
      ["external_directory", await evaluateExternalPaths(access, [request.read])],
      ["read", evaluateFilePermission(access, "read", request.read)],
    ]);
  }
  if ("write" in request) {
    return enforceVerdicts(access, { verb: "write", subject: request.write, hasSecret: false }, [
      ["external_directory", await evaluateExternalPaths(access, [request.write])],
      ["edit", evaluateFilePermission(access, "edit", request.write)],
    ]);
  }
  const command: Pick<PreparedCommand, "display" | "masked" | "interpreter"> =
    typeof request.shell === "string" ? { display: request.shell, masked: request.shell } : request.shell;
  const parts = command.interpreter?.some(isShell) === false ? [undefined] : listShellCommands(command.display);
  await enforceVerdicts(
    access,
    { verb: "run", subject: command.masked, hasSecret: command.masked !== command.display },
    [
      [
        "external_directory",
        await evaluateExternalPaths(access, getShellCommandPaths(parts, request.cwd ?? access.project)),
      ],
      ["bash", decideShellPermissions(access.rules, parts)],
    ],
  );
}

async function enforceVerdicts(
  access: AccessContext,
  { verb, subject, hasSecret }: { verb: string; subject: string; hasSecret: boolean },
  checks: [action: string, verdicts: PermissionDecision[]][],
): Promise<void> {
  const createDenialError = (reason: string): UserError =>
    new UserError(`Cannot ${verb} \`${toSingleLine(subject, 200)}\`: ${reason}`, "not-permitted");
  const strictestChecks = checks.map(([action, verdicts]) => ({ action, verdicts, ...getStrictestDecision(verdicts) }));
  const deniedCheck = strictestChecks.find(({ effect }) => effect === "deny");
  if (deniedCheck)
    throw createDenialError(`${describeDecidingRule(deniedCheck)} denies it. Only the user can change that.`);
  for (const check of strictestChecks.filter(({ effect }) => effect === "ask")) {
    if (!access.ask)
      throw createDenialError(
        `${describeDecidingRule(check)} needs a person's approval, and nobody can be asked here. Allow it in opencode.json.`,
      );
    const resources = check.verdicts.filter(({ effect }) => effect === "ask").map(({ resource }) => resource);
    const detail = stripControlCharacters(subject);
    // Ask for a confirmation instead: the host would evaluate an unanalysable command by its text alone, and would
    // store a secret in the request.
    const request =
      hasSecret || resources.includes(undefined)
        ? createConfirmationRequest(detail)
        : { action: check.action, resources: [...new Set(resources.flatMap((resource) => resource ?? []))], detail };
    if (!(await access.ask(request)))
      throw createDenialError(`${describeDecidingRule(check)} requires approval, and the request was declined.`);
  }
}

function describeDecidingRule({ action, rule, resource }: PermissionDecision & { action: string }): string {
  const name = rule
    ? `the permission rule ${rule.action} ${JSON.stringify(rule.resource)}`
    : `the ${action} permission`;
  return resource === undefined ? `the commands that it runs cannot be determined in advance, and ${name}` : name;
}
