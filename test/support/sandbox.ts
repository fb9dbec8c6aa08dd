// A temporary home and git project in which a real OpenCode runs offline.
import { execFileSync } from "node:child_process";
import {
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  realpathSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { basename, delimiter, dirname, join, resolve } from "node:path";
import { rgPath } from "@vscode/ripgrep";
import { getCacheDirectory } from "./cache";
import { getTuningVariables } from "./tuning";

export const REPOSITORY_ROOT = resolve(import.meta.dirname, "../..");
const BUN = join(REPOSITORY_ROOT, "node_modules/.bin/bun");

type Json = Record<string, unknown>;
/** Contents by relative path. An object is written as JSON. */
type Files = Record<string, string | Uint8Array | Json>;

export interface SandboxOptions {
  /** Committed to the project. */
  files?: Files;
  homeFiles?: Files;
  /** Merged deeply into the global `opencode.json`, in the 1.x shape, which both hosts read. */
  config?: Json;
  /** The project's `.opencode/oh-my-opencode-lite.json`. */
  pluginConfig?: Json;
  /** Models by provider, with fields that replace those of `MODEL`. The first is the default model. */
  providers?: Record<string, Record<string, Json>>;
  /** A plugin specifier to load instead of this package's build, or false for no plugin. */
  plugin?: string | false;
  env?: Record<string, string>;
  /** If false, the project is not a git repository. */
  git?: boolean;
  /**
   * If false, `getTuningVariables()` is omitted, so that the host has its bundled model catalog and its default JIT.
   */
  tuned?: boolean;
}

export interface Sandbox {
  root: string;
  home: string;
  project: string;
  env: Record<string, string>;
  /** Paths are relative to the project. */
  write(files: Files): void;
  read(path: string): string;
  exists(path: string): boolean;
  git(...args: string[]): string;
  remove(): void;
}

/** Prices are dollars per million tokens. */
const MODEL = {
  limit: { context: 200_000, output: 8_000 },
  cost: { input: 1, output: 2 },
  temperature: true,
  tool_call: true,
  attachment: true,
  modalities: { input: ["text", "image", "pdf"], output: ["text"] },
};

const PROVIDERS = {
  mock: {
    m1: {},
    m2: { variants: { high: { reasoningEffort: "high" } } },
    unpriced: { cost: undefined },
  },
};

export function createSandbox(modelUrl: string, options: SandboxOptions = {}): Sandbox {
  const root = createTemporaryDirectory("opun-sandbox-");
  const home = join(root, "home");
  const project = join(root, "project");
  const env = {
    ...createEnvironment(root, home),
    ...(options.tuned !== false && getTuningVariables()),
    ...options.env,
  };
  const runGit = (...args: string[]) => execFileSync("git", args, { cwd: project, env, encoding: "utf8" }).trim();
  const plugin = options.plugin ?? getBuiltPlugin();
  const config = { ...createHostConfig(modelUrl, options.providers ?? PROVIDERS), plugin: plugin ? [plugin] : [] };
  mkdirSync(env.TMPDIR);
  writeFiles(home, {
    ".gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n",
    ".config/opencode/opencode.json": mergeDeep(config, options.config ?? {}),
    // Without these, 1.x attempts an install at every start, and a host that exits during it leaves a lock for a
    // minute.
    ".config/opencode/node_modules/.keep": "",
    ".config/opencode/package-lock.json": { packages: { "": { dependencies: { "@opencode-ai/plugin": "*" } } } },
    ...options.homeFiles,
  });
  writeFiles(project, {
    "README.md": "# Sample\n",
    ...(options.pluginConfig && { ".opencode/oh-my-opencode-lite.json": options.pluginConfig }),
    ...options.files,
  });
  if (options.git !== false) {
    runGit("init", "--quiet");
    runGit("add", "--all");
    runGit("commit", "--quiet", "--message", "Start");
  }
  return {
    root,
    home,
    project,
    env,
    git: runGit,
    write: (files) => writeFiles(project, files),
    read: (path) => readFileSync(resolve(project, path), "utf8"),
    exists: (path) => existsSync(resolve(project, path)),
    remove: () => rmSync(root, { recursive: true, force: true, maxRetries: 5 }),
  };
}

/** Returns the directory of a build of this package, or of the plugin at `entry`. Builds once per test run. */
export function getBuiltPlugin(entry?: string): string {
  const directory = join(getCacheDirectory(), `opun-build-${entry ? basename(entry, ".ts") : "package"}`);
  if (existsSync(directory)) return directory;
  const stagingDirectory = mkdtempSync(`${directory}-`);
  const dist = join(stagingDirectory, "dist");
  const manifest = JSON.parse(readFileSync(join(REPOSITORY_ROOT, "package.json"), "utf8"));
  const args = entry
    ? ["build", entry, "--target=node", "--loader=.md:text", `--outfile=${join(dist, "index.js")}`]
    : ["scripts/build.ts", dist];
  execFileSync(BUN, args, { cwd: REPOSITORY_ROOT, stdio: "pipe" });
  const exports = entry ? { ".": manifest.main, "./server": manifest.main } : manifest.exports;
  writeFiles(stagingDirectory, {
    "package.json": { ...manifest, exports, scripts: undefined, devDependencies: undefined },
  });
  cpSync(join(REPOSITORY_ROOT, "workflows"), join(stagingDirectory, "workflows"), { recursive: true });
  try {
    renameSync(stagingDirectory, directory);
  } catch (error) {
    // Another worker may have finished the same build first.
    if (!existsSync(directory)) throw error;
  }
  return directory;
}

function createTemporaryDirectory(prefix: string): string {
  return realpathSync(mkdtempSync(join(tmpdir(), prefix)));
}

function writeFiles(directory: string, files: Files): void {
  for (const [path, content] of Object.entries(files)) {
    const file = resolve(directory, path);
    mkdirSync(dirname(file), { recursive: true });
    const isVerbatim = typeof content === "string" || content instanceof Uint8Array;
    writeFileSync(file, isVerbatim ? content : JSON.stringify(content, null, 2));
  }
}

let nodePath: string | undefined;

function createEnvironment(root: string, home: string) {
  nodePath ??= execFileSync("node", ["--print", "process.execPath"], { encoding: "utf8" }).trim();
  return {
    PATH: [dirname(rgPath), dirname(nodePath), "/usr/bin", "/bin"].join(delimiter),
    HOME: home,
    TMPDIR: join(root, "tmp"),
    SHELL: "/bin/bash",
    LANG: "C.UTF-8",
    XDG_CONFIG_HOME: join(home, ".config"),
    XDG_DATA_HOME: join(home, ".local/share"),
    XDG_STATE_HOME: join(home, ".local/state"),
    XDG_CACHE_HOME: join(home, ".cache"),
    OPENCODE_DISABLE_MODELS_FETCH: "1",
    OPENCODE_DISABLE_AUTOUPDATE: "1",
    OPENCODE_DISABLE_LSP_DOWNLOAD: "1",
    DO_NOT_TRACK: "1",
    npm_config_offline: "true",
  };
}

function createHostConfig(modelUrl: string, providers: Record<string, Record<string, Json>>): Json {
  const entries = Object.entries(providers).map(([id, models]) => {
    const modelEntries = Object.entries(models).map(([name, fields]) => [name, { ...MODEL, ...fields }]);
    const options = { baseURL: `${modelUrl}/${id}`, apiKey: "dummy" };
    return [id, { npm: "@ai-sdk/openai-compatible", options, models: Object.fromEntries(modelEntries) }];
  });
  const [defaultProvider, models] = Object.entries(providers)[0] ?? ["", {}];
  return {
    provider: Object.fromEntries(entries),
    enabled_providers: Object.keys(providers),
    model: `${defaultProvider}/${Object.keys(models)[0]}`,
    snapshot: false,
    share: "disabled",
    autoupdate: false,
  };
}

function mergeDeep(base: Json, overrides: Json): Json {
  const isObject = (value: unknown): value is Json => value?.constructor === Object;
  const merged = { ...base };
  for (const [key, value] of Object.entries(overrides)) {
    const baseValue = merged[key];
    merged[key] = isObject(baseValue) && isObject(value) ? mergeDeep(baseValue, value) : value;
  }
  return merged;
}
