// OpenCode 1.x runs each directory in a separate instance, with its own config and copy of the plugin. A worktree's
// instance instead receives the config and hooks of the project instance that owns its sessions.

import { realpathSync } from "node:fs";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Hooks, PluginInput } from "@opencode-ai/plugin";
import { Mutex } from "async-mutex";
import { getGlobalMap } from "../../base/global-map";
import { type AppDirectories, resolveAppDirectories } from "../../config/directories";
import { getWorktreeLocations } from "../../config/worktrees-directory";
import { ensureShellLauncher } from "../shell-launcher";
import { createOpenCode1Api, ignoreError, type OpenCode1Api } from "./api";
import type { HostInstanceConfig } from "./instance-config";
import { selectHostShell } from "./shell-selection";
import { withSdkInstallSkipped } from "./skip-sdk-install";

export interface HostInstanceHandle {
  directory: string;
  api: OpenCode1Api;
  /** Never rejects. */
  release(): Promise<void>;
}

interface WorktreeInstance {
  sessionCount: number;
  ready: Promise<void>;
  /** Set while the instance has no sessions. */
  idleTimer?: NodeJS.Timeout;
}

/** Starting an instance takes most of a second, and the next task reuses the same worktree. */
const IDLE_TIMEOUT_MS = 10 * 60_000;
/** Equal to the maximum number of idle worktrees. Each instance has its own MCP and language servers. */
const MAX_IDLE_INSTANCE_COUNT = 8;

const RESTART_POLLING = { maxAttempts: 200, intervalMs: 50 };

/** Key of the global map from a directory to the pool that owns every instance at or below that directory. */
const OWNERS_TABLE_KEY = "opencode-1.owners";

/**
 * Returns the `HostInstancePool` registered for `directory` or its nearest ancestor, if `directory` is in a worktree of
 * an open project.
 */
export function findOwningPool(directory: string): HostInstancePool | undefined {
  const parentDirectory = dirname(directory);
  return (
    getGlobalMap<HostInstancePool>(OWNERS_TABLE_KEY).get(directory) ??
    (parentDirectory === directory ? undefined : findOwningPool(parentDirectory))
  );
}

export class HostInstancePool {
  private readonly worktreeInstances = new Map<string, WorktreeInstance>();
  /** For each running worktree instance, by directory, the callback to call when it is disposed. */
  private readonly disposeListeners = new Map<string, () => void>();
  /** Serializes the starting and disposal of instances. */
  private readonly mutex = new Mutex();
  private hooks: Hooks = {};

  constructor(
    private readonly client: PluginInput["client"],
    private readonly directories: AppDirectories,
    private readonly instanceConfig: HostInstanceConfig,
  ) {}

  /**
   * Registers `hooks` for all of the project's worktrees, because viewing a finished child session also starts an
   * instance there.
   */
  shareHooks(hooks: Hooks): void {
    this.hooks = hooks;
    for (const worktreesRoot of getWorktreeLocations(this.directories)) {
      getGlobalMap<HostInstancePool>(OWNERS_TABLE_KEY).set(worktreesRoot, this);
    }
  }

  close(): void {
    for (const [directory, { idleTimer }] of this.worktreeInstances) if (idleTimer) void this.evictInstance(directory);
    const owners = getGlobalMap<HostInstancePool>(OWNERS_TABLE_KEY);
    for (const [worktreesRoot, owner] of owners) if (owner === this) owners.delete(worktreesRoot);
  }

  createWorktreeHooks(directory: string): Hooks {
    this.disposeListeners.set(directory, ignoreError);
    return {
      ...this.hooks,
      config: async (config) => {
        const projectConfig = this.instanceConfig.config;
        // The host's snapshots would copy the whole worktree at each step, and the plugin takes its own snapshots.
        Object.assign(config, projectConfig, { snapshot: false });
        const shell = selectHostShell(projectConfig.shell, process.env);
        const launcher = ensureShellLauncher(this.directories.data, shell);
        if (launcher !== shell) Object.assign(config, { shell: launcher });
      },
      dispose: async () => {
        this.disposeListeners.get(directory)?.();
        this.disposeListeners.delete(directory);
      },
    };
  }

