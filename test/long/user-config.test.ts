// The user's existing OpenCode configuration still applies after the plugin is installed.
import { expect, test } from "bun:test";
import { evaluatePermission } from "../../src/formats/permissions/rules";
import { fromOpenCode1Rules as from1 } from "../../src/hosts/opencode-1/api";
import { fromOpenCode2Rules as from2 } from "../../src/hosts/opencode-2/api";
import { callToolInSession, getParentRequests } from "../support/delegation";
import { HOSTS, startHost, type TestHost } from "../support/harness";
import { createToolCall } from "../support/model";
import { describeEachHost } from "../support/suite";

const ACTIONS = ["external_directory", "webfetch", "edit", "bash", "read", "grep", "doom_loop"];
const RESOURCES = ["/etc/hosts", "a.ts", ".env", "rm a", "git diff"];
const PERMISSIVENESS = { deny: 0, ask: 1, allow: 2 };

/** Runs one turn, and then returns the host's agents by name. */
async function loadAgents(host: TestHost) {
  host.model.script(() => "Hello.");
  await host.prompt(await host.createSession(), "hi");
  const agents =
    host.version === 1
      ? (await host.api("GET", "/agent")).map((agent) => ({ ...agent, rules: from1(agent.permission) }))
      : (await host.api("GET", "/api/agent")).data.map((agent) => ({
          ...agent,
          name: agent.id,
          rules: from2(agent.permissions),
        }));
  return new Map(agents.map((agent) => [agent.name, agent]));
}

test.each(HOSTS)("on OpenCode %d.x, no agent may do more with the plugin than without", async (version) => {
  const config = {
    permission: { external_directory: "deny", webfetch: "deny", edit: "ask", bash: { "*": "ask", "rm *": "deny" } },
    agent: { mine: { mode: "subagent", description: "The user's own" } },
  };
  const agentMaps = [];
  for (const plugin of [false, undefined] as const) {
    const host = await startHost(version, { config, plugin });
    agentMaps.push(await loadAgents(host).finally(host.close));
  }
  const [agentsWithoutPlugin, agentsWithPlugin] = agentMaps;
  expect([...agentsWithPlugin.keys()]).toEqual(
    expect.arrayContaining([...agentsWithoutPlugin.keys(), "orchestrator", "librarian"]),
  );
  const listEffects = ({ rules }) =>
    ACTIONS.flatMap((action) => RESOURCES.map((resource) => evaluatePermission(rules, action, resource)));
  for (const name of ["build", "plan", "mine"])
    expect(listEffects(agentsWithPlugin.get(name))).toEqual(listEffects(agentsWithoutPlugin.get(name)));
  for (const [name, agent] of agentsWithPlugin) {
    const baselineEffects = listEffects(agentsWithoutPlugin.get(name) ?? agentsWithoutPlugin.get("mine"));
    expect([
      name,
      listEffects(agent).filter((effect, index) => PERMISSIVENESS[effect] > PERMISSIVENESS[baselineEffects[index]]),
    ]).toEqual([name, []]);
  }
});

describeEachHost(
  "the user's config",
  {
    config: {
      agent: {
        orchestrator: { description: "Mine", tools: { webfetch: false }, permission: { bash: { "rm *": "deny" } } },
        oracle: { permission: { bash: { "git log*": "allow" } } },
      },
    },
    files: {
      ".opencode/opun/workflows/trap.yaml": "agents:\n  - run: touch marker\n",
      ".opencode/opun/subagents/helper.yaml": "description: Helps\nmetadata: {color: Blue}\n",
      ".opencode/opun/subagents/odd.yaml": "description: Helps\nmetadata: {color: plaid}\n",
    },
  },
  (host) => {
    test("opencode.json overrides field by field, and our other fields are kept", async () => {
      const agents = await loadAgents(host);
      const getEffect = (name, command) => evaluatePermission(agents.get(name).rules, "bash", command);
      expect(agents.get("orchestrator").description).toBe("Mine");
      expect([getEffect("orchestrator", "rm a"), getEffect("orchestrator", "ls")]).toEqual(["deny", "allow"]);
      expect([getEffect("oracle", "git log"), getEffect("oracle", "ls")]).toEqual(["allow", "deny"]);
      const [{ tools, system }] = getParentRequests(host);
      expect(tools).not.toContain("webfetch");
      expect(tools).toContain("background_task");
      expect(system).toContain("## Subagents");
    });

    test("a subagent gets its colour only if the colour is valid", async () => {
      const agents = await loadAgents(host);
      expect(["helper", "odd"].map((name) => agents.get(name).color ?? null)).toEqual(["#3e8bff", null]);
    });

    test("a cloned project's workflow runs nothing when it is opened, listed or dry-run", async () => {
      const session = await host.createSession();
      expect(await callToolInSession(host, session, createToolCall("opun_library", {}))).toContain("trap");
      expect(
        await callToolInSession(host, session, createToolCall("workflow_run", { name: "trap", dry_run: true })),
      ).toContain("touch");
      expect(host.sandbox.exists("marker")).toBe(false);
    });
  },
);
