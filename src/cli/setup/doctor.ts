// `opun doctor`

import { formatCount, toSingleLine } from "../../base/text";
import { getErrorMessage } from "../../base/user-error";
import type { KeptWorktree } from "../../changes/maintenance";
import { Worktrees } from "../../changes/worktrees";
import type { AppDirectories } from "../../config/directories";
import { getOwnPackage, type HostConfig, readHostConfigs } from "../../config/host-config";
import { loadConfig } from "../../config/load";
import {
  findConfigListingPlugin,
  findOwnPluginEntries,
  getPluginConflictWarnings,
  isOlderPluginVersion,
  isStalePluginEntry,
  type PluginEntry,
} from "../../config/plugin-list";
import { readUserHostConfigs } from "../../config/plugin-registration";
import { type EffectiveSetting, listEffectiveSettings } from "../../config/setting-origins";
import { isError } from "../../formats/diagnostic";
import { CLI_NAMES, describeMissingCli } from "../../hosts/acp/clis";
import { findOpenCode, getOpenCodeVersion, OPENCODE_NOT_INSTALLED_MESSAGE } from "../../hosts/opencode-server";
import { loadLibrary } from "../../library/load";
import { findMisplacedFiles } from "../../library/misplaced-files";
import { getOverrideWarnings } from "../../library/override-warnings";
import { type DiskUsage, formatDiskUsage, measureProjectDiskUsage } from "../../operations/disk-usage";
import type { HostInfo } from "../../operations/launch/request";
import { findProblems } from "../../operations/problems";
import { releaseUnusedWorktrees } from "../../tasks/unused-worktrees";
import { withLauncher } from "../terminal/foreground";
import {
  EXIT_CODES,
  formatTable,
  getCurrentDirectories,
  type JsonOption,
  printJson,
  printStdout,
} from "../terminal/terminal";
import { getSandboxAdvice } from "./sandbox-advice";

interface DoctorReport {
  version: string;
  openCode: { program?: string; version?: string; attached?: string; registeredIn?: string };
  folders: Pick<AppDirectories, "project" | "userLibrary" | "data">;
  clis: { name: string; missing?: string }[];
  agents: HostInfo["agents"];
  settings: EffectiveSetting[];
  worktrees: KeptWorktree[];
  disk: DiskUsage;
  /** Observations that may be intentional and need no fix. */
  notes: string[];
  /** The problems found, each with its fix. Empty if there are none. */
  fixes: string[];
}

/**
 * Implements `opun doctor`: prints the installation, agent models, settings and problems. Sets a failing exit code if
 * anything needs fixing.
 */
export async function runDoctorCommand({ attach, json }: JsonOption & { attach?: string }): Promise<void> {
  const report = await collectDoctorReport(getCurrentDirectories(), attach);
  if (report.fixes.length > 0) process.exitCode = EXIT_CODES.failed;
  if (json) printJson(report);
  else printStdout(formatDoctorReport(report));
}

/** A probe that throws adds its error to `fixes`, and the remaining probes still run. */
async function collectDoctorReport(directories: AppDirectories, attachUrl: string | undefined): Promise<DoctorReport> {
  const { env } = process;
  const fixes = new Set<string>();
  const runProbe = async <T>(probe: () => T | Promise<T>): Promise<T | undefined> => {
    try {
      return await probe();
    } catch (error) {
      fixes.add(getErrorMessage(error));
      return undefined;
    }
  };
  const program = await runProbe(() => findOpenCode(directories, env));
  if (!program && !attachUrl && fixes.size === 0)
    fixes.add(`${OPENCODE_NOT_INSTALLED_MESSAGE} Without it, only shell steps and agent CLIs run.`);
  const configs = await runProbe(() => readHostConfigs(directories, env));
  const [version, hostInfo, problems, worktrees = []] = await Promise.all([
    runProbe(() => (program ? getOpenCodeVersion(program, env) : undefined)),
    runProbe(() =>
      program || attachUrl ? withLauncher(directories, attachUrl, (launcher) => launcher.getHostInfo()) : undefined,
    ),
    runProbe(() => findProblems(directories, env)),
    runProbe(() => releaseUnusedWorktrees({ directories, getWorktrees: async () => new Worktrees(directories) })),
  ]);
  const registeredIn = configs && findConfigListingPlugin(configs, directories, version?.startsWith("1."))?.file;
  if (configs && program && !registeredIn)
    fixes.add(
      "The plugin is not registered in OpenCode's config, so OpenCode does not load it by itself. Run: opun setup",
    );
  const staleCopyFixes = await runProbe(() => findStalePluginEntries(directories, configs ?? []));
  for (const fix of [...(staleCopyFixes ?? []), ...getPluginConflictWarnings(configs ?? [])]) fixes.add(fix);
  for (const { file, cause, fix } of findMisplacedFiles(directories)) fixes.add(`${file}: ${cause} ${fix}`);
  const agents = hostInfo?.agents ?? [];
  for (const problem of new Set(agents.flatMap((agent) => agent.problem ?? []))) {
    const names = agents.filter((agent) => agent.problem === problem).map(({ name }) => name);
    fixes.add(`${names.join(", ")}: ${problem}`);
  }
  const errorCount = problems?.diagnostics.filter(isError).length ?? 0;
  if (errorCount > 0)
    fixes.add(`Your config and library files have ${formatCount(errorCount, "error")}. Run: opun check`);
  const { config, layers } = loadConfig(directories);
  const sandboxAdvice = getSandboxAdvice(config);
  const overrideNotes = getOverrideWarnings(await loadLibrary(directories)).map(({ cause }) => cause);
  return {
    version: getOwnPackage().version,
    openCode: { program, version, attached: attachUrl, registeredIn },
    folders: { project: directories.project, userLibrary: directories.userLibrary, data: directories.data },
    clis: CLI_NAMES.map((name) => ({ name, missing: describeMissingCli(name, env) })),
    agents,
    settings: listEffectiveSettings(layers),
    worktrees,
    disk: measureProjectDiskUsage(directories),
    notes: sandboxAdvice ? [sandboxAdvice, ...overrideNotes] : overrideNotes,
    fixes: [...fixes],
  };
}

