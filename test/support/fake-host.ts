// An in-memory `Host`, for tests of the layers above the adapters. host-contract.ts checks it against the real
// adapters.
import type { HostCatalog } from "../../src/agents/agent";
import type {
  Host,
  SessionInfo,
  SessionNotification,
  SessionSpec,
  TurnRequest,
  TurnResult,
} from "../../src/hosts/host";

export interface FakeTurn extends TurnRequest {
  session: string;
  spec: SessionSpec;
}

/**
 * Computes a turn's result; a string is a successful answer. The turn ends as aborted when its signal fires, even if
 * the script is still pending.
 */
export type FakeHostScript = (turn: FakeTurn) => string | TurnResult | Promise<string | TurnResult>;

export const hangForever = () => new Promise<never>(() => {});

export class FakeHost implements Host {
  name = "a fake host";
  turns: FakeTurn[] = [];
  notifications: (SessionNotification & { session: string; wake: boolean })[] = [];
  warnings: string[] = [];
  replies = [];
  sessions = new Map<string, SessionSpec>();
  /** By session, the messages of its running turn that the script has not received yet. */
  private unreadMessages = new Map<string, string[]>();
  info: SessionInfo = {
    agent: "orchestrator",
    model: { provider: "mock", id: "m1" },
    rules: [],
    attended: true,
    background: true,
  };
  catalog: HostCatalog = {
    agents: [],
    models: ["m1", "m2"].map((id) => ({ provider: "mock", id, variants: [] })),
    defaultModel: { provider: "mock", id: "m1" },
    mcpServers: [],
  };

  constructor(public script: FakeHostScript = (turn) => `answer to ${turn.text}`) {}

  async open(spec: SessionSpec) {
    if (spec.existingSessionId && !this.sessions.has(spec.existingSessionId))
      throw new Error(`There is no session ${spec.existingSessionId}.`);
    const session = spec.existingSessionId ?? `ses_${crypto.randomUUID()}`;
    this.sessions.set(session, spec);
    return session;
  }

  async run(session: string, turn: TurnRequest): Promise<TurnResult> {
    const aborted: TurnResult = { ok: false, reason: "aborted", cause: "Aborted.", text: "" };
    if (turn.signal.aborted) return aborted;
    const abortPromise = new Promise<TurnResult>((resolve) =>
      turn.signal.addEventListener("abort", () => resolve(aborted)),
    );
    const unreadMessages = [turn.text];
    this.unreadMessages.set(session, unreadMessages);
    try {
      for (;;) {
        const fakeTurn = {
          ...turn,
          text: unreadMessages.splice(0).join("\n"),
          session,
          spec: this.sessions.get(session),
        };
        this.turns.push(fakeTurn);
        const result = toTurnResult(await Promise.race([this.script(fakeTurn), abortPromise]));
        if (!result.ok || unreadMessages.length === 0) return result;
      }
    } finally {
      if (this.unreadMessages.get(session) === unreadMessages) this.unreadMessages.delete(session);
    }
  }

  async steer(session: string, text: string) {
    this.unreadMessages.get(session)?.push(text);
    return this.unreadMessages.has(session);
  }

  async reply(session, request, reply) {
    this.replies.push({ session, request, ...reply });
  }

  async release() {}

  async getCatalog() {
    return this.catalog;
  }

  async inspect(session: string): Promise<SessionInfo> {
    const child = this.sessions.get(session);
    return child
      ? { ...this.info, parent: child.parent, agent: child.agent, model: child.model, rules: child.rules }
      : this.info;
  }

  async getPastedAttachments() {
    return [];
  }

  async notify(session: string, notification: SessionNotification, wake: boolean) {
    this.notifications.push({ ...notification, session, wake });
  }

  async hasNotification(session: string, key: string) {
    return this.notifications.some((notification) => notification.session === session && notification.key === key);
  }

  warn(text: string) {
    this.warnings.push(text);
  }
}

function toTurnResult(answer: string | TurnResult): TurnResult {
  if (typeof answer !== "string") return answer;
  return answer.trim() ? { ok: true, text: answer } : { ok: false, reason: "empty", cause: "No answer.", text: "" };
}
