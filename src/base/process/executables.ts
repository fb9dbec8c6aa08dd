// Locates executables: programs on PATH, the shell for users' commands, and this package's own scripts.
import { accessSync, constants, existsSync, statSync } from "node:fs";
import { posix, win32 } from "node:path";
import { fileURLToPath } from "node:url";
import type { Environment } from "../environment";
import { UserError } from "../user-error";

/** The platform details that an executable search needs. Injectable, so that tests run on any platform. */
export interface ExecutablePlatform {
  isWindows: boolean;
  isExecutable(path: string): boolean;
}

const CURRENT_PLATFORM: ExecutablePlatform = {
  isWindows: process.platform === "win32",
  isExecutable(path) {
    try {
      accessSync(path, constants.X_OK);
      return statSync(path).isFile();
    } catch {
      // The file is missing or not executable by this user.
      return false;
    }
  },
};

/**
 * Returns the absolute path of the executable `name` on PATH. Relative PATH entries are skipped, so that a project
 * cannot substitute the program.
 */
export function findOnPath(
  name: string,
  env: Environment,
  platform: ExecutablePlatform = CURRENT_PLATFORM,
): string | undefined {
  return (platform.isWindows ? listWindowsCandidates(name, env) : listPosixCandidates(name, env)).find(
    platform.isExecutable,
  );
}

/**
 * Returns the path of the shell for users' commands: bash if available, otherwise sh. On Windows, requires Git Bash and
 * throws without it: WSL's `bash.exe` runs in another system and drops environment variables.
 */
export function findShell(env: Environment, platform: ExecutablePlatform = CURRENT_PLATFORM): string {
  if (!platform.isWindows) return findOnPath("bash", env, platform) ?? findOnPath("sh", env, platform) ?? "/bin/sh";
  const configuredPath = getWindowsVariable(env, "OPENCODE_GIT_BASH_PATH");
  if (configuredPath && (isWsl(configuredPath) || !platform.isExecutable(configuredPath))) {
    throw new UserError(`OPENCODE_GIT_BASH_PATH is "${configuredPath}", which is not Git's bash.exe. Fix or unset it.`);
  }
  const bashPath =
    configuredPath ||
    listGitDirectories(env, platform)
      .map((directory) => win32.join(directory, "bin", "bash.exe"))
      .find(platform.isExecutable);
  if (bashPath) return bashPath;
  throw new UserError(
    "Commands need the bash of Git for Windows, which was not found. " +
      "Install it (winget install Git.Git), or set OPENCODE_GIT_BASH_PATH to its bash.exe.",
  );
}

function isWsl(path: string): boolean {
  return /[\\/](system32|sysnative|windowsapps)[\\/][^\\/]+$/i.test(path);
}

/**
 * Lists candidate Git installation directories: those above a `git.exe` on PATH (which is in `cmd`, `bin` or
 * `mingw64\bin`), then the installers' defaults.
 */
function listGitDirectories(env: Environment, platform: ExecutablePlatform): string[] {
  const directoriesFromPath = listWindowsCandidates("git.exe", env)
    .filter(platform.isExecutable)
    .flatMap((gitPath) => [win32.join(gitPath, "..", ".."), win32.join(gitPath, "..", "..", "..")]);
  const defaultInstallDirectories = [
    ["ProgramFiles", "Git"],
    ["ProgramFiles(x86)", "Git"],
    ["LOCALAPPDATA", "Programs\\Git"],
    ["USERPROFILE", "scoop\\apps\\git\\current"],
  ].flatMap(([variable = "", directory = ""]) => {
    const parent = getWindowsVariable(env, variable);
    return parent ? [win32.join(parent, directory)] : [];
  });
  // Exclude drive roots, because any user can create C:\bin.
  return [...directoriesFromPath, ...defaultInstallDirectories].filter(
    (directory) => win32.dirname(directory) !== directory,
  );
}

function listPosixCandidates(name: string, env: Environment): string[] {
  const directories = (env.PATH ?? "").split(":").filter(posix.isAbsolute);
  return directories.map((directory) => posix.join(directory, name));
}

function listWindowsCandidates(name: string, env: Environment): string[] {
  const directories = (getWindowsVariable(env, "PATH") ?? "").replaceAll('"', "").split(";").filter(win32.isAbsolute);
  const extensions = (getWindowsVariable(env, "PATHEXT") ?? ".COM;.EXE;.BAT;.CMD").toLowerCase().split(";");
  const hasExtension = extensions.some((extension) => extension && name.toLowerCase().endsWith(extension));
  const names = hasExtension ? [name] : extensions.filter(Boolean).map((extension) => name + extension);
  return directories.flatMap((directory) => names.map((file) => win32.join(directory, file)));
}

/** Reads a variable case-insensitively, as Windows does. A copy of `process.env` is case-sensitive. */
function getWindowsVariable(env: Environment, name: string): string | undefined {
  return Object.entries(env).findLast(([key]) => key.toUpperCase() === name.toUpperCase())?.[1];
}

/**
 * Whether the runtime is Node.js itself, rather than Bun (such as the OpenCode executable) or Electron (its desktop
 * app).
 */
export function isPlainNode(versions: Record<string, string | undefined> = process.versions): boolean {
  return !versions.bun && !versions.electron;
}

/** Returns the executable and environment variables that run a JavaScript file, even if Node.js is not installed. */
function getScriptRuntime(env: Environment): { program: string; env: Environment } {
  if (process.versions.bun) return { program: process.execPath, env: { BUN_BE_BUN: "1" } };
  // An Electron app can be built to ignore ELECTRON_RUN_AS_NODE, so prefer a real Node.js.
  const nodePath = isPlainNode() ? process.execPath : findOnPath("node", env);
  return nodePath ? { program: nodePath, env: {} } : { program: process.execPath, env: { ELECTRON_RUN_AS_NODE: "1" } };
}

/**
 * Returns the command that runs the entry script `name` from the top level of `src`, or undefined if the script is
 * missing. `cwd` is the root directory, because Bun would load a project's settings from its working directory.
 */
export function getScriptCommand(
  name: string,
): { program: string; args: string[]; cwd: string; env: Environment } | undefined {
  const scriptPath = [`../../${name}.ts`, `../${name}.js`, `./${name}.js`]
    .map((path) => fileURLToPath(new URL(path, import.meta.url)))
    .find((path) => existsSync(path));
  if (!scriptPath) return undefined;
  const { program, env } = getScriptRuntime(process.env);
  return { program, args: [scriptPath], cwd: "/", env: { ...process.env, ...env, NODE_OPTIONS: "" } };
}
