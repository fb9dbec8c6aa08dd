// Tasks without isolation share the user's checkout. The first task to edit a file holds its lock until that task ends.
import { resolve } from "node:path";
import { resolveSymlinks } from "../base/symlinks";
import { getErrorMessage } from "../base/user-error";
import { findDestructiveGitCommands } from "./destructive-git-commands";

interface LockHolder {
  task: string;
  label: string;
}

export class FileLocks {
  private readonly holders = new Map<string, LockHolder>();

  /**
   * Locks all of the absolute `paths` for `task`. If another task holds one, locks none and returns an error message.
   */
  acquire(task: string, label: string, paths: string[]): string | undefined {
    const files = paths.map((path) => resolveSymlinks(resolve(path)));
    for (const file of files) {
      const holder = this.holders.get(file);
      if (holder && holder.task !== task) {
        return `${file} is being changed by ${describeHolder(holder)}, which is still running. Leave that file alone, and say in your answer what it still needs.`;
      }
    }
    for (const file of files) this.holders.set(file, { task, label });
    return undefined;
  }

  release(task: string): void {
    for (const [file, holder] of this.holders) if (holder.task === task) this.holders.delete(file);
  }

  /** Returns an error message if the shell `command` could discard the changes of the user or of another task. */
  checkCommand(task: string, command: string, isIsolated: boolean): string | undefined {
    let subcommands: string[];
    try {
      subcommands = findDestructiveGitCommands(command);
    } catch (error) {
      return getErrorMessage(error);
    }
    if (subcommands.includes("stash")) {
      return "git stash is refused: the user and every task share one stash. To see a file as it was, use git diff or git show.";
    }
    if (isIsolated || subcommands.length === 0) return undefined;
    const otherHolder = this.holders.values().find((holder) => holder.task !== task);
    return (
      otherHolder &&
      `This git ${subcommands[0]} is refused: it could discard the changes of ${describeHolder(otherHolder)}, which is still running in this checkout. Undo your own changes by editing the files.`
    );
  }
}

function describeHolder(holder: LockHolder): string {
  return `task ${holder.task} (${holder.label})`;
}
