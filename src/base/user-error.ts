/** The category of a `UserError`, for code that must distinguish errors. Codes are stable; messages may change. */
export type UserErrorCode =
  /** The default, for errors that need no specific category. */
  | "refused"
  /** The command line or a tool's arguments are invalid or incomplete. */
  | "usage"
  /** No run, task or item has that id or name. */
  | "not-found"
  /** The only problem is that required variables have no value. */
  | "missing-variables"
  /** This host does not have the model. Another host may. */
  | "no-model"
  /** This host does not have the agent. Another host may. */
  | "no-agent"
  /** A permission rule or the user denied the action. */
  | "not-permitted"
  /** An answer was given to a question that is not pending. */
  | "not-waiting"
  /** Several candidates match, and the caller must specify one. */
  | "ambiguous";

/**
 * An expected error in a request or in the user's files. The message states the cause and the fix, and every interface
 * displays it verbatim.
 */
export class UserError extends Error {
  override name = "UserError";

  constructor(
    message: string,
    readonly code: UserErrorCode = "refused",
  ) {
    super(message);
  }
}

export function getErrorMessage(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Returns the code of a `UserError`, or undefined for any other error. */
export function getUserErrorCode(error: unknown): UserErrorCode | undefined {
  return error instanceof UserError ? error.code : undefined;
}

/** Whether `code` reports a missing model or agent, so that another host might accept the same request. */
export function isHostSpecificError(code: UserErrorCode | undefined): boolean {
  return code === "no-model" || code === "no-agent";
}
