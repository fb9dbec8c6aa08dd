// `opun add --url`, and `opun manifest`

import { normalizeName } from "../../base/name-matching";
import { formatCount, toSingleLine } from "../../base/text";
import { getErrorMessage, UserError } from "../../base/user-error";
import { formatDiagnostic } from "../../formats/diagnostic";
import type { LibraryScope } from "../../library/library";
import { applyInstallPlan, removeManifest } from "../../manifests/install";
import { type InstallPlan, planInstall } from "../../manifests/plan";
import { type InstalledManifest, listInstalledManifests, requireManifest } from "../../manifests/receipts";
import { formatConflictLines, formatInstallReview, formatManifestLabel } from "../../manifests/review";
import { type FetchedManifest, fetchManifest, formatManifestSource } from "../../manifests/source";
import { getScopeFilter } from "../arguments/select-item";
import { promptConfirm, promptSelect } from "../terminal/prompts";
import {
  EXIT_CODES,
  formatTable,
  getCurrentDirectories,
  type JsonOption,
  printJson,
  printStderr,
  printStdout,
  UsageError,
} from "../terminal/terminal";

export interface InstallOptions {
  yes?: boolean;
  force?: boolean;
  project?: boolean;
  sha256?: string;
  dryRun?: boolean;
}

/** Fetches the manifest at `source`, a URL or a path, prints its review, and installs it once the user approves. */
export async function installManifestFromSource(source: string, options: InstallOptions): Promise<void> {
  const fetchedManifest = await fetchManifest(getCurrentDirectories(), source, { sha256: options.sha256 });
  await reviewAndInstall(fetchedManifest, options.project ? "project" : "user", options);
}

/**
 * Implements `opun manifest update`: fetches and reinstalls the manifest `name`, or all manifests without it. One
 * failure does not stop the other updates.
 */
export async function updateManifests(name: string | undefined, options: InstallOptions): Promise<void> {
  if (name !== undefined)
    return updateManifest(await requireManifest(getCurrentDirectories(), name, getScopeFilter(options)), options);
  if (options.sha256 !== undefined)
    throw new UsageError("--sha256 requires a manifest name: opun manifest update NAME --sha256 HASH");
  const manifests = await loadInstalledManifests(options);
  if (manifests.length === 0) printStderr("No manifest is installed.");
  for (const manifest of manifests) {
    await updateManifest(manifest, options).catch((error) => {
      if (!(error instanceof UserError)) throw error;
      printStderr(`error: ${toSingleLine(manifest.name)}: ${getErrorMessage(error)}`);
      if (error instanceof UsageError) process.exitCode ??= EXIT_CODES.usage;
      else process.exitCode = EXIT_CODES.failed;
    });
  }
}

/** Implements `opun manifest list`: prints the installed manifests. */
export async function printManifestList(options: JsonOption): Promise<void> {
  const manifests = await loadInstalledManifests({});
  if (options.json) return printJson(manifests.map(toManifestJson));
  if (manifests.length === 0) return printStderr("No manifest is installed. Add one with: opun add --url URL");
  const rows = manifests.map(({ name, version = "", scope, sha256, items, source }) => {
    const changedCount = items.filter(({ state }) => state !== "unchanged").length;
    const countLabel = `${items.length}${changedCount > 0 ? ` (${changedCount} changed)` : ""}`;
    return [name, version, scope, sha256.slice(0, 12), countLabel, formatManifestSource(source)];
  });
  printStdout(formatTable([["NAME", "VERSION", "SCOPE", "SHA-256", "ITEMS", "SOURCE"], ...rows]));
}

/** Implements `opun manifest show`: prints an installed manifest's source, hash and items. */
export async function showManifest(
  name: string | undefined,
  options: { project?: boolean } & JsonOption,
): Promise<void> {
  const manifest = await selectManifest(name, options);
  if (options.json) return printJson(toManifestJson(manifest));
  const { description, source, sha256, installed_at, items } = manifest;
  const headerLines = [
    formatManifestLabel(manifest),
    description,
    `From ${formatManifestSource(source)}`,
    `SHA-256 ${sha256}`,
  ];
  printStdout([...headerLines, `Installed ${installed_at}`].filter(Boolean).join("\n"));
  printStdout(
    formatTable(
      items.map((item) => [item.kind, item.name, item.state, item.file]),
      "  ",
    ),
  );
}

