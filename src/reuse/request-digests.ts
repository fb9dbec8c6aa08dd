// Digests of everything that a model receives for a step. They stay the same across runs while nothing changes.
import { randomUUID } from "node:crypto";
import { dirname, join, resolve } from "node:path";
import type { Agent } from "../agents/agent";
import type { App } from "../app/app";
import { expandHome, isInside } from "../base/paths";
import { listConfigDirectories } from "../config/defaults";
import { readHostConfigs } from "../config/host-config";
import { toList, toText } from "../formats/value";
import type { ToolUse } from "../hosts/host";
import { getCallerRules } from "../jobs/caller";
import { localDisk } from "../store/disk";
import type { AgentRequest, StepEffect } from "../workflow/context";
import { computeDigest, getDigestContent } from "../workflow/digest";
import { ABSENT_DIGEST, type FingerprintScanner } from "./fingerprints";

/** Hosts prepend these files to every prompt. */
const INSTRUCTION_FILES = ["AGENTS.md", "CLAUDE.md", "CONTEXT.md", "GEMINI.md", "QWEN.md"];
const USER_INSTRUCTION_FILES = [".claude/CLAUDE.md", ".gemini/GEMINI.md", ".qwen/QWEN.md"];

/**
 * Returns a digest of each part of an agent step's request (prompt, inputs, model, settings and so on). Each key is
 * worded to fit the message "its KEY changed".
 */
export function computeRequestDigests(
  dataDirectory: string,
  { instance, model }: StepEffect,
  { role, prompt }: AgentRequest,
  hostContext: string,
): Record<string, string> {
  const { job, snapshot, caller } = instance.scope.run;
  const { temperature, max_tokens, quality_mode, tools, mcp_servers } = instance.step.spec.settings;
  const { description: _, ...agent } = role.agent;
  const hostRules = snapshot.catalog.agents.find(({ name }) => name === agent.name)?.rules ?? [];
  const restrictiveRules = [...hostRules, ...getCallerRules(caller)].filter(({ effect }) => effect !== "allow");
  const splitAtOutputDirectory = (text: string): string[] => text.split(job.state.run?.outputFolder ?? job.directory);
  return {
    prompt: computeDigest(splitAtOutputDirectory(prompt.masked)),
    inputs: computeDigest([
      ...[...prompt.attachedOutputs.values()].map(getDigestContent),
      ...prompt.attachments.map(({ url }) => url),
    ]),
    environment:
      prompt.text === prompt.masked
        ? ""
        : computeDigest(getOrCreateSalt(dataDirectory), splitAtOutputDirectory(prompt.text)),
    model: computeDigest(model),
    agent: computeDigest(agent),
    settings: computeDigest(temperature, max_tokens, quality_mode, tools, mcp_servers),
    permissions: computeDigest(restrictiveRules),
    // This key is stored in observations.jsonl, so it cannot be renamed.
    "working folder": computeDigest(caller.directory),
    "instruction files or OpenCode config": hostContext,
  };
}

/** Without a salt, a reader of the run's directory could test guesses of an environment value. */
function getOrCreateSalt(dataDirectory: string): string | undefined {
  const file = join(dataDirectory, "history", "salt");
  localDisk.create(file, randomUUID());
  return localDisk.read(file)?.toString();
}

/**
 * Returns a digest of the context that the host adds for `agent`: its config and instruction files. Rejects if those
 * cannot be read.
 */
export async function hashHostContext(
  { directories, env }: Pick<App, "directories" | "env">,
  scanner: FingerprintScanner,
  agent: Agent,
): Promise<string> {
  const { directory, home, globalConfig, profileConfig, projectConfigs } = directories;
  const configs = readHostConfigs(directories, env).map(({ keys }) => keys);
  const roots = [globalConfig, ...projectConfigs.map((root) => dirname(root))];
  const instructionPatterns = configs.flatMap(({ instructions }) => toList(instructions ?? []).map(toText));
  const paths = [
    ...roots.flatMap((root) => INSTRUCTION_FILES.map((name) => join(root, name))),
    ...(profileConfig ? INSTRUCTION_FILES.map((name) => join(profileConfig, name)) : []),
    ...USER_INSTRUCTION_FILES.map((name) => join(home, name)),
    ...listConfigDirectories(directories).flatMap((root) =>
      ["agent", "agents"].map((name) => join(root, name, `${agent.name}.md`)),
    ),
    // A pattern is represented by the whole directory in which its wildcards begin.
    ...instructionPatterns.flatMap((pattern) => {
      const literalPrefix = expandHome(pattern, home).replace(/[^/\\]*[*?[{].*/, "");
      return [directory, ...roots.slice(1)].map((root) => resolve(root, literalPrefix));
    }),
  ];
  const recorder = scanner.createRecorder();
  await recorder.recordToolUse({ ...createReadToolUse(paths), access: "search", glob: "" });
  const { never, inputs } = await recorder.finish();
  if (never) throw new Error(never);
  return computeDigest(
    configs,
    inputs.filter((input) => input.digest !== ABSENT_DIGEST),
  );
}

/**
 * Returns the possible instruction files, such as AGENTS.md, in the subdirectories of `directory` that contain `path`.
 * OpenCode adds those to the first file that is read there.
 */
export function listAncestorInstructionFiles(directory: string, path: string): string[] {
  const parentDirectory = dirname(path);
  if (!isInside(directory, parentDirectory)) return [];
  return [
    ...INSTRUCTION_FILES.slice(0, 3).map((name) => join(parentDirectory, name)),
    ...listAncestorInstructionFiles(directory, parentDirectory),
  ];
}

/** Returns a synthetic `read` tool use of `paths`, for recording in a fingerprint. */
export function createReadToolUse(paths: string[]): ToolUse {
  return { call: "", tool: "read", access: "read", paths, detail: "" };
}
