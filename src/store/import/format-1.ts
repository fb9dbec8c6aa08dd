// Reads the events of format 1, which kept every text whole in the journal.
// In a run's texts it wrote ⟦env.NAME⟧ for each environment value that the workflow named, and doubled any other ⟦.
import { readFileSync } from "node:fs";
import type { Environment } from "../../base/environment";
import { ignoreErrorCode } from "../../base/system-error";
import { mapFreeText } from "../../engine/free-text";
import type { JobEvent } from "../../engine/job";
import type { RunHeader, StepResult } from "../../engine/run";

const MASK = /⟦⟦|⟦env\.([^⟦⟧]+)⟧/g;
/** After a name, for a value that stood escaped in JSON. */
const IN_JSON = " in JSON";
const OUTPUT_HEADING = "\nOutput:\n";

/** `withMasks` holds the values as format 1 stored them. Only restore-values.ts reads it. */
export type Format1Result = StepResult & { withMasks?: Pick<StepResult, "text" | "data"> };
export type Format1RunHeader = RunHeader & { withMasks?: Pick<RunHeader, "variables"> };

/** Converts a format 1 run event to the current format. Masks stay in the text for views. */
export function convertFormat1Event(event: JobEvent): JobEvent {
  const displayEvent = mapFreeText(event, (text) => text.replace(MASK, (match, name) => (name ? match : "⟦")));
  if ("result" in event && event.result && "result" in displayEvent && displayEvent.result) {
    const withMasks = { text: event.result.text, data: event.result.data };
    if (findMaskedEnvNames(withMasks).length > 0) Object.assign(displayEvent.result, { withMasks });
  }
  if (event.type === "run.started" && findMaskedEnvNames(event.variables).length > 0)
    Object.assign(displayEvent, { withMasks: { variables: event.variables } });
  return stripFormat1Summary(displayEvent);
}

/**
 * Removes the step list that format 1 put before the output in a run's `job.ended` text. Views now build that list from
 * the steps. Every line of the list has a prefix, so the first `OUTPUT_HEADING` is the real one.
 */
function stripFormat1Summary(event: JobEvent): JobEvent {
  if (event.type !== "job.ended" || !event.outcome.text.startsWith("Steps (")) return event;
  const { text } = event.outcome;
  const heading = text.indexOf(OUTPUT_HEADING);
  const output = heading < 0 ? "" : text.slice(heading + OUTPUT_HEADING.length);
  return { ...event, outcome: { ...event.outcome, text: output } };
}

/** Returns the distinct names of the environment variables that occur as `⟦env.NAME⟧` masks in `value`. */
export function findMaskedEnvNames(value: unknown): string[] {
  const names = [...(JSON.stringify(value) ?? "").matchAll(MASK)].flatMap(([, name]) => name ?? []);
  return [...new Set(names.map((name) => name.replace(IN_JSON, "")))];
}

/**
 * Returns a copy of `data` with each `⟦env.NAME⟧` mask replaced by its value in `env`, or undefined if a value is not
 * set.
 */
export function unmaskEnvValues<T>(data: T, env: Environment): T | undefined {
  if (findMaskedEnvNames(data).some((name) => !env[name])) return undefined;
  const replaceMask = (_: string, name?: string): string => {
    if (name === undefined) return "⟦";
    const value = env[name.replace(IN_JSON, "")]?.trim() ?? "";
    return name.endsWith(IN_JSON) ? JSON.stringify(value).slice(1, -1) : value;
  };
  return mapFreeText({ data }, (text) => text.replace(MASK, replaceMask)).data;
}

/**
 * Recovers the masked environment values by aligning the result's masked text with its output file. Returns an empty
 * object if the file was deleted or edited.
 */
export function recoverEnvFromOutputFile({ file, withMasks }: Format1Result): Environment {
  if (!file || !withMasks) return {};
  const masked = withMasks.text;
  const content = ignoreErrorCode("ENOENT", () => readFileSync(file, "utf8")) ?? "";
  const [first = "", ...rest] = masked.split(MASK);
  const values: Environment = {};
  let offset = first.length;
  for (let index = 0; index < rest.length; index += 2) {
    const [name, literal = ""] = rest.slice(index, index + 2);
    const isLast = index + 2 >= rest.length;
    const end = isLast ? content.length - literal.length : content.indexOf(literal, offset + 1);
    if (name) values[name] = content.slice(offset, end);
    offset = end + literal.length;
  }
  return unmaskEnvValues(masked, values) === content ? values : {};
}
