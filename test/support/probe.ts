// The client of probe-plugin.ts: calls its `Host` and reads its log.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { Host, SessionSpec, TurnProgress, TurnResult } from "../../src/hosts/host";
import { waitUntil } from "./driver";
import type { TestHost } from "./harness";
import type { ProbeState, ProbeTurn } from "./probe-plugin";
import { getBuiltPlugin } from "./sandbox";

type ProbeMethods = Omit<Host, "name" | "run"> & {
  run(session: string, turn: ProbeTurn): TurnResult;
  abort(session: string): void;
  set(state: ProbeState): void;
};

interface ProbeLogEntry {
  name: string;
  session: string;
  value: unknown;
}

export function getBuiltProbePlugin(): string {
  return getBuiltPlugin(join(import.meta.dirname, "probe-plugin.ts"));
}

export type Probe = ReturnType<typeof createProbe>;

export function createProbe(host: TestHost) {
  function readLogEntries(): ProbeLogEntry[] {
    const file = join(host.sandbox.env.TMPDIR ?? "", "probe.jsonl");
    const lines = existsSync(file) ? readFileSync(file, "utf8").split("\n").slice(0, -1) : [];
    return lines.map((line) => JSON.parse(line));
  }

  /** Returns the values logged under `name` for `session`. Entries without a session have the session "". */
  function getLoggedValues<T = unknown>(name: string, session = ""): T[] {
    return readLogEntries().flatMap((entry) =>
      entry.name === name && entry.session === session ? [entry.value as T] : [],
    );
  }

  /** Calls `method` on the `Host` of the server's newest plugin instance. */
  async function callHost<K extends keyof ProbeMethods>(
    method: K,
    ...args: Parameters<ProbeMethods[K]>
  ): Promise<Awaited<ReturnType<ProbeMethods[K]>>> {
    const { port } = await waitUntil(() =>
      getLoggedValues<{ pid: number; port: number }>("opened").findLast(({ pid }) => pid === host.pid()),
    );
    // A busy host may close an idle connection just as it is reused.
    const request = { method: "POST", body: JSON.stringify(args), keepalive: false };
    const response = await fetch(`http://127.0.0.1:${port}/${method}`, request);
    const { value, error } = await response.json();
    if (error) throw new Error(error);
    return value;
  }

  return {
    call: callHost,
    getLoggedValues,
    /** Returns the names of a session's log entries, in order. */
    names: (session: string) => readLogEntries().flatMap((entry) => (entry.session === session ? [entry.name] : [])),
    progress: <T extends TurnProgress["type"]>(session: string, type: T) =>
      getLoggedValues<TurnProgress>("progress", session).filter(
        (event): event is Extract<TurnProgress, { type: T }> => event.type === type,
      ),
    /** Opens a child session of `spec.parent`, or of a new session. */
    async child(spec: Partial<SessionSpec> = {}) {
      return callHost("open", {
        parent: spec.parent ?? (await host.createSession()),
        title: "Child",
        agent: "worker",
        model: { provider: "mock", id: "m1" },
        rules: [],
        directory: host.sandbox.project,
        ...spec,
      });
    },
  };
}
