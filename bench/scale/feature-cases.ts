// The cases of the section `features`: changes, checks, batches and the built-in jobs through each interface that has them.
import { GH_PATH } from "../../test/support/github-remote";
import { createWorkflowActions, defineCases, defineCliCase, type ScaleCase } from "./define-cases";
import type { FeatureProject } from "./feature-project";
import type { ScaleInputs } from "./project";

export const FEATURE_INPUTS: ScaleInputs = {
  library: { small: 10, large: 500, unit: "library files" },
  steps: { small: 10, large: 500, unit: "steps" },
  history: { small: 10, large: 500, unit: "past runs" },
  repository: { small: 10, large: 1000, unit: "tracked files" },
  change: { small: 4, large: 100, unit: "changed files" },
  tests: { small: 10, large: 5000, unit: "tests" },
  items: { small: 4, large: 60, unit: "items" },
  threads: { small: 1, large: 10, unit: "review threads" },
  backlog: { small: 1, large: 3, unit: "items" },
};

type Preparation = (project: FeatureProject) => unknown;

const resetFiles: Preparation = (project) => project.resetFiles();

/** Returns the cases of `opun runs VERB`, `/opun VERB` and the flag `verb` of `tool`, on the run of `runEdit`. */
function defineChangeCases(verb: string, tool: string, expect: RegExp, prepare?: Preparation): ScaleCase[] {
  const actions = {
    tool: (project: FeatureProject) => project.callTool(tool, { task_id: project.editRunId, [verb]: true }),
    slash: (project: FeatureProject) => project.runSlashCommand("opun", `${verb} ${project.editRunId}`),
    CLI: (project: FeatureProject) => project.runCli(`runs ${verb} ${project.editRunId}`),
  };
  return defineCases(`\`runs ${verb}\``, "change", expect, actions, { once: true, prepare });
}

function defineRunCases(
  feature: string,
  input: string,
  expect: RegExp,
  workflow: Parameters<typeof createWorkflowActions>,
  prepare = resetFiles,
): ScaleCase[] {
  return defineCases(feature, input, expect, createWorkflowActions(...workflow), { once: true, prepare });
}

export const FEATURE_CASES: ScaleCase[] = [
  defineChangeCases("diff", "background_output", /\+line \d/),
  defineCliCase("runs checkout last", "change", /trees/, { once: true }),
  defineChangeCases("apply", "background_output", /Applied/, (project) => project.runEdit("hold")),
  defineChangeCases("revert", "background_cancel", /reverted|undone/i, (project) => project.runEdit("merge")),
  defineRunCases("`onto`", "change", /topic/, ["edit-onto"]),
  defineRunCases("An approval that shows a diff", "change", /approved/, ["edit-approved", {}, "confirm"]),
  defineRunCases("`@checks`", "tests", /\d tests pass/, ["checked"]),
  defineRunCases("`batch: auto`", "items", /Done\./, ["batched"]),
  defineRunCases("`uses` and `text`", "steps", /finished/, ["templates"]),
  defineCliCase("runs events last", "steps", /finished/),
  defineRunCases("`/review-diff`", "change", /Reviewed (\d+) of \1 /, ["review-diff"], (project) =>
    project.editFiles(),
  ),
  defineRunCases("`/migrate`", "change", /\d tests pass/, [
    "migrate",
    { change: "old-to-new", pattern: "old", paths: "change" },
    "go-on",
  ]),
  GH_PATH
    ? defineRunCases("`/follow-up`", "threads", /: fixed/, ["follow-up", { target: "1", push: true }], (project) => {
        project.resetFiles();
        project.replaceThreads();
      })
    : [],
  defineRunCases("`/backlog`", "backlog", /\| opun\/.*\d tests pass/, ["backlog", { items: "backlog.md" }, "agree"]),
  defineCliCase("runs cost", "history", /total/i),
  defineCliCase("runs prune --all --dry-run", "history", /\d [kKM]?B/),
  defineCases("`doctor`", "history", /\d [kKM]?B/, { CLI: (project) => project.runAttachedCli("doctor") }),
  defineCliCase("run ship --help", "library", /test_command/),
].flat();
