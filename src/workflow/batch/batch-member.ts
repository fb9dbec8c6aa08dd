// What a batch knows about each of its items.
import { statSync } from "node:fs";
import { relative, resolve, sep } from "node:path";
import { fileURLToPath } from "node:url";
import type { Attachment } from "../../hosts/host";
import { getItemFileNames } from "../agent/step-attachments";
import type { BatchMember } from "../context";

export const BYTES_PER_TOKEN = 4;

/** Returns `path` relative to `directory`, with forward slashes. */
export function toRelativePath(directory: string, path: string): string {
  return relative(directory, resolve(directory, path)).replaceAll(sep, "/");
}

/** Returns the paths that the item itself names, relative to the working directory. They need not exist. */
export function listItemPaths({ instance: { scope, locals }, prompt }: BatchMember): string[] {
  const names = getItemFileNames(locals.item, [prompt.text, ...prompt.readPaths].join("\n"));
  return names.map((name) => toRelativePath(scope.directory, name));
}

/** Returns the size in bytes of each file that the item's agent receives or reads first, by name. */
export function measureFiles(member: BatchMember): Map<string, number> {
  const { instance, prompt } = member;
  const measurePath = (path: string): [string, number] => [
    toRelativePath(instance.scope.directory, path),
    getFileSize(resolve(instance.scope.directory, path)),
  ];
  const measureAttachment = ({ name, url }: Attachment): [string, number] =>
    url.startsWith("file:") ? measurePath(fileURLToPath(url)) : [name, url.length * 0.75];
  return new Map([
    ...(prompt.expectedFiles ?? []).map(measurePath).filter(([, size]) => size > 0),
    ...prompt.attachments.map(measureAttachment),
    ...[...prompt.attachedOutputs].map(([file, { stored, text }]) => [file, stored?.size ?? text.length] as const),
  ]);
}

function getFileSize(path: string): number {
  try {
    const stats = statSync(path);
    return stats.isFile() ? stats.size : 0;
  } catch {
    // Most items are not paths, and some are too long to be one.
    return 0;
  }
}
