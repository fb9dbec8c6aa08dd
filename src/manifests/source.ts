// Fetches a manifest once. The review and the install both use that one copy.
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { expandHome } from "../base/paths";
import { computeSha256 } from "../base/sha256";
import { UserError } from "../base/user-error";
import type { AppDirectories } from "../config/directories";
import type { Diagnostic } from "../formats/diagnostic";
import { type Manifest, parseManifest } from "../formats/items/manifest";
import { getChildNode } from "../formats/source";
import { parseSingleYamlDocument } from "../formats/yaml/parse";
import { requireFileText, verifyDraftText } from "../library/drafts";
import { createDiagnosticsError } from "../library/library";
import { readTextFile } from "../library/parse-file";
import { type DownloadOptions, downloadFile, formatUrlForDisplay, toRawFileUrl } from "./download";

export interface FetchedManifest {
  manifest: Manifest;
  /** A URL or an absolute path. */
  source: string;
  sha256: string;
  warnings: Diagnostic[];
}

export interface FetchOptions extends DownloadOptions {
  /** Called before a local file is read. Throws to reject the path. */
  authorizeFile?(path: string): Promise<void>;
  /** The expected hash of the file. */
  sha256?: string;
}

export function isUrl(source: string): boolean {
  return /^[a-z][a-z\d+.-]+:\/\//i.test(source);
}

/** Formats a manifest's source for display: a path unchanged, or a URL without its query string. */
export function formatManifestSource(source: string): string {
  return isUrl(source) && URL.canParse(source) ? formatUrlForDisplay(new URL(source)) : source;
}

/** Whether the file at `path` is YAML with a top-level `imports` key. */
export function isManifestFile(path: string): boolean {
  const yaml = parseSingleYamlDocument(readTextFile(path).value ?? "", path).value;
  return yaml !== undefined && getChildNode(yaml, ["imports"]).value !== undefined;
}

/** Reads and validates the manifest at `urlOrPath`. Throws if it is invalid or does not match `options.sha256`. */
export async function fetchManifest(
  directories: AppDirectories,
  urlOrPath: string,
  options: FetchOptions = {},
): Promise<FetchedManifest> {
  const { source, bytes } = await readManifestBytes(directories, urlOrPath.trim(), options);
  const label = formatManifestSource(source);
  const hash = computeSha256(bytes);
  if (options.sha256 !== undefined && options.sha256.trim().toLowerCase() !== hash)
    throw new UserError(`${label} is not the file that you pinned: its SHA-256 is ${hash}. Nothing was installed.`);
  const text = decodeUtf8(bytes, label);
  if (/^\s*<(!doctype\s+html|!--|\?xml|(html|head|body|meta|title|script|div)\b)/i.test(text))
    throw new UserError(`${label} is an HTML page, not a YAML manifest. Give the address of the raw file.`);
  const { value, diagnostics } = parseManifest(text, label);
  if (!value) throw createDiagnosticsError(`${label} is not a manifest that can be installed.`, diagnostics);
  // Parse each item again as the library will load it, because that form must be reviewed.
  const items = value.items.map(({ kind, name, text: itemText }) => verifyDraftText(kind, name, itemText));
  return { manifest: { ...value, items }, source, sha256: hash, warnings: diagnostics };
}

async function readManifestBytes(
  directories: AppDirectories,
  urlOrPath: string,
  options: FetchOptions,
): Promise<{ source: string; bytes: Buffer }> {
  const isFileUrl = /^file:\/\/\//i.test(urlOrPath);
  if (isUrl(urlOrPath) && !isFileUrl) {
    const url = toRawFileUrl(urlOrPath);
    return { source: stripUrlCredentials(url), bytes: await downloadFile(url, options) };
  }
  const path = isFileUrl ? fileURLToPath(urlOrPath) : expandHome(urlOrPath, directories.home);
  const source = resolve(directories.directory, path);
  await options.authorizeFile?.(source);
  // `requireFileText` throws a specific error for a directory, a device or an oversized file.
  requireFileText(source);
  return { source, bytes: readFileSync(source) };
}

/** Removes secret query parameters, because the URL is stored in a receipt and users commit their libraries. */
function stripUrlCredentials(url: URL): string {
  const sanitizedUrl = new URL(url);
  for (const key of url.searchParams.keys())
    if (/token|sig|key|secret|auth|credential/i.test(key)) sanitizedUrl.searchParams.delete(key);
  return sanitizedUrl.href;
}

function decodeUtf8(bytes: Buffer, label: string): string {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new UserError(`${label} is not UTF-8 text. A manifest is one YAML file.`);
  }
}
