// Host behaviour that the plugin relies on but that the hosts do not guarantee.
import { expect, test } from "bun:test";
import { getHeadlessMismatchWarning, parseOpenCodeSubcommand } from "../../../src/hosts/opencode-1/headless";
import plugin from "../../../src/index";

test("an OpenCode 1.x with an incompatible client is reported in a toast", async () => {
  const toasts = [];
  const client = { tui: { showToast: async ({ body }) => toasts.push(body.message) } };
  await expect(plugin.server({ client, directory: "/" })).rejects.toThrow("does not know this version of OpenCode");
  expect(toasts).toEqual([expect.stringMatching(/_client.*Update the plugin/)]);
});

test("an OpenCode 2.x that lacks an API method is rejected with the method's name", async () => {
  await expect(plugin.setup({ session: {}, tool: {} })).rejects.toThrow(/lacks session\.wait/);
});

test.each([
  [["run", "hello"], "run"],
  [["--log-level", "DEBUG", "--print-logs", "run"], "run"],
  [["--prompt", "run"], undefined],
  [["-m", "a/b", "--agent", "run"], undefined],
  [["run", "serve"], "run"],
  [["github", "run"], "run"],
])("the subcommand in %j is %p", (args, command) => {
  expect(parseOpenCodeSubcommand(args)).toBe(command);
});

test("a session with the rules of `opencode run` in another process causes a warning", () => {
  const permission = ["question", "plan_enter", "plan_exit"].map((name) => ({ permission: name, action: "deny" }));
  expect(getHeadlessMismatchWarning({ permission })).toContain("may exit before background work ends");
  expect([getHeadlessMismatchWarning({}), getHeadlessMismatchWarning({ permission, parentID: "ses" })]).toEqual([
    undefined,
    undefined,
  ]);
});
