// `opun setup --remove`
import { existsSync } from "node:fs";
import { dirname } from "node:path";
import { formatCount } from "../../base/text";
import { UserError } from "../../base/user-error";
import { findConfigFiles } from "../../config/defaults";
import type { AppDirectories } from "../../config/directories";
import { readHostConfigs } from "../../config/host-config";
import { findOwnPluginEntries } from "../../config/plugin-list";
import { readUserHostConfigs, unregisterPlugin } from "../../config/plugin-registration";
import { listProjectData, type ProjectData, removeProjectData } from "../../operations/remove-data";
import { promptConfirm } from "../terminal/prompts";
import { isInteractive, printStdout } from "../terminal/terminal";

/**
 * Implements `opun setup --remove`: unregisters the plugin and deletes every project's job data. A project with
 * unmerged changes is deleted only with `force`, and one with a running job never.
 */
export async function removeSetup(
  directories: AppDirectories,
  { yes, force }: { yes?: boolean; force?: boolean },
): Promise<void> {
  const configs = [...readUserHostConfigs(directories, "opencode"), ...readUserHostConfigs(directories, "tui")];
  const registeredConfigs = configs.filter((config) => findOwnPluginEntries(config).length > 0);
  const projects = await listProjectData(directories);
  const keptProjects = projects.filter(
    ({ runningIds, unmergedChanges }) => runningIds.length > 0 || (unmergedChanges.length > 0 && !force),
  );
  const removableProjects = projects.filter((project) => !keptProjects.includes(project));
  const runCount = removableProjects.reduce((sum, project) => sum + project.jobCount, 0);
  const runCountLabel = formatCount(runCount, "run");
  for (const project of projects) printUnfinishedWork(project);

  const unmergedSuffix = removableProjects.some(({ unmergedChanges }) => unmergedChanges.length > 0)
    ? ", and the unmerged work above"
    : "";
  const message = `Unregister the plugin, and delete the records of ${runCountLabel}${unmergedSuffix}?`;
  const nonInteractiveError = `To unregister the plugin and delete the records of ${runCountLabel}, add --yes.`;
  const needsConfirmation = !yes && (isInteractive() || (runCount > 0 && !force));
  if (needsConfirmation && !(await promptConfirm({ message, nonInteractiveError })))
    throw new UserError("Nothing was removed.");
  for (const config of registeredConfigs) {
    unregisterPlugin(config);
    printStdout(`Unregistered the plugin: ${config.file}`);
  }
  if (registeredConfigs.length === 0) printStdout("The plugin was not registered in your own config.");
  await removeProjectData(directories, removableProjects);
  if (removableProjects.length > 0)
    printStdout(`Deleted the records of ${runCountLabel}${unmergedSuffix}: ${dirname(directories.data)}`);
  printRemainingFiles(directories, keptProjects);
}

function printUnfinishedWork({ projectDirectory, dataDirectory, runningIds, unmergedChanges }: ProjectData): void {
  if (unmergedChanges.length > 0)
    printStdout([`Unmerged work of ${projectDirectory ?? dataDirectory}:`, ...unmergedChanges].join("\n  "));
  if (runningIds.length > 0)
    printStdout(`Still running in ${projectDirectory ?? dataDirectory}: ${runningIds.join(", ")}`);
}

function printRemainingFiles(directories: AppDirectories, keptProjects: ProjectData[]): void {
  for (const { dataDirectory, runningIds } of keptProjects) {
    const fix =
      runningIds.length > 0 ? "Run this again when its runs have ended." : "To delete that work too, add --force.";
    printStdout(`Kept ${dataDirectory}. ${fix}`);
  }
  const userPaths = [directories.userLibrary, ...findConfigFiles(directories)].filter((path) => existsSync(path));
  if (userPaths.length > 0) printStdout(`Kept your own library and settings: ${userPaths.join(", ")}`);
  for (const { file } of readHostConfigs(directories, process.env).filter(
    (config) => findOwnPluginEntries(config).length > 0,
  ))
    printStdout(`${file} lists the plugin too. Setup did not put it there, so remove it by hand.`);
  printStdout("Restart OpenCode. To delete the program itself: npm uninstall --global opencode-opun");
}
