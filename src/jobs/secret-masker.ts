// Masks credentials in text that is displayed or journaled. A mask is never converted back to its value.

import querystring from "node:querystring";
import { StringDecoder } from "node:string_decoder";
import type { Environment } from "../base/environment";
import { truncateMiddleToLine } from "../base/text";
import { mapFreeText } from "../engine/free-text";
import { isMap } from "../formats/source";
import { Secret } from "../formats/value";
import type { MaskedChunk, Masker } from "../store/output-writer";
import { CREDENTIAL_PATTERNS, findNamedCredentials, isCredential, URL_PASSWORD } from "./credentials";

const MAX_NAME_LENGTH = 100;
/** A shorter value would match too often in ordinary text. */
const MIN_MASKED_LENGTH = 4;
/** A shorter value is masked only as a whole word, so that the password `test` does not match in `latest`. */
const MIN_SUBSTRING_MATCH_LENGTH = 8;
/** The number of trailing characters of a stream that stay buffered, in case a credential spans two chunks. */
const MAX_CREDENTIAL_LENGTH = 16_000;
/** The maximum length of the text that precedes and identifies a credential, such as a URL's scheme and user. */
const MAX_CREDENTIAL_PREFIX_LENGTH = 200;

interface SecretMatch {
  start: number;
  end: number;
  mask: string;
}

const FORMAT_MATCHERS = Object.entries(CREDENTIAL_PATTERNS).map(([label, patterns]) => ({
  mask: `⟦${label}⟧`,
  pattern: new RegExp(patterns.map(({ source }) => source).join("|"), "g"),
}));

export class SecretMasker implements Masker {
  private readonly masksByValue = new Map<string, string>();
  private knownValuesPattern?: RegExp;

  constructor(env: Environment, variables: Record<string, unknown> = {}) {
    this.registerSecrets(env, "env.");
    this.registerSecrets(variables);
  }

  /**
   * Registers the credentials among the named `values`, recursively, so that they are masked wherever they occur later.
   */
  registerSecrets(values: object, prefix = ""): void {
    for (const [name, rawValue] of Object.entries(values)) {
      const value = rawValue instanceof Secret ? rawValue.value : rawValue;
      if (Array.isArray(value)) for (const item of value) this.registerSecrets({ [name]: item }, prefix);
      else if (isMap(value)) this.registerSecrets(value, `${prefix}${name}.`);
      else if (typeof value === "string" || typeof value === "number")
        this.registerValue(name, `${value}`.trim(), prefix);
    }
  }

  registerMask(value: string, mask: string): void {
    if (value.length < MIN_MASKED_LENGTH || this.masksByValue.has(value)) return;
    this.masksByValue.set(value, mask);
    // A mask maps to itself, so that masking is idempotent.
    this.masksByValue.set(mask, mask);
    this.knownValuesPattern = undefined;
  }

  mask(text: string): string {
    return applyMasks(text, this.findMatches(text));
  }

  /** Like `mask`, for a stream, in bounded memory. */
  *maskChunks(chunks: Iterable<Buffer>): Generator<MaskedChunk> {
    const decoder = new StringDecoder();
    let bufferedText = "";
    for (const chunk of chunks) {
      bufferedText += decoder.write(chunk);
      const matches = this.findMatches(bufferedText);
      const end = findSafeSplitOffset(bufferedText, matches);
      const completeMatches = matches.filter((match) => match.end <= end);
      yield this.toMaskedChunk(bufferedText.slice(0, end), completeMatches);
      bufferedText = bufferedText.slice(end);
    }
    bufferedText += decoder.end();
    yield this.toMaskedChunk(bufferedText, this.findMatches(bufferedText));
  }

  /** Masks before it truncates, so that truncation cannot leave part of a credential. */
  maskAndTruncate(
    text: string,
    truncate: (text: string) => string = (maskedText) => truncateMiddleToLine(maskedText, MAX_NAME_LENGTH),
  ): string {
    return truncate(this.mask(text));
  }

  /** Returns a copy of an event, or of part of one, with its free-text fields masked. */
  maskFreeText<T>(value: T): T {
    return mapFreeText(value, (text) => this.mask(text));
  }

  /**
   * Returns `variables` with credentials masked, including those that are numbers or too short to search for in text.
   */
  maskVariables(variables: Record<string, unknown>): Record<string, unknown> {
    const entries = Object.entries(variables).map(([name, value]) => {
      const isSecretValue = typeof value !== "object" && isCredential(name, String(value ?? ""));
      return [name, isSecretValue ? `⟦${name}⟧` : this.maskFreeText({ data: value }).data];
    });
    return Object.fromEntries(entries);
  }

