// Maps the checkout's path to the worktree's path in an isolated task's prompts, commands and environment variables.
import { existsSync } from "node:fs";
import { dirname, join, relative, resolve, sep } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import type { Environment } from "../base/environment";
import { isAtOrInside, isInside } from "../base/paths";
import type { SandboxPolicy } from "../base/process/sandbox";
import { UserError } from "../base/user-error";
import type { AppDirectories } from "../config/directories";
import type { PreparedCommand } from "../formats/shell/command";
import type { Attachment } from "../hosts/host";
import type { LiveTask } from "../jobs/live-task";
import { readSandboxPolicy } from "../worktrees/environments/sandbox-policy";
import { getWorktreeVariables } from "../worktrees/environments/worktree-variables";
import { readWorktreeMetadata } from "../worktrees/filesystem/worktree-metadata";

const NAME_CHARACTER = String.raw`[\p{L}\p{N}_@+-]`;
const PATH_START = String.raw`(?<=^|[^\p{L}\p{N}_./~\\-]|file://|(?:^|\s)-[A-Za-z])`;
const PATH_END = String.raw`(?!\.*${NAME_CHARACTER})`;
const SHELL_SPECIAL_PATTERN = /[^\p{L}\p{N}_@+./:-]/gu;

export class WorktreePathMapper {
  /** The root of the task's worktree. */
  private readonly root: string;
  /** The shared worktrees that `root` was copied from. Earlier steps' outputs name them in place of the checkout. */
  private readonly sourceRoots: string[];
  private readonly pattern: RegExp;
  /** opun's directories that may be inside the checkout, and of which the task has no copy. */
  private readonly unmappedDirectories: string[];

  constructor(
    private readonly directories: AppDirectories,
    directory: string,
    private readonly outputDirectory?: string,
  ) {
    const { project, home } = directories;
    this.root = resolve(directory, relative(directories.directory, project));
    this.unmappedDirectories = [directories.data, dirname(this.root), outputDirectory ?? directories.data];
    this.sourceRoots = listSourceRoots(this.root);
    const homePrefixes = isInside(home, project) ? ["~", "$HOME", `$\{HOME}`] : [];
    const pathVariants = [project, ...homePrefixes.map((prefix) => `${prefix}/${relative(home, project)}`)];
    const escapedVariants = pathVariants.map((variant) => variant.replaceAll(" ", "\\ "));
    const forwardSlashPath = project.replaceAll(sep, "/");
    const alternatives = [...new Set([...this.sourceRoots, ...pathVariants, ...escapedVariants, forwardSlashPath])]
      .map(RegExp.escape)
      .join("|");
    this.pattern = new RegExp(`${PATH_START}(?:${alternatives})${PATH_END}`, "gu");
  }

  mapText(text: string): string {
    return this.replaceCheckoutPaths(text, () => this.root);
  }

  isCheckoutPath(path: string): boolean {
    return isAtOrInside(this.directories.project, path) && !this.isUnmappedPath(path);
  }

  containsCheckoutPath(text: string): boolean {
    return this.replaceCheckoutPaths(text, (path) => (this.sourceRoots.includes(path) ? path : this.root)) !== text;
  }

  /** Returns the lines before the first one that contains the checkout's path. They are identical in every worktree. */
  getPrefixBeforeCheckoutPath(text: string): string {
    const matchIndex = text.search(this.pattern);
    return matchIndex < 0 ? text : text.slice(0, text.lastIndexOf("\n", matchIndex) + 1);
  }

  /** Points a file attachment at the worktree's copy. A file without a copy is attached from the checkout. */
  mapAttachment(file: Attachment): Attachment {
    const url = new URL(file.url);
    if (url.protocol !== "file:" || !this.isCheckoutPath(fileURLToPath(url))) return file;
    const copyPath = join(this.root, relative(this.directories.project, fileURLToPath(url)));
    return existsSync(copyPath) ? { ...file, url: pathToFileURL(copyPath).href + url.search } : file;
  }

  mapCommand(command: PreparedCommand): PreparedCommand {
    return {
      ...command,
      source: this.replaceCheckoutPaths(command.source, (matchedPath) => this.formatRootForShell(matchedPath)),
      values: this.mapValues(command.values),
      display: this.replaceCheckoutPaths(command.display, (matchedPath) => this.formatRootForShell(matchedPath)),
    };
  }

  mapEnvironment(env: Environment): Environment {
    return { ...env, ...this.getEnvironmentOverrides(env) };
  }

