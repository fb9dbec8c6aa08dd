// Validating a config file needs zod, and loading zod alone takes half of the start-up time budget. Start-up therefore
// reuses the last result while the files and this package's code are unchanged. Tasks always read the files.
import { statSync } from "node:fs";
import { join } from "node:path";
import { computeCacheStamp, readCacheFile, writeCacheFile } from "./cache-file";
import { findConfigFiles } from "./defaults";
import type { AppDirectories } from "./directories";
import type { LoadedConfig } from "./load";

/** JSON cannot represent a `Map`, so each is stored as its entries under this key. */
const SERIALIZED_MAP_KEY = "$map";

/**
 * Returns the cached config if the config files are unchanged. Otherwise calls `load` and caches the result. `layers`
 * is empty on a cache hit.
 */
export async function loadCachedConfig(
  directories: AppDirectories,
  load: () => Promise<LoadedConfig>,
): Promise<LoadedConfig> {
  const file = join(directories.cache, "config.cache");
  const stamps = getConfigFileStamps(directories);
  if (!stamps) return load();
  const cacheContent = readCacheFile(file);
  const cachedEntry =
    cacheContent &&
    JSON.parse(cacheContent.toString(), (_, value) =>
      value?.[SERIALIZED_MAP_KEY] ? new Map(value[SERIALIZED_MAP_KEY]) : value,
    );
  if (cachedEntry?.stamps === stamps)
    return { config: cachedEntry.config, diagnostics: cachedEntry.diagnostics, layers: [] };
  const loadedConfig = await load();
  if (loadedConfig.layers.length === 0) return loadedConfig;
  const newEntry = { stamps, config: loadedConfig.config, diagnostics: loadedConfig.diagnostics };
  const text = JSON.stringify(newEntry, (_, value) =>
    value instanceof Map ? { [SERIALIZED_MAP_KEY]: [...value] } : value,
  );
  writeCacheFile(file, Buffer.from(text));
  return loadedConfig;
}

/** Returns undefined if there is no config file, or if the stamp of one is not yet reliable. */
function getConfigFileStamps(directories: AppDirectories): string | undefined {
  try {
    const files = findConfigFiles(directories);
    const stamps = files.map((file) => computeCacheStamp(statSync(file), Date.now()));
    return files.length === 0 || stamps.includes("") ? undefined : [...files, ...stamps].join("\n");
  } catch {
    // Reading the file will also fail, and report the error.
    return undefined;
  }
}
