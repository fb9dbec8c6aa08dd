// `opun check`

import { formatCount } from "../../base/text";
import { formatDiagnostic, isError } from "../../formats/diagnostic";
import { findProblems } from "../../operations/problems";
import { EXIT_CODES, getCurrentDirectories, type JsonOption, printJson, printStdout } from "../terminal/terminal";

/**
 * Implements `opun check`: prints the diagnostics of `files`, or of the whole config and library. Sets a failing exit
 * code on errors, and with `strict` on warnings too.
 */
export async function runCheckCommand(
  files: string[],
  { strict, json }: JsonOption & { strict?: boolean },
): Promise<void> {
  const { diagnostics, itemCount } = await findProblems(getCurrentDirectories(), process.env, files);
  const errorCount = diagnostics.filter(isError).length;
  const warningCount = diagnostics.length - errorCount;
  if (errorCount > 0 || (strict && warningCount > 0)) process.exitCode = EXIT_CODES.failed;
  if (json) return printJson({ errors: errorCount, warnings: warningCount, diagnostics });
  const checkedLabel =
    files.length > 0 ? formatCount(files.length, "file") : `the config and ${formatCount(itemCount, "item")}`;
  const resultLabel =
    diagnostics.length > 0
      ? `${formatCount(errorCount, "error")}, ${formatCount(warningCount, "warning")}`
      : "no problems";
  printStdout([...diagnostics.map(formatDiagnostic), `Checked ${checkedLabel}: ${resultLabel}.`].join("\n"));
}
