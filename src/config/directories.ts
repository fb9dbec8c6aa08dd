import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import type { Environment } from "../base/environment";
import { findDataDirectory, getProjectDirectoryName } from "./data-directory";

export interface AppDirectories {
  /** The user's working directory. Relative paths are resolved against it. */
  directory: string;
  /** The enclosing git checkout, else the nearest directory with `.opencode`, else `directory`. */
  project: string;
  home: string;
  /** OpenCode's global config directory. */
  globalConfig: string;
  /** `OPENCODE_CONFIG_DIR`, which overrides the global and the project config. */
  profileConfig?: string;
  /**
   * Each `.opencode` directory from the project root down to `directory`, whether or not it exists. Later ones override
   * earlier ones.
   */
  projectConfigs: string[];
  /** `~/.opun` */
  userLibrary: string;
  /** `OPUN_CONFIG_FILE`, which replaces the user library's `config.yaml`. */
  libraryConfig?: string;
  /** Holds this project's journals and worktrees. */
  data: string;
  /** Its contents may be deleted at any time. */
  cache: string;
}

/**
 * Returns the project, config, data and cache directories for `startDirectory`. Follows the XDG rules on every OS,
 * including Windows, as OpenCode does.
 */
export function resolveAppDirectories(startDirectory: string, env: Environment): AppDirectories {
  // Some Windows terminals report the drive letter in lower case, which must not count as a different project.
  const directory = resolve(startDirectory).replace(/^[a-z]:/, (drive) => drive.toUpperCase());
  const home = (process.platform === "win32" ? env.USERPROFILE : env.HOME) || homedir();
  const ancestors = listAncestors(directory);
  const project =
    ancestors.find((directory) => existsSync(join(directory, ".git"))) ??
    ancestors.find((directory) => directory !== home && existsSync(join(directory, ".opencode"))) ??
    directory;
  return {
    directory,
    project,
    home,
    globalConfig: join(env.XDG_CONFIG_HOME || join(home, ".config"), "opencode"),
    ...(env.OPENCODE_CONFIG_DIR && { profileConfig: resolve(directory, env.OPENCODE_CONFIG_DIR) }),
    projectConfigs: ancestors
      .slice(0, ancestors.indexOf(project) + 1)
      .reverse()
      .map((directory) => join(directory, ".opencode")),
    userLibrary: join(home, ".opun"),
    ...(env.OPUN_CONFIG_FILE && { libraryConfig: resolve(env.OPUN_CONFIG_FILE) }),
    data: findDataDirectory(join(env.XDG_DATA_HOME || join(home, ".local", "share"), "opun"), project),
    cache: join(env.XDG_CACHE_HOME || join(home, ".cache"), "opun", getProjectDirectoryName(project)),
  };
}

function listAncestors(directory: string): string[] {
  return dirname(directory) === directory ? [directory] : [directory, ...listAncestors(dirname(directory))];
}
