import { expect, test } from "bun:test";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { prepareChatCommand } from "../../src/hosts/acp/chat";
import { createSequenceScript, createWordServer } from "../support/acp";
import { launchProcess } from "../support/driver";
import { CLIS, createCliToolCalls, startClis } from "./support/clis";

const NON_INTERACTIVE_FLAGS = {
  claude: ["-p", "--allowed-tools", "mcp__opun,mcp__mine"],
  gemini: ["--skip-trust", "--yolo"],
  qwen: ["--yolo"],
};

test.each([...CLIS])("%s gets opun's MCP server and the user's, and no file is left or changed", async (cli) => {
  const { mcp } = createCliToolCalls(cli);
  const { command, environment } = createWordServer("mine", "damson");
  const userSettings = { mcpServers: { mine: { command: command[0], args: command.slice(1), env: environment } } };
  const { model, sandbox, close } = await startClis({
    script: createSequenceScript(mcp("opun", "word"), mcp("mine", "word")),
    settings: { qwen: userSettings },
    homeFiles: {
      ".claude.json": userSettings,
      ".gemini/extensions/mine/gemini-extension.json": { name: "mine", version: "1.0.0", ...userSettings },
    },
  });
  try {
    const readSettings = () => JSON.parse(readFileSync(join(sandbox.home, `.${cli}/settings.json`), "utf8"));
    const before = readSettings();
    const chat = await prepareChatCommand(cli, createWordServer("opun", "gooseberry"), sandbox.env);
    const result = await launchProcess(
      chat.command,
      [...chat.args, ...NON_INTERACTIVE_FLAGS[cli]],
      { ...sandbox, env: chat.env },
      "Go.",
    ).ended;
    await chat.close();
    expect(result).toMatchObject({ code: 0, stdout: expect.stringContaining("Done.") });
    const { transcript } = model.requests.findLast(({ tools }) => tools.length > 0);
    expect(transcript).toContain("gooseberry");
    expect(transcript).toContain("damson");
    expect(sandbox.git("status", "--porcelain", "--ignored")).toBe("");
    // Qwen Code writes `$version` to its settings at every start.
    expect({ ...readSettings(), $version: undefined }).toEqual(before);
    expect(readdirSync(sandbox.env.TMPDIR).filter((name) => name.startsWith("opun-"))).toEqual([]);
    expect(readdirSync(join(sandbox.home, ".gemini/extensions"))).toEqual(["mine"]);
    if (cli === "gemini") expect(existsSync(join(sandbox.home, ".gemini/projects.json"))).toBe(true);
  } finally {
    await close();
  }
});
