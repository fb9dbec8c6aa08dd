// Converts the directories of earlier versions. Format 1 stored snapshots as refs in the user's repository, and its
// worktrees were registered there and symlinked to the user's packages.
import * as fs from "node:fs";
import { basename, dirname, join } from "node:path";
import { resolveSymlinks } from "../../base/symlinks";
import { localDisk } from "../../store/disk";
import { decodeByteString, joinChildPath, resolveBytePath } from "../../worktrees/filesystem/byte-paths";
import { lstatIfExists, removeTree, walkTree } from "../../worktrees/filesystem/files";
import {
  EXTERNAL_COPIES_DIRECTORY,
  getMetadataPaths,
  METADATA_DIRECTORY,
  saveWorktreeMetadata,
} from "../../worktrees/filesystem/worktree-metadata";
import { runGit } from "../../worktrees/git/git";
import { getWorktreeIndexPath, readIndexStamp } from "../../worktrees/git/git-index";
import { packObjects } from "../../worktrees/git/objects";
import { copyIndexFile, type GitRepository } from "../../worktrees/git/repository";
import type { SnapshotRepository } from "../../worktrees/git/snapshot-repository";
import { createGitDirectory, initializeNestedGit } from "../../worktrees/git/worktree-git";
import { PathReplacer } from "../../worktrees/rewriting/path-replacer";
import { type CopyEntry, listDescendants } from "../../worktrees/sync/copy-entry";
import { type CopyRecord, readCopyRecord, refreshCopyRecord, saveCopyRecord } from "../../worktrees/sync/copy-record";
import { DirectoryMirror } from "../../worktrees/sync/directory-mirror";
import type { ChangeContext } from "../context";
import { readStateFile } from "./old-state";

/** The modification time that format 1 gave to the files that it copied. */
const COPIED_AT = Date.parse("1990-01-01T00:00:00Z");

export async function importDirectories({ store, repository, pool }: ChangeContext): Promise<void> {
  const home = store.stateDirectory;
  const treesDirectory = join(home, "trees");
  if (fs.existsSync(treesDirectory)) {
    const userRepository = await repository.refresh();
    const ids = localDisk.list(join(home, "tasks"));
    await moveRefs(repository, userRepository, new Set(ids));
    // A session is bound to its directory. Format 2 listed the names in `old-places` when it wrote `taken-over`.
    const names = new Set(localDisk.list(join(home, "old-places")));
    const borrowed = new Map<string | undefined, string[] | undefined>();
    for (const id of ids) {
      const state = readStateFile(join(home, "tasks", id));
      if (state?.worktree === id && !fs.existsSync(join(home, "taken-over"))) names.add(id);
      if (state?.borrowed) borrowed.set(state.worktree, state.borrowed);
    }
    const isHeld = (name: string): boolean => pool.getOwnerKey(name) !== undefined;
    for (const { name, registration } of listRegisteredWorktrees(userRepository, treesDirectory)) {
      const root = join(treesDirectory, name);
      if (isHeld(name) && lstatIfExists(root))
        await makePrivate(repository, root, registration, userRepository, borrowed.get(name) ?? []);
      removeTree(registration);
    }
    for (const name of localDisk.list(treesDirectory)) {
      if (isHeld(name)) names.add(name);
      else if (![METADATA_DIRECTORY, EXTERNAL_COPIES_DIRECTORY].includes(name)) removeTree(join(treesDirectory, name));
    }
    for (const name of names) pool.setLocation(name, join(treesDirectory, name));
  }
  removeTree(join(home, "trash"));
  for (const name of pool.listNames()) convertCopyRecord(pool.getRoot(name));
}

export function convertCopyRecord(root: string): void {
  const file = join(getMetadataPaths(root).directory, "copies.json");
  const text = localDisk.read(file)?.toString();
  if (text) {
    const { isSealed, ...record }: CopyRecord & { isSealed?: true } = JSON.parse(text);
    // Without `isSealed`, symlinks and installer-written files may point to the user's files, so all is copied again.
    if (!isSealed)
      for (const [, entry] of listDescendants("", { is: "", inside: { "/": record.top } })) delete entry.from;
    saveCopyRecord(root, record);
  }
  localDisk.remove(file);
}