  private registerValue(name: string, value: string, prefix: string): void {
    const password = URL_PASSWORD.exec(value)?.[0];
    // A short password, such as `postgres` or `root`, is usually also the user name or the database name.
    if (password && password.length >= MIN_SUBSTRING_MATCH_LENGTH && value.split(password).length === 2)
      for (const encodedValue of [password, querystring.unescape(password)])
        this.registerMask(encodedValue, "⟦password⟧");
    if (!isCredential(name, value)) return;
    // A diff prefixes each line of a multi-line value, so each line is also registered separately.
    const lines = value.split("\n").filter((line) => line.trim().length >= MIN_SUBSTRING_MATCH_LENGTH);
    const jsonEscaped = JSON.stringify(value).slice(1, -1);
    const urlEncoded = encodeURIComponent(Buffer.from(value).toString());
    const shellQuoted = value.replaceAll("'", `'"'"'`);
    for (const encodedValue of [value, jsonEscaped, urlEncoded, shellQuoted, ...lines])
      this.registerMask(encodedValue.trim(), `⟦${prefix}${name}⟧`);
  }

  private toMaskedChunk(text: string, matches: SecretMatch[]): MaskedChunk {
    const valueMaskPairs = matches.map(({ start, end, mask }): [string, string] => [text.slice(start, end), mask]);
    const masksByValue = new Map(valueMaskPairs.filter(([value]) => this.masksByValue.has(value)));
    return { text: applyMasks(text, matches), isMasked: matches.length > 0, masksByValue };
  }

  /** Returns the credential matches in `text`, sorted and non-overlapping. */
  private findMatches(text: string): SecretMatch[] {
    const matches: SecretMatch[] = [];
    const addMatch = ({ index, 0: matchedText }: RegExpExecArray, mask = matchedText): void =>
      void matches.push({ start: index, end: index + matchedText.length, mask });
    if (this.masksByValue.size > 0) {
      this.knownValuesPattern ??= buildAlternationPattern([...this.masksByValue.keys()]);
      for (const match of text.matchAll(this.knownValuesPattern)) addMatch(match, this.masksByValue.get(match[0]));
    }
    for (const { pattern, mask } of FORMAT_MATCHERS) for (const match of text.matchAll(pattern)) addMatch(match, mask);
    for (const { name, start, end } of findNamedCredentials(text)) matches.push({ start, end, mask: `⟦${name}⟧` });
    return mergeOverlappingMatches(matches).filter(({ start, end, mask }) => text.slice(start, end) !== mask);
  }
}

/**
 * Returns a copy of `env` with credentials masked, for rendering a prompt that a model can request. Masking precedes
 * rendering, because a template filter could disguise a value.
 */
export function maskEnvironment(env: Environment): Environment {
  const masker = new SecretMasker(env);
  const entries = Object.entries(env).map(([name, value]) => [
    name,
    value && (isCredential(name, value) ? `⟦env.${name}⟧` : masker.mask(value)),
  ]);
  return Object.fromEntries(entries);
}

/** Merges overlapping matches into one, which keeps the mask of the first. */
function mergeOverlappingMatches(matches: SecretMatch[]): SecretMatch[] {
  const disjointMatches: SecretMatch[] = [];
  for (const match of matches.sort((a, b) => a.start - b.start)) {
    const previousMatch = disjointMatches.at(-1);
    if (previousMatch && match.start < previousMatch.end) previousMatch.end = Math.max(previousMatch.end, match.end);
    else disjointMatches.push(match);
  }
  return disjointMatches;
}

function applyMasks(text: string, matches: SecretMatch[]): string {
  let result = "";
  let copiedOffset = 0;
  for (const { start, end, mask } of matches) {
    result += text.slice(copiedOffset, start) + mask;
    copiedOffset = end;
  }
  return result + text.slice(copiedOffset);
}

/** Returns an offset at which buffered `text` can be split without dividing a credential or a surrogate pair. */
function findSafeSplitOffset(text: string, matches: SecretMatch[]): number {
  const end = Math.max(0, text.length - MAX_CREDENTIAL_LENGTH);
  if (end === 0) return 0;
  const nearbyMatch = matches.findLast(({ start }) => start < end + MAX_CREDENTIAL_PREFIX_LENGTH);
  if (nearbyMatch && nearbyMatch.end > end) return nearbyMatch.end;
  return /[\udc00-\udfff]/.test(text.charAt(end)) ? end + 1 : end;
}

function buildAlternationPattern(values: string[]): RegExp {
  const longestFirst = values.toSorted((a, b) => b.length - a.length);
  const patterns = longestFirst.map((value) =>
    value.length < MIN_SUBSTRING_MATCH_LENGTH
      ? `(?<![A-Za-z\\d])${RegExp.escape(value)}(?![A-Za-z\\d])`
      : RegExp.escape(value),
  );
  return new RegExp(patterns.join("|"), "g");
}
