import { describe, expect, test } from "bun:test";
import * as fc from "fast-check";
import { getBuiltInAgents } from "../../../src/agents/built-ins";
import {
  buildChildSessionRules,
  evaluateDelegationPermission,
  HIDE_HOST_TASK_RULE,
} from "../../../src/agents/permissions";
import { coversPattern, matchesWildcard, overlapsPattern } from "../../../src/base/wildcard";
import { evaluatePermission, matchesRulePattern, narrowRules } from "../../../src/formats/permissions/rules";

const createRule = (action, effect, resource = "*") => ({ action, resource, effect });
const HOST_RULES = [
  createRule("*", "allow"),
  createRule("external_directory", "ask"),
  createRule("read", "ask", "*.env"),
];
const getBuiltInAgent = (name) => getBuiltInAgents().find((agent) => agent.name === name);
const writer = { ...getBuiltInAgent("document-writer"), name: "writer" };
const PERMISSIVENESS = { deny: 0, ask: 1, allow: 2 };
const PROPERTY_OPTIONS = { seed: 7, numRuns: 1500 };

function createChildEvaluator(overrides) {
  const context = {
    ...{ child: writer, childHostRules: HOST_RULES, parentSessionRules: [], parentAgentRules: HOST_RULES },
    ...{ hostServers: ["git", "git_hub", "my docs"], mayDelegate: false },
    ...overrides,
  };
  const rules = [...context.childHostRules, ...buildChildSessionRules(context)];
  return (action, resource = "x") => evaluatePermission(rules, action, resource);
}

describe("wildcards", () => {
  const pattern = fc.string({ unit: fc.constantFrom("a", "b", " ", "*", "?"), maxLength: 5 });
  const text = fc.string({ unit: fc.constantFrom("a", "b", " ", "\n"), maxLength: 5 });

  test("match like the hosts' regular expressions", async () => {
    const toRegExpSource = (glob) =>
      glob
        .replaceAll("*", ".*")
        .replaceAll("?", ".")
        .replace(/ \.\*$/, "( .*)?");
    const matchesLikeRegExp = (glob, subject) =>
      matchesRulePattern(glob, subject) === new RegExp(`^${toRegExpSource(glob)}$`, "s").test(subject);
    await fc.assert(fc.property(pattern, text, matchesLikeRegExp), PROPERTY_OPTIONS);
    expect(matchesRulePattern("src/*", "src\\a\\b.ts")).toBe(true);
  });

  test("coversPattern and overlapsPattern are consistent with matchesWildcard", async () => {
    const isConsistent = (a, b, subject) =>
      !matchesWildcard(b, subject) || (matchesWildcard(a, subject) ? overlapsPattern(a, b) : !coversPattern(a, b));
    await fc.assert(fc.property(pattern, pattern, text, isConsistent), { ...PROPERTY_OPTIONS, numRuns: 20_000 });
    expect([overlapsPattern("git *", "* --force"), overlapsPattern("git *", "npm *")]).toEqual([true, false]);
  });
});