/**
 * Returns a fix for each config entry that registers a stale copy of the plugin. A project may register its own copy on
 * purpose, so a project entry counts only if the copy is missing or older.
 */
function findStalePluginEntries(directories: AppDirectories, configs: HostConfig[]): string[] {
  const currentPackage = getOwnPackage();
  const userConfigs = [...readUserHostConfigs(directories, "opencode"), ...readUserHostConfigs(directories, "tui")];
  const projectConfigs = configs.filter(({ file }) => !userConfigs.some((config) => config.file === file));
  const describeCopy = ({ file, spec, version, isMissing }: PluginEntry): string =>
    `${file} lists ${spec}, which is ${isMissing ? "gone" : `another copy${version ? ` (${version})` : ""}`}. This is ${currentPackage.version}, in ${currentPackage.directory}.`;
  return [
    ...userConfigs
      .flatMap(findOwnPluginEntries)
      .filter(isStalePluginEntry)
      .map((entry) => `${describeCopy(entry)} Run: opun setup`),
    ...projectConfigs
      .flatMap(findOwnPluginEntries)
      .filter((entry) => entry.isMissing || isOlderPluginVersion(entry))
      .map((entry) => `${describeCopy(entry)} Update or remove that entry.`),
  ];
}

function formatDoctorReport({
  version,
  openCode,
  folders: directories,
  clis,
  agents,
  settings,
  worktrees,
  disk,
  notes,
  fixes,
}: DoctorReport): string {
  const formatSection = (title: string, lines: string[]): string[] =>
    lines.length > 0 ? [[title, ...lines].join("\n")] : [];
  // Add an empty last column: paths must not be truncated, and `formatTable` truncates only the last column to the
  // terminal's width.
  const formatRows = (cells: string[][]): string[] =>
    cells.length > 0
      ? [
          formatTable(
            cells.map((row) => [...row, ""]),
            "  ",
          ),
        ]
      : [];
  const formatSettingOrigin = ({ at: position }: EffectiveSetting): string =>
    position ? `${position.file}:${position.line}` : "default";
  const hostRows = [
    [
      "OpenCode",
      openCode.attached ?? (openCode.program ? `${openCode.version ?? "?"} (${openCode.program})` : "not installed"),
    ],
    ["plugin", openCode.registeredIn ? `registered in ${openCode.registeredIn}` : "not registered"],
    ...clis.map(({ name, missing }) => [`${name} CLI`, missing ? "not installed (optional)" : "ready"]),
    ["project", directories.project],
    ["library", directories.userLibrary],
    ["journals", directories.data],
    ["disk use", formatDiskUsage(disk)],
  ];
  return [
    ...formatSection(`opun ${version}`, formatRows(hostRows)),
    ...formatSection(
      "Agents",
      formatRows(agents.map(({ name, source, models }) => [name, source, models.join(", else ") || "no model"])),
    ),
    ...formatSection(
      "Settings",
      formatRows(
        settings.map((setting) => [
          setting.key,
          toSingleLine(JSON.stringify(setting.value), 40),
          formatSettingOrigin(setting),
        ]),
      ),
    ),
    ...formatSection(
      "Worktrees kept for their unmerged work",
      formatRows(worktrees.map(({ key, directory, problem }) => [key, directory, problem ?? ""])),
    ),
    ...formatSection(
      "Notes",
      notes.map((note) => `  - ${note}`),
    ),
    fixes.length > 0
      ? ["To fix", ...fixes.map((fix) => `  - ${fix.replaceAll("\n", "\n    ")}`)].join("\n")
      : "Nothing needs fixing.",
  ].join("\n\n");
}
