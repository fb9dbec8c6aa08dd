// A common interface that controls OpenCode 1.x or 2.x through its HTTP API, as its own clients do.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import type { Sandbox } from "./sandbox";

export interface PromptOptions {
  agent?: string;
  /** `provider/model` */
  model?: string;
  variant?: string;
  files?: { name: string; mime: string; url: string }[];
  /** Agents that the user @-mentions. */
  mentions?: string[];
}

interface SessionOptions {
  title?: string;
  /** Actions use their OpenCode 1.x names. */
  rules?: { action: string; resource: string; effect: "allow" | "ask" | "deny" }[];
}

export interface Message {
  role: "user" | "assistant";
  /** All text parts, without reasoning. */
  text: string;
  /** Whether the host or a plugin created the message, rather than the user. */
  synthetic: boolean;
  agent?: string;
  /** `provider/model` */
  model?: string;
  variant?: string;
  /** `output` is the error's text when the call failed. */
  tools: { name: string; input: unknown; state: "running" | "completed" | "error"; output: string }[];
  error?: string;
}

interface SessionSummary {
  id: string;
  title: string;
  agent?: string;
  directory: string;
}

interface PendingRequest {
  id: string;
  session: string;
  kind: "permission" | "question";
  /** The 1.x name of the permission, or `question`. */
  action: string;
  /** The permission's patterns, or the questions. */
  resources: string[];
}

interface RunResult {
  code: number | null;
  stdout: string;
  stderr: string;
}

interface RunOptions extends Pick<PromptOptions, "agent" | "model"> {
  /** Additional flags for `opencode run`. */
  args?: string[];
}

export interface Driver {
  binary: string;
  /** Starts `serve`; also after `kill` or `stop`. */
  start(): Promise<void>;
  /** Terminates the server with SIGKILL. */
  kill(): Promise<void>;
  stop(): Promise<void>;
  /** Makes the host load its config and plugins again. */
  reload(): Promise<void>;
  pid(): number | undefined;
  /** Returns the server's stdout and stderr so far. */
  log(): string;
  /** Calls any route of the host's HTTP API. Rejects on an HTTP error. */
  api<T = unknown>(method: string, path: string, body?: unknown): Promise<T>;

  /** Subscribes to the host's event stream, the only source that reports a reply while it is streaming. */
  watch(): Promise<EventSubscription>;

  createSession(options?: SessionOptions): Promise<string>;
  /** Sends a prompt, waits for the turn to end, and returns the text of the last assistant message. */
  prompt(session: string, text: string, options?: PromptOptions): Promise<string>;
  /** Sends a prompt without waiting for the turn. */
  send(session: string, text: string, options?: PromptOptions): Promise<void>;
  /** Runs a slash command and waits for any turn that it starts. */
  command(session: string, name: string, text?: string, options?: PromptOptions): Promise<void>;
  messages(session: string): Promise<Message[]>;
  children(session: string): Promise<SessionSummary[]>;
  isBusy(session: string): Promise<boolean>;
  interrupt(session: string): Promise<void>;
  delete(session: string): Promise<void>;
  /** Compacts the session, and waits for the summary. */
  compact(session: string): Promise<void>;
  /** Lists the unanswered permission requests and questions of all sessions. */
  listPendingRequests(): Promise<PendingRequest[]>;
  /** Replies to `request`. `text` is the answer to a question, or the message of a rejection. */
  answer(request: PendingRequest, reply: { allow: boolean; text?: string }): Promise<void>;
  /** Runs headless `opencode run` in a separate process. Needs no server. */
  run(text: string, options?: RunOptions): Promise<RunResult>;
}

const [MIN_POLL_INTERVAL_MS, MAX_POLL_INTERVAL_MS] = [40, 250];

/** Polls `check` until it returns a truthy value, and returns that value. Throws after `timeoutMs`. */
export async function waitUntil<T>(check: () => T | Promise<T>, timeoutMs = 60_000): Promise<NonNullable<T>> {
  const deadline = Date.now() + timeoutMs;
  for (;;) {
    const checkStartedAt = performance.now();
    const value = await check();
    if (value) return value;
    if (Date.now() > deadline) throw new Error(`Still waiting after ${timeoutMs} ms for ${check}`);
    // A check that calls a host or spawns a process takes CPU time from the work that it waits for.
    const intervalMs = 10 * (performance.now() - checkStartedAt);
    await sleep(Math.min(Math.max(intervalMs, MIN_POLL_INTERVAL_MS), MAX_POLL_INTERVAL_MS));
  }
}

interface EventSubscription {
  /** Waits for an event that contains `text`, and then unsubscribes. */
  waitForText(text: string): Promise<void>;
}

export async function watchEvents(url: string, headers = {}): Promise<EventSubscription> {
  const { ok, status, body } = await fetch(url, { headers });
  if (!ok) throw new Error(`${url} returned HTTP ${status}.`);
  return {
    async waitForText(text) {
      let receivedText = "";
      for await (const chunk of body.pipeThrough(new TextDecoderStream())) {
        receivedText += chunk;
        if (receivedText.includes(text)) return;
      }
      throw new Error(`The events ended without "${text}".`);
    },
  };
}

export interface HostProcess {
  child: ChildProcess;
  output: { stdout: string; stderr: string };
  ended: Promise<RunResult>;
  /** Sends `signal` and waits for the process to exit. Sends SIGKILL after 3 seconds. */
  end(signal: NodeJS.Signals): Promise<void>;
}

/** Spawns `binary` in the sandbox's project directory and environment, and collects its output. */
export function launchProcess(binary: string, args: string[], sandbox: Sandbox, stdin = ""): HostProcess {
  const child = spawn(binary, args, { cwd: sandbox.project, env: { ...sandbox.env, PWD: sandbox.project } });
  const output = { stdout: "", stderr: "" };
  for (const stream of ["stdout", "stderr"] as const) {
    child[stream].setEncoding("utf8").on("data", (text) => {
      output[stream] += text;
    });
  }
  child.stdin.end(stdin);
  const exited = once(child, "exit");
  return {
    child,
    output,
    ended: once(child, "close").then(([code]) => ({ code, ...output })),
    async end(signal) {
      const killTimer = setTimeout(() => child.kill("SIGKILL"), 3_000);
      child.kill(signal);
      await exited;
      clearTimeout(killTimer);
    },
  };
}
