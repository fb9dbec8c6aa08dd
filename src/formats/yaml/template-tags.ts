const YAML_PUNCTUATION = "{}:,#[]";
/** Noncharacters, which Unicode reserves for internal use by programs. */
const PLACEHOLDERS = "\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4\ufdd5\ufdd6";

/**
 * Replaces the YAML punctuation inside each `{{tag}}` with placeholder characters, so that YAML parses an unquoted tag
 * as text instead of a nested map. Offsets are preserved.
 */
export function escapeTemplateTags(text: string): string {
  return text.replace(/\{\{ *[\p{L}\p{N}_#/.@][^{}\n]*\}\}/gu, (tag) =>
    tag.replace(/[{}:,#[\]]/g, (character) => PLACEHOLDERS.charAt(YAML_PUNCTUATION.indexOf(character))),
  );
}

/** Restores the punctuation that `escapeTemplateTags` replaced. */
export function unescapeTemplateTags(text: string): string {
  return text.replace(/[\ufdd0-\ufdd6]/g, (character) => YAML_PUNCTUATION.charAt(PLACEHOLDERS.indexOf(character)));
}
