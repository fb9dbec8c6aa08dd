// Handles a virtual environment outside the checkout, where Poetry, Pipenv and virtualenvwrapper keep them. A worktree
// gets a private copy, as it does of one inside the checkout, and its commands are pointed at that copy.

import { existsSync, rmSync } from "node:fs";
import { dirname, isAbsolute, join } from "node:path";
import * as z from "zod";
import type { Environment } from "../../base/environment";
import { isAtOrInside } from "../../base/paths";
import { findOnPath } from "../../base/process/executables";
import { runProgram } from "../../base/process/spawn";
import { resolveSymlinks } from "../../base/symlinks";
import type { AppDirectories } from "../../config/directories";
import { PYTHON_MANIFEST_PATTERN, VIRTUALENV_MARKER_FILE } from "../filesystem/directory-kinds";
import { listDirectoryNames, readJsonFile, writeFileAtomically } from "../filesystem/files";
import { getMetadataPaths } from "../filesystem/worktree-metadata";
import { PathReplacer } from "../rewriting/path-replacer";

/** These managers derive the environment from the project's path, so in a worktree they would create an empty one. */
const MANAGERS = [
  { file: "poetry.lock", program: "poetry", args: ["env", "info", "--path"] },
  { file: "Pipfile", program: "pipenv", args: ["--venv"] },
];
const MANAGER_TIMEOUT_MS = 30_000;
/** A manager takes about a second to respond, and a run opens many worktrees. */
const MANAGER_CACHE_TTL_MS = 60_000;
const MANIFEST_NAME_PATTERN = new RegExp(`^${PYTHON_MANIFEST_PATTERN}$`);

const environmentSchema = z.object({
  /** The environment's current path. */
  path: z.string(),
  /** The paths by which variables and scripts may refer to it: the user's, and those of copies made from it. */
  names: z.array(z.string()),
  /** The environment was found through its manager, so no environment variable refers to it yet. */
  isManaged: z.boolean(),
});
export type PythonEnvironment = z.infer<typeof environmentSchema>;

export class PythonEnvironmentFinder {
  private cachedManagerResult?: { timestamp: number; path: Promise<string | undefined> };

  constructor(private readonly directories: Pick<AppDirectories, "project" | "directory">) {}

  /** Returns the external environment that a command with `env` would use in `source` (the checkout or a worktree). */
  async find(source: string, env: Environment): Promise<PythonEnvironment | undefined> {
    const { project, directory } = this.directories;
    if (source !== project) return readPythonEnvironment(source);
    const pythonProjectDirectory = [directory, project].find((candidate) =>
      listDirectoryNames(candidate).some((name) => MANIFEST_NAME_PATTERN.test(name)),
    );
    if (!pythonProjectDirectory) return undefined;
    const python = findOnPath("python3", env) ?? findOnPath("python", env);
    const activeEnvironment = [env.UV_PROJECT_ENVIRONMENT, env.VIRTUAL_ENV, python && dirname(dirname(python))].find(
      isVirtualEnvironment,
    );
    const name = activeEnvironment ?? (await this.queryManager(pythonProjectDirectory, env));
    if (!name || isAtOrInside(project, name)) return undefined;
    const path = resolveSymlinks(name);
    return isAtOrInside(project, path) ? undefined : { path, names: [name, path], isManaged: !activeEnvironment };
  }

  private queryManager(cwd: string, env: Environment): Promise<string | undefined> {
    const manager = MANAGERS.find(({ file }) => existsSync(join(cwd, file)));
    const program = manager && findOnPath(manager.program, env);
    if (!program) return Promise.resolve(undefined);
    if (!this.cachedManagerResult || Date.now() - this.cachedManagerResult.timestamp > MANAGER_CACHE_TTL_MS) {
      const path = runProgram(program, manager.args, { cwd, env, timeoutMs: MANAGER_TIMEOUT_MS }).then(
        ({ stdout }) => stdout.toString().split(/\r?\n/).find(isVirtualEnvironment),
        // The manager cannot run in the checkout either.
        () => undefined,
      );
      this.cachedManagerResult = { timestamp: Date.now(), path };
    }
    return this.cachedManagerResult.path;
  }
}

function isVirtualEnvironment(path: string | undefined): boolean {
  return path !== undefined && isAbsolute(path) && existsSync(join(path, VIRTUALENV_MARKER_FILE));
}

/**
 * Records that the worktree `root` has its copy of the environment `original` at `copyPath`. Deletes the record if
 * either is undefined.
 */
export function savePythonEnvironment(root: string, original?: PythonEnvironment, copyPath?: string): void {
  const file = getMetadataPaths(root).pythonEnvironmentFile;
  if (!original || !copyPath) rmSync(file, { force: true });
  else writeFileAtomically(file, JSON.stringify({ ...original, path: copyPath, names: [...original.names, copyPath] }));
}

/** Returns the copy of an external Python environment that the worktree `root` has, if any. */
export function readPythonEnvironment(root: string): PythonEnvironment | undefined {
  return readJsonFile(getMetadataPaths(root).pythonEnvironmentFile, environmentSchema);
}

/** Returns the overrides of `env` that make a command in the worktree `root` use its copy of the Python environment. */
export function getVirtualenvVariables(root: string, env: Environment): Record<string, string> {
  const environment = readPythonEnvironment(root);
  if (!environment) return {};
  return {
    ...(environment.isManaged && !env.VIRTUAL_ENV && { VIRTUAL_ENV: environment.path }),
    ...new PathReplacer(environment.names, environment.path).replaceInVariables(env, true),
  };
}
