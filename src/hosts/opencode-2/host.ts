// Implements `Host` for OpenCode 2.x.
import type { HostCatalog } from "../../agents/agent";
import type { Environment } from "../../base/environment";
import type { Usage } from "../../engine/usage";
import type { ModelRef } from "../../formats/model";
import {
  type Attachment,
  createTurnFailure,
  type Host,
  type PromptReply,
  type SessionInfo,
  type SessionNotification,
  type SessionSpec,
  type TurnRequest,
  type TurnResult,
  toUsage,
} from "../host";
import { createUnsupportedHostError } from "../unsupported-host";
import {
  DENY_RELOCATION_RULES,
  fromOpenCode2Model,
  fromOpenCode2Rules,
  getHostErrorMessage,
  isSessionNotFoundError,
  toOpenCode2Model,
  toOpenCode2Rules,
} from "./api";
import { OpenCode2ChildTurn } from "./child-turn";
import { probeSessionEnvironment } from "./environment";
import { getChildSessions, getPluginInstances, isOutsideProjectDirectory } from "./process-state";
import type { OpenCode2Project } from "./project";
import { SessionRelocator } from "./session-relocator";
import { WorktreeConfigProvider } from "./worktree-config";

const NATIVE_AGENTS = ["build", "plan", "general", "explore", "compaction", "title", "summary"];

export class OpenCode2Host implements Host {
  readonly name = "OpenCode 2.x";
  private hasWarnedAboutEnvironment = false;

  private readonly worktreeConfigProvider: WorktreeConfigProvider;
  private readonly relocator = new SessionRelocator((session) =>
    this.moveSession(session, this.project.directory).finally(() => getChildSessions().delete(session)),
  );

  constructor(private readonly project: OpenCode2Project) {
    this.worktreeConfigProvider = new WorktreeConfigProvider(project);
  }

  async getCatalog(): Promise<HostCatalog> {
    await this.project.waitUntilReady();
    const { agent, model, mcp } = this.project.context;
    const [agents, models, defaultModel, servers] = await Promise.all([
      agent.list(),
      model.list(),
      model.default(),
      mcp.list(),
    ]);
    return {
      agents: agents.data.map(({ id, description = "", mode, hidden, model, permissions }) => ({
        name: id,
        description,
        mode,
        hidden,
        native: NATIVE_AGENTS.includes(id),
        model: model && fromOpenCode2Model(model),
        rules: fromOpenCode2Rules(permissions),
      })),
      models: models.data
        .filter(({ enabled, type = "chat" }) => enabled && type === "chat")
        .map(({ providerID, id, variants, time, cost }) => ({
          provider: providerID,
          id,
          variants: variants.map((variant) => variant.id),
          released: time.released > 0 ? new Date(time.released).toISOString().slice(0, 10) : undefined,
          isUnpriced: cost.length === 0 || undefined,
        })),
      defaultModel: defaultModel.data ? fromOpenCode2Model(defaultModel.data) : undefined,
      mcpServers: servers.data.map(({ name }) => name),
    };
  }

  async getSessionUsage(sessionID: string): Promise<Usage> {
    return toUsage(await this.project.context.session.get({ sessionID }));
  }

  async inspect(sessionID: string): Promise<SessionInfo> {
    const { context, parentSessions } = this.project;
    const session = await context.session.get({ sessionID }).catch(createErrorHandler(sessionID));
    // The host lists its default agent first.
    const agents = session.agent && session.model ? [] : (await context.agent.list()).data;
    const agent = session.agent ?? agents[0]?.id ?? "build";
    const model = session.model ?? agents.find(({ id }) => id === agent)?.model ?? (await context.model.default()).data;
    const parent = session.parentID;
    return {
      parent,
      agent,
      model: model ? fromOpenCode2Model(model) : undefined,
      rules: fromOpenCode2Rules(session.permissions),
      attended: !parentSessions.isHeadless(sessionID) && (!parent || (await this.inspect(parent)).attended),
      background: !parent,
    };
  }

  async getEnvironment(sessionID: string): Promise<Environment | undefined> {
    const environment = await probeSessionEnvironment(this.project.context, sessionID);
    if (!environment && !this.hasWarnedAboutEnvironment)
      this.warn(
        createUnsupportedHostError("it cannot read your terminal's variables, so commands get the service's").message,
      );
    this.hasWarnedAboutEnvironment ||= !environment;
    return environment;
  }

