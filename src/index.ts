/**
 * The plugin's public type. It references no type of either OpenCode version, because a consumer has at most one of
 * them installed.
 */
export interface OpunPlugin {
  id: string;
  /** Called by OpenCode 1.x. */
  server(input: object, options?: object): Promise<object>;
  /** Called by OpenCode 2.x. Resolves to a clean-up function, if there is anything to clean up. */
  setup(context: object): Promise<(() => void | Promise<void>) | undefined>;
}

// OpenCode 2.x re-evaluates this file and its statically visible imports for each directory, including worktrees. The
// build hides this dynamic import from OpenCode, so the rest of the plugin is loaded once.
const { server, setup } = await import("./plugin");

const plugin: OpunPlugin = { id: "opencode-opun", server, setup };

export default plugin;
