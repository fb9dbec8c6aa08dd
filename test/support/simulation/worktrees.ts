// Simulates git, the worktree pool and the file transaction, under the real `Worktrees`. A tree is a set of entries,
// each of which is one file. Real git is covered by the integration tests of changes and worktrees.
import { spyOn } from "bun:test";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as watcher from "../../../src/base/process/watcher";
import { ChangeStore } from "../../../src/changes/change-store";
import { ProjectLock } from "../../../src/changes/project-lock";
import { Worktrees } from "../../../src/changes/worktrees";
import type { AppDirectories } from "../../../src/config/directories";
import type { ProjectDatabase } from "../../../src/store/database";
import * as fileChunks from "../../../src/worktrees/filesystem/file-chunks";
import * as branches from "../../../src/worktrees/git/branches";
import { ABSENT_MODE } from "../../../src/worktrees/git/trees";
import * as excludedPaths from "../../../src/worktrees/sync/excluded-paths";
import * as overlay from "../../../src/worktrees/sync/overlay";
import * as populate from "../../../src/worktrees/sync/populate";
import * as fileTransaction from "../../../src/worktrees/transaction/file-transaction";
import type { SimulatedProcess } from "./machine";

const OPERATION_MS = 10;
const FILE_MODE = "100644";
/** The start of the entry of a file with conflict markers. The rest is their label. */
const CONFLICT_PREFIX = "conflict:";

/** A tree's ID is its sorted entries. Like a real ID, it is never empty. */
export const toTree = (entries: Iterable<string>) => ["tree", ...[...new Set(entries)].sort()].join("\n");
export const listEntries = (tree: string) => tree.split("\n").slice(1);
export const listAddedEntries = (tree: string, base: string) => [
  ...new Set(listEntries(tree)).difference(new Set(listEntries(base))),
];
export const isConflictEntry = (entry: string) => entry.startsWith(CONFLICT_PREFIX);
const toConflictText = (entry: string) => `<<<<<<< ${decodeURIComponent(entry)}\n`;

export interface ObservedMerge {
  change: { base: string; tree: string; shared?: object };
  /** The destination's files before and after the merge of the change's batch. */
  destinationTree: string;
  tree: string;
  /** The files that the destination was populated with. Empty for the checkout. */
  inheritedTree: string;
}

export interface WorktreeObserver {
  /** Asked once for each three-way merge in which both sides have changed. */
  shouldConflict(): boolean;
  /** False once merges that conflicted before no longer do. */
  areConflictsEnabled(): boolean;
  onMerge(merge: ObservedMerge): void;
}

let activeWorktrees: SimulatedWorktrees;

/** Routes the functions that would run git or copy files to the most recently created `SimulatedWorktrees`. */
export function mockWorktreeModules() {
  return [
    spyOn(fileTransaction, "applyTreeAtomically").mockImplementation((repository, ...parameters) =>
      repository.applyTree(...parameters),
    ),
    spyOn(fileTransaction, "recoverFileTransaction").mockImplementation((...parameters) =>
      activeWorktrees.recoverTransaction(...parameters),
    ),
    spyOn(watcher, "terminateOnExit").mockImplementation(({ worktreeKey, directories: { watchedKeys } }) => {
      watchedKeys.add(worktreeKey);
      return () => watchedKeys.delete(worktreeKey);
    }),
    spyOn(branches, "getCurrentBranch").mockImplementation(async () => "main"),
    spyOn(branches, "hasUnmergedCommitsFor").mockImplementation(async () => false),
    spyOn(populate, "beginPopulateWorktree").mockImplementation(({ pool }, root, { source }) =>
      pool.populate(root, source),
    ),
    spyOn(excludedPaths, "findExcludedChanges").mockImplementation(async () => ({
      paths: [],
      impliedPaths: [],
      external: [],
    })),
    spyOn(overlay, "saveOverlay").mockImplementation(async () => {}),
    spyOn(overlay, "applyOverlay").mockImplementation(async () => {}),
    spyOn(fileChunks, "saveStream").mockImplementation(async () => {}),
  ];
}

/** The directories and git objects of one project. They outlive the processes that use them. */
export class SimulatedWorktrees {
  /** The tree of each directory, by its root. */
  private readonly trees = new Map<string, string>();
  private readonly initialTrees = new Map<string, string>();
  /** The key that holds each worktree, by the worktree's name. Undefined for an idle worktree. */
  private readonly owners = new Map<string, string | undefined>();
  private readonly refs = new Map<string, string>();
  private readonly conflictDecisions = new Map<string, boolean>();
  private transaction?: { id: string; root: string; previousTree: string; tree: string };
  private lastId = 0;

