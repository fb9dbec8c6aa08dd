// The host treats a worktree as a separate project, with only the committed config. This module applies the real
// project's config to it.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { systemClock, waitWithTimeout } from "../../base/clock";
import { getGlobalMap, getGlobalMapKey } from "../../base/global-map";
import { isInside } from "../../base/paths";
import type { AppDirectories } from "../../config/directories";
import { getWorktreeLocations } from "../../config/worktrees-directory";
import type { Plugin } from "../plugin";
import type { DisposableRegistration, OpenCode2Context } from "./api";
import { registerHooks } from "./hooks";
import { waitForMcpServers } from "./mcp";
import { getChildSessions, getOpenProjects, getPluginInstances, isOutsideProjectDirectory } from "./process-state";
import type { OpenCode2Project } from "./project";
import { registerTools } from "./tools-and-commands";

/**
 * The host loads plugins from every ancestor of a directory, so this plugin is loaded in all worktrees regardless of
 * their contents.
 */
const BRIDGE_PLUGIN_SOURCE = `// Written by opencode-opun, to reach the subagents that work in this project's worktrees.
export default {
  id: "opun.worktree",
  setup: (context) => globalThis[Symbol.for("${getGlobalMapKey("2.bridge")}")]?.get("enter")?.(context),
};
`;

/** A first start that takes longer is waiting for I/O, such as a download, so other starts need not wait for it. */
const FIRST_START_TIMEOUT_MS = 1000;

/** Applies a project's settings to a plugin instance. */
type ConfigApplier = (context: OpenCode2Context) => Promise<DisposableRegistration[]>;

interface ProjectConfig {
  sourcePlugin: Plugin;
  applier: Promise<ConfigApplier>;
}

interface WorktreeInstance {
  context: OpenCode2Context;
  /** The config that is applied to this instance. */
  config?: ProjectConfig;
  registrations?: Promise<DisposableRegistration[]>;
  mcpServersReady?: Promise<void>;
}

function getWorktreeInstances(): Map<string, WorktreeInstance> {
  return getGlobalMap("2.worktree-instances");
}

/**
 * Maps a directory to the config for the next instance that starts there. A worktree can outlive the core that provided
 * its config.
 */
function getWorktreeConfigs(): Map<string, ProjectConfig> {
  return getGlobalMap("2.worktree-configs");
}

/**
 * Publishes `setUpWorktreeInstance` in the global map from which the bridge plugin in the worktrees' parent directory
 * calls it.
 */
export function registerBridgeHandler(): void {
  getGlobalMap("2.bridge").set("enter", setUpWorktreeInstance);
}

function writeBridgePlugin(directories: AppDirectories, directory: string): void {
  const worktreesRoot =
    getWorktreeLocations(directories).find((candidateRoot) => isInside(candidateRoot, directory)) ?? directories.data;
  const file = join(worktreesRoot, ".opencode", "plugins", "opun-worktree.js");
  // The host reloads a plugin whose file changes.
  if (existsSync(file) && readFileSync(file, "utf8") === BRIDGE_PLUGIN_SOURCE) return;
  mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
  writeFileSync(file, BRIDGE_PLUGIN_SOURCE);
}

/**
 * Whether the working directory is in the plugin's worktree area, where the bridge plugin sets up the instance instead.
 */
export function isCoveredByBridgePlugin(directories: AppDirectories): boolean {
  return getWorktreeLocations(directories).some((candidateRoot) =>
    isInside(dirname(candidateRoot), directories.directory),
  );
}

/** Whether an open child session uses `directory` as its worktree. */
export function isUsedByChildSession(directory: string): boolean {
  return getChildSessions()
    .values()
    .some((child) => child.directory === directory && isOutsideProjectDirectory(child));
}

/**
 * Sets up the plugin instance of a worktree, and returns its cleanup function. Opens no core. Applies the project's
 * config at once if a child session already uses the worktree; otherwise `WorktreeConfigProvider` applies it later. The
 * host applies registrations made during `setup` in one batch, whereas each later change rebuilds all of its models.
 */
export async function setUpWorktreeInstance(context: OpenCode2Context): Promise<() => void> {
  const { directory } = context.location;
  const config = isUsedByChildSession(directory) ? getWorktreeConfigs().get(directory) : undefined;
  const instance: WorktreeInstance = {
    context,
    config,
    registrations: config?.applier.then((applyConfig) => applyConfig(context)),
  };
  getWorktreeInstances().set(directory, instance);
  getPluginInstances().set(directory, context);
  await instance.registrations;
  return () => {
    if (getWorktreeInstances().get(directory) !== instance) return;
    getPluginInstances().delete(directory);
    getWorktreeInstances().delete(directory);
    if (!isUsedByChildSession(directory)) getWorktreeConfigs().delete(directory);
  };
}

