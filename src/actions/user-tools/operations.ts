// Wraps user-defined tools as operations, which both the plugin and the MCP server expose.

import type { App } from "../../app/app";
import type { Operation, OperationResult } from "../../app/operation";
import type { Diagnostic } from "../../formats/diagnostic";
import { createRule, evaluatePermission } from "../../formats/permissions/rules";
import { type Caller, getCallerEnv, getCallerRules } from "../../jobs/caller";
import { findLibraryEntry, type Library, requireLibraryEntry } from "../../library/library";
import { getCallerAccess } from "../permissions/access";
import { listUserTools } from "./catalog";

type WorkflowRunner = (
  app: App,
  caller: Caller,
  name: string,
  variables: Record<string, unknown>,
) => Promise<OperationResult>;

/**
 * Returns an `Operation` for each user-defined tool in `library`, and warnings about omitted or renamed tools. The list
 * is fixed to keep prompt caches valid, but each call runs the current version of the tool's file.
 */
export function createUserToolOperations(
  library: Library,
  runWorkflow: WorkflowRunner,
  options: { standalone?: boolean } = {},
): { operations: Operation[]; diagnostics: Diagnostic[] } {
  const { tools, diagnostics } = listUserTools(library, options.standalone);
  const operations = tools.map(
    ({ name, description, input, tool }): Operation => ({
      name,
      description,
      input,
      async run(app, rawArguments, caller) {
        const [{ executeUserTool }, settings] = await Promise.all([import("./execute"), app.loadSnapshot()]);
        const currentTool = findLibraryEntry(library, "tool", tool.id)
          ? requireLibraryEntry(settings.library, "tool", tool.id).value
          : tool;
        const { directory, signal, model, ask } = caller;
        const toolCaller = getCallerWithinTool(name, app, caller);
        const env = getCallerEnv(app, caller);
        const processes = app.manager.getLiveTask(caller.session)?.processes;
        return executeUserTool({ name, tool: currentTool }, rawArguments, {
          library: settings.library,
          access: { ...getCallerAccess(app, toolCaller), ask },
          directory,
          home: app.directories.home,
          env: { ...env, ...processes?.getExtraEnvironment(env), ...processes?.createMarkerEnvironment() },
          sandbox: processes?.sandbox,
          signal,
          model,
          providers: settings.config.providers,
          runWorkflow: (workflow, variables) => runWorkflow(app, toolCaller, workflow, variables),
        });
      },
    }),
  );
  return { operations, diagnostics };
}

/**
 * A subagent's tool list determines whether it may call the tool `name`, but does not restrict what that tool then
 * does.
 */
function getCallerWithinTool(name: string, app: App, caller: Caller): Caller {
  const taskRules = app.manager.getLiveTask(caller.session)?.getUserToolRules?.();
  if (!taskRules) return caller;
  return {
    ...caller,
    sessionRules: [...taskRules, createRule(name, evaluatePermission(getCallerRules(caller), name, "*"))],
  };
}