  constructor(
    private readonly directories: AppDirectories,
    private readonly observer: WorktreeObserver,
  ) {
    activeWorktrees = this;
    this.trees.set(directories.project, toTree([]));
    mkdirSync(join(directories.data, "worktrees"), { recursive: true });
  }

  /** Returns the files of the directory `root`, or undefined if it is neither the checkout nor a held worktree. */
  readTree(root: string): string | undefined {
    const isHeld = [...this.owners].some(([name, key]) => key && this.getRoot(name) === root);
    return isHeld || root === this.directories.project ? this.trees.get(root) : undefined;
  }

  hasHadConflict() {
    return this.conflictDecisions.values().some(Boolean);
  }

  /** Only the files with conflict markers reach the real disk, where `findUnresolvedConflict` reads them. */
  writeTree(root: string, tree: string) {
    const previousTree = this.trees.get(root) ?? toTree([]);
    for (const entry of listAddedEntries(previousTree, tree).filter(isConflictEntry)) rmSync(join(root, entry));
    for (const entry of listAddedEntries(tree, previousTree).filter(isConflictEntry))
      writeFileSync(join(root, entry), toConflictText(entry));
    this.trees.set(root, tree);
  }

  /** Rolls back the unfinished file transaction, unless it is `committedId`. */
  recoverTransaction(transactionDirectory: string, committedId: string | undefined) {
    if (!this.transaction) return;
    const { id, root, previousTree, tree } = this.transaction;
    if (id !== committedId) this.writeTree(root, mergeEntries(tree, previousTree, this.trees.get(root)));
    this.transaction = undefined;
    rmSync(transactionDirectory, { recursive: true });
  }

  /**
   * Returns the real `Worktrees` of `simulatedProcess`. `directories.watchedKeys` are the keys that its watcher process
   * would commit.
   */
  createProcessView(simulatedProcess: SimulatedProcess, database: ProjectDatabase): Worktrees {
    const delay = () => new Promise<void>((resolve) => simulatedProcess.clock.schedule(OPERATION_MS, resolve));
    const store = new ChangeStore(
      createHaltingDatabase(simulatedProcess, database),
      this.createRepository(delay, database),
    );
    const { repository } = store;
    const lock = new ProjectLock(store, repository);
    return Object.assign(new Worktrees({ ...this.directories, watchedKeys: new Set() }), {
      ...{ repository, store, lock },
      pool: this.createPool(simulatedProcess, delay),
      pythonFinder: { find: async () => undefined },
      sourceStateReader: {
        withSourceState: (source, action) => lock.run(() => action({ source, branch: "main", siblings: [] })),
      },
    });
  }

  private getRoot(name: string) {
    return join(this.directories.data, "trees", name);
  }

  private createRepository(delay: () => Promise<void>, database: ProjectDatabase) {
    const setRefs = (prefix: string, refs: Record<string, string>) => {
      for (const [name, id] of Object.entries(refs)) this.refs.set(`${prefix}/${name}`, id);
    };
    const toFileChange = (path: string, oldMode: string, newMode: string) => ({
      path,
      oldMode,
      newMode,
      oldBlob: path,
      newBlob: path,
    });
    return {
      project: this.directories.project,
      ensureReady: async () => {},
      createScratchDirectory: () => ({ path: "scratch", [Symbol.dispose]() {} }),
      setRefs,
      pinRefs: async (prefix, refs) => setRefs(prefix, refs),
      packBorrowedObjects: async () => {},
      createGitRunner: createIndexRunner,
      createCommit: (tree: string, parent?: string) => (parent ? `${tree}|${parent}` : tree),
      listFileChanges: async (from: string, to: string) => [
        ...listAddedEntries(to, from).map((path) => toFileChange(path, ABSENT_MODE, FILE_MODE)),
        ...listAddedEntries(from, to).map((path) => toFileChange(path, FILE_MODE, ABSENT_MODE)),
      ],
      takeSnapshot: async (root: string) => {
        await delay();
        return { root, tree: this.trees.get(root), modeChanges: [], repositories: [], [Symbol.dispose]() {} };
      },
      runGit: async (args: string[]) => (args.includes("merge-tree") ? this.mergeCommits(args.slice(-2)) : ""),
      async *streamGit([command, , blob]: string[]) {
        if (command === "cat-file") yield toConflictText(blob);
      },
      applyTree: async (transactionDirectory: string, snapshot, { tree, commit }) => {
        await delay();
        const { root } = snapshot;
        const previousTree = this.trees.get(root);
        const id = `${++this.lastId}`;
        this.transaction = { id, root, previousTree, tree: mergeEntries(snapshot.tree, tree, previousTree) };
        mkdirSync(transactionDirectory);
        this.writeTree(root, this.transaction.tree);
        await delay();
        const listMerged = () => database.query("SELECT id, record FROM changes WHERE status = 'merged'");
        const earlierIds = new Set(listMerged().map((row) => row.id));
        // The commit is synchronous, and its promise never settles if the process dies in it.
        const committing = commit(id);
        const changes = listMerged().flatMap((row) => (earlierIds.has(row.id) ? [] : JSON.parse(row.record)));
        const inheritedTree = this.initialTrees.get(root) ?? toTree([]);
        for (const change of changes)
          this.observer.onMerge({ change, destinationTree: snapshot.tree, tree, inheritedTree });
        try {
          await committing;
        } catch (error) {
          this.recoverTransaction(transactionDirectory, undefined);
          throw error;
        }
        this.recoverTransaction(transactionDirectory, id);
        return true;
      },
    };
  }

