// Writes the new version of each changed file into a staging directory, exactly as it is to appear in the work tree.
import * as fs from "node:fs";
import { join } from "node:path";
import { UserError } from "../../base/user-error";
import { decodeByteString, resolveBytePath } from "../filesystem/byte-paths";
import { readByteStringChunks, writeFileChunks } from "../filesystem/file-chunks";
import {
  getMode,
  hasSameType,
  type ModeChange,
  mergeMode,
  PERMISSION_BITS,
  readMode,
  withExecutableBits,
} from "../filesystem/mode-changes";
import { joinNulTerminated } from "../git/git";
import type { SnapshotRepository } from "../git/snapshot-repository";
import { ABSENT_MODE, type FileChange, getPaths, SUBMODULE_MODE } from "../git/trees";
import { PathRewriter } from "../rewriting/path-rewriter";

export interface StagingRequest {
  /** The work tree that the files are for. */
  root: string;
  tree: string;
  changes: FileChange[];
  modeChanges: ModeChange[];
}

/** Returns the directory in which `stageFiles` puts the files. */
export function getStagingDirectory(transactionDirectory: string): string {
  return join(transactionDirectory, "new");
}

/** Checks out the files that `changes` add or modify, with the mode and line endings that they need in `root`. */
export async function stageFiles(
  snapshotRepository: SnapshotRepository,
  transactionDirectory: string,
  { root, tree, changes, modeChanges }: StagingRequest,
): Promise<void> {
  const submodule = changes.find((change) => [change.oldMode, change.newMode].includes(SUBMODULE_MODE));
  if (submodule)
    throw new UserError(`${decodeByteString(submodule.path)} is a submodule. Change it without isolation.`);
  const directory = getStagingDirectory(transactionDirectory);
  fs.mkdirSync(directory, { recursive: true, mode: 0o700 });
  const env = { GIT_INDEX_FILE: join(transactionDirectory, "index") };
  const writtenFiles = changes.filter((change) => change.newMode !== ABSENT_MODE);
  const input = joinNulTerminated(getPaths(writtenFiles));
  await snapshotRepository.runGit(["read-tree", tree], { root, env });
  await snapshotRepository.runGit(["checkout-index", `--prefix=${directory}/`, "-z", "--stdin"], { root, env, input });
  if (root !== snapshotRepository.project)
    new PathRewriter(snapshotRepository.project, root).rewriteSymlinks(getPaths(writtenFiles), directory);

  const modeChangesByPath = new Map(modeChanges.map((change) => [change.path, change]));
  for (const change of writtenFiles) {
    const stagedPath = resolveBytePath(directory, change.path);
    const stagedMode = getMode(fs.lstatSync(stagedPath));
    if (stagedMode === 0) continue;
    const currentMode = change.oldMode === ABSENT_MODE ? 0 : readMode(root, change.path);
    const isReplacement = hasSameType(currentMode, stagedMode);
    if (isReplacement) await preserveLineEndings(snapshotRepository, transactionDirectory, root, change);
    const modeChange = modeChangesByPath.get(change.path);
    const hasModeChange = modeChange && hasSameType(modeChange.to, stagedMode);
    const mode = hasModeChange ? mergeMode(currentMode, modeChange) : isReplacement ? currentMode : stagedMode;
    const isExecutable = change.newMode === "100755";
    const keepsExecutableBits = change.oldMode === change.newMode || isExecutable === Boolean(mode & 0o100);
    fs.chmodSync(stagedPath, (keepsExecutableBits ? mode : withExecutableBits(mode, isExecutable)) & PERMISSION_BITS);
  }
}

/** Gives a staged file the line endings of the file that it replaces. Git does not record those that it converts. */
async function preserveLineEndings(
  snapshotRepository: SnapshotRepository,
  transactionDirectory: string,
  root: string,
  { path, oldBlob, newBlob }: FileChange,
): Promise<void> {
  const stagedPath = resolveBytePath(getStagingDirectory(transactionDirectory), path);
  const lineEnding = await detectLineEnding(readByteStringChunks(resolveBytePath(root, path)));
  if (!lineEnding || lineEnding === ((await detectLineEnding(readByteStringChunks(stagedPath))) ?? lineEnding)) return;
  const detectInBlob = (blob: string) => detectLineEnding(snapshotRepository.streamGit(["cat-file", "blob", blob]));
  const isIntended = (await detectInBlob(oldBlob)) !== (await detectInBlob(newBlob));
  if (isIntended) return;
  const convertedPath = join(transactionDirectory, "converted");
  writeFileChunks(convertedPath, convertLineEndings(readByteStringChunks(stagedPath), lineEnding), 0o600);
  fs.renameSync(convertedPath, stagedPath);
}

/** Returns undefined for binary content, mixed line endings or a single line. */
async function detectLineEnding(chunks: Iterable<string> | AsyncIterable<string>): Promise<string | undefined> {
  let [hasCrlf, hasLf, previousCharacter] = [false, false, " "];
  for await (const chunk of chunks) {
    const text = previousCharacter + chunk;
    hasCrlf ||= text.includes("\r\n");
    hasLf ||= /[^\r]\n/.test(text);
    if (chunk.includes("\0")) return undefined;
    previousCharacter = text.slice(-1);
  }
  if (hasCrlf === hasLf) return undefined;
  return hasCrlf ? "\r\n" : "\n";
}

function* convertLineEndings(chunks: Iterable<string>, lineEnding: string): Generator<string> {
  let pendingText = "";
  for (const chunk of chunks) {
    const text = pendingText + chunk;
    pendingText = text.endsWith("\r") ? "\r" : "";
    yield text.slice(0, text.length - pendingText.length).replace(/\r?\n/g, lineEnding);
  }
  yield pendingText;
}
