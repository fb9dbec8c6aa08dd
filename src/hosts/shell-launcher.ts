// Puts the commands of a host's shell tool in a sandbox. Rewriting a command would change what the permission rules and
// the transcript see, so the host's shell is replaced by a script that starts that shell behind a prefix.
import { accessSync, constants, existsSync } from "node:fs";
import { basename, join } from "node:path";
import { join as joinShellWords, quote } from "shlex";
import { getSandboxPrefix, getSandboxSupport, type SandboxPolicy } from "../base/process/sandbox";
import { replaceFile } from "../base/replace-file";
import { computeSha256 } from "../base/sha256";

const PREFIX_VARIABLE = "OPUN_SANDBOX_PREFIX";

/**
 * Returns the path of a launcher for the program `shell`, creating it in `dataDirectory` if necessary. It has the same
 * base name, from which the hosts derive the shell's syntax and the tool's description. Returns `shell` itself if no
 * sandbox works here.
 */
export function ensureShellLauncher(dataDirectory: string, shell: string): string {
  if (!getSandboxSupport().tool) return shell;
  // dash drops variables whose names are not identifiers. With -p, bash reads no start-up file.
  const interpreter = existsSync("/bin/bash") ? "/bin/bash -p" : "/bin/sh";
  const script = [
    `#!${interpreter}`,
    `set -- ${quote(shell)} "$@"`,
    `eval "unset ${PREFIX_VARIABLE}; exec $${PREFIX_VARIABLE}" '"$@"'`,
    "",
  ].join("\n");
  const launcher = join(dataDirectory, "shells", computeSha256(script).slice(0, 16), basename(shell));
  if (!existsSync(launcher)) replaceFile(launcher, script, { mode: 0o700 });
  return isExecutable(launcher) ? launcher : shell;
}

/** Returns the variable that makes a launcher enforce `policy`. Without it, a launcher only starts its shell. */
export function getShellLauncherVariables(policy: SandboxPolicy | undefined): Record<string, string> {
  const prefix = getSandboxPrefix(policy);
  return prefix.length > 0 ? { [PREFIX_VARIABLE]: joinShellWords(prefix) } : {};
}

/** False on a file system that is mounted with `noexec`. */
function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}