describe("inheritance", () => {
  const readOnlyRules = [...HOST_RULES, createRule("edit", "deny")];
  const allowWriterRule = createRule("task", "allow", "writer");

  test("the plan agent's child can edit only the paths that the plan agent can", () => {
    const getEffect = createChildEvaluator({
      parentAgentRules: [...readOnlyRules, createRule("edit", "allow", "plans/*")],
    });
    expect([getEffect("edit"), getEffect("edit", "plans/a.md"), getEffect("bash")]).toEqual(["deny", "allow", "allow"]);
  });

  test("a writer that a read-only coordinator allows by name can edit, unless the session denies it", () => {
    const parentAgentRules = [...readOnlyRules, createRule("task", "deny"), allowWriterRule, HIDE_HOST_TASK_RULE];
    expect(createChildEvaluator({ parentAgentRules })("edit")).toBe("allow");
    expect(createChildEvaluator({ parentAgentRules, parentSessionRules: [createRule("edit", "deny")] })("edit")).toBe(
      "deny",
    );
  });

  test("neither a wildcard nor a global task rule lets the plan agent's child edit", () => {
    expect(createChildEvaluator({ parentAgentRules: [...readOnlyRules, createRule("task", "allow")] })("edit")).toBe(
      "deny",
    );
    const globalOverrides = {
      parentAgentRules: [...readOnlyRules, allowWriterRule],
      childHostRules: [...HOST_RULES, allowWriterRule],
    };
    expect(createChildEvaluator(globalOverrides)("edit")).toBe("deny");
  });

  test("ask rules and the user's exceptions are inherited", () => {
    const userRules = [
      ...HOST_RULES,
      createRule("bash", "deny"),
      createRule("bash", "allow", "npm test"),
      createRule("edit", "deny", "*.lock"),
    ];
    const getEffect = createChildEvaluator({
      childHostRules: userRules,
      parentAgentRules: [...userRules, createRule("edit", "ask")],
    });
    expect([getEffect("bash", "npm test"), getEffect("bash", "rm x")]).toEqual(["allow", "deny"]);
    expect([getEffect("edit"), getEffect("edit", "a.lock")]).toEqual(["ask", "deny"]);
  });

  test("with partly overlapping patterns, a deny rule removes only the overlap", () => {
    const getEffect = createChildEvaluator({
      childHostRules: [...HOST_RULES, createRule("bash", "deny", "* --force")],
      parentAgentRules: [...HOST_RULES, createRule("bash", "deny"), createRule("bash", "allow", "git *")],
    });
    expect(["git push", "git push --force", "ls"].map((line) => getEffect("bash", line))).toEqual([
      "allow",
      "deny",
      "deny",
    ]);
  });

  test("only the user's task rules decide which agents can be started", () => {
    const rules = [
      ...HOST_RULES,
      createRule("task", "deny"),
      allowWriterRule,
      createRule("task", "ask", "o*"),
      HIDE_HOST_TASK_RULE,
    ];
    expect(["writer", "oracle", "explore"].map((name) => evaluateDelegationPermission(rules, name))).toEqual([
      "allow",
      "ask",
      "deny",
    ]);
    expect(evaluateDelegationPermission([...HOST_RULES, HIDE_HOST_TASK_RULE], "explore")).toBe("allow");
    expect(
      evaluateDelegationPermission(
        narrowRules(HOST_RULES, [createRule("task", "deny", "oracle"), HIDE_HOST_TASK_RULE]),
        "oracle",
      ),
    ).toBe("deny");
    expect(evaluatePermission([...HOST_RULES, HIDE_HOST_TASK_RULE], "task", "explore")).toBe("deny");
  });
});

