// Validates a step's `branch` and `pick`, and builds the step that acts as the judge of `pick`.

import { type StepSpec, stepSchema, toStep } from "../../formats/items/step";
import { getKeyPosition } from "../../formats/source";

/** The read-only tools that a judge may use. */
const JUDGE_TOOLS = ["read", "grep", "glob"];

interface LandingProblem {
  key: string;
  cause: string;
  fix: string;
}

type BranchKeys = Pick<StepSpec, "land" | "branch" | "onto" | "base" | "fixup">;

/** Returns the errors in how a step or a workflow's settings combine `land` with the keys that name a branch. */
export function findBranchProblems(keys: BranchKeys): LandingProblem[] {
  const { land, branch, onto } = keys;
  const allowedKeys = { merge: [], hold: ["onto", "fixup"], discard: ["branch", "onto", "base"], branch: undefined };
  const problems = (["branch", "onto", "base", "fixup"] as const)
    .filter((key) => keys[key] && (allowedKeys[land ?? "merge"] as string[] | undefined)?.includes(key) === false)
    .map((key) => ({
      key,
      cause: `"${key}" cannot be combined with "land: ${land ?? "merge"}".`,
      fix: `Set "land: branch", or remove "${key}".`,
    }));
  // A template may be empty when the step runs.
  if (branch && onto && branch !== onto && !`${branch}${onto}`.includes("{{"))
    problems.push({
      key: "onto",
      cause: '"branch" names a new branch, and "onto" an existing one.',
      fix: "Give only one.",
    });
  return problems;
}

/** Returns the errors in how a step combines `branch`, `land`, `pick`, `batch` and `on_no` with its other keys. */
export function findLandingProblems(spec: StepSpec): LandingProblem[] {
  const { pick, for_each, repeat, land, prompt, run, workflow } = spec;
  const problems = findBranchProblems(spec);
  const addProblem = (key: string, cause: string, fix: string): void => void problems.push({ key, cause, fix });
  if (spec.on_no && spec.approve === undefined) addProblem("on_no", '"on_no" needs "approve".', "Add the question.");
  if (spec.batch && for_each === undefined) addProblem("batch", '"batch" needs "for_each".', "List the items there.");
  for (const [key, value] of Object.entries({ pick, repeat, interactive: spec.settings.interactive }))
    if (spec.batch && value)
      addProblem("batch", `"batch" cannot be used with "${key}", which needs a session for each item.`, "Remove one.");
  if (pick === undefined) return problems;
  if (for_each === undefined) addProblem("pick", '"pick" needs "for_each".', "List the candidates there.");
  if ((prompt ?? run ?? workflow) === undefined)
    addProblem("pick", '"pick" needs "prompt", "run" or "workflow".', "Add a prompt.");
  if (land === "discard") addProblem("pick", '"pick" cannot be used with "land: discard".', 'Use "land: hold".');
  if (repeat)
    addProblem("pick", '"pick" cannot be used with "repeat".', "Put the rounds in a workflow that the step calls.");
  if (pick !== "first" && pick.run === undefined && pick.prompt === undefined)
    addProblem("pick", '"pick" needs "run" or "prompt".', 'Give one, or write "pick: first".');
  return problems;
}

/**
 * Returns the agent step that judges a step's candidates, or undefined without `pick.prompt`. It uses the step's model,
 * unless `pick` names one or the step's model is a template.
 */
export function createJudgeStep({ id, pick, provider, model, at: position }: StepSpec): StepSpec | undefined {
  if (typeof pick !== "object" || pick.prompt === undefined) return undefined;
  const modelSpecifier = pick.model ? { model: pick.model } : model?.includes("{{") ? {} : { provider, model };
  const stepFields = stepSchema.parse({ id, prompt: pick.prompt, ...modelSpecifier, settings: { tools: JUDGE_TOOLS } });
  return toStep(stepFields, 0, { ...getKeyPosition(position, "pick"), keys: {} });
}
