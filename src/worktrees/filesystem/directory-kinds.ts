// Classifies directories by name or by a marker file. Classification by name applies only to git-ignored paths.
import { existsSync } from "node:fs";
import { getBaseName, resolveBytePath } from "./byte-paths";

const DEPENDENCY_DIRECTORY_PATTERN =
  /^(node_modules|bower_components|vendor|deps|Pods|site-packages|\.?venv|\.(yarn|bundle|tox|nox|pixi|terraform))$/;
const CACHE_DIRECTORY_PATTERN =
  /^(__pycache__|\.(cache|turbo|vite|vite-temp|vitest|nyc_output|hypothesis|(es|style)lintcache|\w+[_-]cache))$/;
const BUILD_OUTPUT_PATTERN =
  /^(target|_?build|dist|obj|cmake-build-.*|\.(build|gradle|next|nuxt|svelte-kit|dart_tool))$/;

/** Every Python virtual environment contains this file, whatever its directory name. */
export const VIRTUALENV_MARKER_FILE = "pyvenv.cfg";

/** Regular expression source for the file names that mark a directory as a Python project. */
export const PYTHON_MANIFEST_PATTERN = String.raw`(?:pyproject\.toml|setup\.(?:py|cfg)|requirements[\w.-]*\.txt|Pipfile|environment\.ya?ml)`;

const MANIFEST_FILE_PATTERN = new RegExp(
  String.raw`^(${PYTHON_MANIFEST_PATTERN}|(package|composer|bower)\.json|Gemfile|Podfile|go\.(mod|sum)|mix\.exs|.*[.-](lockb?|lock\.(json|yaml|hcl)|shrinkwrap\.json))$`,
);

/** Returns whether a file named `name` determines which packages are installed. */
export function isManifestFile(name: string): boolean {
  return MANIFEST_FILE_PATTERN.test(name);
}

/** Returns whether `name` is a conventional name for a directory of installed packages, such as `node_modules`. */
export function isDependencyDirectory(name: string): boolean {
  return DEPENDENCY_DIRECTORY_PATTERN.test(name);
}

/** Returns whether `path` under `root` is a dependency directory or a virtual environment. */
export function isPackageDirectory(root: string, path: string): boolean {
  return (
    isDependencyDirectory(getBaseName(path)) || existsSync(resolveBytePath(root, `${path}/${VIRTUALENV_MARKER_FILE}`))
  );
}

/** Returns whether `name` is a conventional name for a tool's cache directory, such as `__pycache__`. */
export function isCacheDirectory(name: string): boolean {
  return CACHE_DIRECTORY_PATTERN.test(name);
}

/** Returns whether `name` is a conventional name for a build output directory, such as `dist` or `target`. */
export function isBuildOutputDirectory(name: string): boolean {
  return BUILD_OUTPUT_PATTERN.test(name);
}
