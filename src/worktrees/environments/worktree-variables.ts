// The environment variables that make a command in a worktree use that worktree's files and modify nothing outside it.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { Environment } from "../../base/environment";
import { removeTree, writeFileAtomically } from "../filesystem/files";
import { getMetadataPaths } from "../filesystem/worktree-metadata";
import { getVirtualenvVariables } from "./python-environment";
import { getPythonStartupVariables } from "./python-startup";

/** On macOS, uv and Bun use copy-on-write clones by default. */
const HAS_NATIVE_CLONING = process.platform === "darwin";

/**
 * Returns the variables that stop package managers from hard-linking packages to a store that the checkout's packages
 * share, where an edit to one link would change all. Keyed by each manager's marker file, since npm warns about unknown
 * settings.
 */
function getCopyModeVariables(root: string): Record<string, Record<string, string>> {
  // Bun has no variable that forces copying, so it gets a cache directory that is private to the task.
  const bunVariables: Record<string, string> = HAS_NATIVE_CLONING
    ? {}
    : { BUN_INSTALL_CACHE_DIR: getBunCacheDirectory(root) };
  return {
    "pnpm-lock.yaml": {
      npm_config_package_import_method: "clone-or-copy",
      pnpm_config_package_import_method: "clone-or-copy",
    },
    ".yarnrc.yml": { YARN_NM_MODE: "classic" },
    "bun.lock": bunVariables,
    "bun.lockb": bunVariables,
  };
}

/**
 * Records which package managers the project uses at any depth, according to its git `indexListing`, and clears the Bun
 * cache of the worktree `root`.
 */
export function preparePackageManagers(root: string, indexListing: string): void {
  const activeManagers = Object.keys(getCopyModeVariables(root)).filter((file) => indexListing.includes(`/${file}\0`));
  writeFileAtomically(getManagerListPath(root), activeManagers.join("\n"));
  // The previous task may have edited the packages that it installed.
  removeTree(getBunCacheDirectory(root));
}

/**
 * Returns the variables to add to `env` so that package managers and Python stay inside the worktree `root`.
 * `directory` is the task's working directory, at or below `root`.
 */
export function getWorktreeVariables(root: string, env: Environment, directory = root): Record<string, string> {
  const recordedMarkerFiles = existsSync(getManagerListPath(root))
    ? readFileSync(getManagerListPath(root), "utf8").split("\n")
    : [];
  const activeManagers = Object.entries(getCopyModeVariables(root)).filter(
    ([file]) =>
      recordedMarkerFiles.includes(file) || [root, directory].some((directory) => existsSync(join(directory, file))),
  );
  const virtualenvVariables = getVirtualenvVariables(root, env);
  return {
    ...(!HAS_NATIVE_CLONING && { UV_LINK_MODE: "copy" }),
    CONDA_ALWAYS_COPY: "true",
    MAMBA_ALWAYS_COPY: "true",
    ...Object.fromEntries(activeManagers.flatMap(([, variables]) => Object.entries(variables))),
    ...virtualenvVariables,
    ...getPythonStartupVariables(root, { ...env, ...virtualenvVariables }),
  };
}

function getManagerListPath(root: string): string {
  return join(getMetadataPaths(root).directory, "package-managers");
}

function getBunCacheDirectory(root: string): string {
  return join(getMetadataPaths(root).directory, "bun");
}
