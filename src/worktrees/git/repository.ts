// Builds a private git directory that behaves like the user's. It reads the user's objects through alternates and has
// copies of everything else, so no git command that uses it can modify the user's repository.
import * as fs from "node:fs";
import { dirname, join, resolve } from "node:path";
import { replaceFile, TEMP_FILE_PREFIX } from "../../base/replace-file";
import { ignoreErrorCode } from "../../base/system-error";
import { decodeByteString } from "../filesystem/byte-paths";
import { runGit } from "./git";
import { formatGitConfig, type GitSetting, readGitSettings } from "./git-config";

/** The limit per auxiliary directory. Keys and hooks are small; a larger directory is a git extension's database. */
const MAX_AUXILIARY_BYTES = 16 * 1024 * 1024;
const MAX_AUXILIARY_FILES = 500;

/**
 * Matches history and per-checkout state. Everything else, such as hooks and filter keys, is auxiliary and is copied.
 */
const NON_AUXILIARY_PATTERN =
  /^(objects|refs|reftable|packed-refs|logs|modules|worktrees|lfs|annex|svn|rr-cache|rebase-\w+|sequencer|index|sharedindex\..*|config(\.worktree)?|commondir|gitdir|locked|description|opencode|gc\..*|fsmonitor.*|[A-Z_]+|.*\.(lock|sample))$/;
const EXCLUDED_REF_PATTERN = /^refs\/(stash$|opun\/|bisect\/|worktree\/|rewritten\/)/;

export interface GitRepository {
  root: string;
  gitDirectory: string;
  /** Differs from `gitDirectory` in a linked worktree. */
  commonDirectory: string;
  /** Undefined before the first commit. */
  head?: string;
  /** The branch that is checked out. Undefined if HEAD is detached, and before the first commit. */
  branch?: string;
  settings: GitSetting[];
  refs: GitRef[];
}

interface GitRef {
  name: string;
  id: string;
  /** Set for a symbolic ref. */
  target?: string;
}

/**
 * Reads the git directories, HEAD, settings and refs of the repository at `root`. Git discovers the repository itself,
 * so that it rejects one that the user does not trust (`safe.directory`).
 */
export async function readRepository(root: string): Promise<GitRepository> {
  const options = { env: { GIT_CEILING_DIRECTORIES: dirname(root) } };
  const revParseArgs = [
    "rev-parse",
    "--path-format=absolute",
    "--git-dir",
    "--git-common-dir",
    "--verify",
    "--quiet",
    "HEAD",
  ];
  const [revParseOutput, settings, refs] = await Promise.all([
    runGit(root, revParseArgs, { ...options, allowedExitCode: 1 }),
    readGitSettings(root),
    runGit(root, ["for-each-ref", "--format=%(HEAD)%(objectname) %(refname) %(symref)"], options),
  ]);
  const [gitDirectory = "", commonDirectory = "", head] = decodeByteString(revParseOutput).trimEnd().split("\n");
  const branch = /^\*\w+ refs\/heads\/([^ ]+)/m.exec(refs)?.[1];
  return {
    root,
    gitDirectory,
    commonDirectory,
    head,
    branch: branch && decodeByteString(branch),
    settings,
    refs: parseRefs(refs),
  };
}

function parseRefs(output: string): GitRef[] {
  return [...output.matchAll(/^.(\w+) ([^ ]+) (.*)$/gm)]
    .map(([, id = "", name = "", target]) => ({ id, name, target: target || undefined }))
    .filter(({ name }) => !EXCLUDED_REF_PATTERN.test(name));
}

/**
 * Sets up the git directory `directory` with `settings` and with the objects, hooks and keys of `source`. Only files
 * that differ are written, each atomically.
 */
export function syncGitDirectory(directory: string, source: GitRepository, settings: GitSetting[]): void {
  fs.mkdirSync(join(directory, "refs", "heads"), { recursive: true });
  const auxiliaryFiles = new Map([
    ...readAuxiliaryFiles(source.commonDirectory),
    ...readAuxiliaryFiles(source.gitDirectory),
  ]);
  for (const path of readAuxiliaryFiles(directory).keys()) {
    if (!auxiliaryFiles.has(path)) fs.rmSync(join(directory, path), { force: true });
  }
  for (const [path, { bytes, mode }] of auxiliaryFiles) writeIfChanged(join(directory, path), bytes, mode);
  writeObjectAlternates(directory, source);
  writeIfChanged(join(directory, "config"), Buffer.from(formatGitConfig(settings), "latin1"));
  if (!fs.existsSync(join(directory, "HEAD")))
    writeIfChanged(join(directory, "HEAD"), Buffer.from("ref: refs/heads/main\n"));
}

