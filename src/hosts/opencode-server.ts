// HTTP client for an OpenCode server, either one that this process starts or one that the user already runs.
import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import type { Environment } from "../base/environment";
import { findOnPath } from "../base/process/executables";
import { runProgram, spawnProcessTree } from "../base/process/spawn";
import { toSingleLine } from "../base/text";
import { getErrorMessage, UserError } from "../base/user-error";
import type { AppDirectories } from "../config/directories";
import { getOwnPackage, readHostConfigs } from "../config/host-config";
import { findConfigListingPlugin } from "../config/plugin-list";
import { createPasswordVariables } from "./server-password";

/** OpenCode 1.x waits over a minute for a package registry that it cannot reach. */
const START_TIMEOUT_MS = 180_000;
const RESPONSE_TIMEOUT_MS = 30_000;
const MAX_OUTPUT_TAIL_LENGTH = 2000;
export const OPENCODE_NOT_INSTALLED_MESSAGE =
  "OpenCode is not installed. Install it (npm install -g @opencode/cli), or set OPUN_OPENCODE to its path.";

export interface OpenCodeServer {
  /** Runs one of the plugin's slash commands in a new session, and resolves when it has returned. */
  runCommand(title: string, name: string, text: string): Promise<void>;
  /** False once a server that we started has exited. */
  isRunning(): boolean;
  close(): Promise<void>;
}

type ServerRequester = (path: string, body?: unknown, signal?: AbortSignal) => Promise<unknown>;

/**
 * Returns the path of the OpenCode executable, from `OPUN_OPENCODE`, `PATH` or the default install directory, or
 * undefined if there is none. Throws a `UserError` if `OPUN_OPENCODE` names no existing program.
 */
export function findOpenCode(directories: Pick<AppDirectories, "home">, env: Environment): string | undefined {
  const configuredProgram = env.OPUN_OPENCODE;
  // OpenCode's install script uses ~/.opencode/bin, and adds it to the PATH of interactive shells only.
  if (!configuredProgram)
    return findOnPath("opencode", env) ?? findOnPath("opencode", { PATH: join(directories.home, ".opencode", "bin") });
  const programPath = /[\\/]/.test(configuredProgram)
    ? [resolve(configuredProgram)].find((path) => existsSync(path))
    : findOnPath(configuredProgram, env);
  if (!programPath)
    throw new UserError(
      `OPUN_OPENCODE is "${toSingleLine(configuredProgram, 300)}", which is not a program. Fix or unset it.`,
    );
  return programPath;
}

/** Runs `program --version` and returns the version number. Throws a `UserError` if the program fails. */
export async function getOpenCodeVersion(program: string, env: Environment): Promise<string> {
  const throwCannotRun = (cause: unknown): never => {
    throw new UserError(`"${program} --version" failed: ${toSingleLine(getErrorMessage(cause), 500)}`);
  };
  const result = await runProgram(program, ["--version"], { env, timeoutMs: RESPONSE_TIMEOUT_MS }).catch(
    throwCannotRun,
  );
  if (result.exitCode !== 0) throwCannotRun(`it exited with ${result.exitCode}. ${result.stderr}`);
  const stdoutText = result.stdout.toString();
  return /\d+\.\d+\.\d+\S*/.exec(stdoutText)?.[0] ?? toSingleLine(stdoutText);
}

/**
 * Returns an environment in which OpenCode loads this plugin exactly once: `env` itself if the user's config lists the
 * plugin, otherwise a copy that adds the plugin to `OPENCODE_CONFIG_CONTENT`.
 */
export function addPluginToEnvironment(directories: AppDirectories, env: Environment): Environment {
  const configs = readHostConfigs(directories, env);
  if (findConfigListingPlugin(configs, directories)) return env;
  const inlineConfig = configs.find(({ file }) => file === "OPENCODE_CONFIG_CONTENT")?.keys;
  const plugin = [inlineConfig?.plugin ?? [], pathToFileURL(getOwnPackage().directory).href].flat();
  return { ...env, OPENCODE_CONFIG_CONTENT: JSON.stringify({ ...inlineConfig, plugin }) };
}

/** Starts `opencode serve` on a free loopback port, with this plugin and a random password, and connects to it. */
export async function startOpenCodeServer(
  program: string,
  directories: AppDirectories,
  env: Environment,
  signal: AbortSignal,
): Promise<OpenCodeServer> {
  const password = randomBytes(24).toString("hex");
  const credentialVariables = {
    OPENCODE_SERVER_USERNAME: "opencode",
    ...createPasswordVariables(password),
  };
  const { child, terminate } = spawnProcessTree(program, ["serve", "--hostname", "127.0.0.1", "--port", "0"], {
    cwd: directories.directory,
    env: { ...addPluginToEnvironment(directories, env), ...credentialVariables, PWD: directories.directory },
  });
  let output = "";
  let isRunning = true;
  const listeningUrl = new Promise<string>((resolveUrl, reject) => {
    const onStopped = (cause: string): void => {
      isRunning = false;
      reject(
        new UserError(
          `OpenCode (${program}) did not start: ${cause} ${toSingleLine(output, MAX_OUTPUT_TAIL_LENGTH)}`.trim(),
        ),
      );
    };
    for (const stream of [child.stdout, child.stderr]) {
      stream.setEncoding("utf8").on("data", (text: string) => {
        output = (output + text).slice(-MAX_OUTPUT_TAIL_LENGTH);
        const url = /listening on (http:\S+)\s/.exec(output)?.[1];
        if (url) resolveUrl(url);
      });
    }
    child.on("error", (error) => onStopped(error.message)).on("exit", (code) => onStopped(`it exited with ${code}.`));
    const onTimeout = (): void =>
      reject(new UserError(`OpenCode (${program}) did not open its server port within ${START_TIMEOUT_MS / 1000} s.`));
    sleep(START_TIMEOUT_MS, undefined, { signal, ref: false }).then(onTimeout, onTimeout);
  });
  try {
    const server = await attachToOpenCodeServer(
      await listeningUrl,
      directories,
      credentialVariables,
      signal,
      RESPONSE_TIMEOUT_MS,
    );
    return { ...server, isRunning: () => isRunning, close: terminate };
  } catch (error) {
    await terminate();
    throw error;
  }
}

