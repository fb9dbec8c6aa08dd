// Machine-independent names for the steps and paths of a run.

import { tmpdir } from "node:os";
import { join } from "node:path";
import { toSingleLine } from "../base/text";
import type { AppDirectories } from "../config/directories";
import { getWorktreesDirectory, NESTED_WORKTREE_NAME } from "../config/worktrees-directory";
import type { Job } from "../engine/job";
import type { Step } from "../engine/run";
import type { SecretMasker } from "../jobs/secret-masker";

const MAX_ITEM_LABEL_LENGTH = 80;

/**
 * Returns a function that replaces machine- and run-specific text with placeholders, such as `<project>` for the
 * project's path and `<run_id>` for the run's id.
 */
export function createPortableTextConverter(directories: AppDirectories, { id, run }: Job): (text: string) => string {
  const createPathPattern = (directory: string, suffixPattern = ""): RegExp =>
    new RegExp(`(?<![\\w.>])${RegExp.escape(directory)}${suffixPattern}(?![\\w-])`, "g");
  const paths: [string | undefined, string, string?][] = [
    [run?.outputFolder, "<outputs>"],
    [getWorktreesDirectory(directories), "<project>", `[/\\\\][\\w.-]*\\w(?:[/\\\\]${NESTED_WORKTREE_NAME})*`],
    [join(directories.data, "worktrees", "trees"), "<project>", "[/\\\\][\\w.-]*\\w"],
    [directories.data, "<data>"],
    [directories.project, "<project>"],
    [directories.home, "<home>"],
    [tmpdir() === "/tmp" ? undefined : tmpdir(), "<temp>"],
  ];
  const rules = paths.flatMap(([directory = "", placeholder, suffixPattern]): [RegExp, string][] =>
    directory.length > 1 ? [[createPathPattern(directory, suffixPattern), placeholder]] : [],
  );
  return (text) =>
    rules
      .reduce((result, [pattern, placeholder]) => result.replace(pattern, placeholder), text)
      .replaceAll(id, "<run_id>")
      .replaceAll(run?.timestamp ?? "<timestamp>", "<timestamp>");
}

/**
 * Replaces each credential in `text` with `<env.NAME>`, `<variable>` or `<token>`, because a test file is meant to be
 * committed.
 */
export function replaceSecretsWithPlaceholders(secrets: SecretMasker, text: string): string {
  return secrets.mask(text).replace(/⟦([\w .-]+)⟧/g, "<$1>");
}

/**
 * Readable names for step keys. A key has a hash for each item, which is unreadable and changes with any path in the
 * item.
 */
export class StepNames {
  private readonly names = new Map<string, string>();

  /** `getItemLabel` returns the text that represents the item at `index` of a list. */
  constructor(
    private readonly job: Job,
    private readonly getItemLabel: (step: Step, index: number) => string,
  ) {}

  /** Names items by value, as in `review[src/a.ts]`. */
  static fromItemValues(job: Job, normalize: (text: string) => string): StepNames {
    return new StepNames(job, ({ title }) => toSingleLine(normalize(title), MAX_ITEM_LABEL_LENGTH));
  }

  /** Names items by index, as in `review[0]`. */
  static fromItemIndexes(job: Job): StepNames {
    return new StepNames(job, (_, index) => `${index}`);
  }

  getName(key: string): string {
    const parent = this.job.run?.steps.get(key)?.parent;
    if (parent === undefined) return key;
    if (!this.names.has(key)) this.nameChildren(parent);
    return this.names.get(key) ?? key;
  }

  private nameChildren(parent: string): void {
    const steps = this.job.run?.steps;
    const countsBySuffix = new Map<string, number>();
    for (const [index, key] of steps?.get(parent)?.children.entries() ?? []) {
      const [step, keySuffix] = [steps?.get(key), key.slice(parent.length)];
      const nameSuffix = step && keySuffix.startsWith("[") ? `[${this.getItemLabel(step, index)}]` : keySuffix;
      const occurrence = (countsBySuffix.get(nameSuffix) ?? 0) + 1;
      countsBySuffix.set(nameSuffix, occurrence);
      this.names.set(key, `${this.getName(parent)}${nameSuffix}${occurrence > 1 ? `~${occurrence}` : ""}`);
    }
  }
}
