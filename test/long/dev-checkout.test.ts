// Tests the setup that `npm run dev` opens: a built checkout in which only .opencode/ registers the plugin.
import { expect, test } from "bun:test";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { runSyncTask } from "../support/delegation";
import { getBuiltPlugin, REPOSITORY_ROOT } from "../support/sandbox";
import { describeEachHost } from "../support/suite";

function createCheckoutOptions() {
  const builtFiles = readdirSync(getBuiltPlugin(), { recursive: true }).filter((name) => /\.js(on)?$/.test(name));
  const files = Object.fromEntries(builtFiles.map((name) => [name, readFileSync(join(getBuiltPlugin(), name))]));
  for (const name of [".opencode/opencode.json", ".opencode/.gitignore"])
    files[name] = readFileSync(join(REPOSITORY_ROOT, name));
  return { plugin: false as const, files };
}

describeEachHost("a checkout", createCheckoutOptions, (host) => {
  test("loads its own build, and stays clean", async () => {
    expect(await runSyncTask(host, () => "Found it.")).toContain("Found it.");
    expect(host.sandbox.git("status", "--short")).toBe("");
  });
});
