import { afterAll, beforeEach, expect, test } from "bun:test";
import { existsSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { waitUntil } from "../../support/driver";
import { createKitManifest, createRedirectHandler, startSite } from "../../support/manifests";
import { createToolCall } from "../../support/model";
import { describeEachHost, selectTestForHost } from "../../support/suite";

const site = await startSite();
afterAll(site.stop);
const url = site.put("/kit.yaml", createKitManifest());
const config = { permission: { "*": "allow" } };

describeEachHost("manifest_install", { config }, (host) => {
  const testOnHost2 = selectTestForHost(host, 2);
  const getLibraryDirectory = () => join(host.sandbox.home, ".opun");
  const isInstalled = () => existsSync(join(getLibraryDirectory(), "workflows/ship.yaml"));
  const scriptInstallCall = (source: string) =>
    host.model.script(({ step, newResults }) =>
      step === 0 ? createToolCall("manifest_install", { source }) : newResults[0].text,
    );
  beforeEach(() => rmSync(getLibraryDirectory(), { recursive: true, force: true }));

  /**
   * Installs `source`, and replies to each permission prompt with `answerPrompt`. Returns the prompts' texts and the
   * tool's result.
   */
  async function runInstall(
    source: string,
    answerPrompt = (request, _promptText: string) => host.answer(request, { allow: true }),
    rules = [],
  ) {
    scriptInstallCall(source);
    await host.send(await host.createSession({ rules }), "Install it.");
    const prompts = new Map<string, string>();
    const result = await waitUntil(async () => {
      for (const request of (await host.listPendingRequests()).filter(({ id }) => !prompts.has(id))) {
        expect(isInstalled()).toBe(false);
        prompts.set(request.id, request.action);
        await answerPrompt(request, request.action);
      }
      return host.model.requests.find(({ step }) => step === 1)?.newResults[0].text;
    });
    return { promptTexts: [...prompts.values()], result };
  }

  test("shows the capabilities, installs once every page is approved, and runs nothing", async () => {
    const { promptTexts, result } = await runInstall(url);
    for (const capability of ["touch ran-step", "touch ran-script", "CHANGES.md"])
      expect(promptTexts.join()).toContain(capability);
    expect(result).toContain("Installed release-kit 1.0.0");
    expect(isInstalled()).toBe(true);
    await host.reload();
    host.model.script(({ step }) => (step === 0 ? createToolCall("opun_library", {}) : "Listed."));
    await host.prompt(await host.createSession(), "What is there?");
    expect(host.model.requests.at(-1).newResults[0].text).toContain("ship");
    expect(readdirSync(host.sandbox.project).filter((name) => name.startsWith("ran-"))).toEqual([]);
  });

  test("installs nothing if the last page is rejected", async () => {
    const { result } = await runInstall(url, (request, promptText) =>
      host.answer(request, { allow: !promptText.includes("INSTALL"), text: "No." }),
    );
    expect(result).toContain("did not approve");
    expect(isInstalled()).toBe(false);
  });

  test('asks again after "always"', async () => {
    const allowAlways = ({ id, session }) =>
      host.version === 1
        ? host.api<void>("POST", `/permission/${id}/reply`, { reply: "always" })
        : host.api<void>("POST", `/api/session/${session}/permission/${id}/reply`, { decision: "always" });
    const firstInstall = await runInstall(url, allowAlways);
    expect(isInstalled()).toBe(true);
    rmSync(getLibraryDirectory(), { recursive: true });
    expect((await runInstall(url)).promptTexts).toEqual(firstInstall.promptTexts);
  });

  test("requires confirmation even in a session that allows everything", async () => {
    const denyRequest = (request) => host.answer(request, { allow: false, text: "No." });
    await runInstall(url, denyRequest, [{ action: "*", resource: "*", effect: "allow" }]);
    expect(isInstalled()).toBe(false);
  });

  test("enforces webfetch rules on every redirect, and read and edit rules", async () => {
    site.put("/forbidden.yaml", createKitManifest());
    host.sandbox.write({ "kit.yaml": createKitManifest() });
    const createDenyRules = (action: string, resource = "*") => [{ action, resource, effect: "deny" }];
    for (const [source, rules] of [
      [site.put("/moved.yaml", createRedirectHandler("/forbidden.yaml")), createDenyRules("webfetch", "*/forbidden*")],
      ["kit.yaml", createDenyRules("read")],
      [url, createDenyRules("edit")],
    ] as const) {
      const { promptTexts, result } = await runInstall(source, undefined, [...rules]);
      expect(result).toContain("denies it");
      expect(promptTexts).toEqual([]);
    }
    expect(site.requests).not.toContain("/forbidden.yaml");
  });

  testOnHost2("returns the CLI command to run in a headless session", async () => {
    scriptInstallCall(url);
    const { stdout } = await host.run("Install it.", { args: ["--auto"] });
    expect(stdout).toContain(`opun add --url ${url}`);
    expect(isInstalled()).toBe(false);
  });
});
