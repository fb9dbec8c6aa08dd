// What a task's checks have proved, and what they could not.

/** Tests are named by their labels. */
export interface Evidence {
  /** The checks other than a test suite that passed, such as "lint". */
  passedChecks: string[];
  /** Unset if no check named its tests. */
  passedTestCount?: number;
  /** Set if the tests were compared with a baseline. */
  isCompared?: true;
  /** Tests that fail with and without the change. */
  knownFailures: string[];
  /** Tests that failed without the change, and pass with it. */
  fixedTests: string[];
  addedTests: string[];
  /** Those of `addedTests` that fail on the old code. Unset if they were not run there. */
  provingTests?: string[];
  /** Existing tests that fail on the old code as the change has edited them. */
  provingEdits?: string[];
  /** Each with the agent's reason. */
  removedTests: string[];
  renamedTests: string[];
  /** For each entry of `removedTests` and `renamedTests`, the test's label before the change. */
  previousLabels?: Record<string, string>;
  /** The test files that the change has created. */
  addedTestFiles?: string[];
  /** The locations of edited or deleted lines of existing tests, as `path:line`. */
  editedTests: string[];
  flakyTests: string[];
  /** Each says what could not be checked, and why. */
  unverified: string[];
  /** The tree of the batch in which the task's shared checks passed, if they never ran on its work alone. */
  batchTree?: string;
}

export function createEvidence(fields: Partial<Evidence> = {}): Evidence {
  const testLists = { knownFailures: [], fixedTests: [], addedTests: [], removedTests: [], renamedTests: [] };
  return { passedChecks: [], ...testLists, editedTests: [], flakyTests: [], unverified: [], ...fields };
}

/** Joins a renamed test's old and new label. */
export const RENAME_SEPARATOR = " → ";

/** Combines the evidence of changes that build on each other, oldest first. The totals are those of the latest run. */
export function combineEvidence(parts: Evidence[]): Evidence {
  return parts.reduce((earlier, later) => uniteEvidence(omitOwnTestChanges(earlier, later)), uniteEvidence([]));
}

/** A test that `earlier` has added is not the user's, so its removal, renaming or edit by `later` is not reported. */
function omitOwnTestChanges(earlier: Evidence, later: Evidence): Evidence[] {
  const addedTests = new Set(earlier.addedTests);
  const getOwnLabel = (entry: string): string | undefined => {
    const label = later.previousLabels?.[entry];
    return label !== undefined && addedTests.has(label) ? label : undefined;
  };
  const successors = new Map<string | undefined, string[]>(later.removedTests.map((entry) => [getOwnLabel(entry), []]));
  for (const entry of later.renamedTests)
    successors.set(getOwnLabel(entry), [entry.slice(`${getOwnLabel(entry)}${RENAME_SEPARATOR}`.length)]);
  const updateLabels = (labels: string[]): string[] => labels.flatMap((label) => successors.get(label) ?? label);
  const isInAddedFile = (location: string) => earlier.addedTestFiles?.includes(location.replace(/:[^:]*$/, ""));
  return [
    {
      ...earlier,
      addedTests: updateLabels(earlier.addedTests),
      provingTests: earlier.provingTests && updateLabels(earlier.provingTests),
    },
    {
      ...later,
      removedTests: later.removedTests.filter((entry) => !getOwnLabel(entry)),
      renamedTests: later.renamedTests.filter((entry) => !getOwnLabel(entry)),
      provingEdits: later.provingEdits?.filter((label) => !addedTests.has(label)),
      editedTests: later.editedTests.filter((location) => !isInAddedFile(location)),
    },
  ];
}

function uniteEvidence(parts: Evidence[]): Evidence {
  const unite = (getList: (part: Evidence) => string[] | undefined): string[] => [
    ...new Set(parts.flatMap((part) => getList(part) ?? [])),
  ];
  const latest = parts.findLast(({ passedTestCount }) => passedTestCount !== undefined);
  return {
    passedChecks: unite((part) => part.passedChecks),
    passedTestCount: latest?.passedTestCount,
    isCompared: parts.find(({ isCompared }) => isCompared)?.isCompared,
    knownFailures: latest?.knownFailures ?? unite((part) => part.knownFailures),
    fixedTests: unite((part) => part.fixedTests),
    addedTests: unite((part) => part.addedTests),
    provingTests: parts.some(({ provingTests }) => provingTests) ? unite((part) => part.provingTests) : undefined,
    provingEdits: unite((part) => part.provingEdits),
    removedTests: unite((part) => part.removedTests),
    renamedTests: unite((part) => part.renamedTests),
    previousLabels: Object.assign({}, ...parts.map((part) => part.previousLabels)),
    addedTestFiles: unite((part) => part.addedTestFiles),
    editedTests: unite((part) => part.editedTests),
    flakyTests: unite((part) => part.flakyTests),
    unverified: unite((part) => part.unverified),
  };
}
