import type { SecretMasker } from "../jobs/secret-masker";

/** Every view reads the whole journal, so one generated file must not inflate it. */
const MAX_PATCH_CHARACTERS = 200_000;

/**
 * Returns `patch` as it is stored in the journal: secrets masked, truncated to `MAX_PATCH_CHARACTERS`, and without
 * binary content, which is unreadable and could contain a secret.
 */
export function toJournalPatch(patch: string, secrets: SecretMasker): string {
  const text = patch
    .split(/(?<=\n)(?=diff --git )/)
    .map((file) => file.replace(/\n(GIT binary patch\n|Binary files ).*/s, "\nBinary file\n"))
    .join("");
  if (text.length <= MAX_PATCH_CHARACTERS) return secrets.mask(text);
  // Truncate at a line boundary, so that no partial secret escapes masking.
  const truncatedText = text.slice(0, text.lastIndexOf("\n", MAX_PATCH_CHARACTERS) + 1);
  return `${secrets.mask(truncatedText)}… ${text.length - truncatedText.length} more characters were not recorded.\n`;
}
