// Runs git. Its stdin and stdout are byte strings (see byte-paths.ts).
import { once } from "node:events";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { getExitCode, runProgram, spawnProgram } from "../../base/process/spawn";
import { getErrorMessage, UserError } from "../../base/user-error";

export interface GitOptions {
  /** The stdin, as a byte string. */
  input?: string;
  env?: Record<string, string>;
  /** An exit code other than 0 that does not count as a failure. */
  allowedExitCode?: number;
  timeoutMs?: number;
}

/** Runs git in a preselected repository and work tree. */
export type GitRunner = (args: string[], options?: GitOptions) => Promise<string>;

/** These are set when opun runs inside a git hook, where they would point every command at the user's index. */
const REPOSITORY_VARIABLE_PATTERN =
  /^GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY|PREFIX|NAMESPACE|\w+_PATHSPECS)$/;

export const LARGE_FILE_BYTES = 16 * 1024 * 1024;

/** The hook events of the git commands that opun runs. `core.hooksPath` does not cover hooks in git's config. */
const HOOK_EVENTS = ["post-index-change", "reference-transaction", "post-checkout", "post-merge", "pre-auto-gc"];

/** Git 2.54 can disable a hook in its config only by name. */
const configHookNames = new Set<string>();

const CONFIG_ARGS = [
  "core.hooksPath=/dev/null",
  ...HOOK_EVENTS.map((event) => `hook.${event}.enabled=false`),
  // Git streams a file above this size and diffs it as binary. It maps packs into memory only up to the limit.
  `core.bigFileThreshold=${LARGE_FILE_BYTES}`,
  "core.packedGitWindowSize=16m",
  "core.packedGitLimit=128m",
  // A power failure would otherwise leave empty objects, which git never rewrites. Git documents `batch`, which flushes
  // once per command, as safe only on the file systems of macOS and Windows.
  "core.fsync=loose-object,reference",
  `core.fsyncMethod=${["darwin", "win32"].includes(process.platform) ? "batch" : "fsync"}`,
  // A change of permissions shows only in the ctime.
  "core.trustctime=true",
  "core.checkStat=default",
  "core.longpaths=true",
  "core.fsmonitor=false",
  "core.ignoreStat=false",
  "core.safecrlf=false",
  "core.splitIndex=false",
  "submodule.recurse=false",
].flatMap((setting) => ["-c", setting]);

const DEFAULT_IDENTITY = {
  GIT_AUTHOR_NAME: "opun",
  GIT_AUTHOR_EMAIL: "opun@localhost",
  GIT_COMMITTER_NAME: "opun",
  GIT_COMMITTER_EMAIL: "opun@localhost",
};

/**
 * Runs git in `cwd` with hooks disabled, and returns its stdout as a byte string. Throws a `UserError` if git fails.
 */
export async function runGit(cwd: string, args: string[], options: GitOptions = {}): Promise<string> {
  const { allArgs, env } = createInvocation(args, options);
  const input = options.input === undefined ? undefined : Buffer.from(options.input, "latin1");
  const result = await runProgram("git", allArgs, { cwd, env, input, timeoutMs: options.timeoutMs }).catch((error) => {
    throw createSpawnError(cwd, error);
  });
  if (result.exitCode === 0 || result.exitCode === options.allowedExitCode) return result.stdout.toString("latin1");
  throw new UserError(`git ${args[0]} failed in ${cwd}: ${result.stderr.toString().trim()}`);
}

/** Like `runGit`, but yields stdout in chunks, in bounded memory. Git is terminated if the caller stops early. */
export async function* streamGit(
  cwd: string,
  args: string[],
  options: Pick<GitOptions, "env"> = {},
): AsyncGenerator<string> {
  const { allArgs, env } = createInvocation(args, options);
  const child = spawnProgram("git", allArgs, { cwd, env });
  const completion = Promise.all([text(child.stderr), once(child, "close")]).catch((error) =>
    createSpawnError(cwd, error),
  );
  child.stdin.on("error", () => {}).end();
  try {
    for await (const chunk of child.stdout) yield chunk.toString("latin1");
    const result = await completion;
    if (result instanceof UserError) throw result;
    if (getExitCode(child) !== 0) throw new UserError(`git ${args[0]} failed in ${cwd}: ${result[0].trim()}`);
  } finally {
    child.kill();
  }
}