/** Other refs under `refs/opun` belong to the data directories of the repository's other checkouts. */
async function moveRefs(
  snapshotRepository: SnapshotRepository,
  { root }: GitRepository,
  ids: Set<string>,
): Promise<void> {
  const output = await runGit(root, ["for-each-ref", "--format=%(objectname) %(refname)", "refs/opun"]);
  const refs = [...output.matchAll(/^(\w+) refs\/opun\/((\w+)\/.+)$/gm)]
    .filter(([, , , task = ""]) => ids.has(task))
    .map(([, id = "", name = ""]) => ({ id, name }));
  if (refs.length === 0) return;
  await packObjects(
    snapshotRepository.runGit,
    snapshotRepository.gitDirectory,
    refs.map(({ id }) => id),
  );
  snapshotRepository.setRefs("refs/opun", Object.fromEntries(refs.map(({ id, name }) => [name, id])));
  await runGit(root, ["update-ref", "--stdin"], {
    input: refs.map(({ name }) => `delete refs/opun/${name}\n`).join(""),
  });
}

function listRegisteredWorktrees(
  { commonDirectory }: GitRepository,
  treesDirectory: string,
): { name: string; registration: string }[] {
  const directory = join(commonDirectory, "worktrees");
  return localDisk.list(directory).flatMap((entryName) => {
    const root = dirname(`${localDisk.read(join(directory, entryName, "gitdir")) ?? ""}`.trim());
    const isOurs = resolveSymlinks(dirname(root)) === resolveSymlinks(treesDirectory);
    return isOurs ? [{ name: basename(root), registration: join(directory, entryName) }] : [];
  });
}

async function makePrivate(
  snapshotRepository: SnapshotRepository,
  root: string,
  registration: string,
  repository: GitRepository,
  borrowed: string[],
) {
  const old = { env: { GIT_DIR: registration }, allowedExitCode: 128 };
  // It started at a commit of ours, on top of the user's.
  const ours = ["log", "-1", "--format=%P", "--author=<opun@localhost>", "--grep=^Files at the start", "HEAD"];
  const head = (await runGit(root, ours, old)).trim() || repository.head;
  const pathReplacer = new PathReplacer([repository.root], root);
  const repositories = borrowed.filter((path) => lstatIfExists(resolveBytePath(repository.root, `${path}/.git`)));
  const mirror = new DirectoryMirror({ source: repository.root, root, pathReplacer }, readCopyRecord(root));
  const copied = new Set(borrowed.flatMap((path) => findCheckoutSymlinks(repository.root, root, path)));
  for (const path of copied) {
    removeTree(resolveBytePath(root, path));
    await mirror.copyIgnoredPath(path, true);
  }
  for (const path of repositories)
    await initializeNestedGit(repository.root, root, decodeByteString(path), pathReplacer);

  const slot = getMetadataPaths(root);
  fs.mkdirSync(slot.directory, { recursive: true });
  createGitDirectory(root, { ...repository, head }, pathReplacer);
  await snapshotRepository.createGitRunner(root, slot.indexFile)(["read-tree", head ?? "--empty"]);
  copyIndexFile(slot.indexFile, getWorktreeIndexPath(root));
  const copyRecord = readCopyRecord(root);
  await refreshCopyRecord(root, copyRecord);
  removeWrittenEntries(root, "", copyRecord.top, copied);
  saveCopyRecord(root, copyRecord);
  saveWorktreeMetadata(root, { head, borrowed, repositories, indexStamp: readIndexStamp(root) });
}

/** The links at or below `path` that lead to the same place in the checkout. */
function findCheckoutSymlinks(project: string, root: string, path: string): string[] {
  return [...walkTree(root, path)].flatMap(([link, stats]) => {
    const target = stats.isSymbolicLink() ? fs.readlinkSync(resolveBytePath(root, link)) : "";
    // Compared by its end, as the project may have moved since.
    const hasSamePath = target.endsWith(join("/", decodeByteString(link)));
    return hasSamePath && lstatIfExists(resolveBytePath(project, link))?.isDirectory() ? link : [];
  });
}

/** Takes the files that the task has written out of the record, so that they count as its own. */
function removeWrittenEntries(root: string, directory: string, record: CopyEntry, copied: Set<string>): void {
  const { inside = {} } = record;
  record.is = "";
  for (const [key, copy] of Object.entries(inside)) {
    const path = joinChildPath(directory, key.slice(1));
    if (copied.has(path)) continue;
    const stats = lstatIfExists(resolveBytePath(root, path));
    if (copy.inside) removeWrittenEntries(root, path, copy, copied);
    else if (stats?.isFile() && stats.mtime.getTime() !== COPIED_AT) delete inside[key];
  }
}
