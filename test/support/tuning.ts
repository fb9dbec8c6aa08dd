// Environment variables that halve a host's start-up CPU time.
import { join, sep } from "node:path";
import { getCacheDirectory } from "./cache";

/** Other suites, the benchmark and the demo run programs with their default settings. */
const TUNED_DIRECTORIES = ["integration", "e2e", "long"].map((name) => join(import.meta.dirname, "..", name, sep));

export function getTuningVariables(): Record<string, string> {
  // Under `bun test`, `Bun.main` is the path of the current test file.
  if (!TUNED_DIRECTORIES.some((directory) => Bun.main.startsWith(directory))) return {};
  return {
    // Each host parses its bundled catalog at start-up, although a sandbox enables only the providers in its config.
    OPENCODE_MODELS_PATH: join(import.meta.dirname, "empty-catalog.json"),
    // The built-in plugins of 1.x serve real providers. A test on a real provider's protocol sets `tuned: false`.
    OPENCODE_DISABLE_DEFAULT_PLUGINS: "1",
    // A test host exits before the optimizing JIT tiers save the CPU time that they cost.
    BUN_JSC_useDFGJIT: "0",
    // The heap size in bytes at which the first garbage collection starts.
    BUN_JSC_largeHeapSize: `${256 * 2 ** 20}`,
    BUN_JSC_numberOfGCMarkers: "1",
    // Both caches are keyed by the source's content.
    BUN_RUNTIME_TRANSPILER_CACHE_PATH: join(getCacheDirectory(), "bun"),
    NODE_COMPILE_CACHE: join(getCacheDirectory(), "node"),
  };
}
