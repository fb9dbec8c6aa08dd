// Evaluates a session's permission rules for a tool call.
import type { PermissionEffect } from "../../formats/permissions/rules";
import {
  decidePermission,
  decideShellPermissions,
  getStrictestDecision,
  listShellCommands,
  type PermissionDecision,
} from "../../formats/shell/permission";
import type { SessionSpec, ToolUse } from "../host";
import {
  evaluateExternalPaths,
  evaluateFilePermission,
  getShellCommandPaths,
  type PermissionScope,
} from "../path-permission";

/** Returns the strictest effect (allow, ask or deny) of `spec.rules` on `toToolUse`, including its external paths. */
export async function evaluateToolPermission(
  spec: Pick<SessionSpec, "rules" | "directory">,
  toolUse: ToolUse,
): Promise<PermissionEffect> {
  // A command that is nested too deeply to analyse is denied.
  return collectVerdicts({ rules: spec.rules, project: spec.directory }, toolUse).then(
    (allVerdicts) => getStrictestDecision(allVerdicts).effect,
    () => "deny",
  );
}

async function collectVerdicts(
  scope: PermissionScope,
  { tool, access, paths, detail }: ToolUse,
): Promise<PermissionDecision[]> {
  if (access === "shell") {
    const parts = listShellCommands(detail);
    const commandPaths = getShellCommandPaths(parts, paths[0] ?? scope.project);
    return [...decideShellPermissions(scope.rules, parts), ...(await evaluateExternalPaths(scope, commandPaths))];
  }
  const externalVerdicts = await evaluateExternalPaths(scope, paths);
  if (access !== "read" && access !== "edit")
    return [...externalVerdicts, decidePermission(scope.rules, tool, detail || "*")];
  // The call names no file, so the user must decide.
  if (paths.length === 0) return [decidePermission(scope.rules, tool, "*"), { effect: "ask" }];
  return [...externalVerdicts, ...paths.flatMap((path) => evaluateFilePermission(scope, tool, path))];
}
