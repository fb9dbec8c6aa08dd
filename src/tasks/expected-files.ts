// Files that an agent would read first. Attaching them to its prompt saves a model call.
import { stat } from "node:fs/promises";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { createNumberedFileAttachment } from "../actions/attachments";
import { type AccessContext, authorizeAccess } from "../actions/permissions/authorize";
import { isInside } from "../base/paths";
import type { Attachment, ToolUse } from "../hosts/host";
import { findInstructionFiles } from "../hosts/subdirectory-instructions";

/** Less than the hosts' read tool returns in one call. An agent may need only part of a larger file. */
const MAX_FILE_BYTES = 32_000;
/** The read tool returns these as images or pages, even if the file contains no binary bytes. */
const MEDIA_FILE_PATTERN = /\.(pdf|png|jpe?g|gif|webp)$/i;

export interface ExpectedFilesContext {
  directory: string;
  /** The files that are already attached. */
  attached: Attachment[];
  /** Returns the access contexts that must all allow the read. The user is never prompted. */
  getReaders(): AccessContext[];
  /** Called for each attached file, as if the agent had read it. */
  onRead?(use: ToolUse): unknown;
}

/**
 * Returns line-numbered attachments for those `names` that are small text files in `context.directory` and are readable
 * without a permission prompt. Skips all others.
 */
export async function attachExpectedFiles(names: string[], context: ExpectedFilesContext): Promise<Attachment[]> {
  const attachments: Attachment[] = [];
  for (const name of names) {
    const path = resolve(context.directory, name);
    if (!(await shouldAttachFile(path, context))) continue;
    try {
      for (const reader of context.getReaders()) await authorizeAccess({ ...reader, ask: undefined }, { read: path });
      await context.onRead?.({ call: name, tool: "read", access: "read", paths: [path], detail: name });
      attachments.push(await createNumberedFileAttachment(name, path));
    } catch {
      // Leave the file to the agent, whose read tool prompts the user or reports the error.
    }
  }
  return attachments;
}

async function shouldAttachFile(path: string, { directory, attached }: ExpectedFilesContext): Promise<boolean> {
  if (!isInside(directory, path) || MEDIA_FILE_PATTERN.test(path)) return false;
  // Most `for_each` items are not paths.
  const stats = await stat(path).catch(() => undefined);
  if (!stats?.isFile() || stats.size > MAX_FILE_BYTES) return false;
  return (
    !attached.some(({ url }) => url === pathToFileURL(path).href) && findInstructionFiles(path, directory).length === 0
  );
}
