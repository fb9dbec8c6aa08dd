// A scripted model for /migrate: it writes a script for the regular files, and edits the irregular ones as an agent.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { formatBatchReply, listBatchItems } from "./batches";

/** Replaces "old" with "new", and declines a file that is marked as irregular. */
export const MIGRATION_SCRIPT = `#!/bin/sh
if grep -q irregular "$1"; then exit 1; fi
text=$(sed s/old/new/g "$1") && printf '%s\\n' "$text" > "$1"`;

/** Returns the files that an agent's first message gives it. */
export function listMigratedFiles(message: string): string[] {
  const items = listBatchItems(message);
  return items.length > 0 ? items : [/Your file: (\S+)/.exec(message)?.[1]].filter(Boolean);
}

/**
 * Returns a script for the fake host. `plan` has fields of the planner's answer, and `editFile` returns the text that an
 * agent gives a file.
 */
export function createMigrationScript({
  plan = {},
  correctedScript = "",
  editFile = (text: string, _file: string) => text.replaceAll("old", "new"),
} = {}) {
  return ({ text, spec }) => {
    if (text.startsWith("Plan this change"))
      return JSON.stringify({ files: [], script: MIGRATION_SCRIPT, groundwork: "", ...plan });
    if (text.startsWith("Correct this script")) return JSON.stringify({ script: correctedScript });
    const files = listMigratedFiles(text);
    for (const file of files) {
      const path = join(spec.directory, file);
      writeFileSync(path, editFile(readFileSync(path, "utf8"), file));
    }
    return listBatchItems(text).length > 0 ? formatBatchReply(files.map(() => "Done.")) : "Done.";
  };
}
