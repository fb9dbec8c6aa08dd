// A Python installation that a worktree has no copy of, such as conda's or the system's, may have the checkout
// installed in it, and is pip's install target. A `sitecustomize` module redirects both imports and installs to the
// worktree.
import { cpSync, existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import type { Environment } from "../../base/environment";
import { PYTHON_MANIFEST_PATTERN } from "../filesystem/directory-kinds";
import { removeTree, writeFileAtomically } from "../filesystem/files";
import { getMetadataPaths } from "../filesystem/worktree-metadata";
import siteCustomize from "./sitecustomize.py" with { type: "text" };

const LISTED_MANIFEST_PATTERN = new RegExp(`[\t/]${PYTHON_MANIFEST_PATTERN}\0`);
const SCRIPTS_DIRECTORY = process.platform === "win32" ? "Scripts" : "bin";

interface PythonStartupOptions {
  /** The checkout, or the worktree that this worktree is a copy of. */
  source: string;
  /** Every path that refers to the checkout or to `source`. */
  sources: string[];
  /** The listing of the source's git index. */
  indexListing: string;
  /** The path of the worktree's copy of a virtual environment. */
  environment?: string;
}

/**
 * Writes the `sitecustomize.py` that redirects Python's imports and pip's installs to the worktree `root`, if the
 * project tracks a Python manifest. Also copies the packages that pip installed for `source`.
 */
export function preparePythonStartup(
  root: string,
  { source, sources, indexListing, environment }: PythonStartupOptions,
): void {
  removeTree(getStartupDirectory(root));
  if (!LISTED_MANIFEST_PATTERN.test(indexListing)) return;
  const values = {
    SOURCES: sources,
    WORKTREE: root,
    PRIVATE: environment ? [root, environment] : [root],
    INSTALLED: getPipInstallDirectory(root),
  };
  const lines = Object.entries(values).map(([name, value]) => `${name} = ${JSON.stringify(value)}\n`);
  writeFileAtomically(join(getStartupDirectory(root), "sitecustomize.py"), `${lines.join("")}\n${siteCustomize}`);
  if (hasPipInstalledPackages(source))
    cpSync(getPipInstallDirectory(source), getPipInstallDirectory(root), { recursive: true });
}

/** Returns whether pip has installed packages into the private install directory of the worktree `root`. */
export function hasPipInstalledPackages(root: string): boolean {
  return existsSync(getPipInstallDirectory(root));
}

/**
 * Returns the `PYTHONPATH` and `PATH` overrides that activate the `sitecustomize.py` and the pip-installed scripts of
 * the worktree `root`. Empty if it is not a Python project.
 */
export function getPythonStartupVariables(root: string, env: Environment): Record<string, string> {
  if (!existsSync(getStartupDirectory(root))) return {};
  const prependPath = (name: string, path: string): [string, string] => {
    // Variable names such as PATH are case-insensitive on Windows.
    const key = Object.keys(env).find((variable) => variable.toUpperCase() === name) ?? name;
    return [key, [path, env[key]].filter(Boolean).join(delimiter)];
  };
  const hasPathVariable = Object.keys(env).some((name) => name.toUpperCase() === "PATH");
  return Object.fromEntries([
    prependPath("PYTHONPATH", getStartupDirectory(root)),
    ...(hasPathVariable ? [prependPath("PATH", join(getPipInstallDirectory(root), SCRIPTS_DIRECTORY))] : []),
  ]);
}

function getStartupDirectory(root: string): string {
  return join(getMetadataPaths(root).directory, "python");
}

/** Returns where pip installs packages in the worktree `root` if it runs with a Python that has no private copy. */
export function getPipInstallDirectory(root: string): string {
  return join(getStartupDirectory(root), "installed");
}
