import type { OperationResult } from "../../app/operation";
import type { Environment } from "../../base/environment";
import type { SandboxPolicy } from "../../base/process/sandbox";
import type { ModelRef } from "../../formats/model";
import type { Library } from "../../library/library";
import type { AccessContext } from "../permissions/authorize";

/** The context of one call to a user-defined tool. */
export interface UserToolContext {
  library: Library;
  access: AccessContext;
  directory: string;
  home: string;
  env: Environment;
  /** Set if the caller is an isolated task. */
  sandbox?: SandboxPolicy;
  signal: AbortSignal;
  /** The calling model. If it is unknown, a tool's `providers` restriction is not applied. */
  model?: ModelRef;
  /** The config's mapping from each opun provider name to a provider or model. */
  providers?: Record<string, string | undefined>;
  runWorkflow(name: string, variables: Record<string, unknown>): Promise<OperationResult>;
}

/** Maximum number of characters of a tool's result that are sent to the model. */
export const MAX_TOOL_OUTPUT_LENGTH = 30_000;
