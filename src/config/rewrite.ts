import { readFileSync } from "node:fs";
import { replaceFile } from "../base/replace-file";
import { ignoreErrorCode } from "../base/system-error";
import { getErrorMessage, UserError } from "../base/user-error";

/**
 * Atomically replaces the text of a config file with `edit(text)`. A missing file counts as empty. Every byte that
 * `edit` does not change is preserved.
 */
export function rewriteConfig(file: string, edit: (text: string) => string): void {
  try {
    const bytes = ignoreErrorCode("ENOENT", () => readFileSync(file));
    const text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
    const byteOrderMark = text.startsWith("\ufeff") ? "\ufeff" : "";
    replaceFile(file, byteOrderMark + edit(text.slice(byteOrderMark.length)));
  } catch (error) {
    const cause = error instanceof TypeError ? "it is not UTF-8 text. Save it as UTF-8." : getErrorMessage(error);
    throw new UserError(`${file} was left as it is: ${cause}`);
  }
}
