import { getSandboxSupport } from "../../base/process/sandbox";
import type { Config } from "../../config/schema";

/** Returns how to get a working sandbox, or undefined if there is one or `isolation.read_only` is false. */
export function getSandboxAdvice({ isolation }: Config): string | undefined {
  const problem = isolation?.read_only === false ? undefined : getSandboxSupport().problem;
  return problem && `Your files cannot be made read-only for the commands of isolated tasks. ${problem}`;
}