  /** Returns the variables whose value in the worktree differs from `env`. */
  getEnvironmentOverrides(env: Environment): Environment {
    const { project, directory, home } = this.directories;
    // If the checkout contains the home directory, mapping would also redirect every program's settings.
    const mappedEnv = isAtOrInside(project, home) ? env : this.mapValues(env);
    const changedEntries = Object.fromEntries(Object.entries(mappedEnv).filter(([name, value]) => value !== env[name]));
    return {
      ...changedEntries,
      ...getWorktreeVariables(this.root, mappedEnv, join(this.root, relative(project, directory))),
    };
  }

  /** Returns the policy that makes the user's files read-only, for the paths that mapping does not reach. */
  getSandboxPolicy(): SandboxPolicy | undefined {
    return readSandboxPolicy(this.root, { project: this.directories.project, outputDirectory: this.outputDirectory });
  }

  /** Returns the message for a task that tries to access the checkout. */
  formatRedirectMessage(subject: string): string {
    return `${subject} the user's checkout. This task works on its own copy of ${this.directories.project}, in ${this.root}.`;
  }

  private mapValues<T extends Environment>(values: T): T {
    const changedEntries = Object.entries(values).map(([name, value]) => [name, value && this.mapText(value)]);
    return { ...values, ...Object.fromEntries(changedEntries) };
  }

  /**
   * Returns the worktree root for shell source. Throws unless the quoting that protects `matchedPath` also protects the
   * root.
   */
  private formatRootForShell(matchedPath: string): string {
    const root = this.root.replaceAll(sep, "/");
    const specialCharacters = root.match(SHELL_SPECIAL_PATTERN) ?? [];
    if (specialCharacters.every((character) => matchedPath.includes(character))) {
      return matchedPath.includes("\\ ") ? root.replaceAll(" ", "\\ ") : root;
    }
    throw new UserError(`${this.formatRedirectMessage("The command names")} Use paths relative to the project's root.`);
  }

  private replaceCheckoutPaths(text: string, getReplacement: (matchedPath: string) => string): string {
    return text.replace(this.pattern, (matchedPath: string, matchIndex: number) => {
      const followingText = text.slice(matchIndex + matchedPath.length, matchIndex + matchedPath.length + 1000);
      const shouldReplace = this.sourceRoots.includes(matchedPath) || this.shouldReplaceMatch(followingText);
      return shouldReplace ? getReplacement(matchedPath) : matchedPath;
    });
  }

  /** `followingText` is the text after the checkout's path. */
  private shouldReplaceMatch(followingText: string): boolean {
    const { project } = this.directories;
    const refersToDirectory = (directory: string): boolean =>
      new RegExp(`^${RegExp.escape(directory)}${PATH_END}`, "u").test(project + followingText);
    if (this.unmappedDirectories.some((directory) => isInside(project, directory) && refersToDirectory(directory)))
      return false;
    // A checkout at /app is indistinguishable from a URL route, so the next segment must exist on disk.
    const [, firstSegment] = /^[/\\]([^\s/\\"'`]+)/.exec(followingText) ?? [];
    const isAmbiguous = dirname(dirname(project)) === dirname(project) && firstSegment !== undefined;
    return !isAmbiguous || existsSync(join(project, firstSegment.replace(/[.,:;)]+$/, "")));
  }

  private isUnmappedPath(path: string): boolean {
    return this.unmappedDirectories.some(
      (directory) => isInside(this.directories.project, directory) && isAtOrInside(directory, path),
    );
  }
}

/** Returns the worktree that `root` is a copy of, the one that it is a copy of, and so on. */
function listSourceRoots(root: string): string[] {
  const roots = new Set([root]);
  // The loop also visits the roots that it adds, each once.
  for (const currentRoot of roots) roots.add(readWorktreeMetadata(currentRoot)?.source ?? root);
  return [...roots].slice(1);
}

/** Returns the mapper from checkout paths to the worktree of `task`, or undefined if `task` works in the checkout. */
export function createTaskPathMapper(directories: AppDirectories, task: LiveTask): WorktreePathMapper | undefined {
  if (task.directory === directories.directory) return undefined;
  return new WorktreePathMapper(directories, task.directory, task.job.state.run?.outputFolder);
}

/** Returns whether `text` contains the path of `directory`, or a path inside it. */
export function containsDirectoryPath(text: string, directory: string): boolean {
  const pathVariants = [directory, directory.replaceAll(" ", "\\ "), directory.replaceAll(sep, "/")];
  return new RegExp(`(?:${pathVariants.map(RegExp.escape).join("|")})${PATH_END}`, "u").test(text);
}
