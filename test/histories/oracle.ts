// Compares what the driver observed with the model.
import type { CommandResult } from "./driver";
import type { Files } from "./fixtures";
import { type Action, isPick, listBlockingFaults } from "./history";
import { ABSENT, type Model, type UnitExpectation } from "./model";

export const RULES = {
  "doubled-edit": "Each edit lands once",
  "unchecked-edit": "What landed passed its checks",
  "extra-edit": "Only the edits of the steps that stand are in the result",
  "missing-edit": "The edits of every step that stands are in the result, whole and in order",
  "changed-user-state": "The user's edits, index, stash and HEAD stay as they are, and no other file appears",
  "wrong-outcome": "A run completes if and only if its steps pass on the user's present files",
};

export interface Violation {
  rule: keyof typeof RULES;
  detail: string;
}

const TOKEN = /<\w+@\d+>/g;

const listTokens = (text = "", unit = "") =>
  (text.match(TOKEN) ?? []).filter((token) => !unit || token.startsWith(`<${unit}@`));

export function* checkCommand(model: Model, action: Action, result: CommandResult): Generator<Violation> {
  const { exitCode, json, isBreakpointHit } = result;
  if (result.isGitStateChanged) yield { rule: "changed-user-state", detail: "HEAD, the index or the stash changed" };
  const isRun = action.type === "run" || action.type === "resume";
  const interruption = isRun && isBreakpointHit ? action.breakpoint?.action.type : undefined;
  if (interruption === "kill") return;
  const actual = `exit code ${exitCode}, ${json.error ? JSON.stringify(json.error) : `state ${json.state}`}`;
  if (exitCode === null || json.error?.code === "unexpected") {
    yield { rule: "wrong-outcome", detail: `the command timed out or crashed: ${actual}` };
  } else if (isRun && interruption !== "switch-branch") {
    const expected = listBlockingFaults(model.workflow, model.faults).length > 0 ? "failed" : "completed";
    // The files show whether a resume was right to find no work.
    if (expected === "completed" && json.error && json.state === "completed") return;
    if (json.state !== expected || (exitCode === 0) !== (expected === "completed")) {
      yield { rule: "wrong-outcome", detail: `expected state ${expected}, got ${actual}` };
    }
  }
}

export function* checkFiles(model: Model, checkout: Files, branches: Record<string, Files>): Generator<Violation> {
  const getDestination = ({ branch }: UnitExpectation) => (branch ? (branches[branch] ?? {}) : checkout);
  const landedUnits = new Set<string>();
  for (const [unit, expectation] of model.units) {
    const { step, branch } = expectation;
    yield* checkUnit(unit, expectation, getDestination(expectation));
    if (branch) yield* checkUnit(unit, { step, allowedRevisions: new Set([ABSENT]) }, checkout);
    if (`units/${unit}.txt` in getDestination(expectation)) landedUnits.add(unit);
  }

  for (const { unit, partner } of model.faults) {
    if (partner && landedUnits.has(unit) && landedUnits.has(partner)) {
      yield { rule: "unchecked-edit", detail: `${unit} and ${partner} both landed, but fail verify together` };
    }
  }
  for (const { id, units } of model.workflow.steps.filter(isPick)) {
    const winnerCount = units.filter((unit) => landedUnits.has(unit)).length;
    if (winnerCount > 1) yield { rule: "doubled-edit", detail: `${winnerCount} candidates of step ${id} landed` };
    if (winnerCount === 0 && model.decidedPicks.has(id)) {
      yield { rule: "missing-edit", detail: `no candidate of step ${id} landed` };
    }
  }

  const orderedUnits = model.workflow.steps
    .flatMap((step) => (step.writesLog ? step.units : []))
    .filter((unit) => !model.units.get(unit)?.allowedRevisions.has(ABSENT));
  const log = (model.workflow.land === "branch" ? branches["out/workflow"] : checkout)?.["log.txt"] ?? "";
  const offsets = orderedUnits.map((unit) => log.indexOf(`<${unit}@`)).filter((offset) => offset >= 0);
  if (offsets.some((offset, index) => offset < offsets[index - 1])) {
    yield { rule: "missing-edit", detail: `log.txt has ${listTokens(log)}, expected the order ${orderedUnits}` };
  }

  const isUnitFile = (path: string) => model.units.has(path.match(/^units\/(\w+)\.txt$/)?.[1] ?? "");
  for (const path of Object.keys({ ...model.userFiles, ...checkout }).filter((path) => !isUnitFile(path))) {
    const actual = checkout[path]?.replace(/^<\w+@\d+>\n/gm, "").replace(TOKEN, "");
    if (actual !== model.userFiles[path]) {
      const detail = `${path} has ${JSON.stringify(actual)}, expected ${JSON.stringify(model.userFiles[path])}`;
      yield { rule: "changed-user-state", detail };
    }
  }
}

function* checkUnit(unit: string, { step, branch, allowedRevisions }: UnitExpectation, files: Files) {
  const ownPath = `units/${unit}.txt`;
  const paths = [ownPath, "sections.txt", ...(step.writesLog ? ["log.txt"] : [])];
  const tokenLists = paths.map((path) => listTokens(files[path], unit));
  const revision = Number(tokenLists[0][0]?.match(/@(\d+)/)?.[1] ?? ABSENT);
  const expectedToken = revision === ABSENT ? undefined : `<${unit}@${revision}>`;

  let rule: Violation["rule"];
  if (tokenLists.some((tokens) => tokens.length > 1)) rule = "doubled-edit";
  else if (files[ownPath]?.includes("INVALID")) rule = "unchecked-edit";
  else if (!allowedRevisions.has(revision)) rule = revision === ABSENT ? "missing-edit" : "extra-edit";
  else if (tokenLists.some(([token]) => token !== expectedToken)) rule = expectedToken ? "missing-edit" : "extra-edit";
  else if (files[ownPath] !== (expectedToken && `${expectedToken}\n`)) rule = "extra-edit";
  else return;
  const actual = paths.map((path, index) => `${path} ${JSON.stringify(index ? tokenLists[index] : files[path])}`);
  const expected = [...allowedRevisions].map((allowed) => (allowed === ABSENT ? "no edit" : `<${unit}@${allowed}>`));
  yield { rule, detail: `${branch ?? "the checkout"} has ${actual.join(", ")}; expected ${expected.join(" or ")}` };
}
