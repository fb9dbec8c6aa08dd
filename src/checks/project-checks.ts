// The commands that `verify: "@checks"` runs.
import type { AppDirectories } from "../config/directories";
import type { CheckSettings } from "../config/schema";
import { type DetectedChecks, detectChecks } from "./detection/detect-checks";

export type ProjectChecks = DetectedChecks;

const CHECK_NAMES = ["format", "lint", "types", "test"] as const;

/** Returns each command from `settings`, or else as it is detected. `testCommand` is a job's own, and wins over both. */
export function resolveProjectChecks(
  directories: AppDirectories,
  settings: CheckSettings = {},
  testCommand?: string,
): ProjectChecks {
  const detectedChecks = detectChecks(directories);
  const checks: ProjectChecks = {};
  for (const name of CHECK_NAMES) {
    const command = (name === "test" && testCommand) || (settings[name] ?? detectedChecks[name]);
    if (command) checks[name] = command;
  }
  return checks;
}