/** Points `objects/info/alternates` in the git directory `directory` at the objects of `source`. */
export function writeObjectAlternates(directory: string, source: GitRepository): void {
  writeIfChanged(
    join(directory, "objects", "info", "alternates"),
    Buffer.from(`${join(source.commonDirectory, "objects")}\n`),
  );
}

/**
 * Copies the refs of `source` into the git directory `directory`. HEAD is detached, so that a plain `git push` cannot
 * publish unverified work to the user's branch.
 */
export function copyRefs(directory: string, source: GitRepository): void {
  const packedRefLines = source.refs.filter((ref) => !ref.target).map(({ id, name }) => `${id} ${name}\n`);
  fs.writeFileSync(join(directory, "packed-refs"), packedRefLines.join(""), "latin1");
  for (const { name, target } of source.refs) {
    if (target) writeIfChanged(join(directory, decodeByteString(name)), Buffer.from(`ref: ${target}\n`, "latin1"));
  }
  if (source.head) fs.writeFileSync(join(directory, "HEAD"), `${source.head}\n`);
  // These mark a merge, cherry-pick or revert in progress.
  for (const name of ["MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD"]) {
    if (fs.existsSync(join(source.gitDirectory, name)))
      fs.copyFileSync(join(source.gitDirectory, name), join(directory, name));
  }
}

/**
 * Copies a git index file, if it exists, keeping its mtime. Git distrusts entries that are as new as the index file, so
 * the copy must not look newer than the original.
 */
export function copyIndexFile(from: string, to: string): void {
  const stats = fs.statSync(from, { throwIfNoEntry: false });
  if (!stats) return;
  fs.copyFileSync(from, to);
  const seconds = Math.floor(stats.mtimeMs / 1000);
  fs.utimesSync(to, seconds, seconds);
}

/**
 * Copies the missing `sharedindex.*` files between two git directories. With `core.splitIndex`, most of an index is
 * stored in such a file.
 */
export function copySharedIndexes(from: string, to: string): void {
  for (const name of fs.readdirSync(from)) {
    if (!name.startsWith("sharedindex.") || fs.existsSync(join(to, name))) continue;
    replaceFile(join(to, name), fs.readFileSync(join(from, name)), { flush: false });
  }
}

function writeIfChanged(file: string, bytes: Buffer, mode?: number): void {
  if (ignoreErrorCode("ENOENT", () => fs.readFileSync(file))?.equals(bytes)) return;
  replaceFile(file, bytes, { mode, flush: false });
}

type AuxiliaryFiles = Map<string, { bytes: Buffer; mode: number }>;

function readAuxiliaryFiles(gitDirectory: string): AuxiliaryFiles {
  const names = fs.readdirSync(gitDirectory).filter((name) => !NON_AUXILIARY_PATTERN.test(name));
  return new Map(names.flatMap((name) => [...readFilesWithinLimits(gitDirectory, name)]));
}

/**
 * Reads the files at or under `name`, or none if they exceed the limits. Follows symlinks, since hooks are often
 * symlinks into the checkout.
 */
function readFilesWithinLimits(gitDirectory: string, name: string): AuxiliaryFiles {
  const files: AuxiliaryFiles = new Map();
  const paths = [name];
  let totalBytes = 0;
  for (const path of paths) {
    const file = resolve(gitDirectory, path);
    const stats = fs.statSync(file, { throwIfNoEntry: false });
    if (!stats || path.includes(TEMP_FILE_PREFIX) || path.endsWith(".sample")) continue;
    totalBytes += stats.size;
    if (totalBytes > MAX_AUXILIARY_BYTES || paths.length > MAX_AUXILIARY_FILES) return new Map();
    if (stats.isDirectory()) paths.push(...fs.readdirSync(file).map((child) => join(path, child)));
    const bytes = stats.isFile() && ignoreErrorCode("ENOENT", () => fs.readFileSync(file));
    if (bytes) files.set(path, { bytes, mode: stats.mode & 0o777 });
  }
  return files;
}

/**
 * Returns the git directory of the checkout `root`. In a linked worktree or a submodule, `.git` is a file with its
 * path.
 */
export function resolveGitDirectory(root: string): string {
  const dotGit = join(root, ".git");
  if (!fs.existsSync(dotGit) || fs.statSync(dotGit).isDirectory()) return dotGit;
  const [, directory = ".git"] = /^gitdir: (.+)/.exec(fs.readFileSync(dotGit, "utf8")) ?? [];
  return resolve(fs.realpathSync(root), directory);
}
