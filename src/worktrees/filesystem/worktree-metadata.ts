// A worktree's metadata. It is stored outside the worktree, so that a task cannot corrupt it.

import { basename, dirname, join } from "node:path";
import * as z from "zod";
import { readJsonFile, writeFileAtomically } from "./files";

const modeBaselineSchema = z.object({
  recordedAt: z.number(),
  /** The mode of the tracked files that are not in `entries`, apart from their executable bits. */
  fileMode: z.number(),
  /** `MODE PATH\0` for each entry. One string, since the metadata is parsed often. */
  entries: z.string(),
});
export type ModeBaseline = z.infer<typeof modeBaselineSchema>;

const metadataSchema = z.object({
  /** The commit that the worktree started from. */
  head: z.string().optional(),
  /** The git directory of the snapshot repository, which a task cannot corrupt as it can the worktree's own. */
  snapshotGitDirectory: z.string().optional(),
  /** The worktree that this one is a copy of, if any. */
  source: z.string().optional(),
  /**
   * The worktree started from a commit without uncommitted changes, and its snapshots are to be committed to a branch.
   */
  isForBranch: z.boolean().optional(),
  /**
   * The ignored paths, shared paths and nested repositories provided to the worktree. Snapshots omit new files there.
   */
  borrowed: z.array(z.string()),
  /** The user's ignored files that the task moved, copied or force-added, at their new paths. Snapshots omit them. */
  withheld: z.array(z.string()).optional(),
  /** The package directories that contain changes from `source` in addition to what `isolation.setup` installed. */
  inheritedPackages: z.array(z.string()).optional(),
  /** The nested repositories in `borrowed`. */
  repositories: z.array(z.string()),
  /** The initial content stamp of the worktree's own index, to detect whether git has written it since. */
  indexStamp: z.string().optional(),
  /** The modes that the worktree started with. A branch cannot store modes, so its worktree may have none. */
  modeBaseline: modeBaselineSchema.optional(),
});
export type WorktreeMetadata = z.infer<typeof metadataSchema>;

export const METADATA_DIRECTORY = ".slots";
/** Not a dot directory, for the same reason as the worktrees directory. */
export const EXTERNAL_COPIES_DIRECTORY = "opun-outside";

/** Returns the paths of the metadata files and private directories that belong to the worktree `root`. */
export function getMetadataPaths(root: string) {
  const directory = join(dirname(root), METADATA_DIRECTORY, basename(root));
  return {
    directory,
    metadataFile: join(directory, "facts.json"),
    /** The git index that the worktree started with. */
    indexFile: join(directory, "index"),
    /** Identifies the listing that `indexFile` was last synchronized with. */
    indexSignatureFile: join(directory, "index-signature"),
    /** The copy record. */
    recordFile: join(directory, "copies"),
    /** Contains the copies of external symlink targets. */
    externalCopiesDirectory: join(dirname(root), EXTERNAL_COPIES_DIRECTORY, basename(root)),
    /** The copy records of external symlink targets and of the project's siblings. */
    externalRecordsFile: join(directory, "outside.json"),
    /** Records the location of the worktree's copy of an external Python environment. */
    pythonEnvironmentFile: join(directory, "python-environment.json"),
    /**
     * Git LFS objects. They are hard links to the user's, so they must be out of reach of recursive commands in the
     * worktree.
     */
    lfsDirectory: join(directory, "lfs"),
    /** The refs that the worktree started with. */
    refsFile: join(directory, "refs"),
    /** Exists while no task uses the worktree. Its mtime is the time of last use. */
    idleMarkerFile: join(directory, "idle"),
  };
}

/** Reads the metadata of the worktree `root`. Returns undefined if `root` is not an opun worktree. */
export function readWorktreeMetadata(root: string): WorktreeMetadata | undefined {
  return readJsonFile(getMetadataPaths(root).metadataFile, metadataSchema);
}

export function saveWorktreeMetadata(root: string, metadata: WorktreeMetadata): void {
  writeFileAtomically(getMetadataPaths(root).metadataFile, JSON.stringify(metadata));
}
