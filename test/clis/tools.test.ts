import { expect, test } from "bun:test";
import { createSequenceScript, createWordServer } from "../support/acp";
import { launchProcess } from "../support/driver";
import { getOpunScriptPath } from "../support/mcp";
import { CLIS, createCliToolCalls, startClis } from "./support/clis";

async function runStep(cli, settings: object, script, env = {}) {
  const {
    command: [command, ...args],
    environment,
  } = createWordServer("words", "gooseberry");
  const homeFiles = {
    ".opun/config.yaml": { mcp_servers: [{ name: "words", command, args, env: environment }] },
    ".opun/tools/shout.yaml": { command: "echo rhubarb {{env.FLAVOUR}}" },
    ".opun/workflows/use.yaml": { agents: [{ provider: cli, prompt: "Use your tools.", settings }] },
  };
  const { model, sandbox, close } = await startClis({ script, homeFiles, env: { FLAVOUR: "tart", ...env } });
  try {
    const result = await launchProcess("node", [getOpunScriptPath(), "run", "use"], sandbox).ended;
    return { ...result, transcript: model.requests.findLast(({ tools }) => tools.length > 0)?.transcript };
  } finally {
    await close();
  }
}

test.each([...CLIS])("a step on %s gets the user's tool and MCP server that it lists", async (cli) => {
  const { mcp } = createCliToolCalls(cli);
  const script = createSequenceScript(mcp("opun", "shout"), mcp("words", "word"));
  const result = await runStep(cli, { tools: ["shout"], mcp_servers: ["words"] }, script, {
    GEMINI_CLI_TRUST_WORKSPACE: "true",
  });
  expect(result).toMatchObject({ code: 0 });
  expect(result.transcript).toContain("rhubarb tart");
  expect(result.transcript).toContain("gooseberry");
});

test("a step that lists no tool still runs in a directory that Gemini does not trust", async () => {
  expect(await runStep("gemini", {}, createSequenceScript())).toMatchObject({
    code: 0,
    stderr: expect.stringContaining("does not trust"),
  });
});