/** Implements `opun manifest remove`: deletes a manifest's unedited items, after confirmation unless `force` is set. */
export async function uninstallManifest(
  name: string | undefined,
  options: { project?: boolean; force?: boolean },
): Promise<void> {
  const selectedManifest = await selectManifest(name, options);
  const message = `Remove ${formatManifestLabel(selectedManifest)} and its ${formatCount(selectedManifest.items.length, "item")}?`;
  if (
    !options.force &&
    !(await promptConfirm({ message, nonInteractiveError: "Add --force to remove it without being asked." }))
  )
    throw new UserError("Nothing was removed.");
  const removed = await removeManifest(getCurrentDirectories(), selectedManifest.name, selectedManifest.scope);
  printStdout(`Removed ${formatManifestLabel(removed)}.`);
  for (const { file, state } of removed.items)
    if (state === "edited") printStdout(`Kept ${file}, which you have edited.`);
}

async function updateManifest({ name, source, scope }: InstalledManifest, options: InstallOptions): Promise<void> {
  const fetchedManifest = await fetchManifest(getCurrentDirectories(), source, { sha256: options.sha256 });
  if (normalizeName(fetchedManifest.manifest.name) !== normalizeName(name)) {
    const mismatchMessage = `${formatManifestSource(source)} now contains the manifest "${fetchedManifest.manifest.name}", not "${toSingleLine(name)}".`;
    throw new UserError(`${mismatchMessage} To install that manifest, use "opun add".`);
  }
  await reviewAndInstall(fetchedManifest, scope, options);
}

async function reviewAndInstall(
  fetchedManifest: FetchedManifest,
  scope: LibraryScope,
  options: InstallOptions,
): Promise<void> {
  const plan = await planInstall(getCurrentDirectories(), fetchedManifest, scope);
  const label = formatManifestLabel(plan.manifest);
  if (plan.isCurrent) return printStdout(`${label} is up to date.`);
  for (const warning of plan.warnings) printStderr(toSingleLine(formatDiagnostic(warning), 400));
  const review = [...formatInstallReview(plan), ...formatConflictLines(plan)].join("\n");
  if (options.dryRun) return printStdout(review);
  // Print to stderr, so that the review appears next to the prompt even if stdout is redirected.
  printStderr(review);
  if (!(await confirmInstall(plan, options))) throw new UserError("Nothing was installed.");
  const backupFiles = await applyInstallPlan(getCurrentDirectories(), plan);
  printStdout(`Installed ${label}: ${formatCount(plan.items.length, "item")} in ${plan.root}.`);
  for (const file of backupFiles) printStdout(`The overwritten file is kept as ${file}.`);
}

async function confirmInstall({ manifest, conflicts }: InstallPlan, { yes, force }: InstallOptions): Promise<boolean> {
  const installPrompt = {
    message: `Install ${formatManifestLabel(manifest)}, and let it do this?`,
    nonInteractiveError: "Nothing was installed. Add --yes to approve the above.",
  };
  const overwritePrompt = {
    message: `Overwrite the ${formatCount(conflicts.length, "file")} listed above?`,
    nonInteractiveError: "Nothing was installed. Add --force to overwrite the above.",
  };
  return (
    (yes || (await promptConfirm(installPrompt))) && (conflicts.length === 0 || force || promptConfirm(overwritePrompt))
  );
}

async function selectManifest(name: string | undefined, options: { project?: boolean }): Promise<InstalledManifest> {
  if (name !== undefined) return requireManifest(getCurrentDirectories(), name, getScopeFilter(options));
  const manifests = await loadInstalledManifests(options);
  const choices = manifests.map((manifest) => ({
    value: manifest.receipt,
    label: formatManifestLabel(manifest),
    hint: manifest.scope,
  }));
  const receipt =
    choices.length > 0 &&
    (await promptSelect(
      { message: "Which manifest?", nonInteractiveError: 'Name a manifest. "opun manifest list" shows them.' },
      choices,
    ));
  const selectedManifest = manifests.find((manifest) => manifest.receipt === receipt);
  if (!selectedManifest) throw new UserError("No manifest is installed.");
  return selectedManifest;
}

async function loadInstalledManifests(options: { project?: boolean }): Promise<InstalledManifest[]> {
  const { manifests, problems } = await listInstalledManifests(getCurrentDirectories());
  for (const problem of problems) printStderr(`warning: ${problem}`);
  return manifests.filter(({ scope }) => !options.project || scope === "project");
}

function toManifestJson({ format: _, powers: __, source, ...publicFields }: InstalledManifest): object {
  return { ...publicFields, source: formatManifestSource(source) };
}
