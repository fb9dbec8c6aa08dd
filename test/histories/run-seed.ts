// Runs the history of one seed up to its first violation.
import { rmSync } from "node:fs";
import { Driver } from "./driver";
import { renderWorkflow } from "./fixtures";
import { generateHistory } from "./generator";
import type { Action, History } from "./history";
import { Model } from "./model";
import { checkCommand, checkFiles, RULES, type Violation } from "./oracle";

export interface Failure {
  violations: Violation[];
  /** The seed, the actions, the violated rules and the commands' stderr. */
  report: string;
}

export async function runSeed(seed: number): Promise<Failure | undefined> {
  const history = generateHistory(seed);
  const model = new Model(history);
  const driver = new Driver(history);
  const { project } = driver;
  try {
    for (const [index, action] of history.actions.entries()) {
      const result = await driver.performAction(action);
      model.recordAction(action, result?.isBreakpointHit && "breakpoint" in action ? action.breakpoint : undefined);
      if (!result && index < history.actions.length - 1) continue;
      const violations = [
        ...(result ? checkCommand(model, action, result) : []),
        ...checkFiles(model, project.readCheckout(), project.readBranches()),
      ];
      if (violations.length === 0) continue;
      const report = [
        `Seed ${seed} failed. To repeat it: OPUN_TEST_SEEDS=${seed} npm run test:histories`,
        formatHistory({ ...history, actions: history.actions.slice(0, index + 1) }),
        ...violations.map(({ rule, detail }) => `Violation ${rule} (${RULES[rule]}): ${detail}`),
        ...driver.transcript.map((entry) => entry.trimEnd().replace(/^/gm, "  | ")),
      ];
      return { violations, report: report.join("\n") };
    }
    return undefined;
  } catch (cause) {
    throw new Error(`Seed ${seed} could not be run.\n${formatHistory(history)}\n${driver.transcript.join("")}`, {
      cause,
    });
  } finally {
    rmSync(project.root, { recursive: true, force: true, maxRetries: 5 });
  }
}

function formatHistory({ workflow, faults, actions }: History): string {
  const lines = actions.map((action, index) => `${index + 1}. ${formatAction(action)}`);
  return [`${renderWorkflow(workflow)}faults: ${JSON.stringify(faults)}`, ...lines].join("\n");
}

function formatAction(action: Action): string {
  if (action.type === "edit-workflow") {
    return `${action.summary}\n${renderWorkflow(action.workflow).trimEnd().replace(/^/gm, "     ")}`;
  }
  const { type, ...parameters } = action;
  return `${type} ${JSON.stringify(parameters)}`.replace(" {}", "");
}
