// Prepares a change for its branch as the user's `git commit` would: with a message, and past the commit hooks.
import { runCommand, type ShellCommandOptions } from "../actions/shell";
import type { Environment } from "../base/environment";
import { summarizeFailuresWithTail } from "../base/failure-output";
import type { Change } from "../changes/change";
import type { MergeRejection, SubmittedChange } from "../changes/merge/change-merger";
import { describeUnfinishedOperation, findCommitHooks, runCommitHooks } from "../changes/worktree/commit-hooks";
import { requireWorktreeRoot } from "../changes/worktree/worktree-files";
import type { Worktrees } from "../changes/worktrees";
import type { AppDirectories } from "../config/directories";
import { composeCommitMessage, type MessageSource } from "./commit-message";
import { WorktreePathMapper } from "./worktree-path-mapper";

const HOOK_TIMEOUT_MS = 30 * 60_000;
const MAX_OUTPUT_LENGTH = 4000;

export interface CommitOptions extends MessageSource, Pick<ShellCommandOptions, "processes" | "signal"> {
  directories: AppDirectories;
  env: Environment;
  mask(text: string): string;
  /** A hook may run code that the task has edited, so the user must apply the work. */
  isShellDenied?: boolean;
}

/**
 * Returns `change` with its message and its hooks' edits, or why it cannot be committed. The change's key must have a
 * worktree.
 */
export async function prepareBranchCommit(
  worktrees: Worktrees,
  change: Change,
  options: CommitOptions,
): Promise<SubmittedChange | MergeRejection> {
  const { directories, mask, processes, signal } = options;
  const root = requireWorktreeRoot(worktrees, change.key);
  const unfinishedOperation = await describeUnfinishedOperation(root);
  if (unfinishedOperation) return createRejection(unfinishedOperation);
  const draft = mask(await composeCommitMessage(change, root, options));
  const hooksDirectory = await findCommitHooks(directories.project, root);
  if (!hooksDirectory) return { ...change, message: draft };
  if (options.isShellDenied)
    return { kind: "doubtful", message: "The repository has commit hooks, and this agent may not run commands." };

  const pathMapper = new WorktreePathMapper(directories, worktrees.getDirectory(change.key) ?? root);
  const { message, rejection } = await runCommitHooks(
    worktrees,
    change,
    { hooksDirectory, message: draft },
    async (args, hookEnv) => {
      const { failure, output } = await runCommand('git "$@"', {
        args,
        cwd: root,
        env: { ...pathMapper.mapEnvironment(options.env), ...hookEnv },
        sandbox: pathMapper.getSandboxPolicy(),
        timeoutMs: HOOK_TIMEOUT_MS,
        processes,
        signal,
      });
      return failure && mask(`${failure}:\n${summarizeFailuresWithTail(output.trim(), MAX_OUTPUT_LENGTH)}`);
    },
  );
  const editedChange = (await worktrees.commit(change.key)) ?? change;
  if (!rejection) return { ...editedChange, message };
  const failure = `The ${rejection.hook} hook ${rejection.failure}`;
  if (rejection.hook === "pre-commit" || signal?.aborted) return createRejection(failure);
  await worktrees.store.write(() => worktrees.store.update(change.id, { messages: undefined }));
  return createRejection(`${failure}\nThe message was:\n${draft}`, true);
}

function createRejection(failure: string, isMessage = false): MergeRejection {
  const instruction = isMessage
    ? "Answer again, beginning with a commit message in <commit></commit> that the hook accepts."
    : "Fix the cause, without changing or skipping a hook, and end with your full answer.";
  const feedback = `Your work is not committed yet. ${failure}\n\n${instruction}`;
  return { kind: "uncommittable", message: `Not committed. ${failure}`, feedback, isMessage };
}
