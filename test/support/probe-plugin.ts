// A plugin with the real adapters and no core. It exposes its `Host` over loopback HTTP, and logs the adapter's
// callbacks.
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import type { Host, SessionNotification, TurnRequest } from "../../src/hosts/host";
import { createOpenCode1Entry } from "../../src/hosts/opencode-1/server";
import { createOpenCode2Entry } from "../../src/hosts/opencode-2/setup";
import type { AgentDefinition, CallContext, Plugin, PluginFactory } from "../../src/hosts/plugin";

export interface ProbeTurn extends Partial<Omit<TurnRequest, "signal" | "onProgress" | "guard">> {
  /** The guard's denial message, by access kind. */
  denials?: Record<string, string>;
  /** Fires the signal before `run` is called, or right after. */
  abort?: "before" | "at once";
}

/** Configures the plugin's listeners, for every session. */
export interface ProbeState {
  onPrompt?: SessionNotification;
  onStep?: SessionNotification;
  compactionContext?: string;
  hasPendingWork?: boolean;
}

const MODEL = { provider: "mock", id: "m1" };
const createDenyRule = (action: string) => ({ action, resource: "*", effect: "deny" as const });
const defineAgent = (name: string, fields: Partial<AgentDefinition> = {}): AgentDefinition => ({
  name,
  description: `The ${name}.`,
  prompt: `You are the probe's ${name}.`,
  mode: "subagent",
  ...fields,
  rules: [...(fields.rules ?? []), createDenyRule("task *")],
});

const AGENTS = [
  defineAgent("chief", { mode: "primary" }),
  defineAgent("worker"),
  defineAgent("reader", { temperature: 0.25, rules: [createDenyRule("edit"), createDenyRule("bash")] }),
  defineAgent("careful", { rules: [{ action: "bash", resource: "*", effect: "ask" }] }),
  defineAgent("pinned", { model: "mock/m2" }),
  defineAgent("stray", { model: "nowhere/none" }),
];

function appendLog(name: string, session: string, value?: unknown) {
  appendFileSync(join(process.env.TMPDIR ?? "", "probe.jsonl"), `${JSON.stringify({ name, session, value })}\n`);
}

const createProbePlugin: PluginFactory = async (host, { directory }) => {
  let state: ProbeState = {};
  const abortControllers = new Map<string, AbortController>();
  const pendingResults = new Map<string, Promise<string>>();

  function runProbeTurn(session: string, { denials = {}, abort, ...turn }: ProbeTurn) {
    const controller = new AbortController();
    abortControllers.set(session, controller);
    if (abort === "before") controller.abort();
    const result = host.run(session, {
      text: "Go.",
      files: [],
      model: MODEL,
      ...turn,
      signal: controller.signal,
      onProgress: (progress) => appendLog("progress", session, progress),
      async guard(use) {
        appendLog("guard", session, use);
        return denials[use.access];
      },
    });
    if (abort === "at once") controller.abort();
    return result.finally(() => appendLog("settled", session));
  }

  async function delegateTask(parent: string, text: string) {
    const child = await host.open({ parent, title: "Delegated", agent: "worker", model: MODEL, rules: [], directory });
    const result = await runProbeTurn(child, { text });
    await host.release(child);
    return result.text;
  }

  const probeMethods: Record<string, (...args: never[]) => unknown> = {
    run: runProbeTurn,
    abort: (session: string) => abortControllers.get(session)?.abort(),
    set(nextState: ProbeState) {
      state = nextState;
    },
  };
  const server = createServer(async (request, response) => {
    const method = request.url?.slice(1) ?? "";
    try {
      const args = (await json(request)) as never[];
      const handler = probeMethods[method] ?? (host[method as keyof Host] as () => unknown).bind(host);
      response.end(JSON.stringify({ value: await handler(...args) }));
    } catch (error) {
      response.end(JSON.stringify({ error: String(error) }));
    }
  });
  await new Promise<void>((resolve) => server.unref().listen(0, "127.0.0.1", resolve));
  appendLog("opened", "", { directory, pid: process.pid, port: (server.address() as AddressInfo).port });

  const defineTool = (
    name: string,
    execute: (input: Record<string, string>, call: CallContext) => Promise<string>,
  ) => ({
    name,
    description: `The probe's ${name} tool.`,
    input: {
      type: "object",
      properties: { text: { type: "string", minLength: 1, description: "Any text." }, action: { type: "string" } },
      required: ["text"],
    },
    execute: async (input: unknown, call: CallContext) => ({ title: name, text: await execute(input as never, call) }),
  });

  return {
    agents: AGENTS,
    defaultAgent: "chief",
    tools: [
      defineTool("probe_echo", async ({ text }, { session, agent }) => `${text} from ${agent} in ${session}`),
      defineTool("probe_fail", ({ text }) => Promise.reject(new Error(text))),
      defineTool("probe_ask", async ({ text = "", action = "" }, { ask }) => {
        return `allowed: ${await ask?.({ action, resources: [text], detail: `May I ${text}?` })}`;
      }),
      defineTool("probe_wait", (_, { session, signal }) => {
        appendLog("waiting", session);
        return new Promise((resolve) =>
          signal.addEventListener("abort", () => resolve(`${appendLog("aborted", session)}`)),
        );
      }),
      defineTool("probe_delegate", async ({ text = "" }, { session }) => {
        appendLog("inspected", session, await host.inspect(session));
        pendingResults.set(session, delegateTask(session, text));
        return "Started.";
      }),
    ],
    commands: [
      { name: "probe-prompt", description: "Prompts.", execute: async (text) => ({ prompt: `Expanded: ${text}` }) },
      { name: "probe-note", description: "Notes.", execute: async (text) => ({ note: `Noted: ${text}` }) },
    ],
    mcpServers: JSON.parse(process.env.PROBE_MCP_SERVERS ?? "[]"),
    getAgentListPrompt: async () => "ROSTER: worker, reader",
    getMentionInstruction: (name) => `MENTIONED: ${name}`,
    sessions: {
      async onUserMessage(session) {
        appendLog("prompted", session);
        return state.onPrompt;
      },
      onBusy: (session) => appendLog("busy", session),
      async beforeNextModelCall(session) {
        appendLog("stepping", session);
        if (state.onStep) await host.notify(session, state.onStep, false);
      },
      onIdle: (session) => appendLog("idle", session),
      onInterrupted: (session) => appendLog("interrupted", session),
      onDeleted: (session) => appendLog("deleted", session),
      getCompactionContext: () => state.compactionContext,
      hasPendingResult: (session) => pendingResults.has(session),
      async waitForNotification(session) {
        if (pendingResults.has(session)) appendLog("held", "");
        const result = await pendingResults.get(session);
        if (result === undefined) return false;
        pendingResults.delete(session);
        await host.notify(session, { key: `held-${session}`, text: `RESULT: ${result}`, label: "Result" }, true);
        return true;
      },
    },
    hasPendingWork: () => state.hasPendingWork === true,
    async close() {
      appendLog("closed", "", { directory });
      server.close();
    },
  } satisfies Plugin;
};

export default {
  id: "probe",
  server: createOpenCode1Entry(createProbePlugin),
  setup: createOpenCode2Entry(createProbePlugin),
};
