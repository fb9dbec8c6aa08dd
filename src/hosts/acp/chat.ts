// Prepares an interactive agent CLI session with one additional MCP server, keeping the user's own settings.
import { existsSync } from "node:fs";
import { cp, lstat, mkdir, readdir, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Environment } from "../../base/environment";
import { UserError } from "../../base/user-error";
import type { McpServerDefinition } from "../host";
import { requireCli } from "./clis";
import { createTemporaryDirectory } from "./launch";
import { getGeminiHome, listDirectoryIfExists } from "./settings";

export interface ChatCommand {
  command: string;
  args: string[];
  env: Environment;
  /** Cleans up temporary files. Call it after the CLI has exited. */
  close(): Promise<void>;
}

/**
 * Returns the command that opens the agent CLI `cli` interactively with the MCP server `server` added. Writes the
 * temporary configuration that the command needs.
 */
export async function prepareChatCommand(
  cli: string,
  server: McpServerDefinition,
  env: Environment,
): Promise<ChatCommand> {
  const { name, command } = requireCli(cli, "chat", env);

  const { temporaryDirectory, removeTemporaryFiles } = await createTemporaryDirectory();
  if (name !== "gemini") {
    // The config is passed in a file, because other users can read a command line.
    const file = join(temporaryDirectory, "mcp.json");
    await writeFile(file, JSON.stringify(toMcpConfig(server)));
    return { command, args: [`--mcp-config=${file}`], env, close: removeTemporaryFiles };
  }
  const home = getGeminiHome(env);
  await mirrorGeminiHome(home, temporaryDirectory, {
    ...server,
    environment: { ...server.environment, GEMINI_CLI_HOME: home },
  });
  async function close(): Promise<void> {
    await copyBackNewFiles(join(temporaryDirectory, ".gemini"), join(home, ".gemini"), "extensions");
    await copyBackNewFiles(
      join(temporaryDirectory, ".gemini", "extensions"),
      join(home, ".gemini", "extensions"),
      EXTENSION_NAME,
    );
    await removeTemporaryFiles();
  }
  return { command, args: [], env: { ...env, GEMINI_CLI_HOME: temporaryDirectory }, close };
}

const EXTENSION_NAME = "opun-chat";

/**
 * Gemini CLI has no flag for adding an MCP server, and reads extra settings only from files owned by root. So it runs
 * with a temporary home directory of symlinks to the real one, plus an extension that declares `server`.
 */
async function mirrorGeminiHome(home: string, mirrorDirectory: string, server: McpServerDefinition): Promise<void> {
  const extension = join(mirrorDirectory, ".gemini", "extensions", EXTENSION_NAME);
  await mkdir(extension, { recursive: true });
  // Gemini CLI stores chats here. Creating it in the real home keeps them even after an unclean exit.
  await mkdir(join(home, ".gemini", "tmp"), { recursive: true });
  for (const subdirectory of ["", ".gemini", join(".gemini", "extensions")]) {
    for (const name of await listDirectoryIfExists(join(home, subdirectory))) {
      const link = join(mirrorDirectory, subdirectory, name);
      if (!existsSync(link)) await symlink(join(home, subdirectory, name), link).catch(throwSymlinkError);
    }
  }
  const manifest = { name: EXTENSION_NAME, version: "1.0.0", ...toMcpConfig(server) };
  await writeFile(join(extension, "gemini-extension.json"), JSON.stringify(manifest));
}

function throwSymlinkError(error: NodeJS.ErrnoException): never {
  if (process.platform !== "win32" || error.code !== "EPERM") throw error;
  throw new UserError("A chat with Gemini CLI needs symbolic links. Turn on Developer Mode in Windows' settings.");
}

/**
 * Copies each entry that is not a symlink, and so was created or replaced during the chat: a login, a setting or a
 * trusted directory.
 */
async function copyBackNewFiles(mirrorDirectory: string, realDirectory: string, excludedName: string): Promise<void> {
  for (const name of await readdir(mirrorDirectory)) {
    if (name === excludedName || (await lstat(join(mirrorDirectory, name))).isSymbolicLink()) continue;
    await cp(join(mirrorDirectory, name), join(realDirectory, name), { recursive: true });
  }
}

function toMcpConfig({ name, command: [command, ...args], environment }: McpServerDefinition): object {
  return { mcpServers: { [name]: { command, args, env: environment } } };
}
