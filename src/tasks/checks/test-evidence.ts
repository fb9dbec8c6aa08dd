// Builds the evidence of changes whose tests have passed, and runs their new tests on the old code.
import { formatCount, truncateLines } from "../../base/text";
import { applyFileChanges } from "../../changes/worktree/worktree-files";
import type { Worktrees } from "../../changes/worktrees";
import type { TestResult } from "../../checks/reports/test-report";
import { countPassedTests, indexTests, isFromFile, listFailedTests } from "../../checks/verdicts/compare-tests";
import { isCodePath, isTestPath, listEditedTestLines, listUnrelatedTestFiles } from "../../checks/verdicts/test-files";
import { createEvidence, type Evidence, RENAME_SEPARATOR } from "../../engine/evidence";
import { formatFileList } from "../../jobs/change-text";
import { decodeByteString, toByteString } from "../../worktrees/filesystem/byte-paths";
import { ABSENT_MODE, type FileChange, getPaths } from "../../worktrees/git/trees";
import { renderBuiltInPrompt } from "../prompt-template";
import unprovedPrompt from "../prompts/unproved.md" with { type: "text" };
import type { CheckFailure } from "./check";
import type { CheckCommand, CheckRunner } from "./check-runner";
import type { CheckSubject, CheckTarget } from "./check-target";
import type { CheckRun } from "./run-cache";
import type { PassedTests } from "./test-verdict";

const FILE_MODE = "100644";
/** Root hooks and globals, which reach the other files of a runner that loads all of them into one process. */
const GLOBAL_SETUP_PATTERN = String.raw`^(before|beforeEach|after|afterEach) *\(|\bglobal(This)?\.[A-Za-z_]+ *=[^=]|^(process\.env|os\.environ|sys\.path|chai\.)`;

/** A subject with its changed files and the new tests in them. */
interface Claim extends CheckSubject {
  changes: FileChange[];
  files: Set<string>;
  tests: TestResult[];
  hasCodeChange: boolean;
}

type OldCodeResult = "failed" | "passed" | "not run";

/** Returns the evidence that needs only the run itself. Without `isCompared`, it had no baseline of the same tests. */
export function getRunEvidence({ run, comparison, flakyTests }: PassedTests, isCompared: boolean): Evidence {
  const passedTestCount = countPassedTests(run.report);
  const evidence = createEvidence({
    passedTestCount: passedTestCount > 0 ? passedTestCount : undefined,
    knownFailures: [...new Set(getLabels(comparison.knownFailures))],
    flakyTests,
  });
  if (!isCompared) return evidence;
  const loadedFiles = new Set(
    run.report.tests.flatMap(({ file, isLoadFailure }) => (file && !isLoadFailure ? file : [])),
  );
  const removals = comparison.removedTests.map(
    ({ test: { label }, reason }) => [`${label} (${reason})`, label] as const,
  );
  const renames = comparison.renamedTests.map(
    ({ test: { label }, successor }) => [label + RENAME_SEPARATOR + successor.label, label] as const,
  );
  return {
    ...evidence,
    isCompared,
    fixedTests: getLabels(comparison.fixedTests),
    addedTests: getLabels(comparison.addedTests),
    removedTests: removals.map(([entry]) => entry),
    renamedTests: renames.map(([entry]) => entry),
    previousLabels: Object.fromEntries([...removals, ...renames]),
    unverified: comparison.knownFailures
      .filter(({ isLoadFailure, file }) => isLoadFailure && !loadedFiles.has(file ?? ""))
      .map(({ label }) => `${label} does not load`),
  };
}

/**
 * Returns the evidence of each subject of `target`, or an advisory failure if one changes code and none of its new tests
 * fails without it.
 */
