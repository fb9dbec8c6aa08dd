// The job trees of the sessions that the user has viewed, kept in sync with the journals.

import type { App } from "../app/app";
import { toSingleLine } from "../base/text";
import { getErrorMessage, UserError } from "../base/user-error";
import { type AppDirectories, resolveAppDirectories } from "../config/directories";
import { findJobOrTaskById, type Job, type JobLookupResult } from "../engine/job";
import type { Screen, Toast } from "../hosts/screen";
import { getViewLeaseName } from "../jobs/approval-prompt";
import { JobStore } from "../store/job-store";
import { isLeaseHeld, tryAcquireLease } from "../store/leases";
import { buildJobTree, type TreeRow } from "../views/job-tree";
import { createJobsReader, startAutoRefresh } from "../views/live-refresh";
import { getNotificationToast } from "./notifications";

/** At this size, the oldest trees without running jobs are evicted. */
const MAX_CACHED_TREES = 20;
const SOUND_BY_VARIANT = { success: "done", error: "error", warning: "question" } as const;

/** Opens an approval of `tree` that the user has not seen, if possible. Returns whether it did. */
type ApprovalOpener = (tree: SessionTree) => boolean;

export class SessionTree {
  readonly store: JobStore;
  jobs: Job[] = [];
  rows: TreeRow[] = [];
  /** The error message, if the journal cannot be read. */
  problem?: string;
  isLive = false;
  readonly close: () => void;
  private readonly readJobs: ReturnType<typeof createJobsReader>;
  private readonly directories: AppDirectories;
  private appPromise?: Promise<App>;
  private isFirstRefresh = true;
  private lease?: ReturnType<typeof tryAcquireLease>;

  constructor(
    private readonly screen: Screen,
    readonly session: string,
    directory: string,
    private readonly openNewApproval: ApprovalOpener,
  ) {
    this.directories = resolveAppDirectories(directory, process.env);
    this.store = new JobStore(this.directories.data);
    this.readJobs = createJobsReader(this.store, () => this.store.listJobIds(session));
    const stopRefreshing = startAutoRefresh(this.store, () => this.refresh());
    this.close = () => {
      stopRefreshing();
      this.updateLease(false);
    };
  }

  /** Returns the `App` for operations on jobs. It is loaded on first use to keep the host's start-up fast. */
  getApp(): Promise<App> {
    this.appPromise ??= import("../operations/standalone-app").then(({ openStandaloneApp }) =>
      openStandaloneApp(this.directories, process.env),
    );
    return this.appPromise;
  }

  /** Reads the current state of the row's job or task from the journal. */
  findTarget({ id, job }: TreeRow): JobLookupResult {
    const target = findJobOrTaskById(id ?? job, (jobId) => this.store.read(jobId));
    if (target) return target;
    throw new UserError(`The journal of ${job} no longer exists. It may have been pruned.`, "not-found");
  }

  /** Rereads the journals and redraws. Returns whether any job is still running. */
  refresh(): boolean {
    const previousRows = this.rows;
    try {
      const { jobs, isLive } = this.readJobs();
      this.jobs = jobs;
      [this.rows, this.isLive, this.problem] = [buildJobTree(jobs), isLive, undefined];
      this.updateLease(isLive);
    } catch (error) {
      [this.isLive, this.problem] = [false, getErrorMessage(error)];
    }
    // The first refresh happens while the host renders, and has no previous state to compare with.
    if (!this.isFirstRefresh) {
      const toast = getNotificationToast(previousRows, this.rows);
      const hasOpenedApproval = this.openNewApproval(this);
      // A toast would cover the first lines of the approval.
      if (toast) this.showNotification(toast, !hasOpenedApproval);
      this.screen.redraw();
    }
    this.isFirstRefresh = false;
    return this.isLive;
  }

  /** While the lease is held, the server leaves the session's approvals to this view. */
  private updateLease(isNeeded: boolean): void {
    const { database } = this.store;
    const name = getViewLeaseName(this.session);
    if (isNeeded) {
      // Without the lease, the host's prompt appears as well.
      if (!isLeaseHeld(database, name) && !database.hasQueuedWrites)
        this.lease = tryAcquireLease(database, name).catch(() => undefined);
      return;
    }
    void this.lease?.then((release) => release?.());
    this.lease = undefined;
  }

  private showNotification(toast: Toast, showsToast: boolean): void {
    const { title, message, variant } = toast;
    if (showsToast) this.screen.showToast({ ...toast, session: this.session });
    // "info" means a cancelled run, for which the user needs no alert.
    if (variant !== "info")
      this.screen.showAlert({ title, message: toSingleLine(message, 200), sound: SOUND_BY_VARIANT[variant] });
  }
}

export class SessionTreeCache {
  private readonly trees = new Map<string, SessionTree>();

  constructor(
    private readonly screen: Screen,
    private readonly openNewApproval: ApprovalOpener,
  ) {}

  /** Returns the job tree for `displayedSession`. A child session gets the tree of its root session. */
  getTree(displayedSession: string): SessionTree {
    const { session = displayedSession, directory } = this.screen.getSessionLocation(displayedSession);
    const key = `${session} ${directory}`;
    const cachedTree = this.trees.get(key);
    if (cachedTree) return cachedTree;
    for (const [cachedKey, tree] of this.trees) {
      if (this.trees.size < MAX_CACHED_TREES || tree.isLive) continue;
      tree.close();
      this.trees.delete(cachedKey);
    }
    const tree = new SessionTree(this.screen, session, directory, this.openNewApproval);
    this.trees.set(key, tree);
    return tree;
  }

  close(): void {
    for (const tree of this.trees.values()) tree.close();
    this.trees.clear();
  }
}
