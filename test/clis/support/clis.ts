// A sandbox in which the three real CLIs run offline, all against one scripted model.
import { delimiter } from "node:path";
import { createToolCall, type ModelScript, startModel } from "../../support/model";
import { createSandbox, type SandboxOptions } from "../../support/sandbox";
import { installClis } from "./install";
import { startTranslator } from "./protocol-translator";

export const CLIS = ["claude", "gemini", "qwen"] as const;
export type Cli = (typeof CLIS)[number];

export interface CliOptions extends SandboxOptions {
  /** `request.provider` is the CLI's name. A request with no tools is an auxiliary call, such as for a title. */
  script?: ModelScript;
  /** Top-level keys for each CLI's user settings. */
  settings?: Partial<Record<Cli, object>>;
}

const NO_TELEMETRY_SETTINGS = {
  general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
  privacy: { usageStatisticsEnabled: false },
  telemetry: { enabled: false },
};

export async function startClis({ script, settings = {}, ...options }: CliOptions = {}) {
  const bin = installClis();
  const model = await startModel(script);
  const translator = await startTranslator(model.url);
  const createAuthSettings = (selectedType: string) => ({
    ...NO_TELEMETRY_SETTINGS,
    security: { auth: { selectedType } },
  });
  const sandbox = createSandbox(model.url, {
    plugin: false,
    ...options,
    homeFiles: {
      ".claude/settings.json": { ...settings.claude },
      ".gemini/settings.json": { ...createAuthSettings("gemini-api-key"), model: { name: "pro" }, ...settings.gemini },
      ".qwen/settings.json": { ...createAuthSettings("openai"), ...settings.qwen },
      ...options.homeFiles,
    },
    env: {
      ANTHROPIC_BASE_URL: `${translator.url}/claude`,
      ANTHROPIC_API_KEY: "dummy",
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
      DISABLE_TELEMETRY: "1",
      DISABLE_AUTOUPDATER: "1",
      GOOGLE_GEMINI_BASE_URL: `${translator.url}/gemini`,
      GEMINI_API_KEY: "dummy",
      OPENAI_BASE_URL: `${model.url}/qwen`,
      OPENAI_API_KEY: "dummy",
      OPENAI_MODEL: "qwen3-coder-plus",
      ...options.env,
    },
  });
  sandbox.env.PATH = bin + delimiter + sandbox.env.PATH;
  async function closeClis() {
    translator.stop();
    await model.stop();
    sandbox.remove();
  }
  return { model, sandbox, close: closeClis };
}

/** Returns builders of tool calls in the format of `cli`. Paths must be absolute. */
export function createCliToolCalls(cli: Cli) {
  const [readTool, writeTool, shellTool] =
    cli === "claude" ? ["Read", "Write", "Bash"] : ["read_file", "write_file", "run_shell_command"];
  return {
    read: (file_path: string) => createToolCall(readTool, { file_path }),
    write: (file_path: string, content: string) => createToolCall(writeTool, { file_path, content }),
    shell: (command: string) => createToolCall(shellTool, { command, ...(cli === "qwen" && { is_background: false }) }),
    mcp: (server: string, tool: string) =>
      createToolCall(cli === "gemini" ? `mcp_${server}_${tool}` : `mcp__${server}__${tool}`),
  };
}
