import type { Operation } from "../app/operation";
import { backgroundTools } from "./background";
import { opunLibraryTool } from "./library";
import { manifestInstallTool } from "./manifest";
import { workflowRunTool } from "./workflow";

const OPERATIONS: Operation[] = [...backgroundTools, workflowRunTool, opunLibraryTool, manifestInstallTool];

/** Returns the built-in tool `name`, such as `background_task`. Throws if there is none. */
export function getBuiltInTool(name: string): Operation {
  const builtInOperation = OPERATIONS.find((operation) => operation.name === name);
  if (!builtInOperation) throw new Error(`There is no built-in tool "${name}".`);
  return builtInOperation;
}

/**
 * Returns the name, description and input schema of each built-in tool. Runs as a macro when the plugin is bundled, so
 * that start-up loads neither the operations nor zod.
 */
export function describeBuiltInTools(): Omit<Operation, "run">[] {
  const descriptors = OPERATIONS.map(({ name, description, input }) => ({ name, description, input }));
  // Round-trip through JSON, as a host would: a macro's result keeps keys whose value is undefined.
  return JSON.parse(JSON.stringify(descriptors));
}
