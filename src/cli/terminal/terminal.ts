// Helpers for every command: the project's directories, exit codes and printing. Data goes to stdout and everything
// else to stderr.

import { fstatSync } from "node:fs";
import { stripControlCharacters, toSingleLine } from "../../base/text";
import { UserError } from "../../base/user-error";
import { type AppDirectories, resolveAppDirectories } from "../../config/directories";

export const EXIT_CODES = { failed: 1, usage: 2, needsUserInput: 3, interrupted: 130 };

export const TERMINATION_SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

/** The command line is invalid or incomplete. */
export class UsageError extends UserError {
  constructor(message: string) {
    super(message, "usage");
  }
}

/** The user cancelled a prompt or pressed Ctrl-C. */
export class InterruptedError extends Error {}

export interface JsonOption {
  json?: boolean;
}

const MAX_CELL_WIDTH = 200;
const MIN_LAST_COLUMN_WIDTH = 20;

/** Returns the project, config and data directories for the process's working directory and environment. */
export function getCurrentDirectories(): AppDirectories {
  return resolveAppDirectories(process.cwd(), process.env);
}

/** Whether the user can be prompted: both stdin and stderr are terminals. */
export function isInteractive(): boolean {
  return Boolean(process.stdin.isTTY && process.stderr.isTTY);
}

/**
 * Whether stdout is for a person and not for a program: a terminal, or a log that also receives stderr, as under
 * `nohup`, cron or `2>&1`. Credentials are masked there.
 */
export function isStdoutDisplayed(): boolean {
  if (process.stdout.isTTY) return true;
  const [stdout, stderr] = [fstatSync(1, { bigint: true }), fstatSync(2, { bigint: true })];
  // A pipe has no inode number on Windows.
  return stdout.ino !== 0n && stdout.ino === stderr.ino && stdout.dev === stderr.dev;
}

/** Writes `text` and a newline to stdout, with control characters removed. */
export function printStdout(text: string): void {
  process.stdout.write(`${stripControlCharacters(text)}\n`);
}

/**
 * Writes `text` to stdout unchanged, apart from ensuring a final newline, for another program to read. Control
 * characters are removed only on a terminal.
 */
export function printVerbatim(text: string): void {
  const terminatedText = text.endsWith("\n") ? text : `${text}\n`;
  process.stdout.write(process.stdout.isTTY ? stripControlCharacters(terminatedText) : terminatedText);
}

/** Writes `value` to stdout as indented JSON, with control and bidirectional formatting characters escaped. */
export function printJson(value: unknown): void {
  const escaped = JSON.stringify(value, null, 2).replace(
    /[\u007f-\u009f\u202a-\u202e\u2066-\u2069]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
  process.stdout.write(`${escaped}\n`);
}

/** Writes `text` and a newline to stderr, with control characters removed. */
export function printStderr(text: string): void {
  process.stderr.write(`${stripControlCharacters(text)}\n`);
}

/** Formats `rows` as aligned columns. On a terminal, the last column is truncated to fit. */
export function formatTable(rows: string[][], indent = ""): string {
  const cells = rows.map((row) =>
    row.map((cell, columnIndex) => (columnIndex < row.length - 1 ? toSingleLine(cell, MAX_CELL_WIDTH) : cell)),
  );
  const widths = (cells[0] ?? [])
    .slice(0, -1)
    .map((_, columnIndex) => cells.reduce((maxWidth, row) => Math.max(maxWidth, row[columnIndex]?.length ?? 0), 0) + 2);
  const usedWidth = widths.reduce((sum, width) => sum + width, indent.length);
  const lastColumnWidth = process.stdout.columns
    ? Math.max(MIN_LAST_COLUMN_WIDTH, process.stdout.columns - usedWidth)
    : MAX_CELL_WIDTH;
  const formatCell = (cell: string, columnIndex: number): string =>
    columnIndex < widths.length ? cell.padEnd(widths[columnIndex] ?? 0) : toSingleLine(cell, lastColumnWidth);
  return cells.map((row) => (indent + row.map(formatCell).join("")).trimEnd()).join("\n");
}
