// Runs a tool's JavaScript in QuickJS, which has no access to files, the network or the environment. This module is
// also the entry point of the worker thread, so that a busy script blocks nothing else.
import { once } from "node:events";
import { parentPort, Worker, workerData } from "node:worker_threads";
import { systemClock, waitWithTimeout } from "../../base/clock";
import { formatDuration, toSingleLine } from "../../base/text";
import { getErrorMessage, UserError } from "../../base/user-error";
import { getValueAtPath, toText } from "../../formats/value";

const MAX_MEMORY_MEGABYTES = 128;
const PAGES_PER_MEGABYTE = 16;
const MAX_STACK_BYTES = 256 * 1024;
/** Time allowed for loading the engine, in addition to the script's timeout, before the worker is terminated. */
const START_TIMEOUT_MS = 10_000;

interface SandboxScript {
  name: string;
  code: string;
  input: unknown;
  timeoutMs: number;
}

type SandboxResult = { json: string } | { error: string };

/**
 * Runs `script.code` in a QuickJS sandbox on a worker thread, calls its function with `script.input`, and returns the
 * awaited result. Throws a `UserError` on failure, timeout or cancellation.
 */
export async function runJavaScript(script: SandboxScript, signal: AbortSignal): Promise<unknown> {
  const stopFlag = new Int32Array(new SharedArrayBuffer(4));
  const worker = new Worker(new URL(import.meta.url), { workerData: { opunScript: script, stop: stopFlag } });
  const resultPromise = once(worker, "message").then(
    ([result]): SandboxResult => result,
    (error): SandboxResult => ({ error: getErrorMessage(error) }),
  );
  const hasAnswered = await waitWithTimeout(systemClock, script.timeoutMs + START_TIMEOUT_MS, resultPromise, signal);
  Atomics.store(stopFlag, 0, 1);
  if (!hasAnswered) void worker.terminate();
  const result = hasAnswered
    ? await resultPromise
    : { error: signal.aborted ? "it was cancelled" : formatTimeoutMessage(script) };
  if ("error" in result) throw new UserError(`${script.name} failed: ${toSingleLine(result.error, 2000)}`);
  return JSON.parse(result.json);
}

function formatTimeoutMessage({ timeoutMs }: SandboxScript): string {
  return `it was stopped after ${formatDuration(timeoutMs)}`;
}

async function evaluateScript(script: SandboxScript, stopFlag: Int32Array): Promise<SandboxResult> {
  const [{ newQuickJSWASMModuleFromVariant, newVariant }, { default: variant }] = await Promise.all([
    import("quickjs-emscripten-core"),
    import("@jitl/quickjs-singlefile-mjs-release-sync"),
  ]);
  // QuickJS's own memory limit is not enforced in this build, so the size of its WebAssembly memory is limited instead.
  const { Memory } = Reflect.get(globalThis, "WebAssembly");
  const wasmMemory = new Memory({
    initial: 16 * PAGES_PER_MEGABYTE,
    maximum: MAX_MEMORY_MEGABYTES * PAGES_PER_MEGABYTE,
  });
  const runtime = (await newQuickJSWASMModuleFromVariant(newVariant(variant, { wasmMemory }))).newRuntime();
  const deadline = Date.now() + script.timeoutMs;
  runtime.setMaxStackSize(MAX_STACK_BYTES);
  runtime.setInterruptHandler(() => Date.now() > deadline || Atomics.load(stopFlag, 0) === 1);
  // Handles are not freed individually: the whole engine is discarded with the thread.
  const context = runtime.newContext();
  try {
    context.unwrapResult(context.evalCode("var console = new Proxy({}, { get: () => () => {} });"));
    context.unwrapResult(context.evalCode(script.code, script.name, { type: "global" }));
    const promise = context.unwrapResult(context.evalCode(buildInvocationCode(script)));
    runtime.executePendingJobs();
    const state = context.getPromiseState(promise);
    if (state.type === "fulfilled") return { json: context.getString(state.value) };
    if (state.type === "pending") throw new Error("its promise never settled");
    const thrownValue: unknown = context.dump(state.error);
    throw new Error(toText(getValueAtPath(thrownValue, ["message"]) ?? thrownValue) || "out of memory");
  } catch (error) {
    return { error: Date.now() > deadline ? formatTimeoutMessage(script) : getErrorMessage(error) };
  }
}

/**
 * Returns code that calls the script's entry function, which may have any name: the only function, or else the one that
 * takes `input` and that no other function calls.
 */
function buildInvocationCode({ code, input }: SandboxScript): string {
  const declarations = [...code.matchAll(/\b(?:function\s*\*?|const|let|var)\s+([\p{L}_$][\p{L}\p{N}_$]*)/gu)];
  const names = [...new Set(declarations.map((match) => match[1]))];
  return `(async (names, input) => {
    const find = (name) => { try { return (0, eval)(name); } catch {} };
    const all = names.map(find).filter((found) => typeof found === "function" && !/\\[native code\\]/.test(found));
    const takers = all.length === 1 ? all : all.filter((found) => /^[^(=]*(\\(\\s*input\\b|\\binput\\s*=>)/.test(found));
    const uncalled = (takers.length ? takers : all).filter(
      (found) => takers.length === 1 || !all.some((other) => other !== found && String(other).includes(found.name + "(")),
    );
    if (uncalled.length !== 1) throw new Error("its code must declare one function of input");
    return JSON.stringify(await uncalled[0](input)) ?? "null";
  })(${JSON.stringify(names)}, JSON.parse(${JSON.stringify(JSON.stringify(input))}))`;
}

if (workerData?.opunScript) {
  void evaluateScript(workerData.opunScript, workerData.stop)
    .catch((error) => ({ error: getErrorMessage(error) }))
    .then((result) => parentPort?.postMessage(result));
}
