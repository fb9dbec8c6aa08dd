import { afterAll, expect, test } from "bun:test";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { RequestError } from "@agentclientprotocol/sdk";
import { spawnProcessTree } from "../../../../src/base/process/spawn";
import { describeMissingCli, getUnsupportedSettings, resolveCliModelName } from "../../../../src/hosts/acp/clis";
import { classifyAcpError } from "../../../../src/hosts/acp/outcome";
import { createAcpRunner } from "../../../../src/hosts/acp/runner";
import { evaluateToolPermission } from "../../../../src/hosts/acp/tool-permission";
import { convertAcpToolCall } from "../../../../src/hosts/acp/tools";
import { ALLOW_ALL, createPermissionRule, hasProcessExited } from "../../../support/acp";
import { waitUntil } from "../../../support/driver";

const directory = mkdtempSync(join(tmpdir(), "opun-clis-"));
const env = { PATH: directory, HOME: directory };
writeFileSync(join(directory, "qwen"), "#!/bin/sh\necho 'Node is too old' >&2\nexit 3\n", { mode: 0o755 });
writeFileSync(join(directory, "gemini"), "not a program");
writeFileSync(join(directory, "secret"), "");
symlinkSync("secret", join(directory, "link"));
afterAll(() => rmSync(directory, { recursive: true }));

test("a missing CLI is reported with its install command", () => {
  expect(["qwen", "gemini", "constructor"].map((name) => !describeMissingCli(name, env))).toEqual([true, false, false]);
  expect(describeMissingCli("claude", env)).toContain("npm install -g @agentclientprotocol/claude-agent-acp");
});

test("the error for a CLI that exits at startup includes its stderr", async () => {
  const model = { provider: "qwen", id: "", cli: true as const };
  const sessionPromise = createAcpRunner({ env }).open({
    title: "",
    agent: "",
    model,
    rules: [],
    directory: directory,
  });
  await expect(sessionPromise).rejects.toThrow("Node is too old");
});

test("settings that a CLI does not support are listed", () => {
  const model = { provider: "claude", id: "", variant: "high" };
  expect(getUnsupportedSettings({ ...model, cli: true }, { temperature: 0 })).toEqual(["temperature", "variant"]);
  expect(getUnsupportedSettings(model, { maxTokens: 5 })).toEqual([]);
});

test.each([
  ["claude", "claude-3-5-Sonnet", "sonnet"],
  ["claude", "claude-sonnet-4-5", "claude-sonnet-4-5"],
  ["gemini", "gemini-pro", "pro"],
  ["gemini", "gemini-2.5-pro", "gemini-2.5-pro"],
  ["qwen", "code", ""],
] as const)("%s resolves the model name %s to %j", (cli, id, expected) => {
  expect(resolveCliModelName(cli, id)).toBe(expected);
});

test.each([
  [429, "Try again later.", "unavailable"],
  [-32603, "API Error: 529 Overloaded", "unavailable"],
  [-32603, "Connection refused by 127.0.0.1:443", "unavailable"],
  [500, '{"error":{"code":404}}', "provider"],
  [-32603, "The response exceeded the 128000 output token maximum", "cut-off"],
  [-32000, "Authentication required", "provider"],
])("error %d, %s, is classified as %s", (code, message, reason) => {
  expect(classifyAcpError(new RequestError(code, message))).toBe(reason);
});

test.each([
  ["Read", { file_path: "notes" }, "allow"],
  ["Read", { file_path: "link" }, "deny"],
  ["Write", { file_path: "sub/../locked" }, "deny"],
  ["Write", { file_path: "../outside" }, "ask"],
  ["Bash", { command: "touch ../outside" }, "ask"],
  ["Write", {}, "ask"],
])("the permission for %s %j is %s", async (name, rawInput, effect) => {
  const denyRules = [
    createPermissionRule("read", "secret", "deny"),
    createPermissionRule("edit", join(directory, "locked"), "deny"),
  ];
  const rules = [ALLOW_ALL, createPermissionRule("external_directory", "*", "ask"), ...denyRules];
  expect(
    await evaluateToolPermission(
      { rules, directory: directory },
      convertAcpToolCall({ toolCallId: "1", name, rawInput }, directory),
    ),
  ).toBe(effect);
});

const IGNORE_SIGTERM_SCRIPT = "trap '' TERM; sleep 300 & echo $!; wait";

test("terminating a process tree kills a grandchild that ignores SIGTERM", async () => {
  const tree = spawnProcessTree("sh", ["-c", IGNORE_SIGTERM_SCRIPT], {
    cwd: directory,
    env: { PATH: process.env.PATH },
  });
  const pid = String(await once(tree.child.stdout, "data")).trim();
  expect(hasProcessExited(pid)).toBe(false);
  await tree.terminate();
  await waitUntil(() => hasProcessExited(pid));
});

test("a process tree is terminated when its parent process is killed", async () => {
  const source = `require(${JSON.stringify(join(import.meta.dirname, "../../../../src/base/process/spawn.ts"))})
    .spawnProcessTree("sh", ["-c", ${JSON.stringify(IGNORE_SIGTERM_SCRIPT)}], { cwd: ".", env: process.env }).child.stdout.pipe(process.stdout)`;
  const parentProcess = spawn(process.execPath, ["-e", source]);
  const pid = String(await once(parentProcess.stdout, "data")).trim();
  expect(hasProcessExited(pid)).toBe(false);
  parentProcess.kill("SIGKILL");
  await waitUntil(() => hasProcessExited(pid));
});
