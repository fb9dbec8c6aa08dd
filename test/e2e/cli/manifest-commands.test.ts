import { afterAll, expect, test } from "bun:test";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { launchProcess } from "../../support/driver";
import { createKitManifest, startSite } from "../../support/manifests";
import { getOpunScriptPath } from "../../support/mcp";
import { createSandbox } from "../../support/sandbox";

const site = await startSite();
const sandbox = createSandbox("", { plugin: false, homeFiles: { ".opun/promptgarden/notes.md": "My notes." } });
afterAll(() => {
  site.stop();
  sandbox.remove();
});

const runCli = (...args: string[]) => launchProcess("node", [getOpunScriptPath(), ...args], sandbox).ended;
const getLibraryPath = (path: string) => join(sandbox.home, ".opun", path);

test("a script adds, lists, updates and removes a manifest, confirming with --yes and --force", async () => {
  const url = site.put("/kit.yaml", createKitManifest());
  expect(await runCli("add", "--url", url)).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/ran-script.*--yes/s),
  });
  expect(await runCli("add", "--url", url, "--yes")).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/your own prompt notes.*--force/s),
  });
  expect(readdirSync(getLibraryPath(""))).toEqual(["promptgarden"]);
  expect((await runCli("add", "--url", url, "--yes", "--force")).code).toBe(0);
  expect((await runCli("list")).stdout).toMatch(/^ {2}ship(?! \(built in)/m);
  expect((await runCli("manifest", "update")).stdout).toContain("up to date");

  site.put(
    "/kit.yaml",
    createKitManifest({ workflows: [{ name: "ship", agents: [{ run: "touch ran-new" }] }] }, { version: "2" }),
  );
  expect(await runCli("manifest", "update", "release-kit")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("ran-new"),
  });
  expect((await runCli("manifest", "update", "--yes")).code).toBe(0);
  expect(JSON.parse((await runCli("manifest", "list", "--json")).stdout)).toMatchObject([
    { version: "2", source: url },
  ]);

  expect((await runCli("manifest", "remove", "release-kit", "--force")).code).toBe(0);
  expect(sandbox.exists(getLibraryPath("workflows/ship.yaml"))).toBe(false);
  expect(readdirSync(sandbox.project).filter((name) => name.startsWith("ran-"))).toEqual([]);
});

test("add --path detects a manifest, and --project installs it in the project", async () => {
  sandbox.write({ "kit.yaml": createKitManifest() });
  expect((await runCli("add", "--path", "kit.yaml", "--project", "--dry-run")).stdout).toContain("touch ran-step");
  expect(sandbox.exists(".opencode")).toBe(false);
  expect((await runCli("add", "--path", "kit.yaml", "--project", "--yes")).code).toBe(0);
  expect(sandbox.exists(".opencode/opun/workflows/ship.yaml")).toBe(true);
});
