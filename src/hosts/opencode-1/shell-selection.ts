// OpenCode 1.x does not tell plugins which shell its shell tool uses, so this module applies the same rules.
import { existsSync } from "node:fs";
import { basename, isAbsolute } from "node:path";
import type { Environment } from "../../base/environment";
import { findOnPath } from "../../base/process/executables";

const UNSUPPORTED_SHELL_NAMES = ["fish", "nu"];

/** Returns the path of the shell that the host selects on Linux or macOS, given its config's `shell`. */
export function selectHostShell(configuredShell: string | undefined, env: Environment): string {
  const shell = configuredShell || env.SHELL;
  if (shell && !UNSUPPORTED_SHELL_NAMES.includes(basename(shell).toLowerCase())) {
    const path = isAbsolute(shell) ? shell : findOnPath(shell, env);
    if (path && existsSync(path)) return path;
  }
  return process.platform === "darwin" ? "/bin/zsh" : (findOnPath("bash", env) ?? "/bin/sh");
}
