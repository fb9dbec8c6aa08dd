import type { Agent, HostCatalog } from "../agents/agent";
import { buildAgentRegistry, mergeHostAgents } from "../agents/agent-registry";
import { getBuiltInAgents } from "../agents/built-ins";
import { type Clock, systemClock } from "../base/clock";
import type { Environment } from "../base/environment";
import { truncateLines } from "../base/text";
import { UserError } from "../base/user-error";
import type { Worktrees } from "../changes/worktrees";
import { loadCachedConfig } from "../config/config-cache";
import { recordProject } from "../config/data-directory";
import { createDefaultConfig, findConfigFiles } from "../config/defaults";
import type { AppDirectories } from "../config/directories";
import type { ConfigLayer } from "../config/layer";
import type { LoadedConfig } from "../config/load";
import type { Config } from "../config/schema";
import { findUnknownAgentWarnings } from "../config/setting-origins";
import { type Diagnostic, formatDiagnostic, isError } from "../formats/diagnostic";
import type { ModelRef } from "../formats/model";
import type { Host, SessionRunner } from "../hosts/host";
import type { CallContext } from "../hosts/plugin";
import { getViewLeaseName, withViewPreference } from "../jobs/approval-prompt";
import { BackgroundManager } from "../jobs/background-manager";
import type { Caller } from "../jobs/caller";
import { ResultDelivery } from "../jobs/delivery";
import { EditHistory } from "../jobs/edit-history";
import { withPagination } from "../jobs/permission-pages";
import { getLibrarySubagents, type Library } from "../library/library";
import { loadLibrary } from "../library/load";
import { JobStore } from "../store/job-store";
import { isLeaseHeld } from "../store/leases";
import { FileLocks } from "./file-locks";
import { UnavailableModels } from "./unavailable-models";
import { WarmPrefixes } from "./warm-prefixes";

/** The settings that are loaded from the user's config and library files. */
interface ProjectSettings {
  config: Config;
  layers: ConfigLayer[];
  library: Library;
  agentRegistry: Agent[];
  diagnostics: Diagnostic[];
}

/** The project's settings and the host's catalog, as they are when a job starts. */
export interface SettingsSnapshot extends ProjectSettings {
  catalog: HostCatalog;
}

/**
 * The long-lived services of one project. Every interface (tool, CLI, MCP, TUI) opens one and passes it to the
 * operations.
 */
export class App {
  readonly store: JobStore;
  readonly manager: BackgroundManager;
  readonly delivery: ResultDelivery;
  readonly unavailableModels: UnavailableModels;
  readonly warmPrefixes: WarmPrefixes;
  readonly fileLocks = new FileLocks();
  readonly edits: EditHistory;
  private config: Config;
  private pendingSnapshot?: Promise<SettingsSnapshot>;
  private agentCliRunner?: Promise<SessionRunner>;
  private worktreesPromise?: Promise<Worktrees>;
  private readonly reportedLines = new Set<string>();

  /** Loads the project's config (from the cache, if unchanged) and library, and creates its services. */
  static async open(
    host: Host,
    directories: AppDirectories,
    env: Environment,
    clock: Clock = systemClock,
  ): Promise<App> {
    const config = loadCachedConfig(directories, () => readConfig(directories));
    return new App(host, directories, env, clock, await readSettings(directories, config));
  }

  private constructor(
    readonly host: Host,
    readonly directories: AppDirectories,
    readonly env: Environment,
    readonly clock: Clock,
    /** The settings that were registered with the host at start-up. */
    readonly initialSettings: ProjectSettings,
  ) {
    this.config = initialSettings.config;
    this.store = new JobStore(directories.data);
    this.edits = new EditHistory(this.store);
    this.manager = new BackgroundManager(this.store, clock, () => this.config.limits, env);
    this.manager.onOpen(() => recordProject(directories.data, directories.project));
    this.delivery = new ResultDelivery(host, this.store, this.manager, clock);
    this.unavailableModels = new UnavailableModels(clock);
    this.warmPrefixes = new WarmPrefixes(clock);
  }

  /**
   * Reloads the config, the library and the host's catalog, so that edits need no restart. Concurrent calls share one
   * load.
   */
  loadSnapshot(): Promise<SettingsSnapshot> {
    this.pendingSnapshot ??= this.readSnapshot().finally(() => {
      this.pendingSnapshot = undefined;
    });
    return this.pendingSnapshot;
  }

