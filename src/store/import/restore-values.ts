// Restores the environment values that format 1 replaced with masks, once, when an imported run is resumed.
import type { Environment } from "../../base/environment";
import { normalizeName } from "../../base/name-matching";
import { UserError } from "../../base/user-error";
import type { JobEvent } from "../../engine/job";
import type { Run, RunHeader, Step, StepResult } from "../../engine/run";
import type { EventRecord } from "../events";
import {
  type Format1Result,
  type Format1RunHeader,
  findMaskedEnvNames,
  recoverEnvFromOutputFile,
  unmaskEnvValues,
} from "./format-1";

/** What the workflow's plan implies for the step with `key`. */
export interface ResumeQueries {
  /** Whether the step was removed from the workflow, or is certain to run again. */
  isResultUnused(key: string): boolean;
  /** Whether a step that has started read another result of the step than `restore` returns. */
  wasReadDifferently(key: string, restore: (result: StepResult) => StepResult): boolean;
}

/**
 * Returns the run's variables with their values from `env`, or undefined if none has a mask. Throws if a value is not
 * set, unless the resume passes that variable in `overrides`.
 */
export function restoreVariables(
  records: EventRecord[],
  env: Environment,
  overrides: RunHeader["variables"] = {},
): RunHeader["variables"] | undefined {
  const header: Format1RunHeader = Object(records.findLast(({ event }) => event.type === "run.started")?.event);
  if (!header.withMasks) return undefined;
  const entries = Object.entries(header.withMasks.variables).flatMap(([name, maskedValue]) => {
    const value = unmaskEnvValues(maskedValue, env);
    if (value !== undefined) return [[name, value]];
    if (Object.keys(overrides).some((overrideName) => normalizeName(overrideName) === normalizeName(name))) return [];
    const names = findMaskedEnvNames(maskedValue).join(" and ");
    throw new UserError(
      `The run's variable "${name}" held the value of ${names}, which is not set in the environment. ` +
        `Set ${names}, or pass "${name}" again when resuming.`,
    );
  });
  return Object.fromEntries(entries);
}

/**
 * Returns the events that replace each masked result with the original, and the environment values that were recovered
 * from output files. Throws if a result that the resume keeps needs a value that is unset or has changed.
 */
export function restoreResults(
  run: Run,
  env: Environment,
  queries: ResumeQueries,
): { events: JobEvent[]; envValues: Environment[] } {
  const steps = [...run.steps.values()];
  const fileValues = new Map<StepResult, Environment>();
  const getFileValues = (result: StepResult): Environment =>
    fileValues.getOrInsertComputed(result, recoverEnvFromOutputFile);
  const envValues = steps
    .flatMap(({ result }) => (result ? [getFileValues(result)] : []))
    .filter((values) => Object.keys(values).length > 0);
  const restore = (result: Format1Result): Format1Result => {
    const original = result.withMasks && unmaskEnvValues(result.withMasks, { ...env, ...getFileValues(result) });
    return original ? { ...result, ...original, withMasks: undefined } : result;
  };
  const restoreOrThrow = ({ key }: Step, result: Format1Result | undefined): StepResult | undefined => {
    if (!result?.withMasks) return undefined;
    const restoredResult = restore(result);
    const names = findMaskedEnvNames(result.withMasks);
    // The output file of any other step shows what a value was.
    const contradictsFile = names.some(
      (name) =>
        getFileValues(result)[name] === undefined &&
        envValues.some((values) => values[name] !== undefined && values[name] !== env[name]?.trim()),
    );
    const isUnset = restoredResult.withMasks !== undefined;
    if (!isUnset && !contradictsFile && !queries.wasReadDifferently(key, restore)) return restoredResult;
    if (queries.isResultUnused(key) || (result.state !== "completed" && result.state !== "failed")) return undefined;
    throw new UserError(
      `An earlier version stored the output of "${key}" without the value of ${names.join(" and ")}, which ${isUnset ? "is not set" : "may have changed"}. ` +
        `Set it as it was, or make the output again with --from-step ${key}.`,
    );
  };
  const events = steps.flatMap((step): JobEvent[] => {
    const result = restoreOrThrow(step, step.result);
    // Once a step has a result, that of its attempt is no longer read.
    const merging =
      step.result?.state === "completed" ? undefined : restoreOrThrow(step, step.attempts.at(-1)?.merging);
    return [
      ...(merging ? [{ type: "step.merging" as const, step: step.key, result: merging }] : []),
      ...(result ? createReplacementEvents(step, result) : []),
    ];
  });
  return { events, envValues };
}

/** `step.ended` also sets the step's state, which an earlier resume may have changed while it retained the result. */
function createReplacementEvents({ key: step, state, reason = "", skippedBy }: Step, result: StepResult): JobEvent[] {
  const endedEvent: JobEvent = { type: "step.ended", step, result };
  if (state === "pending") return [endedEvent, { type: "step.reopened", step }];
  if (state === "skipped" || state === "blocked")
    return [endedEvent, { type: "step.passed", step, state, reason, skippedBy }];
  return [endedEvent];
}
