import type { Hooks, PluginInput, Plugin as Server } from "@opencode-ai/plugin";
import { getGlobalMap } from "../../base/global-map";

interface LoadedPlugin {
  /** The host creates one client each time it loads a directory, and passes that client to every plugin. */
  client: PluginInput["client"];
  hooks: Hooks;
}

/**
 * Wraps `startPlugin` so that only the last loaded copy of the plugin stays active. 1.x loads a copy for each path in
 * its configs, such as a global and a project install. The project's copy loads last, and removes the previous copy's
 * hooks before any is called.
 */
export function deduplicatePluginLoads(startPlugin: Server): Server {
  return async (input) => {
    const { client, directory } = input;
    const table = getGlobalMap<LoadedPlugin>("opencode-1.loaded");
    const previousPlugin = table.get(directory);
    if (previousPlugin?.client === client) {
      await previousPlugin.hooks.dispose?.();
      for (const name of Object.keys(previousPlugin.hooks)) Reflect.deleteProperty(previousPlugin.hooks, name);
    }
    const pluginHooks = await startPlugin(input);
    const hooks: Hooks = {
      ...pluginHooks,
      async dispose() {
        if (table.get(directory)?.hooks === hooks) table.delete(directory);
        await pluginHooks.dispose?.();
      },
    };
    table.set(directory, { client, hooks });
    return hooks;
  };
}
