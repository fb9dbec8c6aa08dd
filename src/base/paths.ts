// String operations on paths. Nothing here accesses the file system, so symlinks are not followed.
import { isAbsolute, relative, sep } from "node:path";

/** Whether `path` is `directory` itself or one of its descendants. */
export function isAtOrInside(directory: string, path: string): boolean {
  const relativePath = relative(directory, path);
  return relativePath.split(sep)[0] !== ".." && !isAbsolute(relativePath);
}

/** Whether `path` is a descendant of `directory`. False for `directory` itself. */
export function isInside(directory: string, path: string): boolean {
  return relative(directory, path) !== "" && isAtOrInside(directory, path);
}

/** Returns `path` relative to `directory` if it is inside `directory`, otherwise unchanged. */
export function toRelativeIfInside(directory: string, path: string): string {
  return isInside(directory, path) ? relative(directory, path) : path;
}

/** Returns `path` relative to `directory` with forward slashes, for files that are shared between operating systems. */
export function toPortableRelativePath(directory: string, path: string): string {
  return relative(directory, path).replaceAll(sep, "/");
}

/** Replaces a leading `~` in `path` with `home`. */
export function expandHome(path: string, home: string): string {
  return path.replace(/^~(?=[/\\]|$)/, () => home);
}

/** Replaces a leading `~` or `$HOME` with `home`, as shells and the hosts' permission rules do. */
export function expandShellHome(text: string, home: string): string {
  return text.replace(/^(~|\$HOME)(?=\/|$)/, () => home);
}

/** On Windows, converts a Git Bash path such as `/c/work` to `C:/work`. Elsewhere returns `text` unchanged. */
export function fromShellPath(text: string, isWindows = sep === "\\"): string {
  return isWindows ? text.replace(/^\/([a-z])(\/|$)/i, (_, drive: string) => `${drive.toUpperCase()}:/`) : text;
}
