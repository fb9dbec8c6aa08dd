// The real agent CLIs, installed once into a cache.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { REPOSITORY_ROOT } from "../../support/sandbox";

const CLI_CACHE_DIRECTORY = join(REPOSITORY_ROOT, "node_modules/.cache/opun-clis");
const PACKAGES = [
  "@anthropic-ai/claude-code@2.1.358",
  "@agentclientprotocol/claude-agent-acp@0.117.1",
  "@google/gemini-cli@0.72.0",
  "@qwen-code/qwen-code@0.24.4",
];

/** Installs `PACKAGES` unless they are cached, and returns the directory to prepend to PATH. */
export function installClis(): string {
  const bin = join(CLI_CACHE_DIRECTORY, "node_modules/.bin");
  const markerFile = join(CLI_CACHE_DIRECTORY, "installed");
  const packageList = PACKAGES.join("\n");
  if (existsSync(markerFile) && readFileSync(markerFile, "utf8") === packageList) return bin;
  mkdirSync(CLI_CACHE_DIRECTORY, { recursive: true });
  writeFileSync(join(CLI_CACHE_DIRECTORY, "package.json"), '{"private":true}');
  execFileSync("npm", ["install", "--save-exact", "--no-audit", "--no-fund", ...PACKAGES], {
    cwd: CLI_CACHE_DIRECTORY,
    stdio: "pipe",
  });
  writeFileSync(markerFile, packageList);
  return bin;
}
