// The ground truth about the edits and checks of a simulated run, recorded independently of the database.
import { isConflictEntry, listAddedEntries, listEntries, type ObservedMerge, toTree } from "./worktrees";

interface Edit {
  /** The key of the step or hook that made it, or "user". */
  author: string;
  version: number;
  /** Increases when the author's work has finished or is outdated, after which no edit goes on from this one. */
  generation: number;
  /** The first of the edits that an agent made in succession. A command's edit is always its own first. */
  firstEdit?: Edit;
  /** The files that the author saw. */
  seenTree: string;
  verify?: string;
}

export class EditOracle {
  readonly problems: string[] = [];
  /** The number of merges whose check passed on files that the change's author had not seen. */
  combinationCount = 0;
  private readonly edits = new Map<string, Edit>();
  private readonly generations = new Map<string, number>();
  private readonly checkRuns: { command: string; tree: string; passed: boolean }[] = [];

  /** Returns `tree` with a new edit by `author`. An agent resolves conflicts, and goes on from its unfinished edits. */
  addEdit(tree: string, author: string, { isAgent = false, verify }: { isAgent?: boolean; verify?: string } = {}) {
    const version = this.edits.size + 1;
    const previousEdit = isAgent ? this.listCurrentEdits(tree, author)[0] : undefined;
    const edit: Edit = { author, version, generation: this.generations.get(author) ?? 0, seenTree: tree, verify };
    edit.firstEdit = previousEdit?.firstEdit ?? edit;
    const entry = `${author}@${version}`;
    this.edits.set(entry, edit);
    return toTree([...listEntries(tree).filter((other) => !isAgent || !isConflictEntry(other)), entry]);
  }

  /** From now on, an edit by `author` repeats its earlier ones. */
  endGeneration(author: string) {
    this.generations.set(author, (this.generations.get(author) ?? 0) + 1);
  }

  listCurrentEdits(tree: string, author: string) {
    const generation = this.generations.get(author) ?? 0;
    return this.listEdits(listEntries(tree)).filter((edit) => edit.author === author && edit.generation === generation);
  }

  /** Returns the author of each piece of work in `tree`, so that an author whose work is there twice appears twice. */
  listAuthors(tree: string) {
    return [...new Set(this.listEdits(listEntries(tree)).map(({ firstEdit }) => firstEdit))].map(
      ({ author }) => author,
    );
  }

  /** Whether `tree` has the last edit of `author`, and all its edits that were in the files at that time. */
  hasLatestWork(tree: string, author: string) {
    const [entry, { seenTree }] = [...this.edits].findLast(([, edit]) => edit.author === author);
    const expectedEntries = [entry, ...listEntries(seenTree).filter((seen) => this.edits.get(seen)?.author === author)];
    return listAddedEntries(toTree(expectedEntries), tree).length === 0;
  }

  recordCheck(command: string, tree: string, passed: boolean) {
    this.checkRuns.push({ command, tree, passed });
  }

  /** Records a problem for each required check that has not passed on `tree`, which has replaced `destinationTree`. */
  auditMerge({ change, destinationTree, tree, inheritedTree }: ObservedMerge) {
    const ownEntries = listAddedEntries(change.tree, change.base);
    const ownEdits = this.listEdits(ownEntries);
    const label = [...new Set(ownEdits.map(({ author }) => author))].join(" and ");
    if (listEntries(tree).some(isConflictEntry)) this.problems.push(`${label} landed with conflict markers`);
    const finishedAt = Math.max(...this.listEdits(listEntries(change.tree)).map(({ version }) => version));
    const isLateEdit = ({ author, version }: Edit) => author === "user" && version > finishedAt;
    const listCheckRuns = (command: string) => this.checkRuns.filter((run) => run.command === command);
    const isResult = (checkedTree: string) =>
      listAddedEntries(checkedTree, tree).length === 0 &&
      this.listEdits(listAddedEntries(tree, checkedTree)).every(isLateEdit);
    const hasPassed = (command: string) => listCheckRuns(command).some((run) => run.passed && isResult(run.tree));
    const hasFailedWithin = (entry: string, limitTree: string) =>
      listCheckRuns(this.edits.get(entry).verify).some(
        (run) => !run.passed && listEntries(run.tree).includes(entry) && !listAddedEntries(run.tree, limitTree).length,
      );

    for (const entry of ownEntries.filter((ownEntry) => this.edits.get(ownEntry)?.verify)) {
      const { verify, author } = this.edits.get(entry);
      if (!change.shared && !hasPassed(verify))
        this.problems.push(`${author} landed without passing "${verify}" on the result`);
      if (!change.shared || hasFailedWithin(entry, tree)) continue;
      // The later steps of a workflow may make a check obsolete, so it only has to pass with the edits of others.
      const requiredEntries = [entry, ...listEntries(destinationTree).filter((e) => !isLateEdit(this.edits.get(e)))];
      const requiredTree = toTree(requiredEntries.filter((required) => listEntries(tree).includes(required)));
      if (!listCheckRuns(verify).some((run) => run.passed && listAddedEntries(requiredTree, run.tree).length === 0))
        this.problems.push(`${author} landed with its workflow without passing "${verify}" on the newer files`);
    }
    const unseenEntries = new Set(
      ownEdits.flatMap(({ firstEdit }) => listAddedEntries(destinationTree, firstEdit.seenTree)),
    );
    if (unseenEntries.size > 0 && ownEdits.some(({ verify }) => verify && hasPassed(verify))) this.combinationCount++;
    // A check is not required if it fails without this change too, which another change of its batch can cause.
    const treeWithoutChange = toTree([...listEntries(destinationTree), ...listAddedEntries(tree, change.tree)]);
    // The checks of what a shared worktree has inherited run when that worktree lands.
    for (const entry of unseenEntries.difference(new Set(listEntries(inheritedTree)))) {
      const { verify, author } = this.edits.get(entry);
      const isUndone = !listEntries(tree).includes(entry);
      if (verify && !isUndone && !hasPassed(verify) && !hasFailedWithin(entry, treeWithoutChange))
        this.problems.push(`${label} landed without passing "${verify}" of ${author}, which it had not seen`);
    }
  }

  private listEdits(entries: string[]) {
    return entries.flatMap((entry) => this.edits.get(entry) ?? []);
  }
}