/** Moves a project's sessions into its worktrees, and applies the project's config there. */
export class WorktreeConfigProvider {
  private firstStart?: Promise<void>;
  /** Shared by the worktrees that start while it is loading. */
  private sharedConfig?: ProjectConfig;

  constructor(private readonly project: OpenCode2Project) {}

  /** `move` performs the move of the session to `directory`. */
  async moveIntoWorktree(sessionID: string, directory: string, move: () => Promise<void>): Promise<void> {
    const { project } = this;
    writeBridgePlugin(project.directories, directory);
    const moveAndWaitForPlugins = async (): Promise<void> => {
      await move();
      // Running a nonexistent command is the only harmless call that waits for the directory's plugins to load.
      await project.context.session.command({ sessionID, name: "opun/no such command", text: "" }).catch(() => {});
    };
    if (getOpenProjects().has(directory)) return moveAndWaitForPlugins();
    const existingConfig = getWorktreeConfigs().get(directory);
    const config = existingConfig?.sourcePlugin === project.plugin ? existingConfig : this.getOrLoadConfig();
    getWorktreeConfigs().set(directory, config);
    await (getWorktreeInstances().has(directory)
      ? moveAndWaitForPlugins()
      : this.runAfterFirstStart(moveAndWaitForPlugins));
    const instance = getWorktreeInstances().get(directory);
    if (!instance)
      throw new Error("opencode-opun did not load in that directory, so it cannot supervise the subagent.");
    if (instance.config !== config) {
      const previousRegistrations = instance.registrations;
      instance.config = config;
      instance.mcpServersReady = undefined;
      instance.registrations = config.applier.then(async (applyConfig) => {
        for (const registration of (await previousRegistrations) ?? []) await registration.dispose();
        return applyConfig(instance.context);
      });
    }
    await instance.registrations;
    instance.mcpServersReady ??= waitForMcpServers(
      instance.context,
      project.registration?.getMcpServers().map(([name]) => name) ?? [],
    );
    await instance.mcpServersReady;
  }

  private getOrLoadConfig(): ProjectConfig {
    if (this.sharedConfig?.sourcePlugin === this.project.plugin) return this.sharedConfig;
    const config = { sourcePlugin: this.project.plugin, applier: loadConfigApplier(this.project) };
    const clearSharedConfig = (): void => {
      this.sharedConfig = undefined;
    };
    this.sharedConfig = config;
    config.applier.then(clearSharedConfig, clearSharedConfig);
    return config;
  }

  /**
   * Starting an instance occupies the host's only thread. The first start runs alone, so that its session is already
   * running, and filling the provider's cache for its siblings, while they start.
   */
  private async runAfterFirstStart(start: () => Promise<void>): Promise<void> {
    if (this.firstStart) return this.firstStart.then(start);
    const startPromise = start();
    const clearFirstStart = (): void => {
      this.firstStart = undefined;
    };
    this.firstStart = waitWithTimeout(systemClock, FIRST_START_TIMEOUT_MS, startPromise).then(
      clearFirstStart,
      clearFirstStart,
    );
    return startPromise;
  }
}

async function loadConfigApplier(project: OpenCode2Project): Promise<ConfigApplier> {
  await project.waitUntilReady();
  const { agent, integration, provider, model } = project.context;
  const [agents, integrations, providers, models] = await Promise.all([
    agent.list(),
    integration.list(),
    provider.list(),
    model.list(),
  ]);
  const servers = project.registration?.getMcpServers() ?? [];
  return async (context) => [
    await context.agent.transform((editor) => {
      for (const info of agents.data) editor.update(info.id, (entry) => Object.assign(entry, structuredClone(info)));
    }),
    await context.integration.transform((editor) => {
      for (const { id, methods } of integrations.data.filter((entry) => !editor.get(entry.id))) {
        for (const method of methods) {
          if (method.type === "env") editor.method.update({ integrationID: id, method });
          if (method.type === "key") editor.method.update({ integrationID: id, method: { type: "key" } });
        }
      }
    }),
    await context.provider.transform((editor) => {
      for (const info of providers.data) editor.update(info.id, (entry) => Object.assign(entry, structuredClone(info)));
    }),
    await context.model.transform((editor) => {
      for (const info of models.data)
        editor.update(info.providerID, info.id, (entry) => Object.assign(entry, structuredClone(info)));
    }),
    await context.mcp.transform((editor) => {
      for (const [name] of editor.list()) editor.remove(name);
      for (const [name, server] of servers) editor.set(name, server);
    }),
    await context.tool.transform((editor) => registerTools(editor, context, project)),
    ...(await registerHooks(context, project)),
  ];
}
