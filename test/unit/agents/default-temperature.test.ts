import { expect, test } from "bun:test";
import { startBackgroundTask } from "../../../src/tasks/background-task";
import { useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();

function createGeminiProject(temperature: string) {
  return createProject({
    env: { GEMINI_TEMPERATURE: temperature },
    files: {
      ".opencode/oh-my-opencode-lite.json": JSON.stringify({ providers: { gemini: "mock/m2" } }),
      ".opencode/opun/subagents/scout.yaml": "provider: gemini\nsystem_prompt: Look.\n",
    },
  });
}

test("GEMINI_TEMPERATURE is the default for that provider's steps and subagents", async () => {
  const project = await createGeminiProject("0.7");
  const steps = [
    { prompt: "a", provider: "gemini" },
    { prompt: "b", provider: "gemini", settings: { temperature: 0 } },
    { prompt: "c", subagent: "scout" },
    { prompt: "d" },
  ];
  await project.run({ steps });
  await (await startBackgroundTask(project.app, project.caller, { agent: "scout", prompt: "e" })).job.done;
  expect(project.host.turns.map(({ temperature }) => temperature)).toEqual([0.7, 0, 0.7, undefined, 0.7]);
});

test.each(["0,7", "3"])("the temperature %s is rejected before any step runs", async (temperature) => {
  const project = await createGeminiProject(temperature);
  await expect(project.run({ steps: [{ prompt: "a", provider: "gemini" }] })).rejects.toThrow(
    "GEMINI_TEMPERATURE must be",
  );
  expect(project.host.turns).toEqual([]);
});
