// Replaces a worktree's path in a task's result. The worktree is reused, so its path would lead a later step astray.
import { relative, resolve } from "node:path";
import type { AppDirectories } from "../config/directories";
import type { Output } from "../engine/output";
import type { Outcome } from "../engine/task";
import type { OutputWriter } from "../store/output-writer";
import { readRawChunks } from "../store/outputs";
import { decodeByteString, toByteString } from "../worktrees/filesystem/byte-paths";
import { PathReplacer } from "../worktrees/rewriting/path-replacer";

/**
 * Returns `result` with the paths that the task would have printed without isolation, in `directory`, in place of the
 * paths in the worktrees `roots`.
 */
export function replaceWorktreePathsInResult<R extends Outcome>(
  directories: AppDirectories,
  writer: OutputWriter,
  result: R & { data?: unknown },
  roots: string[],
  directory: string,
): R {
  const replacer = new PathReplacer(roots, resolve(directory, relative(directories.directory, directories.project)));
  const replaceInText = (text: string): string => {
    const bytes = toByteString(text);
    const replacedBytes = replacer.replaceInText(bytes, true);
    return replacedBytes === bytes ? text : decodeByteString(replacedBytes);
  };
  const replaceInValue = (value: unknown): unknown => {
    if (typeof value === "string") return replaceInText(value);
    if (Array.isArray(value)) return value.map(replaceInValue);
    if (typeof value !== "object" || value === null) return value;
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [replaceInText(key), replaceInValue(item)]));
  };
  return {
    ...result,
    ...(result.stored ? replaceInStoredOutput(writer, result, replacer) : { text: replaceInText(result.text) }),
    ...(result.data !== undefined && { data: replaceInValue(result.data) }),
  };
}

/** Returns undefined if `output` needs no change. */
function replaceInStoredOutput(writer: OutputWriter, output: Output, replacer: PathReplacer): Output | undefined {
  let hasPath = false;
  for (const lines of readWholeLines(output)) {
    // A path of another length would corrupt binary data. A single NUL is a separator, as in `find -print0`.
    if (lines.includes("\0\0")) return undefined;
    hasPath ||= replacer.replaceInText(lines, true) !== lines;
  }
  if (!hasPath) return undefined;
  const chunks = readWholeLines(output).map((lines) => Buffer.from(replacer.replaceInText(lines, true), "latin1"));
  return { stored: undefined, ...writer.store(chunks) };
}

/** Yields `output` as byte strings that end at line breaks, so that no path is split. */
function* readWholeLines(output: Output): Generator<string> {
  let partialLine = "";
  for (const chunk of readRawChunks(output)) {
    const end = chunk.lastIndexOf("\n") + 1;
    if (end > 0) yield partialLine + chunk.toString("latin1", 0, end);
    partialLine = (end > 0 ? "" : partialLine) + chunk.toString("latin1", end);
  }
  yield partialLine;
}
