// Finds the JSON that a text gives as its final answer, among drafts, examples and prose.

import { tryParseJson } from "../value";

/** A bracketed part of a text, or the content of a code fence. */
interface JsonSpan {
  text: string;
  /** Undefined if `text` is malformed. */
  value: unknown;
  /** No other text shares its lines. */
  isBlock: boolean;
  isAtStart: boolean;
  isAtEnd: boolean;
}

/** The maximum number of unclosed or invalid bracket pairs to examine when searching a text for JSON. */
const MAX_FALSE_STARTS = 50;
const LEADING_REASONING_PATTERN = /^\s*<(think|thinking|thought|reasoning|analysis)>.*?(<\/\1>|$)/is;
const FENCE_LINE_PATTERN = /^[ \t]*(```[^\n`]*)$/m;
/** Also matches the usual mistakes: single quotes, unquoted keys, comments, and a text that is cut off. */
const JSON_START_PATTERN = /^[{[]\s*(["'{[]|\/[/*]|$)|^\{\s*\w+\s*:/;

/**
 * Returns the last JSON in `text` that is meant as an answer, or the problem with it. An earlier one is never returned
 * in its place, because that is a draft or an example. Returns undefined if `text` has no JSON. `keys` are the
 * top-level properties that an answer may have.
 */
export function findFinalJson(text: string, keys: string[]): { value: unknown } | { problem: string } | undefined {
  const wholeValue = tryParseJson(text.trim());
  if (wholeValue !== undefined) return { value: wholeValue };
  const spans = listSpans(text.replace(LEADING_REASONING_PATTERN, "").trim());
  const keyPattern = new RegExp(`[{,]\\s*["']?(${keys.map(RegExp.escape).join("|")})["']?\\s*:`);
  const resemblesAnswer = (span: JsonSpan): boolean =>
    keys.length > 0 ? keyPattern.test(span.text) : span.isBlock || JSON_START_PATTERN.test(span.text.slice(0, 200));
  // An answer that opens the text is no draft, so unrelated JSON after it, such as a command's log, is ignored.
  const opensWithAnswer = spans[0]?.isAtStart && resemblesAnswer(spans[0]);
  const attempts = spans.filter(
    (span) => resemblesAnswer(span) || (span.isAtEnd && (!opensWithAnswer || span.value === undefined)),
  );
  const finalSpan = attempts.at(-1) ?? spans.at(-1);
  if (!finalSpan) return undefined;
  if (finalSpan.value === undefined) return { problem: "The last JSON in the text is malformed or cut off." };
  // Within a sentence, it could be a correction of the block before it, or merely a remark.
  const lastBlock = attempts.findLast(({ isBlock }) => isBlock) ?? finalSpan;
  const isAmbiguous = !finalSpan.isAtEnd && JSON.stringify(lastBlock.value) !== JSON.stringify(finalSpan.value);
  return isAmbiguous ? { problem: "The text holds several different answers." } : { value: finalSpan.value };
}

/** A fence line cannot be part of valid JSON, so an unclosed bracket ends there. */
function listSpans(text: string): JsonSpan[] {
  // Every fourth entry is a fence's content, between its opening and closing lines.
  const segments = text.split(FENCE_LINE_PATTERN);
  const lastIndex = segments.findLastIndex((segment, index) => index % 2 === 0 && segment.trim() !== "");
  return segments.flatMap((segment, index): JsonSpan[] => {
    if (index % 2 === 1) return [];
    const content = segment.trim();
    const isFenced = index % 4 === 2;
    const value = isFenced ? tryParseJson(content) : undefined;
    if (value !== undefined || (isFenced && /^```\s*json/i.test(segments[index - 1] ?? "")))
      return [{ text: content, value, isBlock: true, isAtStart: false, isAtEnd: index >= lastIndex }];
    return listBracketedSpans(content).map((span) => ({
      ...span,
      isAtStart: span.isAtStart && index === 0,
      // A closing code sample in another language is no answer.
      isAtEnd: span.isAtEnd && index === lastIndex && !isFenced,
    }));
  });
}

/** Returns the outermost JSON objects and arrays in `text`. Fragments nested in malformed JSON are skipped. */
function listBracketedSpans(text: string): JsonSpan[] {
  const spans: JsonSpan[] = [];
  const openers = /[{[]/g;
  let falseStartCount = 0;
  for (let opener = openers.exec(text); opener; opener = openers.exec(text)) {
    const start = opener.index;
    const looksLikeJson = JSON_START_PATTERN.test(text.slice(start, start + 200));
    if (!looksLikeJson && falseStartCount >= MAX_FALSE_STARTS) continue;
    const end = findClosingBracket(text, start) ?? text.length;
    const value = tryParseJson(text.slice(start, end));
    if (value === undefined && !looksLikeJson) {
      if (end === text.length || end - start > 1000) falseStartCount++;
      continue;
    }
    openers.lastIndex = end;
    const [before, after] = [text.slice(Math.max(0, start - 200), start), text.slice(end, end + 200)];
    const isBlock = /(^|\n)[ \t]*$/.test(before) && /^[ \t\r]*(\n|$)/.test(after);
    spans.push({ text: text.slice(start, end), value, isBlock, isAtStart: start === 0, isAtEnd: after === "" });
  }
  return spans;
}

function findClosingBracket(text: string, start: number): number | undefined {
  let depth = 0;
  let inString = false;
  for (let index = start; index < text.length; index++) {
    const character = text.charAt(index);
    if (inString && character === "\\") index++;
    else if (character === '"') inString = !inString;
    else if (!inString && "{[".includes(character)) depth++;
    else if (!inString && "}]".includes(character) && --depth === 0) return index + 1;
  }
  return undefined;
}
