// Converts a turn's text and attachments to ACP content blocks.

import { existsSync } from "node:fs";
import { readFile, stat } from "node:fs/promises";
import { homedir } from "node:os";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import type { ContentBlock } from "@agentclientprotocol/sdk";
import { expandHome } from "../../base/paths";
import { UserError } from "../../base/user-error";
import type { Attachment, SessionSpec } from "../host";
import { evaluateToolPermission } from "./tool-permission";

const MAX_ATTACHMENT_BYTES = 20 * 1024 * 1024;

const MENTION_PATTERN = /(?<![\w\\])@(?=("[^"\n]{1,1000}"|[^\s@]{1,1000}))/g;

/**
 * Converts `text` to an ACP text block, escaping a leading `/`, `$` or `!` and each `@path` that the session may not
 * read. A CLI would run a leading `/name` as a command, and Claude Code reads any `@path` without asking.
 */
export async function createTextBlock(text: string, spec: SessionSpec): Promise<ContentBlock> {
  const deniedMentions = new Set<string>();
  for (const mention of new Set(Array.from(text.matchAll(MENTION_PATTERN), ([, mention = ""]) => mention))) {
    if (!(await canInlineMention(mention, spec))) deniedMentions.add(mention);
  }
  const escapedText = text.replace(MENTION_PATTERN, (atSign, mention: string) =>
    deniedMentions.has(mention) ? "\\@" : atSign,
  );
  return { type: "text", text: /^\s*[/$!]/.test(escapedText) ? `Task:\n${escapedText}` : escapedText };
}

async function canInlineMention(mention: string, spec: SessionSpec): Promise<boolean> {
  const paths = [mention, mention.replace(/^"|#.*|\W{1,20}$/g, "")]
    .map((name) => resolve(spec.directory, expandHome(name, homedir())))
    .filter((path) => existsSync(path));
  if (paths.length === 0) return true;
  return (
    (await evaluateToolPermission(spec, { call: "", tool: "read", access: "read", paths, detail: "" })) === "allow"
  );
}

/**
 * Converts an attachment to an ACP content block. Text and images are embedded, since a CLI follows links only inside
 * its workspace; other files are linked.
 */
export async function createAttachmentBlock({ name, url, mime }: Attachment): Promise<ContentBlock> {
  const link: ContentBlock = { type: "resource_link", name, uri: url, mimeType: mime };
  const path = url.startsWith("data:") ? undefined : fileURLToPath(url);
  const stats = path === undefined ? undefined : await stat(path);
  if (stats && (!stats.isFile() || stats.size > MAX_ATTACHMENT_BYTES)) return link;
  const bytes = path === undefined ? Buffer.from(await (await fetch(url)).arrayBuffer()) : await readFile(path);
  const mimeType = mime ?? /^data:([^;,]+)/.exec(url)?.[1] ?? "";
  if (/^image\/(png|jpeg|gif|webp)$/.test(mimeType))
    return { type: "image", mimeType: mimeType, data: bytes.toString("base64") };
  if (mimeType !== "application/pdf" && !bytes.includes(0)) {
    const uri = path === undefined ? `attachment:${encodeURIComponent(name)}` : url;
    return { type: "resource", resource: { uri, mimeType: "text/plain", text: new TextDecoder().decode(bytes) } };
  }
  if (path === undefined)
    throw new UserError(`Agent CLIs do not accept pasted binary data (${name}). Save it and attach the file.`);
  return link;
}
