/**
 * Increase this when a value in a global map changes its members. A running 2.x service reloads an upgraded plugin,
 * which must not call into objects that the previous version created.
 */
const LAYOUT_VERSION = 2;

/** Returns the `Symbol.for` key under which the map called `name` is stored on `globalThis`. */
export function getGlobalMapKey(name: string): string {
  return `opencode-opun.v${LAYOUT_VERSION}.${name}`;
}

/**
 * Returns the map called `name` that all plugin instances in this process share, creating it on first use. It is stored
 * on `globalThis` because the hosts start one instance per directory or worktree, and 2.x gives each a fresh copy of
 * the module.
 */
export function getGlobalMap<T>(name: string): Map<string, T> {
  const globalMaps = globalThis as unknown as Record<symbol, Map<string, T> | undefined>;
  const key = Symbol.for(getGlobalMapKey(name));
  globalMaps[key] ??= new Map();
  return globalMaps[key];
}
