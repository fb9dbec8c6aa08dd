// The review text that the user reads before approving a manifest.
import coerce from "semver/functions/coerce";
import { toSingleLine } from "../base/text";
import type { Capability } from "./capabilities";
import { hashCapability, type InstallPlan } from "./plan";
import { formatManifestSource } from "./source";

/** Prefixes the lines of a command or script, so that none can be mistaken for a line of the review. */
const GUTTER = "    | ";

/**
 * Escapes the characters that a terminal would interpret or hide. Removing them would display a different command than
 * the one that runs.
 */
function escapeInvisibleCharacters(text: string): string {
  return text.replace(
    /(?![ \t])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}]/gu,
    (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`,
  );
}

/** Formats a manifest's name and version for display, with invisible characters escaped. */
export function formatManifestLabel({ name, version }: { name: string; version?: string }): string {
  return escapeInvisibleCharacters([name, version && toSingleLine(version, 40)].filter(Boolean).join(" "));
}

/**
 * Returns the lines of the review of `plan`: source, hash, affected items and capabilities. For an update, lists only
 * the capabilities that were not approved before.
 */
export function formatInstallReview(plan: InstallPlan): string[] {
  const { manifest, previous } = plan;
  // A receipt that came with a project, or from another source, is no evidence that this user approved anything.
  const isUpdate =
    previous?.scope === "user" && formatManifestSource(previous.source) === formatManifestSource(plan.source);
  const approvedHashes = new Set(isUpdate ? previous.powers : []);
  const capabilityLines = plan.itemCapabilities.flatMap(({ itemLabel, capabilities }) => {
    const newCapabilities = capabilities.filter(
      (capability) => !approvedHashes.has(hashCapability(itemLabel, capability)),
    );
    return newCapabilities.length > 0 ? [itemLabel, ...formatCapabilityLines(newCapabilities)] : [];
  });
  const noCapabilitiesMessage = isUpdate
    ? "It wants no new powers."
    : "It runs no command, and reads no file or environment variable.";
  const runsCommands = capabilityLines.some((line) => /^ {2}runs the /.test(line));
  return [
    `${previous ? `Update ${formatManifestLabel(previous)} to` : "Install"} ${formatManifestLabel(manifest)} in ${plan.root}`,
    `From ${formatManifestSource(plan.source)}`,
    `SHA-256 ${plan.sha256}`,
    ...getVersionNotes(plan),
    ...formatItemList("Adds", plan.added),
    ...formatItemList("Changes", plan.changed),
    ...formatItemList("Removes", plan.removed),
    ...formatItemList("Keeps your edits to", plan.keptFiles),
    capabilityLines.length === 0
      ? noCapabilitiesMessage
      : isUpdate
        ? "New powers that it wants:"
        : "What it can do when it is used:",
    ...capabilityLines,
    ...(runsCommands ? ["Commands and scripts run as you, with all your files and environment variables."] : []),
  ].map(escapeInvisibleCharacters);
}

/** Returns the review lines that list the files that the install would overwrite, or an empty list. */
export function formatConflictLines({ conflicts }: InstallPlan): string[] {
  const lines = conflicts.map(({ description, file }) => escapeInvisibleCharacters(`  ${description} (${file})`));
  return lines.length > 0 ? ["It OVERWRITES these, keeping a hidden copy of each file:", ...lines] : [];
}

function formatCapabilityLines(capabilities: Capability[]): string[] {
  return capabilities.flatMap(({ action, text }) => {
    const lines = text.replace(/\n$/, "").split("\n");
    return lines.length === 1 ? `  ${action}: ${lines[0]}` : [`  ${action}:`, ...lines.map((line) => GUTTER + line)];
  });
}

function getVersionNotes({ manifest, previous, sha256 }: InstallPlan): string[] {
  if (!previous || previous.sha256 === sha256) return [];
  if (previous.version === manifest.version) return ["Note: the content has changed, but the version has not."];
  const [previousVersion, newVersion] = [coerce(previous.version), coerce(manifest.version)];
  return previousVersion && newVersion && newVersion.compare(previousVersion) < 0
    ? ["Note: this version is older than the one installed."]
    : [];
}

function formatItemList(verb: string, names: string[]): string[] {
  return names.length > 0 ? [`${verb} ${names.join(", ")}`] : [];
}
