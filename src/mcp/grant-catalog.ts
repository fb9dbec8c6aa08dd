// The catalog for a step on an agent CLI: only the tools in its grant, none of which can start a job.

import { listUserTools } from "../actions/user-tools/catalog";
import { executeUserTool } from "../actions/user-tools/execute";
import type { Environment } from "../base/environment";
import { UserError } from "../base/user-error";
import { loadLibrary } from "../library/load";
import type { McpGrant } from "../tasks/mcp-grant";
import { CONSERVATIVE_HINTS, type McpCatalog } from "./catalog";

export function createGrantCatalog(
  { directories, tools, rules, project, directory }: McpGrant,
  env: Environment,
): McpCatalog {
  const baseContext = {
    access: { rules, project },
    directory,
    home: directories.home,
    env,
    runWorkflow: rejectWorkflow,
  };
  return {
    async listTools() {
      const library = await loadLibrary(directories);
      return listUserTools(library)
        .tools.filter(({ name }) => tools.includes(name))
        .map((userTool) => ({
          name: userTool.name,
          title: userTool.tool.name,
          description: userTool.description,
          hints: CONSERVATIVE_HINTS,
          getInputSchema: () => userTool.input,
          execute: (input, { signal }) => executeUserTool(userTool, input, { ...baseContext, library, signal }),
        }));
    },
    listPrompts: async () => [],
  };
}

async function rejectWorkflow(): Promise<never> {
  throw new UserError("A step on an agent CLI cannot start a workflow. Do the work yourself.");
}
