// The fields of an ended step that templates and conditions read: `id.output`, `id.data` and the others.

import { isUtf8 } from "node:buffer";
import { existsSync } from "node:fs";
import { summarizeFailures } from "../../base/failure-output";
import { formatCount } from "../../base/text";
import { UserError } from "../../base/user-error";
import type { Output } from "../../engine/output";
import { countsAsFailure } from "../../engine/resume";
import { getValueAtPath, UnsetValue } from "../../formats/value";
import { readMaskedText, readRawChunks } from "../../store/outputs";
import { areAllItemsUtf8, hasData, readRawData, stripTrailingNewline } from "../../store/result-data";
import type { VisibleStepResult } from "../context";
import { CHANGE_FIELDS } from "../planning/names";
import { readChangeField } from "./changes";
import { saveOutput } from "./output-files";

const ERROR_LINES_LENGTH = 8000;
const MAX_READ_BYTES = 64_000_000;
/**
 * The keys whose text is only read by the user or a model, or tested. Text under any other key is acted on, so it must
 * be exact.
 */
const DISPLAY_ONLY_KEYS = new Set(["condition", "repeat", "approve", "prompt"]);
const HOOK_KEYS = new Set(["on_success", "on_failure"]);

/**
 * Called for each output file that a prompt refers to. With this callback an output renders as `@path`; without it, as
 * its text.
 */
export type AttachOutput = (file: string, output: Output) => void;

interface FieldReadContext {
  /** The YAML key whose template is being rendered. */
  key: string;
  attach?: AttachOutput;
  /** Masks the credentials in `text`. */
  maskSecrets(text: string): string;
  /** Where to copy an output that has no file, when `id.file` is read. */
  copyPath?: string;
}

/** The values of a result that were already read from disk. Thousands of items may read the same value. */
interface ResultCache {
  output?: { text: string; isExact: boolean };
  data?: unknown;
  isAllText?: boolean;
  copyPath?: string;
}

const RESULT_CACHES = new WeakMap<VisibleStepResult, ResultCache>();

/** Returns the value of a template path such as `build.output` or `build.data.x` from that step's `result`. */
export function readResultField(
  result: VisibleStepResult,
  [id = "", field = "", ...rest]: readonly string[],
  context: FieldReadContext,
): unknown {
  const cache = RESULT_CACHES.get(result) ?? {};
  RESULT_CACHES.set(result, cache);
  if (field === "file") return getValueAtPath(getResultFile(result, id, cache, context), rest);
  if (CHANGE_FIELDS.includes(field)) return getValueAtPath(readChangeField(result.changes, field), rest);
  if (field === "masked") return stripTrailingNewline(context.maskSecrets(readMaskedText(result)));
  if (field === "error_lines")
    return countsAsFailure(result) ? summarizeFailures(readMaskedText(result), ERROR_LINES_LENGTH) : "";
  if (field !== "output" && field !== "data") return getValueAtPath(getStatusFields(result), [field, ...rest]);

  const { key, attach } = context;
  if (key === "for_each" && countsAsFailure(result) && (field === "output" || !hasData(result)))
    throw createMissingListError(id);
  if (!hasOutput(result)) return getMissingOutputValue(result, id, field, context);
  if (field === "data") {
    cache.isAllText ??= areAllItemsUtf8(result);
    if (!cache.isAllText && needsExactValue(context) && rest[0] !== "length")
      throw new UserError(
        `An item of "${id}" gave output that is not UTF-8 text. Give each an output file, and read that.`,
      );
    cache.data ??= readRawData(result);
    return getValueAtPath(cache.data, rest);
  }
  if (attach && rest.length === 0 && result.file) {
    attach(result.file, result);
    return `@${result.file}`;
  }
  if (attach && result.text === "" && Array.isArray(result.data)) return new UnsetValue("(There were no items.)");
  const sizeLabel = formatCount(result.stored?.size ?? 0, "byte");
  if ((result.stored?.size ?? 0) > MAX_READ_BYTES)
    throw new UserError(
      `The output of "${id}" (${sizeLabel}) is too long to use as text. Read it from {{${id}.file}}.`,
    );
  cache.output ??= readOutputText(result);
  if (cache.output.isExact || !needsExactValue(context)) return getValueAtPath(cache.output.text, rest);
  throw new UserError(`The output of "${id}" is not UTF-8 text. Read it from {{${id}.file}}.`);
}

/** Returns the error for a `for_each` whose list comes from the failed step `id`. */
export function createMissingListError(id: string): UserError {
  return new UserError(`"${id}" failed, so it gave no list. To skip this step then, add: condition: ${id}.success`);
}

function needsExactValue({ key, attach }: FieldReadContext): boolean {
  return !attach && !DISPLAY_ONLY_KEYS.has(key) && !HOOK_KEYS.has(key);
}

function hasOutput(result: VisibleStepResult): boolean {
  return result.state === "completed" || result.exitCode !== undefined || hasData(result);
}

/**
 * A skipped step's output is null. A failed step's output is undefined wherever it would be acted on, so that using it
 * is an error.
 */
function getMissingOutputValue(
  { state, cause }: VisibleStepResult,
  id: string,
  field: string,
  { key, attach }: FieldReadContext,
): unknown {
  if (attach) return new UnsetValue(`(No output: "${id}" ${state === "skipped" ? "was skipped" : `failed. ${cause}`})`);
  if (state === "skipped") return null;
  return field === "output" && (DISPLAY_ONLY_KEYS.has(key) || HOOK_KEYS.has(key)) ? null : undefined;
}

function readOutputText(output: Output): { text: string; isExact: boolean } {
  if (!output.stored) return { text: stripTrailingNewline(output.text), isExact: true };
  const bytes = Buffer.concat([...readRawChunks(output)]);
  return { text: stripTrailingNewline(bytes.toString()), isExact: isUtf8(bytes) };
}

/**
 * Returns the result's own file or, if that is missing, a copy: a command that moves or edits the file must not change
 * the stored output.
 */
function getResultFile(
  result: VisibleStepResult,
  _id: string,
  cache: ResultCache,
  { copyPath }: FieldReadContext,
): string | null {
  if ((result.file && existsSync(result.file)) || !copyPath || !hasOutput(result)) return result.file ?? null;
  if (cache.copyPath === undefined) saveOutput(copyPath, result);
  cache.copyPath ??= copyPath;
  return cache.copyPath;
}

function getStatusFields(result: VisibleStepResult): Record<string, unknown> {
  return {
    success: result.state === "completed",
    failed: countsAsFailure(result),
    skipped: result.state === "skipped",
    state: result.state,
    error: countsAsFailure(result) ? (result.cause ?? "") : "",
    exit_code: result.exitCode ?? null,
    picked: result.picked?.data ?? null,
  };
}
