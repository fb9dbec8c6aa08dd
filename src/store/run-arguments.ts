import type { RunHeader } from "../engine/run";
import { readRawText } from "./outputs";

type RunArguments = Pick<RunHeader, "source" | "variables">;

/**
 * Returns a run's `source` and `variables`, preferring the unmasked copy in `storedGiven` to the journal's masked
 * values.
 */
export function readStoredRunArguments({ source, variables, storedGiven }: RunHeader): RunArguments {
  return { source, variables, ...(storedGiven && JSON.parse(readRawText({ text: "", stored: storedGiven }))) };
}
