// Tests the built-in workflows as library items, using the built CLI.
import { afterEach, expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createOpunCli } from "../../../support/cli";
import { connectMcp } from "../../../support/mcp";
import { createSandbox, REPOSITORY_ROOT, type Sandbox } from "../../../support/sandbox";

const BUILT_IN_WORKFLOWS = ["backlog", "best-of", "fix-tests", "follow-up", "migrate", "review-diff", "ship"];
const readWorkflowSource = (workflowName) =>
  readFileSync(join(REPOSITORY_ROOT, "workflows", `${workflowName}.yaml`), "utf8");

let sandbox: Sandbox;
afterEach(() => sandbox.remove());

function createCliFixture(files = {}) {
  sandbox = createSandbox("http://127.0.0.1:9", { files });
  return createOpunCli(sandbox);
}

test.each(BUILT_IN_WORKFLOWS)("show, graph, add and check accept %s", async (workflowName) => {
  const { run, json } = createCliFixture();
  expect((await run("show", workflowName)).stdout).toBe(readWorkflowSource(workflowName));
  expect((await run("graph", workflowName)).stdout).toStartWith(`Workflow ${workflowName},`);
  expect((await run("add", workflowName, "--project")).code).toBe(0);
  expect(sandbox.read(`.opencode/opun/workflows/${workflowName}.yaml`)).toBe(readWorkflowSource(workflowName));
  expect((await json("list")).filter(({ name }) => name === workflowName)).toMatchObject([{ scope: "project" }]);
  expect(await run("check", "--strict")).toMatchObject({ code: 0 });
});

test("a copy overrides a built-in workflow until it is deleted, and the built-in one is read-only", async () => {
  const { run, json } = createCliFixture({ "mine.yaml": { agents: [{ run: "echo mine" }] }, "migrate/001.sql": "" });
  for (const args of [
    ["delete", "migrate", "--force"],
    ["update", "migrate"],
    ["update", "migrate", "mine.yaml"],
  ])
    expect(await run(...args)).toMatchObject({ code: 1, stderr: expect.stringContaining("opun add migrate") });
  await run("add", "migrate");
  await run("update", "migrate", "mine.yaml");
  expect((await run("run", "migrate")).stdout).toBe("mine\n");
  await run("delete", "migrate", "--force");
  await run("add", "migrate", "--name", "port");
  expect((await json("list")).map(({ name }) => name)).toEqual(["port", ...BUILT_IN_WORKFLOWS]);
});

test("a user's item of another kind takes precedence over a built-in workflow of the same name", async () => {
  const { run } = createCliFixture({ ".opencode/opun/promptgarden/ship.md": "My own.\n" });
  expect((await run("show", "ship")).stdout).toBe("My own.\n");
  expect((await run("show", "workflow", "ship")).stdout).toBe(readWorkflowSource("ship"));
  expect((await run("delete", "ship", "--force")).stdout).toStartWith('Deleted the prompt "ship"');
});

test("shell completion lists the built-in workflows, and their MCP tools do not require a test command", async () => {
  const { run } = createCliFixture();
  expect((await run("complete", "--", "run", "")).stdout.match(/^\S+(?=\t)/gm)).toEqual(BUILT_IN_WORKFLOWS);
  expect((await run("complete", "--", "run", "ship", "--p")).stdout).toStartWith("--pr\t");
  const mcp = await connectMcp("stdio", sandbox);
  const { tools } = await mcp.client.listTools().finally(mcp.close);
  expect(
    tools.slice(0, BUILT_IN_WORKFLOWS.length).map(({ name, inputSchema }) => [name, inputSchema.required]),
  ).toEqual([
    ["workflow_backlog", ["items"]],
    ["workflow_best-of", ["task"]],
    ["workflow_fix-tests", undefined],
    ["workflow_follow-up", undefined],
    ["workflow_migrate", ["change"]],
    ["workflow_review-diff", undefined],
    ["workflow_ship", ["task"]],
  ]);
});
