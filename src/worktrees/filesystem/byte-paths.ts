// Paths within a work tree are byte strings (latin1: one character per byte), since a file name need not be UTF-8.

export type BytePath = string | Buffer;

/** Joins `root` and the byte string `path` into a path for `node:fs`. An ASCII `path` needs no buffer allocation. */
export function resolveBytePath(root: string, path: string): BytePath {
  if (!/[\x80-\xff]/.test(path)) return `${root}/${path}`;
  return Buffer.concat([Buffer.from(`${root}/`), Buffer.from(path, "latin1")]);
}

/** Decodes a byte string (one character per byte) as UTF-8. */
export function decodeByteString(byteString: string): string {
  return Buffer.from(byteString, "latin1").toString();
}

/** Encodes `text` as UTF-8 with one character per byte. The inverse of `decodeByteString`. */
export function toByteString(text: string): string {
  return Buffer.from(text).toString("latin1");
}

/** Returns `directory/name`, or `name` if `directory` is "" (the root). */
export function joinChildPath(directory: string, name: string): string {
  return directory ? `${directory}/${name}` : name;
}

/** Returns the last segment of a git path. */
export function getBaseName(path: string): string {
  return path.slice(path.lastIndexOf("/") + 1);
}

/** Returns the ancestor directories of a relative git path, innermost first. */
export function listAncestorDirectories(path: string): string[] {
  const lastSlashIndex = path.lastIndexOf("/");
  return lastSlashIndex < 0
    ? []
    : [path.slice(0, lastSlashIndex), ...listAncestorDirectories(path.slice(0, lastSlashIndex))];
}

/** Returns whether the git path `path` or one of its ancestors is in `parentPaths`. */
export function isWithinAnyPath(path: string, parentPaths: Set<string>): boolean {
  return parentPaths.has(path) || listAncestorDirectories(path).some((directory) => parentPaths.has(directory));
}