  async acquire(requestedDirectory: string): Promise<HostInstanceHandle> {
    const { directory: ownDirectory, project } = this.directories;
    const requestedDirectories = resolveAppDirectories(requestedDirectory, process.env);
    if (requestedDirectories.project === project) {
      return { directory: ownDirectory, api: createOpenCode1Api(this.client, ownDirectory), release: async () => {} };
    }
    const directory = realpathSync(requestedDirectory);
    const api = createOpenCode1Api(this.client, directory);
    const instance = this.worktreeInstances.get(directory) ?? {
      sessionCount: 0,
      ready: this.mutex.runExclusive(() =>
        withSdkInstallSkipped(requestedDirectories.projectConfigs, () => this.startInstance(directory, api)),
      ),
    };
    // Reinsert the entry to keep the map in least-recently-used order.
    this.worktreeInstances.delete(directory);
    this.worktreeInstances.set(directory, instance);
    instance.sessionCount++;
    clearTimeout(instance.idleTimer);
    instance.idleTimer = undefined;
    const release = async (): Promise<void> => {
      if (--instance.sessionCount > 0) return;
      instance.idleTimer = setTimeout(() => void this.evictInstance(directory), IDLE_TIMEOUT_MS).unref();
      const idleInstances = [...this.worktreeInstances].filter(([, { idleTimer }]) => idleTimer);
      for (const [oldestDirectory] of idleInstances.slice(0, -MAX_IDLE_INSTANCE_COUNT))
        void this.evictInstance(oldestDirectory);
    };
    await instance.ready.catch(async (error) => {
      if (--instance.sessionCount === 0) await this.evictInstance(directory);
      throw error;
    });
    return { directory, api, release };
  }

  /** Never rejects: an instance that cannot be disposed only wastes memory. */
  private async evictInstance(directory: string): Promise<void> {
    clearTimeout(this.worktreeInstances.get(directory)?.idleTimer);
    this.worktreeInstances.delete(directory);
    await this.mutex
      .runExclusive(() => this.disposeInstance(directory, createOpenCode1Api(this.client, directory)))
      .catch(ignoreError);
  }

  private async startInstance(directory: string, api: OpenCode1Api): Promise<void> {
    getGlobalMap<HostInstancePool>(OWNERS_TABLE_KEY).set(directory, this);
    await api("GET", "/path");
    if (this.disposeListeners.has(directory)) return;
    // The instance has not loaded the plugin: the plugin is listed in a file that git does not track, or the instance
    // predates this pool. Restart the instance with this variable, which the host reads at each instance start.
    const previousConfigContent = process.env.OPENCODE_CONFIG_CONTENT;
    process.env.OPENCODE_CONFIG_CONTENT = JSON.stringify({ plugin: this.instanceConfig.config.plugin });
    try {
      await api("POST", "/instance/dispose");
      // The host disposes the instance after responding, so the old instance may still serve a few requests.
      for (let attempt = 0; attempt < RESTART_POLLING.maxAttempts && !this.disposeListeners.has(directory); attempt++) {
        await sleep(RESTART_POLLING.intervalMs);
        await api("GET", "/path");
      }
    } finally {
      if (previousConfigContent === undefined) delete process.env.OPENCODE_CONFIG_CONTENT;
      else process.env.OPENCODE_CONFIG_CONTENT = previousConfigContent;
    }
    if (!this.disposeListeners.has(directory)) throw new Error(`OpenCode did not load this plugin in ${directory}.`);
  }

  private async disposeInstance(directory: string, api: OpenCode1Api): Promise<void> {
    const disposed =
      this.disposeListeners.has(directory) &&
      new Promise<void>((resolve) => this.disposeListeners.set(directory, resolve));
    try {
      await api("POST", "/instance/dispose");
      await disposed;
    } finally {
      getGlobalMap<HostInstancePool>(OWNERS_TABLE_KEY).delete(directory);
    }
  }
}