describe("tools", () => {
  const filterAllowed = (getEffect, actions) => actions.filter((action) => getEffect(action) === "allow");
  const SAMPLE_ACTIONS = [
    "read",
    "grep",
    "edit",
    "bash",
    "webfetch",
    "git_push",
    "git_hub_merge",
    "my_docs_find",
    "run-lint",
  ];

  test("read-only agents stay read-only under a global allow rule", () => {
    const childHostRules = [...HOST_RULES, createRule("edit", "deny"), createRule("edit", "allow")];
    const getExploreEffect = createChildEvaluator({ child: getBuiltInAgent("explore"), childHostRules });
    expect(filterAllowed(getExploreEffect, SAMPLE_ACTIONS)).toEqual(["read", "grep"]);
    expect([getExploreEffect("read", "a.env"), getExploreEffect("external_directory")]).toEqual(["ask", "ask"]);
    const getLibrarianEffect = createChildEvaluator({ child: getBuiltInAgent("librarian"), childHostRules });
    expect(filterAllowed(getLibrarianEffect, SAMPLE_ACTIONS)).toEqual(["read", "grep", "webfetch", "my_docs_find"]);
    const mutatingTools = ["git_push", "git_hub_merge", "git_hub_get_or_create", "my_docs_query"];
    expect(mutatingTools.map((tool) => getLibrarianEffect(tool))).toEqual(["ask", "ask", "ask", "ask"]);
  });

  test("allow lists accept opun's tool names, user tools and MCP servers", () => {
    const getEffect = createChildEvaluator({ tools: ["Read-File", "search_code", "run_lint"], mcpServers: ["git"] });
    expect(filterAllowed(getEffect, SAMPLE_ACTIONS)).toEqual(["read", "grep", "git_push", "run-lint"]);
    expect(
      SAMPLE_ACTIONS.filter((action) => createChildEvaluator({ mcpServers: ["my-docs"] })(action) === "deny"),
    ).toEqual(["git_push", "git_hub_merge"]);
    expect(
      filterAllowed(
        createChildEvaluator({ child: getBuiltInAgent("explore"), tools: ["read", "write_file"] }),
        SAMPLE_ACTIONS,
      ),
    ).toEqual(["read"]);
  });

  test("only a coordinator can delegate, even if it has a tool allow list", () => {
    const context = { child: { ...writer, tools: ["read"] }, parentSessionRules: [], parentAgentRules: HOST_RULES };
    const childHostRules = [...HOST_RULES, createRule("task", "deny", "oracle"), HIDE_HOST_TASK_RULE];
    const rules = [
      ...childHostRules,
      ...buildChildSessionRules({ ...context, childHostRules, hostServers: [], mayDelegate: true }),
    ];
    expect([evaluatePermission(rules, "background_task", "*"), evaluatePermission(rules, "task", "explore")]).toEqual([
      "allow",
      "deny",
    ]);
    expect([evaluateDelegationPermission(rules, "explore"), evaluateDelegationPermission(rules, "oracle")]).toEqual([
      "allow",
      "deny",
    ]);
    expect(filterAllowed(createChildEvaluator({}), ["background_task", "workflow_run", "task"])).toEqual([]);
  });
});

describe("for arbitrary rule lists", () => {
  const createRuleListArbitrary = (resources) =>
    fc.array(
      fc.record({
        action: fc.constantFrom("*", "edit", "bash", "read", "git_*", "git_push"),
        resource: fc.constantFrom(...resources),
        effect: fc.constantFrom("allow", "ask", "deny"),
      }),
      { maxLength: 6 },
    );
  const REQUESTS = ["edit", "bash", "read", "git_push", "git_log"].flatMap((action) =>
    ["git", "git push", "git push -f", "npm test", "rm -f", "git x"].map((resource) => [action, resource]),
  );

  async function assertChildPermissiveness(resources, tools, hostServers, assertComparison) {
    const rules = createRuleListArbitrary(resources);
    const property = fc.property(rules, rules, rules, rules, tools, (host, childRules, session, parent, tools) => {
      const getEffect = createChildEvaluator({
        ...{ child: { ...writer, rules: childRules }, childHostRules: host, tools, hostServers },
        ...{ parentSessionRules: session, parentAgentRules: parent },
      });
      for (const [action, resource] of REQUESTS) {
        const limits = [childRules, session, ["edit", "bash"].includes(action) ? parent : []];
        const effects = [host, ...limits.map((list) => [createRule("*", "allow"), ...list])];
        assertComparison(
          PERMISSIVENESS[getEffect(action, resource)],
          Math.min(...effects.map((list) => PERMISSIVENESS[evaluatePermission(list, action, resource)])),
        );
      }
    });
    await fc.assert(property, { ...PROPERTY_OPTIONS, numRuns: 500 });
  }

  test("a child is never more permissive than any rule list", async () => {
    const tools = fc.option(fc.subarray(["read", "bash", "git_push"]), { nil: undefined });
    await assertChildPermissiveness(
      ["*", "git *", "git push*", "* -f", "npm test", "git ?", "*s*"],
      tools,
      ["git", "git_hub"],
      (actual, maximum) => expect(actual).toBeLessThanOrEqual(maximum),
    );
  });

  test("a child is as permissive as the strictest list, unless patterns partly overlap", async () => {
    await assertChildPermissiveness(
      ["*", "git *", "git push *", "npm test"],
      fc.constant(undefined),
      [],
      (actual, maximum) => expect(actual).toBe(maximum),
    );
  });
});