  /** Returns the output of `git merge-tree` for `sides`, which are commits or refs. */
  private mergeCommits(sides: string[]) {
    const [[first, base], [second]] = sides.map((side) => (this.refs.get(side) ?? side).split("|"));
    const tree = mergeEntries(base, first, second);
    const hasConflict =
      this.observer.areConflictsEnabled() &&
      new Set([base, first, second]).size === 3 &&
      this.conflictDecisions.getOrInsertComputed([base, ...[first, second].sort()].join("|"), () =>
        this.observer.shouldConflict(),
      );
    if (!hasConflict) return `${tree}\0`;
    const entry = CONFLICT_PREFIX + encodeURIComponent(this.refs.has(sides[0]) ? sides[0] : "commit");
    return `${toTree([...listEntries(tree), entry])}\0${entry}\0\0CONFLICT\0`;
  }

  private createPool(simulatedProcess: SimulatedProcess, delay: () => Promise<void>) {
    const { owners, trees } = this;
    return {
      ensureReady: async () => {},
      getRoot: (name: string) => this.getRoot(name),
      listNames: () => [...owners.keys()],
      getOwnerKey: (name: string) => owners.get(name),
      isReassignedOrDeleted: (name: string, key: string) => !owners.has(name) || (owners.get(name) ?? key) !== key,
      allocateName: () =>
        owners.keys().find((name) => name.startsWith("pool-") && !owners.get(name)) ?? `pool-${++this.lastId}`,
      acquire: (name: string, key: string) => {
        if ((owners.get(name) ?? key) !== key) throw new Error(`${name} is held by ${owners.get(name)}, not ${key}.`);
        if (simulatedProcess.alive) owners.set(name, key);
      },
      release: (name: string, shouldDelete = false) => {
        if (!simulatedProcess.alive) return;
        owners.set(name, undefined);
        if (!shouldDelete) return;
        owners.delete(name);
        trees.delete(this.getRoot(name));
        rmSync(this.getRoot(name), { recursive: true, force: true });
      },
      populate: async (root: string, source: string) => {
        await delay();
        const base = trees.get(source);
        mkdirSync(root, { recursive: true });
        this.writeTree(root, base);
        this.initialTrees.set(root, base);
        return () => delay().then(() => ({ base, omitted: [], uncopied: [] }));
      },
      evictIdle() {},
      emptyTrash: async () => {},
    };
  }
}

/** Returns `second` with the entries that `first` has added to `base`, and without those that it has removed. */
function mergeEntries(base: string, first: string, second: string) {
  const entries = new Set([...listEntries(second), ...listAddedEntries(first, base)]);
  return toTree(entries.difference(new Set(listAddedEntries(base, first))));
}

/** Returns a git runner for the commands that build a tree in an index. */
function createIndexRunner() {
  const entries = new Set<string>();
  return async ([command, tree]: string[], { input = "" } = {}) => {
    if (command === "read-tree") for (const entry of listEntries(tree)) entries.add(entry);
    for (const [, mode, path] of input.matchAll(/(\d+) [^\t]+\t([^\0]+)\0/g))
      entries[mode === ABSENT_MODE ? "delete" : "add"](path);
    return toTree(entries);
  };
}

/** Returns a view of `database` whose writes never return once the process is dead, so that its code stops there. */
function createHaltingDatabase(simulatedProcess: SimulatedProcess, database: ProjectDatabase) {
  const write = (...parameters) =>
    database.write(...parameters).finally(() => simulatedProcess.alive || new Promise(() => {}));
  return new Proxy(database, {
    get: (_, name) => (name === "write" ? write : (database[name]?.bind?.(database) ?? database[name])),
  });
}
