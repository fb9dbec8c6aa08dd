// Runs child sessions in agent CLIs, one process for each open session.

import type { Environment } from "../../base/environment";
import { getErrorMessage, UserError } from "../../base/user-error";
import { createTurnFailure, type SessionRunner, type SessionSpec, type TurnRequest, type TurnResult } from "../host";
import { AcpConnection } from "./connection";
import { type CliLaunchConfig, prepareCliLaunch } from "./launch";
import { AcpTurn } from "./turn";

export interface AcpOptions {
  env: Environment;

  warn?(text: string): void;
  /** Overrides the launch configuration, to start a different ACP agent. */
  launch?(spec: SessionSpec, env: Environment): Promise<CliLaunchConfig>;
}

interface OpenAcpSession {
  spec: SessionSpec;
  connection: AcpConnection;
  /** The system prompt that the model has already received. */
  sentSystemPrompt?: string;
  isBusy?: boolean;
  /** Steering messages that are not sent yet. Any left by a failed turn are sent with the next turn. */
  pendingMessages: string[];
  turn?: AcpTurn;
}

/** Creates a `SessionRunner` that runs each session in its own agent CLI process, over the Agent Client Protocol. */
export function createAcpRunner(options: AcpOptions): SessionRunner {
  const sessions = new Map<string, OpenAcpSession>();
  return {
    async open(spec) {
      if (spec.existingSessionId && sessions.has(spec.existingSessionId))
        throw new UserError(`Session ${spec.existingSessionId} is in use.`);
      const connection = await openConnection(options, spec);
      sessions.set(connection.session, { spec, connection, pendingMessages: [] });
      return connection.session;
    },

    async run(id, turn) {
      const session = sessions.get(id);
      if (!session || session.isBusy) return toHostFailure(`Session ${id} is ${session ? "busy" : "not open"}.`);
      session.isBusy = true;
      const result = await runTurn(options, session, turn).catch(toHostFailure);
      session.isBusy = false;
      session.turn = undefined;
      // `release` may have been called while the process was being restarted.
      if (sessions.get(id) !== session) await session.connection.close();
      return result;
    },

    async steer(id, text) {
      const session = sessions.get(id);
      if (!session?.isBusy || session.turn?.acceptsMessages === false) return false;
      session.pendingMessages.push(text);
      return true;
    },

    async reply(id, request, reply) {
      sessions.get(id)?.turn?.reply(request, reply);
    },

    async release(id) {
      const session = sessions.get(id);
      sessions.delete(id);
      await session?.connection.close();
    },
  };
}

async function runTurn(options: AcpOptions, session: OpenAcpSession, turn: TurnRequest): Promise<TurnResult> {
  if (turn.signal.aborted) return createTurnFailure("aborted", "The turn was cancelled.");
  // Changing the model requires a restart: only at start-up does every CLI accept any model name.
  if (session.connection.isClosed || turn.model.id !== session.spec.model.id) {
    await session.connection.close();
    session.spec = { ...session.spec, model: turn.model, existingSessionId: session.connection.session };
    session.connection = await openConnection(options, session.spec);
  }
  const isSystemPromptSent = turn.system === session.sentSystemPrompt || !turn.system;
  session.turn = new AcpTurn(session.connection, session.spec, turn, session.pendingMessages);
  const result = await session.turn.run(
    isSystemPromptSent ? turn.text : `<instructions>\n${turn.system}\n</instructions>\n\n${turn.text}`,
  );
  if (result.ok) session.sentSystemPrompt = turn.system;
  return result;
}

async function openConnection(options: AcpOptions, spec: SessionSpec): Promise<AcpConnection> {
  const serversByName = new Map(spec.mcpServers?.map((server) => [server.name, server]));
  const connection = new AcpConnection(
    await (options.launch ?? prepareCliLaunch)(spec, spec.env ?? options.env),
    spec.directory,
  );
  await connection.start({ existingSessionId: spec.existingSessionId, mcpServers: [...serversByName.values()] });
  try {
    if (serversByName.size === 0 || (await connection.canStartMcpServers())) return connection;
    const untrustedMessage =
      `Gemini CLI does not trust ${spec.directory}, so it will not start MCP servers (${[...serversByName.keys()].join(", ")}). ` +
      "Run `gemini` there and trust the directory, or set GEMINI_CLI_TRUST_WORKSPACE=true.";
    if (spec.mcpServers?.some(({ optional }) => !optional)) throw new UserError(untrustedMessage);
    options.warn?.(untrustedMessage);
    return connection;
  } catch (error) {
    await connection.close();
    throw error;
  }
}

function toHostFailure(error: unknown): TurnResult {
  return createTurnFailure("host", getErrorMessage(error));
}
