// Copies git objects between the snapshot repository and the user's repository, and prunes unreachable objects.
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { deflateSync } from "node:zlib";
import { replaceFile } from "../../base/replace-file";
import { localDisk } from "../../store/disk";
import { lstatIfExists, writeFileAtomically } from "../filesystem/files";
import { type GitRunner, splitLines } from "./git";
import type { GitRepository } from "./repository";

const GC_GRACE_PERIOD_MS = 60 * 60_000;
/** Snapshots differ little, so excluding the objects of a few recently secured ones leaves little to copy. */
const MAX_EXCLUDED_TREES = 4;
const MAX_EXCLUDED_COMMITS = 100;
/** Older history is left to the user's repository, since copying all of a large one takes minutes and gigabytes. */
const MAX_HISTORY_DEPTH = 1000;

const COMMIT_SIGNATURE = "opun <opun@localhost> 0 +0000";

/**
 * Writes a loose commit object for `tree` and returns its ID, like `git commit-tree`. Each merge needs three commits,
 * and spawning git for each would take longer than the merge.
 */
export function writeCommitObject(gitDirectory: string, tree: string, parent?: string): string {
  const lines = [
    `tree ${tree}`,
    ...(parent ? [`parent ${parent}`] : []),
    `author ${COMMIT_SIGNATURE}`,
    `committer ${COMMIT_SIGNATURE}`,
  ];
  const text = `${lines.join("\n")}\n\nFiles of an isolated task\n`;
  const object = `commit ${text.length}\0${text}`;
  const id = createHash(tree.length === 40 ? "sha1" : "sha256")
    .update(object)
    .digest("hex");
  const file = getLooseObjectPath(gitDirectory, id);
  // A recent mtime protects the object from `pruneUnreachableObjects`.
  if (lstatIfExists(file)?.size) fs.utimesSync(file, new Date(), new Date());
  else replaceFile(file, deflateSync(object));
  return id;
}

/**
 * Packs the objects of `revisions` into `gitDirectory`. Returns the new pack's ID, or "" if there was nothing to pack.
 * Objects that a partial clone lacks are not downloaded.
 */
export function packObjects(
  git: GitRunner,
  gitDirectory: string,
  revisions: string[],
  flags = ["--revs"],
): Promise<string> {
  const packDirectory = join(gitDirectory, "objects", "pack");
  fs.mkdirSync(packDirectory, { recursive: true });
  const args = ["pack-objects", "--quiet", "--non-empty", "--window=0", "--missing=allow-any", ...flags];
  return git([...args, join(packDirectory, "pack")], { input: joinLines(revisions) }).then((output) => output.trim());
}

/**
 * Gives the snapshot repository `gitDirectory` its own copy of every object that the trees or commits `ids` reach, so
 * that they survive `git gc` in the user's repository. Only what earlier calls have not secured is copied.
 */
export async function secureObjects(git: GitRunner, gitDirectory: string, ids: string[]): Promise<void> {
  const securedIds = splitLines(localDisk.read(getSecuredListPath(gitDirectory))?.toString() ?? "");
  const newIds = [...new Set(ids).difference(new Set(securedIds))];
  if (newIds.length === 0) return;
  const objects = await listObjects(git, newIds, [
    ...securedIds.slice(-MAX_EXCLUDED_COMMITS),
    ...securedIds.slice(-MAX_EXCLUDED_TREES).map((id) => `${id}^{tree}`),
  ]);
  // Most changes consist of loose objects alone, and so add no pack, which would slow down every later command.
  const borrowedObjects = objects.filter((id) => !fs.existsSync(getLooseObjectPath(gitDirectory, id)));
  if (borrowedObjects.length > 0) await packObjects(git, gitDirectory, borrowedObjects, []);
  writeFileAtomically(getSecuredListPath(gitDirectory), joinLines([...securedIds, ...newIds]));
}

/**
 * Repacks the referenced objects of the snapshot repository `gitDirectory` and deletes the rest. With
 * `shouldKeepRecent`, objects newer than `GC_GRACE_PERIOD_MS` are kept.
 */
