// A plugin that loads another plugin inside the real host, and reports its measurements over a socket in the sandbox.
import { createServer } from "node:net";
import timers from "node:timers/promises";

export interface ProbeReading {
  /** From before the import until the host has the plugin's hooks and config. */
  loadMs: number;
  importMs: number;
  /** The bytes that loading added, measured after a full garbage collection before and after it. */
  loadHeap: number;
  loadRss: number;
  /** The heap size of the whole host, after a full garbage collection. */
  heap: number;
  /** The number of the plugin's timers that are `pending` now, and that have `fired` so far. */
  pending: number;
  fired: number;
}

const { BENCH_ENTRY: entry = "", BENCH_SOCKET: socket = "" } = process.env;
const directory = entry.slice(0, entry.lastIndexOf("/dist/"));
const loadMetrics = { loadMs: 0, importMs: 0, loadHeap: 0, loadRss: 0 };
const pendingTimers = new Set<unknown>();
let firedCount = 0;

function measureMemory(): { heap: number; rss: number } {
  const heap = Bun.gc(true);
  return { heap, rss: process.memoryUsage.rss() };
}

function watchTimers(): void {
  const isCalledByPlugin = (): boolean => new Error().stack?.includes(directory) === true;
  for (const name of ["setTimeout", "setInterval"]) {
    const originalStart = globalThis[name];
    const trackedStart = (callback, ...rest) => {
      if (!isCalledByPlugin()) return originalStart(callback, ...rest);
      const onFire = (...args): void => {
        firedCount++;
        if (name === "setTimeout") pendingTimers.delete(timer);
        callback(...args);
      };
      const timer = originalStart(onFire, ...rest);
      pendingTimers.add(timer);
      return timer;
    };
    globalThis[name] = Object.assign(trackedStart, originalStart);
  }
  for (const name of ["clearTimeout", "clearInterval"]) {
    const originalClear = globalThis[name];
    globalThis[name] = (timer) => {
      pendingTimers.delete(timer);
      originalClear(timer);
    };
  }
  const sleep = timers.setTimeout;
  timers.setTimeout = (...args) => {
    const sleepPromise = sleep(...args);
    if (!isCalledByPlugin()) return sleepPromise;
    pendingTimers.add(sleepPromise);
    return sleepPromise.finally(() => {
      firedCount++;
      pendingTimers.delete(sleepPromise);
    });
  };
}

async function measureLoad<T>(openPlugin: (plugin) => Promise<T>): Promise<T> {
  watchTimers();
  const before = measureMemory();
  const start = performance.now();
  const { default: plugin } = await import(entry);
  loadMetrics.importMs = performance.now() - start;
  const result = await openPlugin(plugin);
  loadMetrics.loadMs = performance.now() - start;
  const after = measureMemory();
  loadMetrics.loadHeap = after.heap - before.heap;
  loadMetrics.loadRss = after.rss - before.rss;
  createServer((client) => {
    const reading: ProbeReading = {
      ...loadMetrics,
      heap: measureMemory().heap,
      pending: pendingTimers.size,
      fired: firedCount,
    };
    client.end(JSON.stringify(reading));
  })
    .listen(socket)
    .unref();
  return result;
}

export default {
  id: "bench-probe",
  async server(...args) {
    const hooks = await measureLoad((plugin) => (plugin.server ?? plugin)(...args));
    return {
      ...hooks,
      async config(config) {
        const start = performance.now();
        await hooks.config?.(config);
        loadMetrics.loadMs += performance.now() - start;
      },
    };
  },
  // 1.x calls this too, with a stub.
  setup: async (context) => (context.session ? measureLoad((plugin) => plugin.setup(context)) : undefined),
};
