// Finds the data directory that holds a project's jobs, even after the project has been renamed or moved. The directory
// is named after the project's first path and never moves, because worktrees and sessions point into it.
import { randomUUID } from "node:crypto";
import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { replaceFile } from "../base/replace-file";
import { computeSha256 } from "../base/sha256";
import { resolveSymlinks } from "../base/symlinks";
import { tryParseJson } from "../formats/value";

export const PROJECT_RECORD_FILE = "project.json";
export const PROJECT_ID_FILE = join(".git", "opun-project");

export interface ProjectMove {
  from: string;
  to: string;
  /** When the move was detected, in epoch ms. Paths recorded before then begin with `from`. */
  at: number;
}

/** Identifies a project independently of its path. */
interface ProjectIdentity {
  /**
   * A random id stored in the project's `.git`. It survives a move to another disk, but a copy of the project has the
   * same id.
   */
  mark?: string;
  /**
   * The directory's inode number and birth time, for a project without a `.git` directory. A copy has a different
   * value.
   */
  inode?: string;
}

export interface ProjectRecord extends ProjectIdentity {
  path: string;
  moves: ProjectMove[];
}

/** Returns the default name of a project's data and cache directories: its base name and a hash of its path. */
export function getProjectDirectoryName(projectPath: string): string {
  return `${basename(projectPath)}-${computeSha256(projectPath).slice(0, 12)}`;
}

/**
 * Returns the project's data directory under `root`, which holds those of all projects. If the project has moved, the
 * move is recorded.
 */
export function findDataDirectory(root: string, projectPath: string): string {
  const identity = readProjectIdentity(projectPath);
  const defaultDirectory = join(root, getProjectDirectoryName(projectPath));
  const record = readProjectRecord(defaultDirectory);
  if (record?.path === projectPath && isSameIdentity(record, identity)) return defaultDirectory;

  const matches = listDirectoryNames(root).flatMap((name) => {
    const directory = join(root, name);
    const candidateRecord = readProjectRecord(directory);
    return candidateRecord && isSameIdentity(candidateRecord, identity) ? { directory, record: candidateRecord } : [];
  });
  const ownMatch =
    matches.find(({ record }) => record.path === projectPath) ??
    matches.find(({ record }) => hasProjectMoved(record, projectPath));
  const directory =
    ownMatch?.directory ??
    adoptLegacyDirectory(root, projectPath) ??
    findUnclaimedDirectory(defaultDirectory, projectPath);
  if (existsSync(directory)) recordProject(directory, projectPath);
  return directory;
}

/**
 * Writes the project's current path and identity to the record in its data `directory`, adding a move if the path has
 * changed.
 */
export function recordProject(directory: string, projectPath: string): void {
  const previousRecord = readProjectRecord(directory);
  const currentIdentity = readProjectIdentity(projectPath);
  if (
    previousRecord?.path === projectPath &&
    previousRecord.mark === currentIdentity.mark &&
    previousRecord.inode === currentIdentity.inode
  )
    return;
  const moves = previousRecord?.moves ?? [];
  if (previousRecord && previousRecord.path !== projectPath)
    moves.push({ from: previousRecord.path, to: projectPath, at: Date.now() });
  // An id that this record does not hold came from a copy of another project, so it is replaced.
  const projectId =
    currentIdentity.mark !== undefined && currentIdentity.mark === previousRecord?.mark
      ? currentIdentity.mark
      : writeNewProjectId(projectPath);
  const record: ProjectRecord = { path: projectPath, mark: projectId, inode: currentIdentity.inode, moves };
  // Jobs must still be readable on a full or read-only disk. The next command retries the write.
  tryOrUndefined(() => replaceFile(join(directory, PROJECT_RECORD_FILE), JSON.stringify(record), { mode: 0o600 }));
}

/**
 * Version 0.1.0 wrote no project record. Its data directory is found through its isolated tasks, whose git refs have
 * the same names as their directories.
 */
