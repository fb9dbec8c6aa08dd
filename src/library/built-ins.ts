// The built-in workflows, which are ordinary files in the package's workflows/ directory.
import { join } from "node:path";
import { getOwnPackageDirectory } from "../config/package-directory";
import type { LibraryEntry } from "./library";
import { parseBuiltIns } from "./parse-built-ins" with { type: "macro" };

/** Returns a library entry for each built-in workflow. Values are decoded on first access. */
export function getBuiltInEntries(): LibraryEntry[] {
  return parseBuiltIns().map(({ path, json, ...summary }) => {
    const getFilePath = (): string => join(getOwnPackageDirectory(), path);
    let decoded: ReturnType<typeof JSON.parse>;
    return {
      ...summary,
      scope: "user",
      isBuiltIn: true,
      get file() {
        return getFilePath();
      },
      get value() {
        decoded ??= JSON.parse(json.replaceAll(JSON.stringify(path), () => JSON.stringify(getFilePath())));
        return decoded;
      },
    };
  });
}
