// `opun chat`
import { once } from "node:events";
import { formatSuggestion } from "../../base/name-matching";
import { getExitCode, spawnProgram } from "../../base/process/spawn";
import { toSingleLine } from "../../base/text";
import { UserError } from "../../base/user-error";
import { getOpunCliCommand } from "../../config/cli-command";
import type { AppDirectories } from "../../config/directories";
import { type ChatCommand, prepareChatCommand } from "../../hosts/acp/chat";
import { CLI_NAMES, isCliName } from "../../hosts/acp/clis";
import {
  addPluginToEnvironment,
  findOpenCode,
  getOpenCodeVersion,
  OPENCODE_NOT_INSTALLED_MESSAGE,
} from "../../hosts/opencode-server";
import { loadLibrary } from "../../library/load";
import { getCurrentDirectories, UsageError } from "../terminal/terminal";

/** Gemini CLI passes an MCP server few environment variables besides those in the server's config entry. */
const FORWARDED_ENV_PATTERN = /^(OPUN_(CONFIG_FILE|OPENCODE)|XDG_(CONFIG|DATA|CACHE|STATE)_HOME)$/;

/**
 * Implements `opun chat`: opens OpenCode or an agent CLI in this terminal, with opun attached, and adopts its exit
 * code.
 */
export async function runChatCommand(words: string[]): Promise<void> {
  // Commander drops the `--`, so only `process.argv` shows whether a provider preceded it.
  const separatorIndex = process.argv.indexOf("--");
  const forwardedArgs = separatorIndex < 0 ? [] : process.argv.slice(separatorIndex + 1);
  const [providerArgument, extraArgument] = words.slice(0, words.length - forwardedArgs.length);
  if (extraArgument)
    throw new UsageError("Put the provider's own arguments after --, as in: opun chat claude -- --continue");
  const directories = getCurrentDirectories();
  const defaultProvider = (await loadLibrary(directories)).defaultProvider ?? "";
  const provider = providerArgument?.toLowerCase() ?? (isCliName(defaultProvider) ? defaultProvider : "opencode");
  if (provider !== "opencode" && !isCliName(provider)) {
    const fix = formatSuggestion(provider, ["opencode", ...CLI_NAMES]);
    throw new UsageError(`There is no chat provider named "${toSingleLine(provider)}". ${fix}`);
  }
  const invocation = await (provider === "opencode"
    ? prepareOpenCodeChat(directories, forwardedArgs)
    : prepareAgentCliChat(provider, forwardedArgs));
  try {
    process.exitCode = await runAttachedToTerminal(invocation);
  } finally {
    await invocation.close();
  }
}

async function prepareOpenCodeChat(directories: AppDirectories, args: string[]): Promise<ChatCommand> {
  const command = findOpenCode(directories, process.env);
  if (!command) throw new UserError(`${OPENCODE_NOT_INSTALLED_MESSAGE} Or name an agent CLI: opun chat claude`);
  const env = addPluginToEnvironment(directories, process.env);
  // On OpenCode 2.x, the shared background service would not inherit this process's environment.
  const needsEnv = env !== process.env || env.OPUN_CONFIG_FILE !== undefined;
  const hasServerFlag = args.some((arg) => /^--(standalone|server)\b/.test(arg));
  const needsStandaloneServer =
    needsEnv && !hasServerFlag && !(await getOpenCodeVersion(command, env)).startsWith("1.");
  return { command, args: needsStandaloneServer ? [...args, "--standalone"] : args, env, close: async () => {} };
}

async function prepareAgentCliChat(name: string, args: string[]): Promise<ChatCommand> {
  const command = [...getOpunCliCommand(process.env), "mcp", "stdio"];
  const forwardedEnv = Object.entries(process.env).flatMap(([key, value]) =>
    value && FORWARDED_ENV_PATTERN.test(key) ? [[key, value]] : [],
  );
  const invocation = await prepareChatCommand(
    name,
    { name: "opun", command, environment: Object.fromEntries(forwardedEnv) },
    process.env,
  );
  return { ...invocation, args: [...invocation.args, ...args] };
}

/** Runs the program on this terminal, so that it receives Ctrl-C. Returns its exit code. */
async function runAttachedToTerminal({ command, args, env }: ChatCommand): Promise<number> {
  const child = spawnProgram(command, args, { env, stdio: "inherit", windowsHide: false });
  process.on("SIGINT", () => {});
  for (const signal of ["SIGTERM", "SIGHUP"] as const) process.on(signal, () => child.kill(signal));
  await once(child, "exit");
  return getExitCode(child);
}