function adoptLegacyDirectory(root: string, projectPath: string): string | undefined {
  const legacyTaskIds = listLegacyTaskIds(join(projectPath, ".git"));
  if (legacyTaskIds.size === 0 || existsSync(join(root, getProjectDirectoryName(projectPath)))) return undefined;
  for (const name of listDirectoryNames(root)) {
    const directory = join(root, name);
    if (
      readProjectRecord(directory) ||
      !listDirectoryNames(join(directory, "worktrees", "tasks")).some((task) => legacyTaskIds.has(task))
    )
      continue;
    const path = findLegacyProjectPath(directory);
    // If a repository still exists at the old path, this project is a copy of it.
    if (path === undefined || (existsSync(join(path, ".git")) && resolveSymlinks(path) !== projectPath)) continue;
    const record: ProjectRecord = { path, moves: [] };
    tryOrUndefined(() => replaceFile(join(directory, PROJECT_RECORD_FILE), JSON.stringify(record), { mode: 0o600 }));
    return directory;
  }
  return undefined;
}

function listLegacyTaskIds(gitDirectory: string): Set<string> {
  const packedRefs = tryOrUndefined(() => readFileSync(join(gitDirectory, "packed-refs"), "utf8")) ?? "";
  return new Set([
    ...listDirectoryNames(join(gitDirectory, "refs", "opun")),
    ...(packedRefs.match(/(?<=refs\/opun\/)\w+/g) ?? []),
  ]);
}

/** A journal's first line holds the job's working directory, which is the project's root or a directory inside it. */
function findLegacyProjectPath(dataDirectory: string): string | undefined {
  for (const id of listDirectoryNames(join(dataDirectory, "jobs"))) {
    const journal = tryOrUndefined(() => readFileSync(join(dataDirectory, "jobs", id, "journal.jsonl"), "utf8")) ?? "";
    const { directory } = Object(tryParseJson(journal.slice(0, journal.indexOf("\n"))));
    for (let path = `${directory}`; path !== dirname(path); path = dirname(path))
      if (getProjectDirectoryName(path) === basename(dataDirectory)) return path;
  }
  return undefined;
}

function listDirectoryNames(directory: string): string[] {
  return tryOrUndefined(() => readdirSync(directory)) ?? [];
}

function writeNewProjectId(projectPath: string): string | undefined {
  return tryOrUndefined(() => {
    if (!statSync(join(projectPath, ".git")).isDirectory()) return undefined;
    const projectId = randomUUID();
    replaceFile(join(projectPath, PROJECT_ID_FILE), projectId);
    return projectId;
  });
}

/**
 * A data directory stays with a repository that has moved away from this path, even if another repository now has the
 * path.
 */
function findUnclaimedDirectory(defaultDirectory: string, projectPath: string): string {
  for (let suffix = 1; ; suffix++) {
    const directory = suffix === 1 ? defaultDirectory : `${defaultDirectory}-${suffix}`;
    const record = readProjectRecord(directory);
    if (!record || (record.path === projectPath && record.mark === undefined)) return directory;
  }
}

/**
 * Whether the project has moved away from `record.path`. Otherwise `projectPath` is a copy. A symlink left at the old
 * path does not count as a project.
 */
function hasProjectMoved(record: ProjectRecord, projectPath: string): boolean {
  return resolveSymlinks(record.path) === projectPath || !isSameIdentity(record, readProjectIdentity(record.path));
}

function isSameIdentity(first: ProjectIdentity, second: ProjectIdentity): boolean {
  return (["mark", "inode"] as const).some((key) => first[key] !== undefined && first[key] === second[key]);
}

function readProjectIdentity(projectPath: string): ProjectIdentity {
  const stats = tryOrUndefined(() => statSync(projectPath, { bigint: true }));
  return {
    mark: tryOrUndefined(() => readFileSync(join(projectPath, PROJECT_ID_FILE), "utf8")),
    // Inode numbers are reused, so one without a birth time does not identify a directory.
    inode: stats?.birthtimeNs ? `${stats.ino} ${stats.birthtimeNs}` : undefined,
  };
}

function readProjectRecord(directory: string): ProjectRecord | undefined {
  return parseProjectRecord(tryOrUndefined(() => readFileSync(join(directory, PROJECT_RECORD_FILE), "utf8")));
}

/** Parses the text of a project.json file. Returns undefined if it is missing or invalid. */
export function parseProjectRecord(text: string | undefined): ProjectRecord | undefined {
  const record: Partial<ProjectRecord> = Object(tryParseJson(text ?? ""));
  const { path, moves } = record;
  return typeof path === "string" && Array.isArray(moves) ? { ...record, path, moves } : undefined;
}

/**
 * Move tracking is best-effort and must not fail a command. Without it, a project uses the data directory named after
 * its path.
 */
function tryOrUndefined<T>(operation: () => T): T | undefined {
  try {
    return operation();
  } catch {
    return undefined;
  }
}
