import { decodeByteString } from "../filesystem/byte-paths";
import { splitNulTerminated } from "./git";
import type { SnapshotRepository } from "./snapshot-repository";

const MAX_MARKER_LINE_LENGTH = 1000;

export interface ConflictLocation {
  /** Relative to the project's root. */
  file: string;
  /** The first and last line of each conflict hunk. Empty for a binary, deleted or renamed file. */
  lines: [number, number][];
}

export interface TreeMergeResult {
  tree: string;
  /** The two sides as commits. */
  sides: [string, string];
  conflictedPaths: string[];
  isClean: boolean;
}

/** Performs a three-way merge of two git trees with the common ancestor `baseTree`, without touching working files. */
export function mergeTrees(
  snapshotRepository: SnapshotRepository,
  baseTree: string,
  firstTree: string,
  secondTree: string,
): Promise<TreeMergeResult> {
  const parent = snapshotRepository.createCommit(baseTree);
  return mergeCommits(snapshotRepository, [
    snapshotRepository.createCommit(firstTree, parent),
    snapshotRepository.createCommit(secondTree, parent),
  ]);
}

/**
 * Performs a three-way merge of the two commits `sides`, without touching working files. Their names label the conflict
 * markers.
 */
export async function mergeCommits(
  snapshotRepository: SnapshotRepository,
  sides: [string, string],
): Promise<TreeMergeResult> {
  // A file added to a directory that the other side renamed keeps its original path.
  const args = ["-c", "merge.directoryRenames=false", "merge-tree", "--write-tree", "-z", "--name-only", ...sides];
  const [tree = "", ...remainingEntries] = splitNulTerminated(
    await snapshotRepository.runGit(args, { allowedExitCode: 1 }),
  );
  // On a conflict, git prints the file names, an empty entry and then messages.
  return {
    tree,
    sides,
    conflictedPaths: remainingEntries.slice(0, remainingEntries.indexOf("")),
    isClean: remainingEntries.length === 0,
  };
}

/** Returns the file and line ranges of each conflict in `mergeResult`. `firstTree` is the tree of the first side. */
export async function findConflictLocations(
  snapshotRepository: SnapshotRepository,
  firstTree: string,
  mergeResult: TreeMergeResult,
): Promise<ConflictLocation[]> {
  const changes = new Map(
    (await snapshotRepository.listFileChanges(firstTree, mergeResult.tree)).map((change) => [change.path, change]),
  );
  const locations: ConflictLocation[] = [];
  for (const path of mergeResult.conflictedPaths) {
    const change = changes.get(path);
    const scanner = new ConflictMarkerScanner(mergeResult.sides);
    if (change?.newMode.startsWith("100"))
      for await (const chunk of snapshotRepository.streamGit(["cat-file", "blob", change.newBlob])) scanner.scan(chunk);
    locations.push({ file: decodeByteString(path), lines: scanner.finish() });
  }
  return locations;
}

/**
 * Finds the conflict hunks in a text of any size. Only markers with one of `labels` count, so that a file that documents
 * conflict markers can be merged.
 */
export class ConflictMarkerScanner {
  private readonly ranges: [number, number][] = [];
  private openRange?: [number, number];
  private lineNumber = 0;
  private partialLine = "";

  constructor(private readonly labels: string[]) {}

  scan(chunk: string): void {
    const lines = (this.partialLine + chunk).split("\n");
    this.partialLine = lines.pop()?.slice(0, MAX_MARKER_LINE_LENGTH) ?? "";
    for (const line of lines) {
      this.lineNumber++;
      if (!/^(<{7,}|>{7,}) /.test(line) || !this.labels.some((label) => line.includes(label))) continue;
      if (this.openRange && line.startsWith(">")) {
        this.openRange[1] = this.lineNumber;
        this.openRange = undefined;
      } else {
        this.openRange = [this.lineNumber, this.lineNumber];
        this.ranges.push(this.openRange);
      }
    }
  }

  /** Returns the 1-based first and last line of each hunk. */
  finish(): [number, number][] {
    this.scan("\n");
    return this.ranges;
  }
}

/** Formats conflict locations for a message, as in `a.ts (lines 3-9), logo.png`. */
export function formatConflictLocations(locations: ConflictLocation[]): string {
  return locations.map(formatConflictLocation).join(", ");
}

function formatConflictLocation({ file, lines }: ConflictLocation): string {
  const ranges = lines.map(([first, last]) => `${first}-${last}`);
  return ranges.length > 0 ? `${file} (lines ${ranges.join(", ")})` : file;
}
