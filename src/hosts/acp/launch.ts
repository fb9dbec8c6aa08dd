// Configures each CLI to request permission for every tool call, even those that its own settings pre-approve.
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Environment } from "../../base/environment";
import type { SandboxPolicy } from "../../base/process/sandbox";
import { UserError } from "../../base/user-error";
import type { SessionSpec } from "../host";
import { type CliName, requireCli, resolveCliModelName } from "./clis";
import { writeGeminiPolicies } from "./gemini-policies";
import type { AcpFailure } from "./outcome";
import { takeGeminiReplyFailure, takeGeminiTelemetryFailure, takeQwenReplyFailure } from "./response-log";
import { getGeminiHome, getSystemSettingsDirectory, readAgentCliSettings, readGeminiSettingsLayers } from "./settings";
import { getDeniedTools, getToolsRequiringApproval } from "./tools";

export interface CliLaunchConfig {
  name: string;
  command: string;
  args: string[];
  env: Environment;
  /** Applies to the whole CLI process, and so to its shell tool, its edits and its MCP servers. */
  sandbox?: SandboxPolicy;
  /** Sent as `_meta` when the session is created or reopened. */
  meta?: Record<string, unknown>;
  promptingMode: string;
  /** A mode that the CLI rejects in an untrusted directory. */
  trustedMode?: string;
  /** Called after each prompt. Returns a failure of the last reply that the CLI does not report over ACP. */
  takeReplyFailure?(outputTokenCount: number): Promise<AcpFailure | undefined>;
  removeTemporaryFiles(): Promise<void>;
}

type CliConfigurator = (
  spec: SessionSpec,
  context: { model: string; env: Environment; temporaryDirectory: string },
) => Promise<Partial<CliLaunchConfig>>;

const CONFIGURATORS: Record<CliName, CliConfigurator> = {
  async claude({ rules }, { model, env }) {
    const options = {
      disallowedTools: getDeniedTools("claude", rules),
      settings: {
        permissions: { ask: getToolsRequiringApproval("claude") },
        sandbox: { autoAllowBashIfSandboxed: false },
      },
    };
    return { env: model ? { ...env, ANTHROPIC_MODEL: model } : env, meta: { claudeCode: { options } } };
  },

  async gemini({ rules }, { model, env, temporaryDirectory }) {
    await writeGeminiPolicies(temporaryDirectory, rules, env);
    const { security } = await readAgentCliSettings(join(getGeminiHome(env), ".gemini", "settings.json"));
    // With a Google login, recording would stop the CLI from fetching its administrator's controls.
    const canRecord = /^(gemini-api-key|vertex-ai|gateway)$/.test(
      security?.auth?.selectedType ?? (env.GEMINI_API_KEY ? "gemini-api-key" : ""),
    );
    const responseFile = join(temporaryDirectory, "responses.jsonl");
    const recordArguments = canRecord ? ["--record-responses", responseFile] : [];
    return {
      args: ["--acp", "--admin-policy", temporaryDirectory, ...recordArguments, ...getModelArguments(model)],
      takeReplyFailure: () => takeGeminiReplyFailure(responseFile),
      trustedMode: "autoEdit",
      ...(!canRecord && !(await isGeminiTelemetryEnabled(env)) && logGeminiRepliesLocally(env, temporaryDirectory)),
    };
  },

  /**
   * Qwen merges permission lists across its settings layers, so rules added to the lowest layer override none of the
   * user's.
   */
  async qwen({ rules }, { model, env, temporaryDirectory }) {
    const directory = getSystemSettingsDirectory("qwen", env.QWEN_CODE_SYSTEM_SETTINGS_PATH);
    const defaults = await readAgentCliSettings(
      env.QWEN_CODE_SYSTEM_DEFAULTS_PATH ?? join(directory, "system-defaults.json"),
    );
    const permissions = {
      ...defaults.permissions,
      ask: [...(defaults.permissions?.ask ?? []), ...getToolsRequiringApproval("qwen")],
      deny: [...(defaults.permissions?.deny ?? []), ...getDeniedTools("qwen", rules)],
    };
    // These features make additional model calls that are useless in a task.
    const memory = { enableManagedAutoMemory: false, enableManagedAutoDream: false, ...defaults.memory };
    const ui = { enableFollowupSuggestions: false, ...defaults.ui };
    const file = join(temporaryDirectory, "system-defaults.json");
    await writeFile(file, JSON.stringify({ ...defaults, permissions, memory, ui }));
    const logDirectory = join(temporaryDirectory, "responses");
    return {
      args: ["--acp", "--openai-logging", "--openai-logging-dir", logDirectory, ...getModelArguments(model)],
      env: { ...env, QWEN_CODE_SYSTEM_DEFAULTS_PATH: file },
      takeReplyFailure: () => takeQwenReplyFailure(logDirectory),
    };
  },
};

