// The files of the test project, and the workflow file.
import { getBranchName, type History, isPick, listAllUnits, type Step, type Workflow } from "./history";

/** Contents by path from the project's root. */
export type Files = Record<string, string>;

/** Suspends the script if the driver has set the breakpoint `$1`. The rename is atomic, so it is hit once. */
const BREAKPOINT_FUNCTION = `wait_at_breakpoint() {
  test -e "$CONTROL/breakpoint-$1" && mv "$CONTROL/breakpoint-$1" "$CONTROL/suspended" || return 0
  while test -e "$CONTROL/suspended"; do sleep 0.05; done
  if test -e "$CONTROL/killed"; then exit 1; fi
}`;

/** Arguments: unit, revision, and "log" to append to log.txt too. No edit is idempotent. */
const EDIT_SCRIPT = `${BREAKPOINT_FUNCTION}
token="<$1@$2>"
mkdir -p units
echo "$token" >> "units/$1.txt"
sed -i "s/^section $1:.*/&$token/" sections.txt
if test "$3" = log; then echo "$token" >> log.txt; fi
symptom=$(cat "faults/$1" "$CONTROL/environment-$1" "$CONTROL/transient-$1" 2>/dev/null)
rm -f "$CONTROL/transient-$1"
if test "$symptom" = verify; then echo INVALID >> "units/$1.txt"; fi
wait_at_breakpoint "command-$1"
if test -e "$CONTROL/count-git-after-$1"; then : >> "$CONTROL/git-count"; fi
test "$symptom" != exit
`;

const CHECK_SCRIPT = `${BREAKPOINT_FUNCTION}
wait_at_breakpoint "verify-$1"
if grep -qs INVALID "units/$1.txt"; then exit 1; fi
test -e "$CONTROL/exclusive-$1" || exit 0
! { test -e "units/$1.txt" && test -e "units/$(cat "$CONTROL/exclusive-$1").txt"; }
`;

/** Precedes git on `PATH`. It numbers the git processes that start once `git-count` exists. */
export const GIT_WRAPPER = `#!/bin/sh
${BREAKPOINT_FUNCTION}
if test -e "$CONTROL/git-count"; then
  echo >> "$CONTROL/git-count"
  wait_at_breakpoint "git-$(wc -l < "$CONTROL/git-count")"
fi
PATH=\${PATH#*"$CONTROL/bin:"} exec git "$@"
`;

export function createInitialFiles(history: History): Files {
  const projectFaults = history.faults.filter(({ source }) => source === "project");
  // The lines between the sections let git merge edits to different sections.
  const sections = [...listAllUnits(history), "user"].map((unit) => `section ${unit}:\n${unit} 1\n${unit} 2\n`);
  return {
    "edit.sh": EDIT_SCRIPT,
    "check.sh": CHECK_SCRIPT,
    "tracked.txt": "tracked\n",
    "log.txt": "log\n",
    "sections.txt": sections.join(""),
    ...Object.fromEntries(projectFaults.map(({ unit, symptom }) => [`faults/${unit}`, symptom])),
  };
}

function renderStep(workflow: Workflow, step: Step) {
  const hasItems = step.shape === "for_each" || isPick(step);
  const unit = hasItems ? "{{item}}" : step.shape === "repeat" ? `${step.id}{{round}}` : step.id;
  return {
    id: step.id,
    run: `sh edit.sh ${unit} ${step.revision}${step.writesLog ? " log" : ""}`,
    ...(step.hasVerify && { verify: `sh check.sh ${unit}` }),
    ...(step.land === "branch" ? { branch: getBranchName(workflow, step) } : { land: step.land }),
    ...(step.isParallel && { parallel: true }),
    ...(hasItems && { for_each: step.units }),
    ...(step.shape === "repeat" && { repeat: { until: "round == 2", max: 2 } }),
    // All scores are equal, so the first candidate that passes wins.
    ...(isPick(step) && { pick: step.shape === "pick-first" ? "first" : { run: "echo 1" } }),
    settings: { ...(step.hasRetry && { retry_count: 1 }), ...(step.continuesOnError && { continue_on_error: true }) },
  };
}

export function renderWorkflow(workflow: Workflow): string {
  const settings = {
    ...(workflow.land === "branch" ? { branch: getBranchName(workflow, workflow.steps[0]) } : { land: workflow.land }),
    ...(workflow.isSerial && { max_concurrent: 1 }),
  };
  const steps = workflow.steps.map((step) => `  - ${JSON.stringify(renderStep(workflow, step))}\n`);
  return `settings: ${JSON.stringify(settings)}\nsteps:\n${steps.join("")}`;
}
