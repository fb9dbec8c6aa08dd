import type { UserErrorCode } from "../base/user-error";

export interface SourcePosition {
  file: string;
  line: number;
  column: number;
}

/** A problem in a user's file. An error invalidates the item or key that it refers to; a warning does not. */
export interface Diagnostic extends SourcePosition {
  severity: "error" | "warning";
  cause: string;
  fix: string;
  /** Set if the diagnostic originates from a `UserError` with a specific code. */
  code?: UserErrorCode;
}

/** Formats a diagnostic as `file:line:column: severity: cause fix`. */
export function formatDiagnostic({ file, line, column, severity, cause, fix }: Diagnostic): string {
  return `${file}:${line}:${column}: ${severity}: ${cause} ${fix}`.trimEnd();
}

/** Creates an error diagnostic for a whole file or directory, positioned at line 1. */
export function createFileError(file: string, cause: string, fix: string): Diagnostic {
  return { file, line: 1, column: 1, severity: "error", cause, fix };
}

export function deduplicateDiagnostics(diagnostics: Diagnostic[]): Diagnostic[] {
  return [...new Map(diagnostics.map((diagnostic) => [formatDiagnostic(diagnostic), diagnostic])).values()];
}

export function isError({ severity }: Diagnostic): boolean {
  return severity === "error";
}

/** Returns `diagnostic` as an error, without its "is ignored" wording, for callers that reject unknown keys. */
export function promoteToError(diagnostic: Diagnostic): Diagnostic {
  return { ...diagnostic, severity: "error", cause: diagnostic.cause.replace(/ is ignored\.$/, ".") };
}
