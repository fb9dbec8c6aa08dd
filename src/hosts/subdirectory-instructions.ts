// The hosts load a subdirectory's instruction files only when the agent reads a file in that subdirectory.
import { existsSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { isInside } from "../base/paths";
import type { Attachment } from "./host";

/** OpenCode 2.x supports only AGENTS.md. */
const INSTRUCTION_FILE_NAMES = ["AGENTS.md", "CLAUDE.md", "CONTEXT.md"];

/**
 * Returns the instruction files (AGENTS.md, …) in the ancestor directories of `path` below `workingDirectory`,
 * outermost first. Those of `workingDirectory` itself are already in the system prompt.
 */
export function findInstructionFiles(path: string, workingDirectory: string): string[] {
  const parentDirectory = dirname(path);
  if (!isInside(workingDirectory, parentDirectory)) return [];
  const instructionFiles = INSTRUCTION_FILE_NAMES.map((name) => join(parentDirectory, name)).filter((file) =>
    existsSync(file),
  );
  return [...findInstructionFiles(parentDirectory, workingDirectory), ...instructionFiles];
}

/**
 * Returns `files` plus the AGENTS.md files of the subdirectories that contain them. Needed for OpenCode 2.x; 1.x
 * attaches files through its read tool, which adds the instructions itself.
 */
export function addInstructionAttachments(files: Attachment[], workingDirectory: string): Attachment[] {
  const paths = files.flatMap(({ url }) => (url.startsWith("file:") ? fileURLToPath(url) : []));
  const instructionAttachments = [...new Set(paths.flatMap((path) => findInstructionFiles(path, workingDirectory)))]
    .filter((path) => basename(path) === INSTRUCTION_FILE_NAMES[0] && !paths.includes(path))
    .map((path) => ({ name: relative(workingDirectory, path), url: pathToFileURL(path).href }));
  return [...files, ...instructionAttachments];
}
