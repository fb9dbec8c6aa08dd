// Classifies calls to OpenCode's tools. Covers 1.x and 2.x, whose tool and argument names do not conflict.
import { homedir } from "node:os";
import { resolve } from "node:path";
import { expandHome } from "../base/paths";
import type { ToolUse } from "./host";

const ACCESS_BY_TOOL: ReadonlyMap<string, ToolUse["access"]> = new Map([
  ["read", "read"],
  ["glob", "search"],
  ["grep", "search"],
  ["list", "search"],
  ["lsp", "search"],
  ["edit", "edit"],
  ["write", "edit"],
  ["patch", "edit"],
  ["apply_patch", "edit"],
  ["bash", "shell"],
  ["shell", "shell"],
  ["todowrite", "none"],
  ["todoread", "none"],
  ["question", "none"],
  ["invalid", "none"],
]);

/** OpenCode appends the language server's errors to the result of a successful edit. */
const DIAGNOSTICS_PATTERN = /LSP errors detected|<diagnostics\b/;

const PATCH_HEADER = /^[ \t]*\*\*\* (?:Add File|Update File|Delete File|Move to):(.+)$/gm;

/**
 * Converts a call to an OpenCode tool into a host-neutral `ToolUse`, with its access kind and the paths that it
 * affects, resolved against `directory`. `call` is the call's ID.
 */
export function toToolUse(call: string, tool: string, input: unknown, directory: string): ToolUse {
  const args = new Map(Object.entries(input ?? {}).filter(([, value]) => typeof value === "string"));
  const getFirstArgument = (...names: string[]): string | undefined =>
    names.map((name) => args.get(name)).find(Boolean);
  const toAbsolutePath = (path: string): string => resolve(directory, expandHome(path, homedir()));
  const access = ACCESS_BY_TOOL.get(tool) ?? "other";
  const path = getFirstArgument("filePath", "path");
  if (access === "read" || access === "edit") {
    const patchedPaths = [...(getFirstArgument("patchText") ?? "").matchAll(PATCH_HEADER)].map(([, name = ""]) =>
      name.trim(),
    );
    const argumentPaths = path ? [path, ...patchedPaths] : patchedPaths;
    return { call, tool, access, paths: argumentPaths.map(toAbsolutePath), detail: argumentPaths.join(", ") };
  }
  // The language server reads the whole project, whichever file the request names.
  const paths = access === "search" ? [toAbsolutePath(getFirstArgument("path") ?? ".")] : [];
  const detail = getFirstArgument("command", "pattern", "url", "query", "description", "name") ?? path ?? "";
  const glob =
    tool === "glob" ? getFirstArgument("pattern") : tool === "grep" ? (getFirstArgument("include") ?? "") : undefined;
  return { call, tool, access, paths, glob, detail };
}

/**
 * Whether a reply needs no further model call to learn of its results: it was not truncated, and all of its `calls` are
 * edits that succeeded without diagnostics. `output` is unset for a call that failed.
 */
export function hasOnlySuccessfulEdits(finishReason: string | undefined, calls: { tool: string; output?: string }[]) {
  return (
    (finishReason === "tool-calls" || finishReason === "stop") &&
    calls.length > 0 &&
    calls.every(
      ({ tool, output }) =>
        ACCESS_BY_TOOL.get(tool) === "edit" && output !== undefined && !DIAGNOSTICS_PATTERN.test(output),
    )
  );
}
