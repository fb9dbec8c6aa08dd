// Combines the prompts of a batch's items into one message, and splits the reply into their answers.
import { renderBuiltInPrompt } from "../../tasks/prompt-template";
import batchPrompt from "../prompts/batch.md" with { type: "text" };

/** Repeating a shorter text for each item costs less than another placeholder. */
const MIN_SHARED_LENGTH = 12;

/** Text that all prompts share, or one value for each prompt. */
export type PromptSection = string | string[];

export interface BatchAnswer {
  text: string;
  /** The value of the `files` attribute. */
  claimedFiles: string;
}

/**
 * Splits prompts, each given as its rendered template segments, into the sections that they share and those in which
 * they differ. Only whole segments are compared, so an inserted file is never cut up for resembling another.
 */
export function alignPrompts(prompts: string[][]): PromptSection[] {
  const [first = []] = prompts;
  const shortestLength = Math.min(...prompts.map(({ length }) => length));
  const isSharedAt = (index: number): boolean => prompts.every((segments) => segments.at(index) === first.at(index));
  let [prefixLength, suffixLength] = [0, 0];
  while (prefixLength < shortestLength && isSharedAt(prefixLength)) prefixLength++;
  while (prefixLength + suffixLength < shortestLength && isSharedAt(-1 - suffixLength)) suffixLength++;
  const middles = prompts.map((segments) => segments.slice(prefixLength, segments.length - suffixLength));
  const [anchor] = [...middles.map((segments) => new Set(segments)).reduce((left, right) => left.intersection(right))]
    .filter(({ length }) => length >= MIN_SHARED_LENGTH)
    .sort((left, right) => right.length - left.length);
  const middleSections =
    anchor === undefined
      ? [middles.map((segments) => segments.join(""))].filter((values) => values.some(Boolean))
      : [
          ...alignPrompts(middles.map((segments) => segments.slice(0, segments.indexOf(anchor)))),
          ...alignPrompts(middles.map((segments) => segments.slice(segments.indexOf(anchor)))),
        ];
  return [first.slice(0, prefixLength).join(""), ...middleSections, first.slice(first.length - suffixLength).join("")];
}

/** Returns the values of the prompt at `index`, in the sections where the prompts differ. */
export function listOwnValues(sections: PromptSection[], index: number): string[] {
  return [...new Set(sections.flatMap((section) => (typeof section === "string" ? [] : (section[index] ?? []))))];
}

/**
 * Returns the shared text with a placeholder wherever the prompts differ, followed by each item's values.
 * `attachmentNames` has, for each item, the attachments that are not common to all.
 */
export function formatBatchPrompt(sections: PromptSection[], attachmentNames: string[][]): string {
  const placeholders = new Map<string, { name: string; values: string[] }>();
  const template = sections.map((section) => {
    if (typeof section === "string") return section;
    const name = `value${placeholders.size + 1}`;
    return `[[${placeholders.getOrInsert(JSON.stringify(section), { name, values: section }).name}]]`;
  });
  const items = attachmentNames.map((names, index) => {
    const values = [...placeholders.values()].map(({ name, values: { [index]: value = "" } }) =>
      placeholders.size > 1 ? `<${name}>${value}</${name}>` : value,
    );
    const unnamedFiles = names.filter((name) => !values.some((value) => value.includes(name)));
    const attribute = unnamedFiles.length > 0 ? ` attached=${JSON.stringify(unnamedFiles.join(", "))}` : "";
    return `<item n="${index + 1}"${attribute}>${values.join("")}</item>`;
  });
  const names = [...placeholders.values()].map(({ name }) => `[[${name}]]`).join(", ");
  const instructions = renderBuiltInPrompt(batchPrompt, {
    placeholders: names && ` Each item has its own ${names}.`,
    items: items.join("\n"),
  });
  return `${template.join("").trimEnd()}\n\n${instructions}`;
}

/**
 * Returns the answers in `reply` by item index. An answer that is not closed is omitted, and so is one that is given
 * twice, since one of the two may be text that another answer quotes.
 */
export function parseBatchAnswers(reply: string, itemCount: number): Map<number, BatchAnswer> {
  const tags = [...reply.matchAll(/<answer\s+n\s*=\s*["']?(\d[\d\s,-]*)["']?([^>]*)>/gi)];
  const answers = new Map<number, BatchAnswer>();
  for (let index = 0; index < itemCount; index++) {
    const [tag, duplicate] = tags.filter(([, numbers = ""]) => includesNumber(numbers, index + 1));
    if (!tag || duplicate) continue;
    const content = reply.slice(tag.index + tag[0].length, tags[tags.indexOf(tag) + 1]?.index);
    const [, text] = /^(.*)<\/answer\s*>/is.exec(content) ?? [];
    if (text !== undefined) answers.set(index, { text: text.trim(), claimedFiles: tag[2] ?? "" });
  }
  return answers;
}

/** `ranges` is a list such as `1-3, 5`. */
function includesNumber(ranges: string, number: number): boolean {
  return [...ranges.matchAll(/(\d+)(?:\s*-\s*(\d+))?/g)].some(
    ([, first, last = first]) => number >= Number(first) && number <= Number(last),
  );
}

/** Whether `text` contains `path` as a whole path. */
export function mentionsPath(text: string, path: string): boolean {
  const [start, end] = [String.raw`(?<![\p{L}\p{N}_./-])(?:\./)?`, String.raw`(?![\p{L}\p{N}_/-]|\.[\p{L}\p{N}])`];
  return text.includes(path) && new RegExp(start + RegExp.escape(path) + end, "u").test(text);
}