/**
 * Connects to the running OpenCode 1.x or 2.x server at `url`. `signal` aborts all current and later requests.
 * `installTimeoutMs` is how long a command waits for 2.x to finish installing the plugin.
 */
export async function attachToOpenCodeServer(
  url: string,
  directories: AppDirectories,
  env: Environment,
  signal: AbortSignal,
  installTimeoutMs = 0,
): Promise<OpenCodeServer> {
  const sendRequest = createServerRequester(url, directories.directory, env, signal);
  const health = await sendRequest("/global/health", undefined, AbortSignal.timeout(RESPONSE_TIMEOUT_MS)).catch(
    (error) => {
      if (error instanceof UserError) throw error;
    },
  );
  const isOpenCode1 = /^[01]\./.test(String((health as { version?: string } | undefined)?.version));
  const runCommand = await (isOpenCode1
    ? createOpenCode1CommandRunner(sendRequest)
    : createOpenCode2CommandRunner(sendRequest, directories.directory, installTimeoutMs)
  ).catch((error) => {
    throw error instanceof UserError
      ? error
      : new UserError(`OpenCode at ${url} cannot be used: ${getErrorMessage(error)}`);
  });
  return { runCommand, isRunning: () => true, close: async () => {} };
}

async function createOpenCode1CommandRunner(sendRequest: ServerRequester): Promise<OpenCodeServer["runCommand"]> {
  const commands = (await sendRequest("/command", undefined, AbortSignal.timeout(START_TIMEOUT_MS))) as {
    name: string;
  }[];
  return async (title, command, text) => {
    requireCommand(commands, command);
    const { id } = (await sendRequest("/session", { title })) as { id: string };
    await sendRequest(`/session/${id}/command`, { command, arguments: text });
  };
}

async function createOpenCode2CommandRunner(
  sendRequest: ServerRequester,
  directory: string,
  installTimeoutMs: number,
): Promise<OpenCodeServer["runCommand"]> {
  const fetchList = async (path: string): Promise<{ name: string }[]> =>
    ((await sendRequest(path)) as { data: [] }).data;
  // The list is empty until the directory's plugins have loaded.
  for (
    const deadline = Date.now() + START_TIMEOUT_MS;
    (await fetchList("/api/plugin")).length === 0 && Date.now() < deadline;
  )
    await sleep(25);
  return async (title, name, text) => {
    // A plugin from a registry or from git may still be installing.
    const deadline = Date.now() + installTimeoutMs;
    let commands = await fetchList("/api/command");
    while (!commands.some((command) => command.name === name) && Date.now() < deadline) {
      await sleep(250);
      commands = await fetchList("/api/command");
    }
    requireCommand(commands, name);
    const { data } = (await sendRequest("/api/session", { title, location: { directory } })) as {
      data: { id: string };
    };
    await sendRequest(`/api/session/${data.id}/command`, { name, text });
  };
}

function requireCommand(commands: { name: string }[], commandName: string): void {
  if (!commands.some(({ name }) => name === commandName))
    throw new UserError('OpenCode has not loaded opencode-opun. Run "opun setup", then start OpenCode again.');
}

/**
 * Returns a function that sends JSON requests to `url`. That function throws a `UserError` if the server is unreachable
 * or rejects the password, and a plain `Error` for any other HTTP error.
 */
function createServerRequester(
  url: string,
  directory: string,
  env: Environment,
  closeSignal: AbortSignal,
): ServerRequester {
  if (!/^https?:\/\//i.test(url) || !URL.canParse(url))
    throw new UserError(`"${toSingleLine(url)}" is not a valid server URL. Use a URL such as http://127.0.0.1:4096.`);
  const password = env.OPENCODE_SERVER_PASSWORD ?? env.OPENCODE_PASSWORD;
  const basicCredentials = Buffer.from(`${env.OPENCODE_SERVER_USERNAME ?? "opencode"}:${password}`).toString("base64");
  const headers = {
    "content-type": "application/json",
    "x-opencode-directory": encodeURIComponent(directory),
    ...(password && { authorization: `Basic ${basicCredentials}` }),
  };
  return async (path, body, timeoutSignal) => {
    const signal = timeoutSignal ? AbortSignal.any([closeSignal, timeoutSignal]) : closeSignal;
    const request = { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal };
    const response = await fetch(url.replace(/\/+$/, "") + path, { ...request, redirect: "error" }).catch((error) => {
      throw new UserError(`OpenCode does not answer at ${url}: ${getErrorMessage(error.cause ?? error)}`);
    });
    const text = await response.text();
    if (response.status === 401)
      throw new UserError(`OpenCode at ${url} requires a valid password. Set OPENCODE_SERVER_PASSWORD.`);
    if (!response.ok) throw new Error(`${path} returned HTTP ${response.status}. ${toSingleLine(text, 500)}`);
    return text ? JSON.parse(text) : undefined;
  };
}
