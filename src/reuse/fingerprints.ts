// Records the files that a step read or searched, so that a later run can tell whether its result is still valid.
import * as fs from "node:fs";
import { basename, join, relative, resolve } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { Mutex } from "async-mutex";
import * as z from "zod";
import { computeSha256 } from "../base/sha256";
import { getErrorMessage } from "../base/user-error";
import { matchesWildcard } from "../base/wildcard";
import type { AppDirectories } from "../config/directories";
import type { ToolUse } from "../hosts/host";
import { localDisk } from "../store/disk";
import { decodeByteString } from "../worktrees/filesystem/byte-paths";
import { listIgnoredInDirectory } from "../worktrees/git/git";

/**
 * A larger file or tree is compared by sizes and times, not by content, so that the check is cheap enough for every
 * run.
 */
const MAX_HASHED_BYTES = 32 * 1024 * 1024;
const MAX_HASHED_FILES = 5000;
const MAX_SEARCHED_FILES = 500_000;
/** The coarsest file timestamp resolution in use. A file this recent could change again without its times changing. */
const TIMESTAMP_RESOLUTION_MS = 2000;
const FILES_PER_YIELD = 500;
const MAX_LISTED_FILES = 3;
/** The digest of a path that does not exist. */
export const ABSENT_DIGEST = "absent";
/** These files can make ripgrep enter a directory that git ignores. */
const RIPGREP_IGNORE_FILE = /^\.(rg)?ignore$/;

const inputSchema = z.object({
  access: z.enum(["read", "search"]),
  path: z.string(),
  glob: z.string().optional(),
  digest: z.string(),
});
export const fingerprintSchema = z.object({
  /** Why the step's result can never be reused. */
  never: z.string().optional(),
  inputs: z.array(inputSchema),
});
export type Fingerprint = z.infer<typeof fingerprintSchema>;
type FingerprintInput = Omit<z.infer<typeof inputSchema>, "digest">;

export interface FingerprintRecorder {
  /** Await this before the tool runs. Never rejects. */
  recordToolUse(use: ToolUse): Promise<void>;
  /** Returns the fingerprint of the recorded reads. Never rejects. */
  finish(): Promise<Fingerprint>;
}

interface PathState {
  digest: string;
  /** Differs after any write, even one that restored the old content. */
  stamp: string;
}

export class FingerprintScanner {
  private readonly excludedPaths: Set<string>;
  private readonly fileStates = new Map<string, PathState>();
  private readonly pendingScans = new Map<string, Promise<PathState>>();
  private readonly scanMutex = new Mutex();

  /** Searches ignore `excludedDirectories`; a read of a file in them is still recorded. */
  constructor(
    private readonly directories: AppDirectories,
    excludedDirectories: string[] = [],
  ) {
    this.excludedPaths = new Set(
      [directories.data, directories.cache, ...excludedDirectories].map((path) => resolve(directories.directory, path)),
    );
  }

  createRecorder(): FingerprintRecorder {
    const recordedInputs = new Map<string, { input: FingerprintInput; initialState: Promise<PathState> }>();
    let nonReusableReason: string | undefined;
    const markNonReusable = (error: unknown): void => {
      nonReusableReason ??= `what it read could not be checked: ${getErrorMessage(error)}`;
    };
    return {
      recordToolUse: async ({ access, paths, glob, tool }) => {
        if (access === "none" || nonReusableReason) return;
        if ((access !== "read" && access !== "search") || paths.length === 0) {
          nonReusableReason = `it used ${tool}`;
          return;
        }
        const pendingStates = paths.map((path) => {
          const input = { access, path, glob };
          const entry = recordedInputs.get(JSON.stringify(input)) ?? { input, initialState: this.readPathState(input) };
          recordedInputs.set(JSON.stringify(input), entry);
          return entry.initialState;
        });
        await Promise.all(pendingStates).catch(markNonReusable);
      },
      finish: async () => {
        if (nonReusableReason) return { never: nonReusableReason, inputs: [] };
        const checks = [...recordedInputs.values()].map(async ({ input, initialState }) => {
          const [initial, current] = [await initialState, await this.readPathState(input)];
          if (initial.stamp !== current.stamp || initial.digest !== current.digest) {
            nonReusableReason ??= `${this.toDisplayPath(input.path)} changed while it last ran`;
          }
          return { ...input, digest: initial.digest };
        });
        const inputs = await Promise.all(checks).catch(markNonReusable);
        return nonReusableReason || !inputs ? { never: nonReusableReason, inputs: [] } : { inputs };
      },
    };
  }

  /**
   * Returns why the step must run again, or undefined if no input of `fingerprint` has changed. Concurrent calls share
   * their scans.
   */
  async describeChange(fingerprint: Fingerprint): Promise<string | undefined> {
    if (fingerprint.never) return fingerprint.never;
    for (const input of fingerprint.inputs) {
      const { path, digest } = input;
      const current = await this.readPathState(input).catch(() => undefined);
      if (current?.digest === digest) continue;
      if (!current) return `${this.toDisplayPath(path)} cannot be read`;
      if (current.digest === ABSENT_DIGEST) return `${this.toDisplayPath(path)} was deleted`;
      if (digest === ABSENT_DIGEST) return `${this.toDisplayPath(path)} was created`;
      return `${this.describeChangedFiles(path, digest, current.digest) ?? this.toDisplayPath(path)} changed`;
    }
    return undefined;
  }

