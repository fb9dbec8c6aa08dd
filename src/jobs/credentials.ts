// Detects credentials, by the name that they are assigned to or by their format.
import { parseBoolean } from "../formats/value";

const SECRET_WORD =
  /(password|passwd|passphrase|secret|token|apikey|credentials?)$|^(pass|pat|auth|authorization|cookie)$/;
const SECRET_PHRASE =
  /(api|access|private|signing|license|encryption|deploy|master|ssh) key\b|\w pwd$|connection string|webhook/;
/** A name with this last word describes a credential, but does not hold one. */
const METADATA_SUFFIX =
  /^(file|path|dir|sock|id|name|user|username|type|method|mode|length|limit|count|budget|ttl|header|provider)$/;

/** The password in `scheme://user:password@host`. The password may itself contain `@`. */
export const URL_PASSWORD = /(?<=:\/\/[^\s:/@]{0,100}:)(?![$%{<⟦*])[^\s/"'`]{1,200}(?=@[\w[])/;

/**
 * Credential formats, keyed by the label that their mask shows. All quantifiers are bounded, so that no input makes a
 * search slow.
 */
export const CREDENTIAL_PATTERNS: Record<string, RegExp[]> = {
  password: [URL_PASSWORD],
  "private key": [
    /-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[\w\s+/=\\:,]|-(?!-)){40,8000}-----END [A-Z ]{0,20}PRIVATE KEY-----/,
  ],
  token: [
    /\b(?:gh[pousr]_[A-Za-z\d]{30,255}|github_pat_\w{30,255}|glpat-[\w-]{20,255})/,
    /\b(?:sk-(?<!-sk-)(?=[\w-]{0,60}\d)[\w-]{20,400}|[sr]k_(?:live|test)_[A-Za-z\d]{16,255})/,
    /\b(?:xox[abeprs]-[\w-]{10,255}|A[KS]IA[A-Z\d]{16}\b|AIza[\w-]{35})/,
    /\b(?:(?:npm|hf)_[A-Za-z\d]{30,255}|pypi-AgE[\w-]{40,2000})/,
    /eyJ(?<![\w-]eyJ)[\w-]{8,2000}\.eyJ[\w-]{8,8000}\.[\w-]{8,2000}/,
    /(?<=\b[Aa]uthorization["']?: ["']?(?:[Bb]earer|[Bb]asic|[Tt]oken) )[\w.~+/=-]{8,4000}/,
    /(?<=https?:\/\/)(?=[\w-]{0,200}\d)[\w-]{20,200}(?=@\w)/,
    /(?<=hooks\.slack\.com\/services\/)[\w/]{20,100}/,
  ],
};

/**
 * `NAME=value` as in a .env file, `--name=value` and a URL's `?name=value`. The value must contain a digit, to exclude
 * source code such as `TOKEN=readToken`.
 */
const ASSIGNMENT =
  /(?<=(?:\b([A-Z][A-Z\d_]{2,60})|(?:--|[?&])([a-z][\w-]{2,60}))=["']?)(?=[\w+/=.~@!#%-]{0,200}\d)[\w+/=.~@!#%-]{8,4000}/g;

/** Matches the name's suffix, which is fast to search for, then captures the whole name in a lookbehind. */
const CREDENTIAL_NAME = /(?:password|passwd|passphrase|pwd|secret|token|key)(?<=([\w-]{3,60}))/;
/**
 * The assignment syntaxes, each with the value as its only group. An unquoted value must end where a code expression
 * would not.
 */
const VALUE_SYNTAXES = [
  /["']? ?[:=] ?"([^\s"\\]{8,4000})(?=")/,
  /["']? ?[:=] ?'([^\s'\\]{8,4000})(?=')/,
  /(?:: | = )([\w+/=~@!#%-]{8,4000})(?=["']|\r?$)/,
  /=([\w+/~@!#%-]{8,4000}={0,2})(?=[\s;"']|$)/,
  /(?<=--[\w-]{3,60}) ["']?([\w+/=.~@!#%-]{8,4000})/,
];
const NAMED_VALUE_PATTERN = new RegExp(
  `${CREDENTIAL_NAME.source}(?:${VALUE_SYNTAXES.map(({ source }) => source).join("|")})`,
  "gim",
);
const CURL_PASSWORD = /\bcurl [^\n]{0,120}?(?:-u|--user)[ =]["']?[\w.@-]{1,40}:(?![$%{<⟦*])([^\s"']{4,200})/g;
/** A version, a path, a placeholder or an option. */
const NON_SECRET_VALUE = /^(?:[\^~v]?\d+\.\d|\.{0,2}\/|[$%{<⟦-])/;

export interface NamedCredentialRange {
  name: string;
  start: number;
  end: number;
}

/**
 * Yields the name and character range of each value in `text` that is assigned to a credential name: in a .env, JSON,
 * YAML or INI file, a header, a URL or a command.
 */
export function* findNamedCredentials(text: string): Generator<NamedCredentialRange> {
  for (const match of text.includes("=") ? text.matchAll(ASSIGNMENT) : []) {
    const name = match[1] ?? match[2] ?? "";
    if (isCredentialName(name)) yield toRangeAtMatchEnd(match, name, match[0]);
  }
  for (const match of text.matchAll(NAMED_VALUE_PATTERN)) {
    const [, name = "", ...values] = match;
    const value = values.join("");
    if (isCredentialName(name) && looksLikeSecret(value))
      yield toRangeAtMatchEnd(match, name.replace(/^-+/, ""), value);
  }
  for (const match of text.matchAll(CURL_PASSWORD)) yield toRangeAtMatchEnd(match, "password", match[1] ?? "");
}

function toRangeAtMatchEnd(
  { index, 0: matchedText }: RegExpExecArray,
  name: string,
  value: string,
): NamedCredentialRange {
  const end = index + matchedText.length;
  return { name, start: end - value.length, end };
}

/**
 * Whether `value` looks generated: neither a word nor an identifier with one number in it, such as `Uint8Array` or
 * `base64Token`.
 */
function looksLikeSecret(value: string): boolean {
  const isIdentifier = /^[A-Za-z][a-z]+\d{1,3}(?:[A-Z_][a-z]{2,})+$/.test(value);
  return /\d/.test(value) && /[a-z]/i.test(value) && !isIdentifier && !NON_SECRET_VALUE.test(value);
}

/**
 * Whether `name` denotes a credential, such as `api_token`, `apiToken` or `PGPASSWORD`. A bare `KEY` counts only in
 * upper case, as in an environment variable.
 */
export function isCredentialName(name: string): boolean {
  const words = name
    .replace(/([a-z])([A-Z])/g, "$1 $2")
    .toLowerCase()
    .split(/[^a-z]+/)
    .filter(Boolean);
  if (METADATA_SUFFIX.test(words.at(-1) ?? "")) return false;
  const isKey = /(^|_)KEY(_|$)/.test(name);
  return isKey || words.some((word) => SECRET_WORD.test(word)) || SECRET_PHRASE.test(words.join(" "));
}

/**
 * Whether a named value is a credential: `name` denotes one, and `value` is neither empty nor a boolean, as in
 * `USE_TOKEN=true`.
 */
export function isCredential(name: string, value: string): boolean {
  return isCredentialName(name) && value !== "" && parseBoolean(value) === undefined;
}