export async function pruneUnreachableObjects(
  git: GitRunner,
  gitDirectory: string,
  shouldKeepRecent: boolean,
): Promise<void> {
  const packDirectory = join(gitDirectory, "objects", "pack");
  const cutoffTime = shouldKeepRecent ? Date.now() - GC_GRACE_PERIOD_MS : Date.now();
  const existingPacks = localDisk.list(packDirectory).filter((name) => name.endsWith(".pack"));
  fs.rmSync(getSecuredListPath(gitDirectory), { force: true });
  const ids = await listReferencedObjects(git);
  const trees = ids.map((id) => `${id}^{tree}`);
  const newPackIds = [
    await packObjects(git, gitDirectory, trees),
    await packObjects(git, gitDirectory, await listObjects(git, ids, trees), []),
    // The objects beyond `MAX_HISTORY_DEPTH` that only this repository has.
    await packObjects(git, gitDirectory, trees.map(negateRevision), ["--all", "--local"]),
  ];
  for (const name of existingPacks) {
    const isNew = newPackIds.some((id) => id && name.includes(id));
    if (isNew || fs.statSync(join(packDirectory, name)).mtimeMs > cutoffTime) continue;
    for (const extension of [".idx", ".rev", ".promisor", ".pack"]) {
      fs.rmSync(join(packDirectory, name.replace(/\.pack$/, extension)), { force: true });
    }
  }
  await git(["prune", `--expire=@${Math.floor(cutoffTime / 1000)}`]);
  writeFileAtomically(getSecuredListPath(gitDirectory), joinLines(ids));
}

/**
 * Copies the objects of `commit` that `userRepository` lacks into the git directory `to`, together with their Git LFS
 * files from `lfsDirectories`.
 */
export async function copyCommitObjects(
  git: GitRunner,
  { lfsDirectories, to }: { lfsDirectories: string[]; to: string },
  userRepository: GitRepository,
  commit: string,
): Promise<void> {
  const knownCommits = new Set([
    ...userRepository.refs.map(({ id }) => id),
    ...(userRepository.head ? [userRepository.head] : []),
  ]);
  const revisions = [commit, ...[...knownCommits].map(negateRevision)];
  await packObjects(git, to, revisions);
  const existingLfsDirectories = lfsDirectories.filter((directory) => fs.existsSync(join(directory, "objects")));
  if (existingLfsDirectories.length === 0) return;
  const logArgs = [
    "log",
    "--stdin",
    "--patch",
    "--text",
    "--no-textconv",
    "--no-ext-diff",
    "--no-color",
    "-G^oid sha256:",
  ];
  const patches = await git(logArgs, { input: joinLines(revisions) });
  for (const [, id = ""] of patches.matchAll(/^\+oid sha256:(\w{64})$/gm)) {
    const path = join("objects", id.slice(0, 2), id.slice(2, 4), id);
    const file = existingLfsDirectories
      .map((directory) => join(directory, path))
      .find((candidate) => fs.existsSync(candidate));
    if (file) fs.cpSync(file, join(to, "lfs", path), { force: false });
  }
}

/** Returns the IDs of the trees and commits that the refs point to. */
export async function listReferencedObjects(git: GitRunner): Promise<string[]> {
  return [...new Set(splitLines(await git(["for-each-ref", "--format=%(objectname)"])))];
}

/** Returns the objects that `ids` reach within `MAX_HISTORY_DEPTH`, apart from those of `excludedRevisions`. */
async function listObjects(git: GitRunner, ids: string[], excludedRevisions: string[]): Promise<string[]> {
  const exclusions = [...excludedRevisions, ...ids.map((id) => `${id}~${MAX_HISTORY_DEPTH}`)].map(negateRevision);
  // A tree, or a commit with a short history, has no such ancestor.
  const args = ["rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--ignore-missing", "--stdin"];
  return splitLines(await git(args, { input: joinLines([...ids, ...exclusions]) }));
}

function negateRevision(revision: string): string {
  return `^${revision}`;
}

function joinLines(lines: string[]): string {
  return lines.map((line) => `${line}\n`).join("");
}

function getLooseObjectPath(gitDirectory: string, id: string): string {
  return join(gitDirectory, "objects", id.slice(0, 2), id.slice(2));
}

function getSecuredListPath(gitDirectory: string): string {
  return join(dirname(gitDirectory), "secured");
}