  private async readPathState({ access, path, glob }: FingerprintInput): Promise<PathState> {
    const stats = fs.statSync(path, { throwIfNoEntry: false });
    if (!stats) return { digest: ABSENT_DIGEST, stamp: "" };
    if (!stats.isDirectory()) return this.readFileState(path, stats);
    if (access === "search") return this.scheduleScan(path, glob);
    const names = fs.readdirSync(path).filter((name) => !this.excludedPaths.has(join(path, name)));
    return { digest: hashContent(names.sort().join("\0")), stamp: "" };
  }

  private readFileState(path: string, stats: fs.Stats): PathState {
    const stamp = getFileStamp(stats);
    const cached = this.fileStates.get(path);
    if (cached?.stamp === stamp) return cached;
    if (stats.isSymbolicLink()) return { stamp, digest: hashContent(`link\0${fs.readlinkSync(path)}`) };
    const isOldEnoughToCache = Date.now() - stats.ctimeMs > TIMESTAMP_RESOLUTION_MS;
    const fileState = {
      stamp,
      digest: hashContent(stats.isFile() && stats.size <= MAX_HASHED_BYTES ? fs.readFileSync(path) : stamp),
    };
    if (isOldEnoughToCache) this.fileStates.set(path, fileState);
    return fileState;
  }

  /**
   * A running scan may have passed a file that has changed since, so callers share only a scan that has not started.
   */
  private scheduleScan(directory: string, glob?: string): Promise<PathState> {
    const key = JSON.stringify([directory, glob]);
    const scan =
      this.pendingScans.get(key) ??
      this.scanMutex.runExclusive(async () => {
        await nextTurn();
        this.pendingScans.delete(key);
        return this.scan(directory, glob);
      });
    this.pendingScans.set(key, scan);
    return scan;
  }

  private async listFiles(root: string, glob?: string): Promise<[string, fs.Stats][]> {
    // Outside a repository, and inside an ignored directory, git fails and nothing is skipped.
    const ignored =
      glob === undefined ? [] : (await listIgnoredInDirectory(root).catch(() => [])).map(decodeByteString);
    const skippedDirectories = new Set(
      ignored.filter((directory) => !canGlobMatchDirectory(glob ?? "", directory.slice(0, -1))),
    );
    const files: [string, fs.Stats][] = [];
    const directories = [""];
    for (const directory of directories) {
      const names = fs.readdirSync(join(root, directory)).sort();
      if (names.some((name) => RIPGREP_IGNORE_FILE.test(name))) skippedDirectories.clear();
      for (const name of names) {
        const path = join(root, directory, name);
        if (name === ".git" || this.excludedPaths.has(path) || skippedDirectories.has(`${directory}${name}/`)) continue;
        const stats = fs.lstatSync(path);
        if (stats.isDirectory()) directories.push(`${directory}${name}/`);
        else if (files.push([directory + name, stats]) % FILES_PER_YIELD === 0) await nextTurn();
        if (files.length > MAX_SEARCHED_FILES) throw new Error(`${root} has over ${MAX_SEARCHED_FILES} files`);
      }
    }
    return files;
  }

  private async scan(root: string, glob?: string): Promise<PathState> {
    const files = await this.listFiles(root, glob);
    const totalBytes = files.reduce((sum, [, { size }]) => sum + size, 0);
    const isSmall = files.length <= MAX_HASHED_FILES && totalBytes <= MAX_HASHED_BYTES;
    const listing: string[] = [];
    for (const [name, stats] of files) {
      const digest = isSmall ? this.readFileState(join(root, name), stats).digest : getFileStamp(stats);
      if (listing.push(`${digest} ${name}`) % FILES_PER_YIELD === 0) await nextTurn();
    }
    const text = listing.join("\0");
    const digest = hashContent(text);
    if (!fs.existsSync(this.getListingPath(digest))) {
      localDisk.makeDirectory(join(this.getListingPath(digest), ".."));
      localDisk.create(this.getListingPath(digest), text);
    }
    return { digest, stamp: hashContent(files.map(([, stats]) => getFileStamp(stats)).join()) };
  }

  /**
   * Listings are used only to name the changed files, so they are stored in the cache and the fingerprint stays small.
   */
  private getListingPath(digest: string): string {
    return join(this.directories.cache, "listings", encodeURIComponent(digest));
  }

  private describeChangedFiles(root: string, ...digests: [string, string]): string | undefined {
    const [oldListing, newListing] = digests.map((digest) =>
      localDisk.read(this.getListingPath(digest))?.toString().split("\0"),
    );
    if (!oldListing || !newListing) return undefined;
    const lines = [...new Set(newListing).symmetricDifference(new Set(oldListing))].filter(Boolean);
    const files = [...new Set(lines.map((line) => line.slice(line.indexOf(" ") + 1)))];
    const displayPaths = files.slice(0, MAX_LISTED_FILES).map((file) => this.toDisplayPath(join(root, file)));
    return (
      displayPaths.join(", ") + (files.length > MAX_LISTED_FILES ? ` and ${files.length - MAX_LISTED_FILES} more` : "")
    );
  }

  private toDisplayPath(path: string): string {
    return relative(this.directories.directory, path) || "the working directory";
  }
}

/** A glob overrides the ignore rules for any directory that it matches. When uncertain, this returns true. */
function canGlobMatchDirectory(glob: string, directory: string): boolean {
  const pattern = glob.replace(/^\.?\//, "").replace(/\{.*\}|\[.*\]|\*\*\/|\\/g, "*");
  const name = basename(directory);
  return matchesWildcard(pattern, directory) || matchesWildcard(pattern, name) || glob.includes(name);
}

function getFileStamp({ ino, size, mtimeMs, ctimeMs }: fs.Stats): string {
  return [ino, size, mtimeMs, ctimeMs].join("-");
}

function hashContent(content: string | Buffer): string {
  return computeSha256(content).slice(0, 32);
}
