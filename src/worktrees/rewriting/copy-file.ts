// Copies a file or symlink into a worktree, rewriting paths so that the copy does not refer to the user's files.
import * as fs from "node:fs";
import { dirname, isAbsolute, posix, resolve } from "node:path";
import { resolveSymlinks } from "../../base/symlinks";
import { decodeByteString, toByteString } from "../filesystem/byte-paths";
import type { PathReplacer } from "./path-replacer";
import { decodeProxyTarget } from "./proxy-symlinks";

const MAX_REWRITE_BYTES = 1024 * 1024;
/** The shebang line limit on Linux before 5.1. */
const MAX_SHEBANG_LENGTH = 127;
/**
 * In the target of a symlink that leaves the checkout, separates the original symlink's directory from its original
 * relative target.
 */
export const EXTERNAL_TARGET_SEPARATOR = "/./";

/**
 * Matches the files of installed packages in which Python and Node package managers write absolute paths. `RECORD` is
 * included because Poetry deletes the files that it lists before reinstalling a package.
 */
const INSTALLER_FILE_PATTERN =
  /(^|\/)((\.?bin|Scripts)\/[^/]+|[^/]*\.(pth|egg-link)|_[^/]*editable[^/]*|direct_url\.json|RECORD|installed-files\.txt|pyvenv\.cfg|\.modules\.yaml|\.pnpm-workspace-state[^/]*)$/;

export interface FileCopyRequest {
  /** Relative to the root, as a byte string (see byte-paths.ts). */
  path: string;
  from: fs.PathLike;
  to: fs.PathLike;
  stats: fs.Stats;
}

export type FileCategory = "source" | "package" | "ignored";

/**
 * Copies a file, replacing checkout paths in its text if `category` allows them. Returns whether a path was replaced.
 */
export function copyFileWithPathRewrite(
  file: FileCopyRequest,
  category: FileCategory,
  pathReplacer: PathReplacer,
): boolean {
  const text = getRewrittenText(file, category, pathReplacer);
  if (text === undefined) fs.copyFileSync(file.from, file.to, fs.constants.COPYFILE_FICLONE);
  else fs.writeFileSync(file.to, text, { encoding: "latin1", mode: file.stats.mode });
  return text !== undefined;
}

/** Replaces the old paths in an installed package's text or symlink's target, after its worktree has been renamed. */
export function rewritePathsInPlace(file: Omit<FileCopyRequest, "to">, pathReplacer: PathReplacer): void {
  const { from, stats } = file;
  const target = stats.isSymbolicLink() ? fs.readlinkSync(from) : "";
  const newTarget = isAbsolute(target) ? pathReplacer.mapPath(target) : undefined;
  const text = stats.isFile() ? getRewrittenText(file, "package", pathReplacer) : undefined;
  if (newTarget === undefined && text === undefined) return;
  fs.unlinkSync(from);
  if (newTarget !== undefined) createSymlink(newTarget, from, newTarget);
  if (text === undefined) return;
  fs.writeFileSync(from, text, { encoding: "latin1", mode: stats.mode });
  fs.utimesSync(from, stats.atimeMs / 1000, stats.mtimeMs / 1000);
}

/** Returns the file's text with paths replaced, or undefined if the file needs no change. */
function getRewrittenText(
  { path, from, stats }: Omit<FileCopyRequest, "to">,
  category: FileCategory,
  pathReplacer: PathReplacer,
) {
  const mayContainCheckoutPath =
    category === "ignored" || (category === "package" && INSTALLER_FILE_PATTERN.test(path));
  if (!mayContainCheckoutPath || stats.size > MAX_REWRITE_BYTES) return undefined;
  const text = fs.readFileSync(from, "latin1");
  const rewrittenText = text.includes("\0") ? text : pathReplacer.replaceInText(text, category === "package");
  return rewrittenText === text ? undefined : withPortableShebang(rewrittenText);
}

/** Replaces a Python shebang that is too long or contains a space with a `/bin/sh` wrapper, which Python ignores. */
function withPortableShebang(script: string): string {
  return script.replace(/^#!(\/.*\/bin\/(?:python|pypy)[\d.]*)( -\w+)?\n/, (line, path: string, flags = "") => {
    if (!path.includes(" ") && line.length <= MAX_SHEBANG_LENGTH) return line;
    return `#!/bin/sh\n'''exec' "${path.replace(/["$`\\]/g, "\\$&")}"${flags} "$0" "$@"\n' '''\n`;
  });
}

/** Maps an absolute symlink target outside the checkout to the target to use in a worktree. */
export type ExternalTargetResolver = (target: string) => string;

/**
 * Copies a symlink into a worktree and returns the kind of its target. `same`: a relative target inside the tree,
 * unchanged. `inner`: a target in the checkout, mapped to the worktree. `outer`: a target outside the checkout, mapped
 * by `resolveExternalTarget`.
 */
export function copySymlink(
  { path, from, to }: FileCopyRequest,
  pathReplacer: PathReplacer,
  resolveExternalTarget?: ExternalTargetResolver,
): "same" | "inner" | "outer" {
  const originalTarget = decodeProxyTarget(fs.readlinkSync(from, "latin1"));
  const createCopy = (target: string): void => createSymlink(Buffer.from(target, "latin1"), to, from);
  if (!isAbsolute(originalTarget) && !isEscapingTarget(path, originalTarget)) {
    createCopy(originalTarget);
    return "same";
  }
  const internalTarget = mapDestination(from, pathReplacer);
  const externalTarget = isAbsolute(originalTarget) ? originalTarget : toExternalTarget(from, originalTarget);
  createCopy(
    internalTarget ? toByteString(internalTarget) : (resolveExternalTarget?.(externalTarget) ?? externalTarget),
  );
  return internalTarget ? "inner" : "outer";
}

/** Returns whether `target`, of the symlink `path`, is relative and leaves the directory that `path` is relative to. */
export function isEscapingTarget(path: string, target: string): boolean {
  return !isAbsolute(target) && posix.join(posix.dirname(path), target).split("/")[0] === "..";
}

/**
 * Returns an absolute target that is equivalent to the relative `originalTarget` of `link`. The two parts are joined by
 * `EXTERNAL_TARGET_SEPARATOR`, so that the relative target can be recovered.
 */
export function toExternalTarget(link: fs.PathLike, originalTarget: string): string {
  return toByteString(dirname(link.toString())) + EXTERNAL_TARGET_SEPARATOR + originalTarget;
}

/**
 * Creates a symlink at `link` that points to `target`. On Windows, creates a junction, which needs no privilege, if the
 * path `typeReference` resolves to a directory.
 */
export function createSymlink(target: fs.PathLike, link: fs.PathLike, typeReference: fs.PathLike): void {
  const isJunction =
    process.platform === "win32" && fs.statSync(typeReference, { throwIfNoEntry: false })?.isDirectory();
  fs.symlinkSync(target, link, isJunction ? "junction" : "file");
}

/** Returns the worktree's equivalent of the path that `link` leads to, or undefined if that is outside the checkout. */
export function mapDestination(link: fs.PathLike, pathReplacer: PathReplacer): string | undefined {
  const target = decodeByteString(decodeProxyTarget(fs.readlinkSync(link, "latin1")));
  const destination = resolve(fs.realpathSync(dirname(link.toString())), target);
  return pathReplacer.mapPath(destination) ?? pathReplacer.mapPath(resolveSymlinks(destination));
}
