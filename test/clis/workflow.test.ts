import { expect, test } from "bun:test";
import { join } from "node:path";
import { createOpunCli } from "../support/cli";
import { REPOSITORY_ROOT } from "../support/sandbox";
import { startClis } from "./support/clis";

const RELAY = `name: relay
settings: {output_dir: out}
agents:
  - {id: outline, provider: gemini, prompt: "Outline {{topic}}.", output: outline.md}
  - {id: draft, subagent: writer, prompt: "Write from {{outline.output}}", output: draft.md}
  - {id: proof, provider: qwen, prompt: "Compare {{draft.output}} with {{outline.output}}", output: proof.md}
`;
const ANSWERS = { gemini: "Three headings.", claude: "Nine paragraphs.", qwen: "Two typos." };

// With OpenCode installed, the run queries it and finds that none of its providers has these models.
test.each([
  ["without OpenCode", undefined],
  ["through OpenCode", join(REPOSITORY_ROOT, "node_modules/@opencode/cli/bin/opencode.exe")],
])("one workflow runs on the three CLIs %s, each reading the previous output", async (_, openCodePath) => {
  const { model, sandbox, close } = await startClis({
    script: ({ provider }) => ANSWERS[provider],
    homeFiles: {
      ".opun/workflows/relay.yaml": RELAY,
      ".opun/subagents/writer.yaml":
        "name: writer\nprovider: claude\nmodel: sonnet\nsystem_prompt: You write plainly.\n",
    },
  });
  try {
    const run = await createOpunCli(sandbox, openCodePath).json("run", "relay", "--topic=tides");
    expect(run).toMatchObject({ state: "completed", output: ANSWERS.qwen });
    expect(run.steps.map((step) => step.model)).toEqual(["gemini CLI", "claude CLI/sonnet", "qwen CLI"]);
    expect(run.steps.map(({ file }) => sandbox.read(file))).toEqual(Object.values(ANSWERS));
    const turns = model.requests.filter(({ tools }) => tools.length > 0);
    expect(turns.map(({ provider }) => provider)).toEqual(["gemini", "claude", "qwen"]);
    const [gemini, claude, qwen] = turns.map(({ system, transcript }) => system + transcript);
    expect(gemini).toContain("Outline tides.");
    for (const text of [ANSWERS.gemini, "You write plainly."]) expect(claude).toContain(text);
    for (const text of [ANSWERS.gemini, ANSWERS.claude]) expect(qwen).toContain(text);
  } finally {
    await close();
  }
});