  async getPastedAttachments(sessionID: string): Promise<Attachment[]> {
    const messages = await this.project.context.session.context({ sessionID });
    const { files = [] } =
      messages.filter((message) => message.type === "user").findLast((message) => message.files?.length) ?? {};
    return files.flatMap((file) =>
      "data" in file
        ? [{ name: file.name ?? "pasted", mime: file.mime, url: `data:${file.mime};base64,${file.data}` }]
        : [],
    );
  }

  notify(session: string, notification: SessionNotification, shouldWake: boolean): Promise<void> {
    return this.project.syntheticMessages
      .postNotification(session, notification, shouldWake)
      .catch(createErrorHandler(session));
  }

  hasNotification(session: string, key: string): Promise<boolean> {
    return this.project.syntheticMessages.hasNotification(session, key).catch(createErrorHandler(session));
  }

  warn(text: string): void {
    this.project.parentSessions.warn(text);
  }

  async open(spec: SessionSpec): Promise<string> {
    const { project } = this;
    const { session } = project.context;
    const { existingSessionId, agent, directory } = spec;
    if (existingSessionId && this.relocator.has(existingSessionId)) {
      await this.relocator.cancel(existingSessionId);
      getChildSessions().delete(existingSessionId);
    }
    const permissions = [...toOpenCode2Rules(spec.rules), ...DENY_RELOCATION_RULES];
    const { id: sessionID, ...storedSession } = await (existingSessionId
      ? session.get({ sessionID: existingSessionId })
      : session.create({
          parentID: spec.parent,
          title: spec.title,
          agent,
          model: toOpenCode2Model(spec.model),
          permissions,
        })
    ).catch(createErrorHandler(existingSessionId ?? spec.parent));
    getChildSessions().set(sessionID, { project, directory, env: spec.env });
    try {
      if (existingSessionId) await session.update({ sessionID, permissions });
      if (storedSession.agent !== agent) await session.switchAgent({ sessionID, agent });
      const moveIfNeeded = async (): Promise<void> => {
        // A new child session starts in its parent's directory, regardless of the arguments to `create`.
        if (storedSession.location.directory !== directory) await this.moveSession(sessionID, directory);
      };
      await (directory === project.directory
        ? moveIfNeeded()
        : this.worktreeConfigProvider.moveIntoWorktree(sessionID, directory, moveIfNeeded));
      return sessionID;
    } catch (error) {
      getChildSessions().delete(sessionID);
      throw new Error(`OpenCode could not open a session in ${directory}: ${getHostErrorMessage(error)}`);
    }
  }

  async run(session: string, turn: TurnRequest): Promise<TurnResult> {
    const child = getChildSessions().get(session);
    if (!child) return createTurnFailure("host", `The session ${session} is not open.`);
    const { directory } = child;
    child.turn = new OpenCode2ChildTurn(
      () => getPluginInstances().get(directory) ?? this.project.context,
      session,
      directory,
      turn,
    );
    const result = await child.turn.run(() => this.isPriced(turn.model));
    child.turn = undefined;
    return result;
  }

  async steer(session: string, text: string): Promise<boolean> {
    return getChildSessions().get(session)?.turn?.steer(text) ?? false;
  }

  async reply(session: string, request: string, reply: PromptReply): Promise<void> {
    const turn = getChildSessions().get(session)?.turn;
    if (!turn) throw new Error(`The session ${session} is not waiting for an answer.`);
    await turn.reply(request, reply).catch(createErrorHandler(session));
  }

  async release(session: string): Promise<void> {
    const { project, relocator } = this;
    if (isOutsideProjectDirectory(getChildSessions().get(session))) relocator.schedule(session);
    else getChildSessions().delete(session);
    const hasActiveChildren = [...getChildSessions()].some(
      ([id, child]) => child.project === project && !relocator.has(id),
    );
    // The host may exit once the last task has ended.
    if (!hasActiveChildren) await relocator.finishAll();
  }

  private async moveSession(sessionID: string, directory: string): Promise<void> {
    const { session } = this.project.context;
    await session.move({ sessionID, directory });
    await session.wait({ sessionID });
    if ((await session.get({ sessionID })).location.directory === directory) return;
    // An unread message was queued before the move, and the plugin interrupted the turn that it started. Repeating the
    // request resumes the move.
    await session.move({ sessionID, directory });
    await session.wait({ sessionID });
  }

  private async isPriced(model: ModelRef): Promise<boolean> {
    const modelInfo = await this.project.getModelInfo(toOpenCode2Model(model));
    return modelInfo !== undefined && modelInfo.cost.length > 0;
  }
}

function createErrorHandler(session: string | undefined): (error: unknown) => never {
  return (error) => {
    throw new Error(isSessionNotFoundError(error) ? `OpenCode has no session ${session}.` : getHostErrorMessage(error));
  };
}
