// Converts a command's raw output to the text that a terminal would display.
import { stripControlCharacters } from "./text";

/**
 * Strips escape sequences from `output` and keeps only the last version of each line that was overwritten with a
 * carriage return. Call it before truncating.
 */
export function renderTerminalOutput(output: string): string {
  if (!output.includes("\r")) return stripControlCharacters(output);
  return output.split("\n").map(getLastRedraw).join("\n");
}

function getLastRedraw(line: string): string {
  const redraws = line.split("\r").map(stripControlCharacters);
  return redraws.findLast((redraw) => redraw.trim() !== "") ?? "";
}

/** Returns the last `count` non-blank lines of `output`, as a terminal would display them. */
export function getLastLines(output: string, count: number): string[] {
  const lines = renderTerminalOutput(output).split("\n");
  return lines.filter((line) => line.trim() !== "").slice(-count);
}
