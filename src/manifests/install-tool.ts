// Implements the `manifest_install` tool. It has the caller's permissions, and only the user can approve the install.
import { quote } from "shlex";
import { getCallerAccess } from "../actions/permissions/access";
import { type AccessContext, authorizeAccess } from "../actions/permissions/authorize";
import type { App } from "../app/app";
import type { OperationResult } from "../app/operation";
import { toSingleLine, truncateLines } from "../base/text";
import { UserError } from "../base/user-error";
import { formatDiagnostic } from "../formats/diagnostic";
import { getStrictestDecision } from "../formats/shell/permission";
import { evaluateExternalPaths, evaluateFilePermission } from "../hosts/path-permission";
import type { Caller } from "../jobs/caller";
import { buildConfirmationPages, MAX_PAGES } from "../jobs/permission-pages";
import { applyInstallPlan } from "./install";
import { type InstallPlan, planInstall } from "./plan";
import { formatConflictLines, formatInstallReview, formatManifestLabel } from "./review";
import { fetchManifest, isUrl } from "./source";

/**
 * Fetches the manifest at `source` for a model, shows its review to the user in permission prompts, and installs it in
 * the user's library if approved.
 */
export async function runManifestInstallTool(app: App, caller: Caller, source: string): Promise<OperationResult> {
  const access = getCallerAccess(app, caller);
  const { ask } = access;
  const manualInstallHint = `Ask the user to run: opun add ${isUrl(source) ? "--url" : "--path"} ${quote(source)}`;
  if (!ask)
    throw new UserError(
      `A manifest requires the user's approval, but this session cannot prompt the user. ${manualInstallHint}`,
    );
  const fetchedManifest = await fetchManifest(app.directories, source, {
    signal: caller.signal,
    authorizeUrl: (url) => authorizeAccess(access, { fetch: url }),
    authorizeFile: (path) => authorizeAccess(access, { read: path }),
  });
  const plan = await planInstall(app.directories, fetchedManifest, "user");
  const label = formatManifestLabel(plan.manifest);
  if (plan.isCurrent) return { title: `${label}: up to date`, text: `${label} is installed already.` };
  await rejectDeniedEdits(access, plan);

  const pages = buildConfirmationPages([...formatInstallReview(plan), ...formatConflictLines(plan)], "INSTALL");
  if (pages.length > MAX_PAGES) throw new UserError(`${label} is too long to review in prompts. ${manualInstallHint}`);
  for (const page of pages) {
    const isApproved = await ask(page);
    if (!isApproved || caller.signal.aborted)
      throw new UserError(`The user did not approve ${label}. Nothing was installed.`);
  }
  const backupFiles = await applyInstallPlan(app.directories, plan);
  const lines = [
    `Installed ${label}:`,
    ...truncateLines(plan.manifest.items.map(({ kind, name }) => `${kind} ${toSingleLine(name)}`)),
    ...truncateLines(backupFiles.map((file) => `The overwritten file is kept as ${file}`)),
    ...truncateLines(plan.warnings.map((warning) => toSingleLine(formatDiagnostic(warning), 300))),
    "New tools and slash commands appear when OpenCode restarts. The rest works now.",
  ];
  return { title: `${label}: installed`, text: lines.join("\n") };
}

/**
 * Throws if a permission rule denies writing any file of the plan. An `ask` rule is satisfied by the review, which
 * names the directory and every item.
 */
async function rejectDeniedEdits(access: AccessContext, { changes, receipt, root }: InstallPlan): Promise<void> {
  const files = [...changes.keys(), receipt];
  const editDecisions = files.map((file) => evaluateFilePermission(access, "edit", file));
  const { effect, rule } = getStrictestDecision([
    ...editDecisions.flat(),
    ...(await evaluateExternalPaths(access, files)),
  ]);
  if (effect === "deny")
    throw new UserError(
      `Cannot install in ${root}: the permission rule ${rule?.action} "${rule?.resource}" denies it.`,
    );
}
