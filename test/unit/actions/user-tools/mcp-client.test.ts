import { afterAll, describe, expect, test } from "bun:test";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { callServerTool } from "../../../../src/actions/user-tools/mcp-client";
import { waitUntil } from "../../../support/driver";

const SERVER_SCRIPT = join(import.meta.dirname, "../../../support/raw-mcp-server.mjs");
const directory = mkdtempSync(join(tmpdir(), "opun-mcp-client-"));
afterAll(() => rmSync(directory, { recursive: true, force: true }));

function callTool(toolName: string, nodeArgs: string[], { env = {}, signal = new AbortController().signal } = {}) {
  return callServerTool(toolName, {}, 60_000, {
    library: { mcpServers: [{ name: "raw", command: ["node", ...nodeArgs], env }] },
    access: { rules: [{ action: "*", resource: "*", effect: "allow" }], project: directory },
    env: { PATH: process.env.PATH },
    home: directory,
    directory,
    signal,
  });
}

describe.each(["2024-11-05", "2025-11-25", "2026-07-28"])("a server that supports only revision %s", (revision) => {
  test("runs a tool from the second page of tools/list", async () => {
    expect(await callTool("get-revision", [SERVER_SCRIPT, revision])).toEqual({ text: revision });
  });

  test("has its call aborted by the signal", async () => {
    const controller = new AbortController();
    const env = { LOG_FILE: join(directory, `${revision}.log`) };
    const result = callTool("wait", [SERVER_SCRIPT, revision], { env, signal: controller.signal });
    await waitUntil(() => existsSync(env.LOG_FILE));
    controller.abort(new Error("test abort"));
    await expect(result).rejects.toThrow("test abort");
  });
});

test("reports a server that supports only an unknown revision", async () => {
  await expect(callTool("get-revision", [SERVER_SCRIPT, "2099-01-01"])).rejects.toThrow(/did not start.*Unsupported/);
});

test("reports the exit code of a server that exits at start-up", async () => {
  await expect(callTool("get-revision", ["-e", "process.exit(7)"])).rejects.toThrow("exited with code 7");
});