export async function proveNewTests(
  runner: CheckRunner,
  check: CheckCommand,
  target: CheckTarget,
  passed: PassedTests,
): Promise<Evidence[] | CheckFailure> {
  const { base, tree, subjects } = target;
  const { addedTests, fixedTests } = passed.comparison;
  const runEvidence = getRunEvidence(passed, true);
  if (!base || tree === undefined) {
    const unverified = addedTests.length > 0 ? ["whether the new tests fail without the change, which needs git"] : [];
    return subjects.map(() => ({ ...runEvidence, unverified: [...runEvidence.unverified, ...unverified] }));
  }
  const worktrees = await runner.context.getWorktrees();
  // A Rust file has its tests beside its code.
  const reportedFiles = new Set(
    passed.run.report.tests.flatMap(({ file }) => (file?.endsWith(".rs") ? [] : (file ?? []))),
  );
  const isTestChange = ({ path }: FileChange): boolean => isTestPath(path) || reportedFiles.has(decodeByteString(path));
  const isCodeChange = (change: FileChange): boolean => !isTestChange(change) && isCodePath(change.path);
  const unattributedTests = new Set(addedTests);
  const claims: Claim[] = [];
  for (const subject of subjects) {
    const { edit, needsProof } = subject;
    const changes = edit && needsProof ? await worktrees.repository.listFileChanges(edit.base, edit.tree) : [];
    const files = new Set(changes.map(({ path }) => decodeByteString(path)));
    const tests = [...unattributedTests].filter(({ file = "" }) => files.has(file));
    for (const test of tests) unattributedTests.delete(test);
    const hasCodeChange = changes.some(isCodeChange);
    claims.push({ ...subject, changes, files, tests, hasCodeChange });
  }
  // Some runners name no file, and a change to the code can generate tests.
  const owner = claims.find(({ changes }) => changes.some(isTestChange)) ?? claims.find(({ needsProof }) => needsProof);
  owner?.tests.push(...unattributedTests);

  const allChanges = await worktrees.repository.listFileChanges(base.tree, tree);
  const testChanges = allChanges.filter(isTestChange);
  const provedTests = claims.flatMap(({ tests }) => tests);
  const hasEditedTests = claims.some(({ hasCodeChange, changes }) => hasCodeChange && changes.some(isTestChange));
  const isSeparable = testChanges.length > 0 && testChanges.length < allChanges.length;
  let oldRun: CheckRun | undefined;
  const runOnOldCode = async (edits: FileChange[]): Promise<CheckRun> =>
    runner.getBaseline(check, { ...base, tree: await applyFileChanges(worktrees, base.tree, edits) });
  if (isSeparable && (provedTests.length > 0 || (hasEditedTests && fixedTests.length === 0))) {
    // Any test may depend on an edited helper, fixture or snapshot.
    const editsSharedFile = testChanges.some(
      ({ path, oldMode }) => oldMode !== ABSENT_MODE && !reportedFiles.has(decodeByteString(path)),
    );
    const blankFiles = editsSharedFile
      ? []
      : await blankUnrelatedFiles(worktrees, base.tree, [...reportedFiles], testChanges);
    oldRun = await runOnOldCode([...blankFiles, ...testChanges]);
    const getResult = createResultReader(oldRun, false);
    if (blankFiles.length > 0 && provedTests.some((test) => getResult(test) === "not run"))
      oldRun = await runOnOldCode(testChanges);
  }

  const readResult = oldRun && createResultReader(oldRun, true);
  // The old code gets the checkout's ignored files, which may have been built from the new code.
  const mayHaveNewBuild =
    oldRun && base.isInCheckout && (await runner.cache.readLastIgnoredWriteTime()) > runner.context.job.openedAt;
  const getResult = (test: TestResult): OldCodeResult => {
    const result = readResult?.(test) ?? "not run";
    return result === "passed" && mayHaveNewBuild ? "not run" : result;
  };
  const oldTests = indexTests(oldRun?.report ?? { tests: [], problems: [] });
  const changedTests = new Set([...addedTests, ...fixedTests]);
  // Unlike a new test, an existing one proves nothing by being in a file that does not load.
  const oldFailures = passed.run.report.tests.filter(
    (test) => test.status === "passed" && !changedTests.has(test) && oldTests.get(test.id)?.status === "failed",
  );
  const evidenceList: Evidence[] = [];
  const unprovedClaims = [];
  for (const claim of claims) {
    const { tests, files, hasCodeChange, changes } = claim;
    const results = Map.groupBy(tests, getResult);
    const [provingTests = [], notRunTests = []] = [results.get("failed"), results.get("not run")];
    const isOwnFile = ({ file }: TestResult): boolean =>
      files.has(file ?? "") || (claim === owner && !claims.some((other) => other.files.has(file ?? "")));
    const provingEdits = oldFailures.filter(isOwnFile);
    const isProved = provingTests.length + provingEdits.length + fixedTests.length > 0;
    const isUnproved = hasCodeChange && !isProved && notRunTests.length === 0;
    if (isUnproved && tests.length > 0 && claim.canGoBack) unprovedClaims.push(claim);
    const codeFiles = getPaths(changes.filter(isCodeChange)).map(decodeByteString);
    const unverified = [
      isUnproved && `the edits to ${formatFileList(codeFiles)}, which came with no test that fails without them`,
      hasCodeChange &&
        notRunTests.length > 0 &&
        `${formatCount(notRunTests.length, "new test")} could not be run without the change`,
    ];
    evidenceList.push({
      ...runEvidence,
      addedTests: getLabels(tests),
      provingTests: notRunTests.length < tests.length ? getLabels(provingTests) : undefined,
      provingEdits: getLabels(provingEdits),
      addedTestFiles: getPaths(changes.filter((change) => change.oldMode === ABSENT_MODE && isTestChange(change))).map(
        decodeByteString,
      ),
      editedTests: await listEditedTests(worktrees, changes, isTestChange),
      unverified: [...runEvidence.unverified, ...unverified.filter((text) => text !== false)],
    });
  }
  if (unprovedClaims.length === 0) return evidenceList;
  const tests = target.maskSecrets(truncateLines(unprovedClaims.flatMap((claim) => getLabels(claim.tests))).join("\n"));
  return {
    cause: "none of its new tests fails without the change.",
    feedback: renderBuiltInPrompt(unprovedPrompt, { tests }),
    isAdvisory: true,
    returnedAttempts: unprovedClaims.map(({ taskId }) => taskId),
  };
}

