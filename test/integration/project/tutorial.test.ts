import { afterAll, expect, test } from "bun:test";
import { createOpunCli } from "../../support/cli";
import { createSandbox } from "../../support/sandbox";
import { followTutorial } from "../../support/tutorial";

const files = { "show.yaml": "steps: [{id: show, run: 'printf %s {{version}}'}]" };
const sandbox = createSandbox("http://127.0.0.1:1", { plugin: false, files });
afterAll(() => sandbox.remove());

test("the tutorial sections that need no model print the documented output", async () => {
  expect(await followTutorial(sandbox, "5.")).toBe(4);
  expect(sandbox.exists(`${sandbox.home}/slug/slug-1.0.tar`)).toBe(true);
});

test("--version sets a workflow variable after run, and otherwise prints the program's version", async () => {
  const { run } = createOpunCli(sandbox);
  expect((await run("run", "./show.yaml", "--version", "7.7")).stdout).toBe("7.7");
  expect((await run("run", "./show.yaml", "--version=7.7")).stdout).toBe("7.7");
  expect((await run("--version")).stdout).toMatch(/^\d+\.\d+\.\d+\n$/);
});
