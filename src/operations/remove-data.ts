// Deletes the plugin's data for every project: journals, outputs, worktrees and caches.
import { existsSync, readdirSync, readFileSync, rmdirSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import type { App } from "../app/app";
import { ignoreErrorCode } from "../base/system-error";
import { truncateLines } from "../base/text";
import { getErrorMessage } from "../base/user-error";
import { Worktrees } from "../changes/worktrees";
import { PROJECT_ID_FILE, PROJECT_RECORD_FILE, parseProjectRecord } from "../config/data-directory";
import { type AppDirectories, resolveAppDirectories } from "../config/directories";
import { getWorktreesDirectory } from "../config/worktrees-directory";
import type { Task } from "../engine/task";
import { ProjectDatabase } from "../store/database";
import { JobStore } from "../store/job-store";
import { deleteWorktreeState, releaseUnusedWorktrees } from "../tasks/unused-worktrees";
import { removeTree } from "../worktrees/filesystem/files";

export interface ProjectData {
  dataDirectory: string;
  /** Absent if the project that owns the data cannot be determined. */
  projectDirectory?: string;
  jobCount: number;
  /** The ids of the running jobs. */
  runningIds: string[];
  /** One line for each set of changes that exists only in this data. */
  unmergedChanges: string[];
}

const DATA_DIRECTORY_PATTERN = /-[0-9a-f]{12}(-\d+)?$/;

/** Lists the stored data of every project on this machine, with its job count, running jobs and unmerged changes. */
export async function listProjectData(directories: AppDirectories): Promise<ProjectData[]> {
  const projects: ProjectData[] = [];
  for (const dataDirectory of listSiblingProjectDirectories(directories.data)) {
    const store = await JobStore.inspect(dataDirectory);
    const ids = store.listJobIds();
    const project = dataDirectory === directories.data ? directories.project : findProjectPath(dataDirectory, store);
    const unmergedChanges = await describeUnmergedChanges({ ...directories, data: dataDirectory }, store, project);
    projects.push({
      dataDirectory,
      projectDirectory: project,
      jobCount: ids.length,
      runningIds: ids.filter((id) => store.isOwned(id)),
      unmergedChanges,
    });
  }
  return projects;
}

/**
 * Deletes the data directories and worktrees of `projects`, and the caches of all projects. Git branches belong to the
 * user and are kept.
 */
export async function removeProjectData(directories: AppDirectories, projects: ProjectData[]): Promise<void> {
  for (const { dataDirectory, projectDirectory } of projects) {
    if (projectDirectory)
      await cleanUpRepository({
        ...directories,
        data: dataDirectory,
        project: projectDirectory,
        directory: projectDirectory,
      });
    removeTree(getWorktreesDirectory({ ...directories, data: dataDirectory }));
    ProjectDatabase.get(dataDirectory).close();
    removeTree(dataDirectory);
  }
  for (const cache of listSiblingProjectDirectories(directories.cache)) removeTree(cache);
  for (const root of [getWorktreesDirectory(directories), directories.data, directories.cache].map((directory) =>
    dirname(directory),
  )) {
    if (existsSync(root) && readdirSync(root).length === 0) rmdirSync(root);
  }
}

/**
 * Removes the marker file from the user's repository, and the refs and worktrees that the first release stored there.
 */
async function cleanUpRepository(directories: AppDirectories): Promise<void> {
  const context = createWorktreeContext(directories, await JobStore.inspect(directories.data));
  const keys = listStoredTasks(context.store).flatMap(({ worktree }) => worktree?.key ?? []);
  if (existsSync(join(directories.data, "worktrees"))) await deleteWorktreeState(context, [...new Set(keys)]);
  // In a linked worktree, `.git` is a file.
  ignoreErrorCode("ENOTDIR", () => rmSync(join(directories.project, PROJECT_ID_FILE), { force: true }));
}

function createWorktreeContext(
  directories: AppDirectories,
  store: JobStore,
): Pick<App, "directories" | "store" | "getWorktrees"> {
  return { directories, store, getWorktrees: async () => new Worktrees(directories) };
}

function listStoredTasks(store: JobStore): Task[] {
  return store.listJobIds().flatMap((id) => [...(store.read(id)?.tasks.values() ?? [])]);
}

function listSiblingProjectDirectories(directory: string): string[] {
  const names = ignoreErrorCode("ENOENT", () => readdirSync(dirname(directory))) ?? [];
  return names.filter((name) => DATA_DIRECTORY_PATTERN.test(name)).map((name) => join(dirname(directory), name));
}

/**
 * Returns the path of the project that owns `dataDirectory`. The first release wrote no project record, but each of its
 * journals records the working directory.
 */
function findProjectPath(dataDirectory: string, store: JobStore): string | undefined {
  const record = parseProjectRecord(
    ignoreErrorCode("ENOENT", () => readFileSync(join(dataDirectory, PROJECT_RECORD_FILE), "utf8")),
  );
  if (record) return record.path;
  for (const id of store.listJobIds()) {
    const directory = store.read(id)?.directory;
    const directories = directory === undefined ? undefined : resolveAppDirectories(directory, process.env);
    if (directories?.data === dataDirectory) return directories.project;
  }
  return undefined;
}

/**
 * Returns one line per unmerged change. A worktree that cannot be inspected counts as unmerged. Held changes need no
 * worktree, so the journals are also read.
 */
async function describeUnmergedChanges(
  baseDirectories: AppDirectories,
  store: JobStore,
  project: string | undefined,
): Promise<string[]> {
  if (!existsSync(join(baseDirectories.data, "worktrees"))) return [];
  const tasksByEndTime = listStoredTasks(store).toSorted(
    (first, second) => (first.endedAt ?? Infinity) - (second.endedAt ?? Infinity),
  );
  const lastTaskByKey = new Map(tasksByEndTime.flatMap((task) => (task.worktree ? [[task.worktree.key, task]] : [])));
  const hasRepository = project !== undefined && existsSync(join(project, ".git"));
  const unmergedStates = hasRepository ? ["held"] : ["held", "kept", "open"];
  const lines = new Map<string, string>();
  for (const [key, { id, worktree }] of lastTaskByKey) {
    if (worktree && unmergedStates.includes(worktree.state))
      lines.set(key, `${id}: ${truncateLines(worktree.files, 5).join(", ")}`);
  }
  if (!hasRepository) return [...lines.values()];
  const directories = { ...baseDirectories, project, directory: project };
  try {
    const context = createWorktreeContext(directories, store);
    const keptWorktrees = await releaseUnusedWorktrees(context);
    const changeStore = (await context.getWorktrees()).store;
    for (const [key, { id }] of lastTaskByKey) {
      const { status, files = [] } = changeStore.getPending(key) ?? {};
      if (files.length > 0 && status !== "passed-over") lines.set(key, `${id}: ${truncateLines(files, 5).join(", ")}`);
    }
    for (const { key, directory } of keptWorktrees)
      lines.set(key, `${lastTaskByKey.get(key)?.id ?? key} in ${directory}`);
    return [...lines.values()];
  } catch (error) {
    return [
      ...lines.values(),
      `${getWorktreesDirectory(directories)} (it cannot be examined: ${getErrorMessage(error)})`,
    ];
  }
}
