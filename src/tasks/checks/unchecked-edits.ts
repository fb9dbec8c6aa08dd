// Finds the parts of a change that the project's checks cannot vouch for, although they pass.
import { posix } from "node:path";
import { toPortableRelativePath } from "../../base/paths";
import type { Worktrees } from "../../changes/worktrees";
import type { ProjectChecks } from "../../checks/project-checks";
import { isCodePath } from "../../checks/verdicts/test-files";
import { getValueAtPath, tryParseJson } from "../../formats/value";
import { decodeByteString } from "../../worktrees/filesystem/byte-paths";
import { ABSENT_MODE, type FileChange } from "../../worktrees/git/trees";
import { readIgnoredWrites } from "./ignored-writes";

/** Go and Cargo fetch what their manifests name by themselves. */
const DEPENDENCY_LIST_PATTERN =
  /^(requirements.*\.txt|package-lock\.json|(pnpm-lock\.yaml|(yarn|bun|poetry|Pipfile)\.lock))$/;

/** Says what is unverified in `changes`, which were made in the worktree `key` or else in the checkout. */
export async function describeUncheckedEdits(
  worktrees: Worktrees,
  key: string | undefined,
  { test }: ProjectChecks,
  changes: FileChange[],
): Promise<string[]> {
  const { project, directory } = worktrees.directories;
  const testDirectory = test?.startsWith("cd ") ? "" : toPortableRelativePath(project, directory);
  const outsidePath = changes
    .map(({ path }) => decodeByteString(path))
    .find((path) => testDirectory && isCodePath(path) && !path.startsWith(`${testDirectory}/`));
  const gaps = outsidePath ? [`the code outside ${testDirectory}, where the checks ran, such as ${outsidePath}`] : [];
  for (const change of changes) {
    if (key === undefined || !(await hasNewDependencies(worktrees, change))) continue;
    const { hasPackages } = await readIgnoredWrites(worktrees, key);
    return hasPackages
      ? gaps
      : [...gaps, `the dependencies in ${decodeByteString(change.path)}, which were not installed`];
  }
  return gaps;
}

async function hasNewDependencies({ repository }: Worktrees, change: FileChange): Promise<boolean> {
  const name = posix.basename(change.path);
  if (change.oldMode === ABSENT_MODE || change.newMode === ABSENT_MODE) return false;
  if (name !== "package.json") return DEPENDENCY_LIST_PATTERN.test(name);
  const readDependencies = async (blob: string): Promise<string> => {
    const manifest = tryParseJson(await repository.runGit(["cat-file", "blob", blob]));
    return JSON.stringify(["dependencies", "devDependencies"].map((field) => getValueAtPath(manifest, [field])));
  };
  return (await readDependencies(change.oldBlob)) !== (await readDependencies(change.newBlob));
}
