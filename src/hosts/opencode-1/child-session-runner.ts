// Manages the plugin's child sessions, from `open` to `release`.
import { isDeepStrictEqual } from "node:util";
import type { Session } from "@opencode-ai/sdk/v2";
import { matchesRulePattern } from "../../formats/permissions/rules";
import {
  createTurnFailure,
  type PromptReply,
  type SessionRunner,
  type SessionSpec,
  type TurnRequest,
  type TurnResult,
} from "../host";
import { fromOpenCode1Rules, getSessionApiPath, toOpenCode1Rules, toPromptAgentFields } from "./api";
import { type OpenCode1ChildSession, OpenCode1ChildTurn } from "./child-turn";
import type { HostInstanceHandle, HostInstancePool } from "./host-instance-pool";
import type { HostInstanceConfig } from "./instance-config";

interface OpenChildSession extends OpenCode1ChildSession {
  hostInstance: HostInstanceHandle;
  turn?: OpenCode1ChildTurn;
}

export class OpenCode1SessionRunner implements SessionRunner {
  private readonly children = new Map<string, OpenChildSession>();

  constructor(
    private readonly instancePool: HostInstancePool,
    private readonly setup: HostInstanceConfig,
  ) {}

  has(session: string): boolean {
    return this.children.has(session);
  }

  getRunningTurn(session: string): OpenCode1ChildTurn | undefined {
    return this.children.get(session)?.turn;
  }

  async open(spec: SessionSpec): Promise<string> {
    const hostInstance = await this.instancePool.acquire(spec.directory);
    try {
      const id = spec.existingSessionId
        ? await reopenSession(spec.existingSessionId, spec, hostInstance)
        : await createSession(spec, hostInstance);
      const previousChild = this.children.get(id);
      const { agent, parent } = spec;
      const stepLimit = this.setup.config.agent?.[agent]?.steps;
      // The host hides a tool if the last rule for it denies every resource.
      const skillRule = spec.rules.findLast(({ action }) => matchesRulePattern(action, "skill"));
      this.children.set(id, {
        id,
        parent,
        agent,
        stepLimit,
        isSkillToolDenied: skillRule?.resource === "*" && skillRule.effect === "deny",
        directory: hostInstance.directory,
        api: hostInstance.api,
        hostInstance,
      });
      await previousChild?.hostInstance.release();
      return id;
    } catch (error) {
      await hostInstance.release();
      throw error;
    }
  }

  async run(session: string, turn: TurnRequest): Promise<TurnResult> {
    const child = this.children.get(session);
    if (!child) return createTurnFailure("host", `The session ${session} is not open.`);
    child.turn = new OpenCode1ChildTurn(child, turn);
    const result = await child.turn.run();
    child.turn = undefined;
    return result;
  }

  async steer(session: string, text: string): Promise<boolean> {
    return this.getRunningTurn(session)?.steer(text) ?? false;
  }

  async reply(session: string, request: string, reply: PromptReply): Promise<void> {
    await this.getRunningTurn(session)?.reply(request, reply);
  }

  async release(session: string): Promise<void> {
    const child = this.children.get(session);
    this.children.delete(session);
    await child?.hostInstance.release();
  }
}

async function createSession(
  { parent, title, agent, rules }: SessionSpec,
  { api }: HostInstanceHandle,
): Promise<string> {
  const body = { parentID: parent, title, agent, permission: toOpenCode1Rules(rules) };
  return (await api<Session>("POST", "/session", body)).id;
}

async function reopenSession(
  id: string,
  { agent, model, rules }: SessionSpec,
  { api, directory }: HostInstanceHandle,
): Promise<string> {
  const path = getSessionApiPath(id);
  // The session's previous worktree may have been removed. This is a no-op if the session is already in `directory`.
  await api("POST", "/experimental/control-plane/move-session", { sessionID: id, destination: { directory } });
  const { permission } = await api<Session>("GET", path);
  if (isDeepStrictEqual(fromOpenCode1Rules(permission), rules)) return id;
  // PATCH can only append rules. A prompt's `tools` field replaces all rules, here with one that matches no tool.
  const resetPrompt = {
    ...toPromptAgentFields(agent, model),
    parts: [],
    noReply: true,
    tools: { opun_nothing: false },
  };
  await api("POST", `${path}/message`, resetPrompt);
  await api("PATCH", path, { permission: toOpenCode1Rules(rules) });
  return id;
}
