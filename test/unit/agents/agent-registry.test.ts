import { describe, expect, test } from "bun:test";
import { countTokens } from "gpt-tokenizer";
import {
  buildAgentRegistry,
  formatAgentListPrompt,
  getSelectableSubagents,
  mergeHostAgents,
  requireSubagent,
} from "../../../src/agents/agent-registry";
import { getBuiltInAgents } from "../../../src/agents/built-ins";
import { routeToAgent } from "../../../src/agents/routing";
import { DEFAULT_LIMITS } from "../../../src/config/defaults";
import { evaluatePermission } from "../../../src/formats/permissions/rules";

const createConfig = ({ agents = {}, ...rest } = {}) => ({
  ...{ custom_agents: [], disabled_agents: [], models: {}, presets: new Map(), providers: {}, limits: DEFAULT_LIMITS },
  ...{ agents: new Map(Object.entries(agents)), ...rest },
});
const createSubagent = (name, rest = {}) => ({
  ...{ name, description: `About ${name}`, system_prompt: "Work.", capabilities: [], patterns: [], priority: 0 },
  ...{ settings: {}, ...rest },
});
const getNames = (agents) => agents.map(({ name }) => name);
const getDeniedAgentNames = (registry, action) =>
  getNames(registry.filter(({ rules }) => evaluatePermission(rules, action, "x") === "deny"));

describe("the agent registry", () => {
  test("built-ins name no provider-specific model and stay within their token budgets", () => {
    const [orchestrator, ...rest] = getBuiltInAgents();
    expect(countTokens(orchestrator.prompt)).toBeLessThanOrEqual(490);
    expect(getSelectableSubagents(rest)).toHaveLength(7);
    for (const agent of getSelectableSubagents(rest)) {
      expect([undefined, "fast", "strong"]).toContain(agent.model);
      expect(countTokens(agent.description)).toBeLessThanOrEqual(16);
      expect(countTokens(agent.prompt)).toBeWithin(200, 351);
    }
  });

  test("read-only agents cannot write, and only coordinators can delegate", () => {
    const registry = buildAgentRegistry(createConfig(), [
      createSubagent("boss", { type: "coordinator" }),
      createSubagent("hand"),
    ]);
    const readOnlyAgents = ["oracle", "explore", "librarian", "multimodal-looker", "code-simplicity-reviewer"];
    expect([getDeniedAgentNames(registry, "edit"), getDeniedAgentNames(registry, "bash")]).toEqual([
      readOnlyAgents,
      readOnlyAgents,
    ]);
    expect(getDeniedAgentNames(registry, "task")).toEqual(getNames(registry));
    expect(getDeniedAgentNames(registry, "workflow_run")).toEqual(
      getNames(registry).filter((name) => !/orchestrator|boss/.test(name)),
    );
  });

  test("overrides and disabling apply to every kind of agent, but the orchestrator stays enabled", () => {
    const config = createConfig({
      custom_agents: [
        { name: "DBA", description: "d", prompt: "Own." },
        { name: "off", description: "d", prompt: "p", disable: true },
      ],
      agents: { dba: { prompt_append: "More." }, hand: { model: "a/x" }, explore: { disable: true } },
      disabled_agents: ["orchestrator", "oracle"],
    });
    const registry = buildAgentRegistry(config, [createSubagent("hand", { provider: "claude" })]);
    expect(requireSubagent(registry, "@dba").prompt).toBe("Own.\n\nMore.");
    expect(requireSubagent(registry, "hand")).toMatchObject({ model: "a/x", provider: undefined });
    expect(getNames(registry).filter((name) => /^(orchestrator|oracle|explore|off)$/.test(name))).toEqual([
      "orchestrator",
    ]);
    expect(() => requireSubagent(registry, "libarian")).toThrow(/Did you mean "librarian"\? .*DBA/);
  });

  test("a subagent named plan does not replace the host's plan agent", () => {
    const registry = buildAgentRegistry(createConfig(), [createSubagent("plan")]);
    expect(requireSubagent(registry, "plan").name).toBe("opun-plan");
  });

  test("the agent list prompt stays small with hundreds of subagents", () => {
    const subagents = Array.from({ length: 500 }, (_, index) => createSubagent(`agent-${index}`));
    const config = createConfig({ custom_agents: [{ name: "dba", description: "Two\nlines", prompt: "p" }] });
    const text = formatAgentListPrompt(buildAgentRegistry(config, subagents));
    expect(text.split("\n")).toHaveLength(43);
    expect(text).toContain("- dba: Two lines");
    expect(text).toContain("469 more");
    expect(text).toContain("- opun-step: General worker");
  });

  test("the user's OpenCode config takes precedence, but stale settings that opun registered do not", () => {
    const registered = buildAgentRegistry(createConfig({ agents: { explore: { model: "a/old" } } }), []);
    const createHostAgent = (name, rest = {}) => ({
      name,
      description: "",
      mode: "subagent",
      native: false,
      rules: [],
      ...rest,
    });
    const agents = [
      createHostAgent("explore", { model: { provider: "a", id: "old" } }),
      createHostAgent("oracle", { model: { provider: "a", id: "theirs" }, description: "Theirs" }),
      createHostAgent("document-writer"),
      createHostAgent("general", { native: true }),
      createHostAgent("build", { native: true, mode: "primary" }),
      createHostAgent("mine", { mode: "all" }),
    ];
    const config = createConfig({
      agents: { explore: { model: "a/new" }, oracle: { model: "a/ours" } },
      disabled_agents: ["document-writer"],
    });
    const registry = mergeHostAgents(
      buildAgentRegistry(config, [createSubagent("late")]),
      { agents },
      config,
      registered,
    );
    expect(getNames(registry)).toEqual(["oracle", "explore", "late", "general", "mine"]);
    expect(registry.slice(0, 2)).toMatchObject([{ model: "a/theirs", description: "Theirs" }, { model: "a/new" }]);
  });
});

describe("routing", () => {
  const registry = buildAgentRegistry(createConfig(), [
    createSubagent("auditor", { capabilities: ["security-analysis"], patterns: ["*vulnerab*"] }),
    createSubagent("b-sql", { capabilities: ["sql"] }),
    createSubagent("a-sql", { capabilities: ["sql"] }),
    createSubagent("tuner", { capabilities: ["sql", "indexes"], priority: -1 }),
    createSubagent("shy", { capabilities: ["sql"], priority: 9, strategy: "explicit" }),
  ]);

  test.each([
    [{ text: "Find the session code" }, "explore", "find *"],
    [{ text: "Check src/a.ts\nfor Vulnerabilities" }, "auditor", "*vulnerab*"],
    [{ text: "Speed up this SQL" }, "a-sql", "tied with b-sql"],
    [{ text: "Go", capabilities: ["SQL", "indexes"] }, "tuner", "SQL, indexes"],
    [{ text: "Go", capabilities: ["security"] }, "auditor", "security"],
    [{ text: "Go", strategy: "proactive", patterns: ["*security*"] }, "auditor", "*security*"],
    [{ text: "Rename mysqlish to db" }, "opun-step", "general worker"],
  ])("%j is routed to %s, in any agent order", (request, name, reason) => {
    for (const agents of [registry, registry.toReversed()]) {
      expect(routeToAgent(agents, request)).toMatchObject({
        agent: { name },
        routingReason: expect.stringContaining(reason),
      });
    }
  });

  test("an unknown capability is rejected with a list of the known ones", () => {
    expect(() => routeToAgent(registry, { text: "Find it", capabilities: ["welding"] })).toThrow(/welding.*debugging/);
  });
});
