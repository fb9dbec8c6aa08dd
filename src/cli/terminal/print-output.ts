import type { Output } from "../../engine/output";
import { readMaskedChunks, readMaskedText, readRawChunks } from "../../store/outputs";
import { isStdoutDisplayed, printVerbatim } from "./terminal";

/**
 * Writes a job's `output` to stdout: the raw bytes for a file or a pipe, and with credentials masked for a terminal or
 * a log.
 */
export async function printOutput(output: Output): Promise<void> {
  if (process.stdout.isTTY) return printVerbatim(readMaskedText(output));
  for (const chunk of isStdoutDisplayed() ? readMaskedChunks(output) : readRawChunks(output)) {
    // `main` reports write errors, except EPIPE from a reader such as `head` that has exited.
    const writeError = await new Promise((resolve) => process.stdout.write(chunk, resolve));
    if (writeError) return;
  }
}
