// Reads the git state of the directory that a worktree is copied from.
import { setImmediate } from "node:timers/promises";
import { readWorktreeMetadata } from "../filesystem/worktree-metadata";
import { getCurrentBranch, resolveCommit } from "../git/branches";
import { listIgnoredPaths, stripTrailingSlashes } from "../git/git";
import { LIST_INDEX_ARGS } from "../git/git-index";
import type { GitRepository } from "../git/repository";
import type { SnapshotRepository } from "../git/snapshot-repository";
import { findSiblings } from "./siblings";

export interface SourceState {
  /** The checkout, or the root of another worktree that is copied instead. */
  source: string;
  repository: GitRepository;
  /** The checkout's branch; empty if HEAD is detached. */
  branch: string;
  /** The listing of the source's git index. */
  indexListing: string;
  /** The paths that git ignores in the source, outermost paths only, and the ignored files that a task moved there. */
  ignored: Set<string>;
  /** The paths outside the project that it refers to. See `findSiblings`. */
  siblings: string[];
}

/**
 * Reads the index, ignored paths, branch and siblings needed to copy `source` (by default the checkout) to a worktree.
 */
export async function readSourceState(
  snapshotRepository: SnapshotRepository,
  source = snapshotRepository.project,
): Promise<SourceState> {
  const { project } = snapshotRepository;
  const git = snapshotRepository.createGitRunner(source);
  const isCheckout = source === project;
  const [ignored, indexListing, projectListing, projectRepository] = await Promise.all([
    listIgnoredPaths(git),
    git(LIST_INDEX_ARGS),
    isCheckout ? undefined : snapshotRepository.createGitRunner(project)(LIST_INDEX_ARGS),
    snapshotRepository.refresh(),
  ]);
  const { head, withheld = [] } = isCheckout ? { head: projectRepository.head } : (readWorktreeMetadata(source) ?? {});
  // The user may have amended and pruned the commit that `source` started from.
  const isHeadPruned = head && head !== projectRepository.head && !(await resolveCommit(project, head));
  return {
    source,
    repository: isHeadPruned ? projectRepository : { ...projectRepository, head },
    branch: projectRepository.head ? (projectRepository.branch ?? "") : await getCurrentBranch(project),
    indexListing,
    ignored: new Set([...stripTrailingSlashes(ignored), ...withheld]),
    siblings: findSiblings(project, projectListing ?? indexListing),
  };
}

interface ReadBatch {
  sourceState: Promise<SourceState>;
  consumers: Promise<unknown>[];
}

/**
 * Batches the tasks that start together, so that they share one acquisition of the project lock and one `SourceState`.
 */
export class SourceStateReader {
  /** The batch that has not started yet, by source. A started batch cannot be joined, since its state may be stale. */
  private readonly pendingBatches = new Map<string, ReadBatch>();

  constructor(
    private readonly snapshotRepository: SnapshotRepository,
    private readonly withProjectLock: (action: () => Promise<void>) => Promise<void>,
  ) {}

  /** Calls `action` with the state of `source`. No merge changes `source` until `action` has settled. */
  withSourceState<T>(source: string, action: (sourceState: SourceState) => Promise<T>): Promise<T> {
    const batch = this.pendingBatches.get(source) ?? this.scheduleBatch(source);
    const result = batch.sourceState.then(action);
    batch.consumers.push(result);
    return result;
  }

  private scheduleBatch(source: string): ReadBatch {
    const { promise: sourceState, resolve, reject } = Promise.withResolvers<SourceState>();
    const batch: ReadBatch = { sourceState, consumers: [] };
    this.withProjectLock(async () => {
      await setImmediate();
      this.pendingBatches.delete(source);
      resolve(await readSourceState(this.snapshotRepository, source));
      await Promise.allSettled(batch.consumers);
    }).catch((error) => {
      if (this.pendingBatches.get(source) === batch) this.pendingBatches.delete(source);
      reject(error);
    });
    this.pendingBatches.set(source, batch);
    return batch;
  }
}