  /**
   * Builds the `Caller` (permissions, directory, environment, model) of a tool call. Throws for a child session that is
   * not a running task.
   */
  async resolveCaller(call: CallContext): Promise<Caller> {
    const [session, catalog] = await Promise.all([
      this.host.inspect(call.session),
      this.host.getCatalog(),
      this.store.importOldJobs(),
    ]);
    const task = this.manager.getLiveTask(call.session);
    if (session.parent !== undefined && !task) {
      throw new UserError("Only a main session or a running coordinator can use this. Do the work yourself.");
    }
    const agent = catalog.agents.find(({ name }) => name === call.agent);
    if (!agent) throw new UserError(`The host has no agent "${call.agent}", so its permissions are unknown.`);
    const parentCaller = task?.job.origin.caller;
    const attended = parentCaller?.attended ?? session.attended;
    const root = parentCaller?.root ?? call.session;
    const isViewOpen = (): boolean => isLeaseHeld(this.store.database, getViewLeaseName(root));
    return {
      ...call,
      ask:
        call.ask && attended
          ? withViewPreference(withPagination(call.ask, [...agent.rules, ...session.rules]), isViewOpen)
          : call.ask,
      root,
      task: task?.id,
      directory: task?.directory ?? this.directories.directory,
      env: parentCaller ? parentCaller.env : await this.host.getEnvironment?.(call.session),
      model: session.model ?? agent.model,
      agentRules: agent.rules,
      sessionRules: session.rules,
      attended,
      background: !task && session.background,
    };
  }

  /** Runs a tool or a command for `call`, and returns its result once the events that it may report are on disk. */
  async handleCall<T>(call: CallContext, handler: (caller: Caller) => Promise<T>): Promise<T> {
    const result = await handler(await this.resolveCaller(call));
    await this.store.sync();
    return result;
  }

  /** Returns the runner that holds sessions for `model`: the host, or the agent CLI runner. */
  async getRunner(model: ModelRef): Promise<SessionRunner> {
    if (!model.cli) return this.host;
    this.agentCliRunner ??= import("../hosts/acp/runner").then(({ createAcpRunner }) =>
      createAcpRunner({ env: this.env, warn: (text) => this.host.warn(text) }),
    );
    return this.agentCliRunner;
  }

  /** Returns the project's worktree manager, which is imported on first use. */
  getWorktrees(): Promise<Worktrees> {
    this.worktreesPromise ??= import("../changes/worktrees").then(
      ({ Worktrees }) => new Worktrees(this.directories, () => this.config.isolation ?? {}),
    );
    return this.worktreesPromise;
  }

  /** Shows `diagnostics` as a host warning, except those that were already reported. */
  reportDiagnostics(diagnostics: Diagnostic[]): void {
    const newLines = diagnostics.map(formatDiagnostic).filter((line) => !this.reportedLines.has(line));
    for (const line of newLines) this.reportedLines.add(line);
    if (newLines.length > 0) this.host.warn(truncateLines(newLines, 3, ': run "opun check".').join("\n"));
  }

  /** Marks `diagnostics` as reported, so that `reportDiagnostics` does not show them. */
  suppressDiagnostics(diagnostics: Diagnostic[]): void {
    for (const diagnostic of diagnostics) this.reportedLines.add(formatDiagnostic(diagnostic));
  }

  close(): void {
    this.delivery.close();
    this.manager.close();
    this.store.database.close();
  }

  private async readSnapshot(): Promise<SettingsSnapshot> {
    const [settings, catalog] = await Promise.all([
      readSettings(this.directories, readConfig(this.directories)),
      this.host.getCatalog(),
    ]);
    this.config = settings.config;
    const agentDefinitions = [
      ...getBuiltInAgents(),
      ...settings.config.custom_agents,
      ...settings.library.entries,
      ...catalog.agents,
    ];
    this.reportDiagnostics([
      ...settings.diagnostics,
      ...findUnknownAgentWarnings(
        settings.layers,
        agentDefinitions.map(({ name }) => name),
      ),
    ]);
    const agentRegistry = mergeHostAgents(
      settings.agentRegistry,
      catalog,
      settings.config,
      this.initialSettings.agentRegistry,
    );
    return { ...settings, catalog, agentRegistry };
  }
}

async function readConfig(directories: AppDirectories): Promise<LoadedConfig> {
  if (findConfigFiles(directories).length === 0) return { config: createDefaultConfig(), diagnostics: [], layers: [] };
  return (await import("../config/load")).loadConfig(directories);
}

async function readSettings(
  directories: AppDirectories,
  configPromise: Promise<LoadedConfig>,
): Promise<ProjectSettings> {
  const { config, diagnostics, layers } = await configPromise;
  const library = await loadLibrary(directories);
  const errors = library.diagnostics.filter(isError);
  return {
    config,
    layers,
    library,
    agentRegistry: buildAgentRegistry(config, getLibrarySubagents(library)),
    diagnostics: [...diagnostics, ...errors],
  };
}
