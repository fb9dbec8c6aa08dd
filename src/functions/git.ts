import { toSingleLine } from "../base/text";
import { UserError } from "../base/user-error";
import type { FunctionCommandOptions, FunctionContext } from "./step-function";

/** Runs git under the caller's permissions and returns its stdout. Throws a `UserError` if it fails. */
export async function runGit(
  context: Pick<FunctionContext, "runCommand">,
  args: string[],
  options?: FunctionCommandOptions,
): Promise<string> {
  const { failure, stdout, stderr } = await context.runCommand(["git", ...args], options);
  if (failure) throw new UserError(`git ${args[0]} ${failure}: ${toSingleLine(stderr, 500)}`);
  return stdout;
}
