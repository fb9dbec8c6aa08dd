/**
 * Returns the result of `operation`, or undefined if it throws an error with this `code`, such as "ENOENT". Rethrows
 * other errors.
 */
export function ignoreErrorCode<T>(code: string, operation: () => T): T | undefined {
  try {
    return operation();
  } catch (error) {
    if (error instanceof Error && "code" in error && error.code === code) return undefined;
    throw error;
  }
}
