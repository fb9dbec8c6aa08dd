import { loadLibrary } from "../../library/load";
import { buildWorkflowGraph, renderGraphAsMermaid, renderGraphAsText } from "../../views/workflow-graph";
import { selectWorkflow } from "../arguments/select-item";
import { getCurrentDirectories, type JsonOption, printJson, printStdout } from "../terminal/terminal";

/** Implements `opun graph`: prints a workflow's steps and dependencies as text, Mermaid or JSON. */
export async function printWorkflowGraph(
  name: string | undefined,
  options: JsonOption & { mermaid?: boolean },
): Promise<void> {
  const library = await loadLibrary(getCurrentDirectories());
  const shape = buildWorkflowGraph((await selectWorkflow(library, name)).workflow, library);
  if (options.json) printJson(shape);
  else printStdout(options.mermaid ? renderGraphAsMermaid(shape) : renderGraphAsText(shape));
}
