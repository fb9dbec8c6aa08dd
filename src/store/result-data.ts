// Reads and stores a result's `data`: the JSON that matched `output_schema`, or one value for each item of a
// `for_each`.
import { isUtf8 } from "node:buffer";
import { basename, dirname, join } from "node:path";
import type { Output, StoredOutput } from "../engine/output";
import type { ResultData } from "../engine/run";
import { tryParseJson } from "../formats/value";
import { mapStoredOutputs } from "./events";
import type { OutputWriter } from "./output-writer";
import { readMaskedText, readRawChunks, readRawText } from "./outputs";

type ItemResult = (Output & ResultData) | null;

/**
 * Returns only the data fields of a result. All keys are always present, so spreading them last fully replaces an
 * earlier result's data.
 */
export function pickDataFields({ data, storedData, storedItems }: ResultData): ResultData {
  return { data, storedData, storedItems };
}

export function hasData(result: ResultData): boolean {
  return Object.values(pickDataFields(result)).some((field) => field !== undefined);
}

/** Returns the result's unmasked data, reading it from disk if it is stored. */
export function readRawData(result: ResultData): unknown {
  return readData(result, readRawText);
}

/** Whether the output of every stored item is valid UTF-8. Other output cannot be put in a list without loss. */
export function areAllItemsUtf8({ storedItems }: ResultData): boolean {
  const items = storedItems ? readStoredItems(storedItems) : [];
  return items.every((item) => !item || (areAllItemsUtf8(item) && isUtf8(Buffer.concat([...readRawChunks(item)]))));
}

/**
 * Returns the result's data with credentials masked. Data longer than `maxBytes` is returned as truncated text that
 * states how much was omitted.
 */
export function readMaskedData(result: ResultData, maxBytes?: number): unknown {
  return readData(result, (output) => readMaskedText(output, maxBytes));
}

/**
 * Returns the result's data fields in a form that the journal may hold: data that is long or contains a credential is
 * stored in a file.
 */
export function toJournalData(writer: OutputWriter, result: ResultData): ResultData {
  if (result.data === undefined) return pickDataFields(result);
  const { stored } = writer.toJournalOutput({ text: JSON.stringify(result.data) });
  return pickDataFields(stored ? { storedData: stored } : result);
}

/**
 * Builds the data of a `for_each` step: a list of each item's data, or else its text. A failed item is null. Stored
 * outputs are referenced, not copied.
 */
export function combineItemData(writer: OutputWriter, items: ItemResult[]): ResultData {
  const journalItems = items.map((item): ItemResult => {
    if (!item) return null;
    return hasData(item) ? { text: "", ...toJournalData(writer, item) } : writer.toJournalOutput(item);
  });
  if (!journalItems.some((item) => item?.stored ?? item?.storedData ?? item?.storedItems))
    return { data: journalItems.map((item) => readItemValue(item, readRawText)) };
  const listedItems = journalItems.map((item) => (item?.stored ? { ...item, text: "" } : item));
  const listing = JSON.stringify(
    mapStoredOutputs(listedItems, (stored) => ({ ...stored, file: basename(stored.file) })),
  );
  return { storedItems: writer.storeAsFile(listing) };
}

/** Removes one trailing LF or CRLF, as is done when a template reads an output. */
export function stripTrailingNewline(text: string): string {
  return text.endsWith("\n") ? text.slice(0, text.endsWith("\r\n") ? -2 : -1) : text;
}

function readData({ data, storedData, storedItems }: ResultData, readText: (output: Output) => string): unknown {
  if (storedItems) return readStoredItems(storedItems).map((item) => readItemValue(item, readText));
  if (!storedData) return data;
  const text = readText({ text: "", stored: storedData });
  return tryParseJson(text) ?? text;
}

function readItemValue(item: ItemResult, readText: (output: Output) => string): unknown {
  return item && (readData(item, readText) ?? stripTrailingNewline(readText(item)));
}

function readStoredItems(listing: StoredOutput): ItemResult[] {
  const items: ItemResult[] = JSON.parse(readRawText({ text: "", stored: listing }));
  return mapStoredOutputs(items, (stored) => ({ ...stored, file: join(dirname(listing.file), stored.file) }));
}
