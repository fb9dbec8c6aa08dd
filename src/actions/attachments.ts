// Resolves the `files` entries of a task or step: a file, a line range or a diff. All are checked against the caller's
// read permission.
import { readFile, stat } from "node:fs/promises";
import { basename, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { expandHome } from "../base/paths";
import { formatCount, toSingleLine } from "../base/text";
import { UserError, type UserErrorCode } from "../base/user-error";
import type { Attachment } from "../hosts/host";
import { readCheckoutDiff } from "./diff";
import { type AccessContext, authorizeAccess } from "./permissions/authorize";

const MAX_FILE_SIZE_MB = 20;
const MAX_EXCERPT_LENGTH = 400_000;
/** `a.js:10`, `a.js:10-20`, `a.js:10-` and `a.js#L10-L20`. */
const LINE_RANGE_PATTERN = /^(?<file>.+?)[:#]L?(?<from>\d+)(?<dash>-L?(?<to>\d*))?$/s;
/** `diff`, `diff:BASE` and `diff:BASE:path`. */
const DIFF_SPECIFIER_PATTERN = /^diff(?::(?<base>[^:]*)(?::(?<path>.+))?)?$/s;

export interface AttachmentContext {
  access: AccessContext;
  /** Base directory for relative paths, and the checkout whose changes a diff shows. */
  directory: string;
  home: string;
}

/**
 * Resolves each of `names` (`path`, `path:10-20`, `diff` or `diff:BASE`) to an attachment, after checking the read
 * permission. An existing file with a name such as `diff` or `a:1` takes precedence.
 */
export async function resolveAttachments(names: string[], context: AttachmentContext): Promise<Attachment[]> {
  const attachments: Attachment[] = [];
  for (const name of new Set(names)) attachments.push(await resolveAttachment(name, context));
  return attachments;
}

async function resolveAttachment(name: string, context: AttachmentContext): Promise<Attachment> {
  const isFile = (await getFileSize(resolveAttachmentPath(name, context))) !== undefined;
  const diffMatch = isFile ? null : DIFF_SPECIFIER_PATTERN.exec(name);
  if (diffMatch)
    return createTextAttachment(
      name,
      `${name}.patch`,
      await readCheckoutDiff(context, diffMatch.groups?.base?.trim() || undefined, diffMatch.groups?.path),
    );
  const { file = name, from, dash, to } = (isFile ? undefined : LINE_RANGE_PATTERN.exec(name)?.groups) ?? {};
  const path = resolveAttachmentPath(file, context);
  await authorizeAccess(context.access, { read: path, displayPath: file });
  const size = await getFileSize(path);
  if (size === undefined) {
    const reason = `${toSingleLine(path, 300)} is not a file. Send a file's path, path:10-20, diff or diff:BASE.`;
    throw createAttachmentError(name, reason, "not-found");
  }
  if (size > MAX_FILE_SIZE_MB * 2 ** 20)
    throw createAttachmentError(name, `it is over ${MAX_FILE_SIZE_MB} MB. Put its path in the prompt instead.`);
  if (from === undefined) return { name: basename(path), url: pathToFileURL(path).href };
  const lastLine = dash ? Number(to || Infinity) : Number(from);
  return createTextAttachment(name, name, formatLineRange(name, await readFile(path), Number(from), lastLine));
}

/**
 * Returns a text attachment with the whole file at `path`, with line numbers as in a read tool's output. The caller
 * must have checked the read permission.
 */
export async function createNumberedFileAttachment(name: string, path: string): Promise<Attachment> {
  return createTextAttachment(
    name,
    name,
    ["The whole file:", ...toNumberedLines(name, await readFile(path))].join("\n"),
  );
}

function formatLineRange(name: string, bytes: Buffer, fromLine: number, toLine: number): string {
  const lines = toNumberedLines(name, bytes);
  const [firstLine, lastLine] = [Math.max(1, fromLine), Math.min(toLine, lines.length)];
  if (firstLine > lastLine)
    throw createAttachmentError(name, `the file has ${formatCount(lines.length, "line")}. Send a range within them.`);
  return [
    `${name} (lines ${firstLine} to ${lastLine} of ${lines.length})`,
    ...lines.slice(firstLine - 1, lastLine),
  ].join("\n");
}

function toNumberedLines(name: string, bytes: Buffer): string[] {
  if (bytes.includes(0)) throw createAttachmentError(name, "it is not text. Send its path without a line range.");
  return new TextDecoder()
    .decode(bytes)
    .replace(/\r?\n$/, "")
    .split(/\r?\n/)
    .map((line, index) => `${index + 1}: ${line}`);
}

function createTextAttachment(name: string, label: string, text: string): Attachment {
  if (text.length > MAX_EXCERPT_LENGTH) {
    throw createAttachmentError(
      name,
      `it is over ${formatCount(MAX_EXCERPT_LENGTH, "character")}. Send a smaller part, or single files.`,
    );
  }
  return { name: label, mime: "text/plain", url: `data:text/plain;base64,${Buffer.from(text).toString("base64")}` };
}

function resolveAttachmentPath(name: string, { directory, home }: AttachmentContext): string {
  return resolve(directory, expandHome(name, home));
}

/** Returns undefined unless `path` is an accessible regular file. */
async function getFileSize(path: string): Promise<number | undefined> {
  const stats = await stat(path).catch(() => undefined);
  return stats?.isFile() ? stats.size : undefined;
}

function createAttachmentError(name: string, cause: string, code: UserErrorCode = "usage"): UserError {
  return new UserError(`Cannot attach "${toSingleLine(name)}": ${cause}`, code);
}