/**
 * Returns the command, arguments and environment that start the agent CLI of `spec.model` in ACP mode, and writes its
 * temporary permission settings. Does not start the process.
 */
export async function prepareCliLaunch(spec: SessionSpec, baseEnv: Environment): Promise<CliLaunchConfig> {
  const env = {
    ...baseEnv,
    ...spec.processes?.getExtraEnvironment(baseEnv),
    ...spec.processes?.createMarkerEnvironment(),
  };
  const { name, command } = requireCli(spec.model.provider, "acp", env);
  const model = resolveCliModelName(name, spec.model.id);
  if (/^-|["%\p{Cc}]/u.test(model))
    throw new UserError(
      `${JSON.stringify(model)} is not a valid model name: it starts with "-", ` +
        `or contains a quote, "%" or a control character.`,
    );
  const { temporaryDirectory, removeTemporaryFiles } = await createTemporaryDirectory();
  try {
    const overrides = await CONFIGURATORS[name](spec, { model, env, temporaryDirectory });
    const sandbox = spec.processes?.sandbox;
    return { name, command, args: [], env, sandbox, promptingMode: "default", removeTemporaryFiles, ...overrides };
  } catch (error) {
    await removeTemporaryFiles();
    throw error;
  }
}

/** Creates a private temporary directory outside the project, and returns it with a function that removes it. */
export async function createTemporaryDirectory(): Promise<{
  temporaryDirectory: string;
  removeTemporaryFiles(): Promise<void>;
}> {
  const scratch = await mkdtemp(join(tmpdir(), "opun-cli-"));
  return {
    temporaryDirectory: scratch,
    removeTemporaryFiles: () => rm(scratch, { recursive: true, force: true }).catch(() => {}),
  };
}

/** Telemetry has one destination, so that of the user or their administrator must not be replaced. */
async function isGeminiTelemetryEnabled(env: Environment): Promise<boolean> {
  if (env.GEMINI_TELEMETRY_ENABLED) return /^(1|true)$/i.test(env.GEMINI_TELEMETRY_ENABLED);
  return (await readGeminiSettingsLayers(env)).some(({ telemetry }) => telemetry?.enabled);
}

/** Has Gemini CLI write its telemetry, which includes each reply's finish reason, only to a temporary file. */
function logGeminiRepliesLocally(env: Environment, temporaryDirectory: string): Partial<CliLaunchConfig> {
  const file = join(temporaryDirectory, "telemetry.log");
  return {
    env: {
      ...env,
      GEMINI_TELEMETRY_ENABLED: "true",
      GEMINI_TELEMETRY_TARGET: "local",
      GEMINI_TELEMETRY_OUTFILE: file,
      GEMINI_TELEMETRY_LOG_PROMPTS: "false",
      GEMINI_TELEMETRY_USE_CLI_AUTH: "false",
    },
    takeReplyFailure: (outputTokenCount) => takeGeminiTelemetryFailure(file, outputTokenCount),
  };
}

function getModelArguments(model: string): string[] {
  return model ? ["--model", model] : [];
}