/** Returns a git runner that uses the `.git` directory of the worktree `root`, and never that of an ancestor. */
export function createWorktreeGitRunner(root: string, defaults: GitOptions = {}): GitRunner {
  const env = { GIT_DIR: join(root, ".git"), GIT_WORK_TREE: root, ...defaults.env };
  return (args, options) => runGit(root, args, { ...defaults, ...options, env: { ...env, ...options?.env } });
}

/** Disables the hook `hook.NAME.command` in all later git commands of this process. */
export function disableConfigHook(name: string): void {
  configHookNames.add(name);
}

function createInvocation(args: string[], options: GitOptions): { allArgs: string[]; env: NodeJS.ProcessEnv } {
  const inheritedEnv = Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !REPOSITORY_VARIABLE_PATTERN.test(name)),
  );
  // Unlike `-c`, `--config-env` accepts a name that contains "=".
  const hookArgs = [...configHookNames].map((name) => `--config-env=hook.${name}.enabled=OPUN_GIT_HOOK_ENABLED`);
  return {
    allArgs: [...CONFIG_ARGS, ...hookArgs, ...args],
    env: { ...inheritedEnv, ...DEFAULT_IDENTITY, OPUN_GIT_HOOK_ENABLED: "false", ...options.env },
  };
}

function createSpawnError(cwd: string, error: unknown): UserError {
  return new UserError(`Cannot run git in ${cwd}: ${getErrorMessage(error)}. Is git installed?`);
}

/** Splits git's `-z` output into its entries. */
export function splitNulTerminated(output: string): string[] {
  return output.split("\0").slice(0, -1);
}

/** Splits git's output into its non-empty lines. */
export function splitLines(output: string): string[] {
  return output.split("\n").filter(Boolean);
}

/** Returns whether `commit` is `descendant` or one of its ancestors. False if either does not exist. */
export async function isAncestor(git: GitRunner, commit: string, descendant: string): Promise<boolean> {
  if (commit === descendant) return true;
  return (await git(["rev-list", "--count", commit, `^${descendant}`, "--"], { allowedExitCode: 128 })) === "0\n";
}

/** Formats `paths` as the stdin of a git command that runs with `-z`. */
export function joinNulTerminated(paths: string[]): string {
  return paths.map((path) => `${path}\0`).join("");
}

export function stripTrailingSlashes(paths: string[]): string[] {
  return paths.map((path) => path.replace(/\/$/, ""));
}

/** Returns the git-ignored paths in the repository at `directory`, in the format of `listIgnoredPaths`. */
export function listIgnoredInDirectory(directory: string): Promise<string[]> {
  return listIgnoredPaths((args) => runGit(directory, args));
}

/** Returns those `paths` that no ignore rule matches, whether or not they are tracked. */
export async function omitIgnoredPaths(git: GitRunner, paths: string[]): Promise<string[]> {
  if (paths.length === 0) return [];
  // The prefix keeps a name such as `:x` from being read as pathspec magic.
  const input = joinNulTerminated(paths.map((path) => `./${path}`));
  const output = await git(["check-ignore", "--no-index", "-z", "--stdin"], { input, allowedExitCode: 1 });
  const ignoredPaths = new Set(splitNulTerminated(output));
  return paths.filter((path) => !ignoredPaths.has(`./${path}`));
}

/** Returns the git-ignored files, and the ignored directories with a trailing slash. */
export async function listIgnoredPaths(git: GitRunner): Promise<string[]> {
  const args = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
  const paths = splitNulTerminated(await git(args));
  // Git also lists a directory that no rule matches if all of its contents are ignored, followed by those contents.
  return paths.filter((path, index) => !(path.endsWith("/") && paths[index + 1]?.startsWith(path)));
}
