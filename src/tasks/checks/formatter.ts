// Runs the project's formatter on the files of a change.
import { join } from "node:path";
import { quote } from "shlex";
import { getCheckoutRoot } from "../../actions/permissions/access";
import { toPortableRelativePath } from "../../base/paths";
import { applyFileChanges, checkoutFiles, readWorktreeFiles } from "../../changes/worktree/worktree-files";
import { decodeByteString } from "../../worktrees/filesystem/byte-paths";
import { toPlainCommand } from "./check";
import type { CheckRunner } from "./check-runner";

/** Keeps a command line below every system's limit. */
const MAX_FILES_PER_RUN = 200;
const ARGUMENTS_PATTERN = /"\$@"|\$[@*]/g;

interface FormatRequest {
  /** `checks.format`. It gets the files in place of `"$@"`, or else as further arguments. */
  source: string;
  directory: string;
  /** The key of the worktree, unless the files are the user's. */
  key?: string;
  base: string;
  tree: string;
}

/**
 * Formats the files that differ between `base` and `tree`, and no others. Returns why it could not, if so. That fails
 * no check, because the linter and the tests judge the result.
 */
export async function formatChangedFiles(
  runner: CheckRunner,
  { source, directory, key, base, tree }: FormatRequest,
): Promise<string | undefined> {
  const { directories, getWorktrees } = runner.context;
  const worktrees = await getWorktrees();
  const changes = await worktrees.repository.listFileChanges(base, tree);
  const paths = changes.flatMap(({ path, newMode }) => (newMode.startsWith("100") ? path : []));
  const hasArguments = source.search(ARGUMENTS_PATTERN) >= 0;
  if (paths.length === 0) return undefined;
  if (key === undefined && !hasArguments)
    return 'the formatting, since "checks.format" has no "$@" and might rewrite your other files';
  const root = getCheckoutRoot(directories, directory);
  const files = paths.map((path) =>
    quote(toPortableRelativePath(directory, join(root, decodeByteString(path))).replace(/^-/, "./-")),
  );
  const runFormatter = async (commandLine: string): Promise<string | undefined> =>
    (await runner.run({ name: "format", command: toPlainCommand(commandLine) }, directory, { role: "format" })).failure;
  const filesBefore = key === undefined ? undefined : await readWorktreeFiles(worktrees, key);
  let failure: string | undefined;
  for (let start = 0; start < files.length; start += MAX_FILES_PER_RUN) {
    const words = files.slice(start, start + MAX_FILES_PER_RUN).join(" ");
    const commandLine = hasArguments ? source.replace(ARGUMENTS_PATTERN, () => words) : `${source.trim()} ${words}`;
    failure = (await runFormatter(commandLine)) ?? failure;
  }
  // A command such as `cargo fmt` takes no files.
  if (failure && !hasArguments) failure = await runFormatter(source);

  if (key !== undefined && filesBefore) {
    const edits = await worktrees.repository.listFileChanges(tree, (await readWorktreeFiles(worktrees, key)).tree);
    const ownPaths = new Set(paths);
    const ownEdits = edits.filter(({ path }) => ownPaths.has(path));
    if (ownEdits.length < edits.length) {
      const files = { ...filesBefore, tree: await applyFileChanges(worktrees, tree, ownEdits) };
      await worktrees.lock.run(() => checkoutFiles(worktrees, key, files));
    }
  }
  return failure && `the formatting, since \`${source}\` ${failure}`;
}