/** With `isWholeSuite`, a run that fails before any test has failed to build with the new tests. */
function createResultReader({ report, failure }: CheckRun, isWholeSuite: boolean): (test: TestResult) => OldCodeResult {
  const oldTests = indexTests(report);
  const loadFailures = listFailedTests(report).filter(({ isLoadFailure }) => isLoadFailure);
  const hasFailedToBuild = isWholeSuite && failure !== undefined && report.tests.length === 0;
  return (test) => {
    const { status = "skipped" } = oldTests.get(test.id) ?? {};
    if (status !== "skipped") return status;
    return hasFailedToBuild || loadFailures.some((loadFailure) => isFromFile(test, loadFailure)) ? "failed" : "not run";
  };
}

/**
 * Returns edits that empty the test files that `testChanges` do not need. The project's own command then runs only the
 * change's tests, whatever its runner and its options are.
 */
async function blankUnrelatedFiles(
  { repository }: Worktrees,
  tree: string,
  testFiles: string[],
  testChanges: FileChange[],
): Promise<FileChange[]> {
  let source = "";
  for (const { newMode, newBlob, path } of testChanges)
    if (newMode !== ABSENT_MODE && isCodePath(path)) source += await repository.runGit(["cat-file", "blob", newBlob]);
  const matches = await repository.runGit(["grep", "-lzIE", GLOBAL_SETUP_PATTERN, tree], { allowedExitCode: 1 });
  const setupPaths = matches.split("\0").map((match) => match.slice(tree.length + 1));
  const keptPaths = new Set([...getPaths(testChanges), ...setupPaths]);
  const paths = listUnrelatedTestFiles(testFiles.map(toByteString), source).filter(
    (path) => !keptPaths.has(path) && !path.startsWith("../"),
  );
  const blob = (await repository.runGit(["hash-object", "-w", "--stdin"], { input: "" })).trim();
  return paths.map((path) => ({ path, oldMode: FILE_MODE, newMode: FILE_MODE, oldBlob: blob, newBlob: blob }));
}

async function listEditedTests(
  { repository }: Worktrees,
  changes: FileChange[],
  isTestChange: (change: FileChange) => boolean,
): Promise<string[]> {
  const locations: string[] = [];
  for (const change of changes) {
    const { path, oldMode, newMode, oldBlob, newBlob } = change;
    if (oldMode !== newMode || !oldMode.startsWith("100") || !(isTestChange(change) || path.endsWith(".rs"))) continue;
    const options = ["--no-ext-diff", "--no-textconv", "--no-color", "--unified=0", "--inter-hunk-context=0"];
    const lines = listEditedTestLines(
      await repository.runGit(["diff", ...options, oldBlob, newBlob]),
      isTestChange(change),
    );
    if (lines.length > 0) locations.push(`${decodeByteString(path)}:${lines.join(",")}`);
  }
  return locations;
}

function getLabels(tests: TestResult[]): string[] {
  return tests.map(({ label }) => label);
}
