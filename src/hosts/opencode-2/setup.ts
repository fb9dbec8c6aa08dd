import { resolveAppDirectories } from "../../config/directories";
import type { PluginFactory } from "../plugin";
import { createUnsupportedHostError } from "../unsupported-host";
import type { OpenCode2Context } from "./api";
import { getOpenProjects, getPluginInstances } from "./process-state";
import { OpenCode2ProjectRuntime } from "./project-runtime";
import {
  isCoveredByBridgePlugin,
  isUsedByChildSession,
  registerBridgeHandler,
  setUpWorktreeInstance,
} from "./worktree-config";

type Cleanup = () => void | Promise<void>;

/** The parts of the API that are experimental, or whose absence would otherwise show only in the middle of a task. */
const REQUIRED_API_PATHS = [
  "session.wait",
  "session.context",
  "session.move",
  "session.synthetic",
  "session.instructions",
  "permission.assert",
  "permission.reply",
  "shell.hook",
];

function getPropertyByPath(context: OpenCode2Context, path: string): unknown {
  return path.split(".").reduce<unknown>((parent, key) => Object(parent)[key], context);
}

/**
 * Returns the plugin's `setup` function for OpenCode 2.x, which the host calls once per directory and again on every
 * reload. That function opens the core with `openPlugin`, and returns a cleanup function.
 */
export function createOpenCode2Entry(
  openPlugin: PluginFactory,
): (context: OpenCode2Context) => Promise<Cleanup | undefined> {
  return async (context) => {
    // OpenCode 1.x calls `setup` too, with a stub context.
    if (!context.session || !context.tool) return undefined;
    const missingPaths = REQUIRED_API_PATHS.filter((path) => getPropertyByPath(context, path) === undefined);
    if (missingPaths.length > 0) throw createUnsupportedHostError(`its plugin API lacks ${missingPaths.join(", ")}`);
    const { directory } = context.location;
    const directories = resolveAppDirectories(directory, process.env);
    registerBridgeHandler();
    if (isCoveredByBridgePlugin(directories)) return undefined;
    if (isUsedByChildSession(directory) && !getOpenProjects().has(directory)) return setUpWorktreeInstance(context);
    const project = getOpenProjects().get(directory) ?? new OpenCode2ProjectRuntime(context, directories);
    getOpenProjects().set(directory, project);
    getPluginInstances().set(directory, context);
    const cleanup = async (): Promise<void> => {
      if (getPluginInstances().get(directory) === context) getPluginInstances().delete(directory);
      await project.unbind(context);
    };
    await project.bind(context, openPlugin).catch(async (error) => {
      await cleanup();
      throw error;
    });
    return cleanup;
  };
}
