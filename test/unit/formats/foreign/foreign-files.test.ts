// Parsing of the files of Claude Code, OpenCode and other tools.
import { describe, expect, test } from "bun:test";
import { buildAgentRegistry, requireSubagent } from "../../../../src/agents/agent-registry";
import { buildChildSessionRules } from "../../../../src/agents/permissions";
import { createDefaultConfig } from "../../../../src/config/defaults";
import { parsePeerConfig } from "../../../../src/config/peer-config";
import { parseItemFile } from "../../../../src/formats/item-file";
import { serializeItem } from "../../../../src/formats/items/serialize-item";
import { createRule, evaluatePermission } from "../../../../src/formats/permissions/rules";
import { scanTemplate } from "../../../../src/formats/templates/scanner";
import { compileScannedTemplate, renderTemplate } from "../../../../src/formats/templates/template";
import { parseArgumentText } from "../../../../src/formats/variables/arguments";

const buildMarkdown = (frontMatter, body = "You check diffs.") => `---\n${frontMatter}\n---\n${body}\n`;
const parseFirstItem = (text, file = "/in/x.md", kindHint = undefined) => parseItemFile(text, file, kindHint)[0];
const joinCauses = ({ diagnostics }) => diagnostics.map(({ cause }) => cause).join("\n");

/** Parses an item, serializes it as `opun add` does, and returns the value that the library parses from the result. */
function roundTripItem(text, file) {
  const { value } = parseFirstItem(text, file);
  const reparsed = parseFirstItem(
    serializeItem(value),
    value.kind === "prompt" ? "/promptgarden/x.md" : "/subagents/x.yaml",
    value.kind,
  );
  expect(reparsed.diagnostics).toEqual([]);
  return reparsed.value.value;
}

describe("detecting the kind of a Markdown file", () => {
  test.each([
    ["name: a\ntools: Read", "Check.", "/in/x.md", "subagent"],
    ["description: a\nmode: subagent", "Check.", "/in/x.md", "subagent"],
    ["name: a\ndescription: b", "Check.", "/home/.claude/agents/review/x.md", "subagent"],
    [
      "name: a\ndescription: Use when: asked\n\n<example>\nuser: hi\n</example>\nmodel: opus",
      "Check.",
      "/x.md",
      "subagent",
    ],
    ["name: a\ndescription: b", "Check.", "/in/x.md", "prompt"],
    ["name: a\nmodel: opus", "Check {{file}}.", "/in/x.md", "prompt"],
    ["name: a\ndescription: b", "Check.", "/in/SKILL.md", undefined],
  ])("%j and %j in %s is a %s", (frontMatter, body, file, kind) => {
    expect(parseFirstItem(buildMarkdown(frontMatter, body), file).value?.kind).toBe(kind);
  });

  test("a native prompt keeps its template tags, even with foreign keys", () => {
    const { value } = parseFirstItem(buildMarkdown("agent: build", "Hi {{who}}"), "/promptgarden/x.md", "prompt");
    expect(value.value.content).toBe("Hi {{who}}");
  });

  test("a prompt in promptgarden keeps $1 and $2 as literal text", () => {
    expect(parseFirstItem("It costs $1 or $2.", "/promptgarden/x.md", "prompt").value.value.content).toBe(
      "It costs $1 or $2.",
    );
  });
});

describe("commands", () => {
  test.each([
    ["Explain $ARGUMENTS briefly.", 'a "b c" d=e', 'Explain a "b c" d=e briefly.'],
    ["Explain $ARGUMENTS.", "", "Explain ."],
    ["Fix #$1 at $2.", '12 "very high"', "Fix #12 at very high."],
    ["Fix #$1: $2", "12 it is  broken", "Fix #12: it is  broken"],
    ["First $1 of $ARGUMENTS.", "a 0", "First a of a 0."],
    ["From $0 to $1.", "a b", "From a to b."],
    ["From $ARGUMENTS[0] to $ARGUMENTS[1].", "a b", "From a to b."],
    ["$ARGUMENTS for $150, $1,500 or $5.\n```sh\necho $1\n```", "a", "a for $150, $1,500 or $5.\n```sh\necho $1\n```"],
    [
      "<p>{{ user }} {{env.KEY}} {{{{/raw}}}}</p> {$ARGUMENTS}",
      "{{x}}",
      "<p>{{ user }} {{env.KEY}} {{{{/raw}}}}</p> {{{x}}}",
    ],
    ["See !`git log $1`", "main", "See (run `git log main` to see this)"],
  ])("renders %j with the arguments %j", (body, argumentText, expected) => {
    const { content, variables } = roundTripItem(buildMarkdown("argument-hint: [a] [b]", body), "/commands/x.md");
    const { values } = parseArgumentText(
      argumentText,
      variables.map(({ name }) => name),
    );
    const template = compileScannedTemplate(scanTemplate(content, { allowsGoSyntax: true }));
    expect(renderTemplate(template, { lookup: ([name]) => values[name] ?? null }).text).toBe(expected);
  });

  test.each([
    ["disallowed-tools: Bash, Edit", "disallowed-tools"],
    ["disallowedTools: [Bash]", "disallowed-tools"],
    ["hooks: {PreToolUse: [{matcher: Bash}]}", "hooks.PreToolUse"],
    ["agent: Plan", "agent: plan"],
  ])("a command with %j is refused, because a prompt would not enforce it", (frontMatter, key) => {
    const parseResult = parseFirstItem(buildMarkdown(frontMatter, "Audit $ARGUMENTS"));
    expect(parseResult.value).toBeUndefined();
    expect(joinCauses(parseResult)).toStartWith(`"${key}" restricts this command`);
  });

  test("named arguments become variables, and unsupported features are reported", () => {
    const parseResult = parseFirstItem(
      buildMarkdown(
        "arguments: [issue, branch]\nmodel: haiku\nallowed-tools: Bash\nagent: oracle",
        "$issue on $branch in $HOME, @src/a.ts",
      ),
    );
    expect(parseResult.value.value.variables.map(({ name }) => name)).toEqual(["issue", "branch", "more_arguments"]);
    expect(parseResult.value.value.content).toEndWith(
      'in $HOME, @src/a.ts\n\nGive this whole task to the subagent "oracle", and report its answer.',
    );
    expect(joinCauses(parseResult)).toMatch(
      /"model" is not.*\n"allowed-tools" is not.*\n"agent" is only a request.*\n@src\/a.ts is not/,
    );
  });
});

describe("an imported agent gets no more permissions than its file grants", () => {
  const CALLS = ["read a", "edit a", "grep a", "webfetch a", "bash git diff", "bash rm a", "db_query a", "db_drop a"];
  const formatEffects = (frontMatter, hostRules = []) => {
    const agentRegistry = buildAgentRegistry(createDefaultConfig(), [
      roundTripItem(buildMarkdown(`name: x\n${frontMatter}`), "/agents/x.md"),
    ]);
    const childHostRules = [createRule("*", "allow"), ...hostRules];
    const context = {
      childHostRules,
      parentSessionRules: [],
      parentAgentRules: [],
      hostServers: ["db"],
      mayDelegate: false,
    };
    const rules = [
      ...childHostRules,
      ...buildChildSessionRules({ ...context, child: requireSubagent(agentRegistry, "x") }),
    ];
    const effectSymbols = { allow: "+", ask: "?", deny: "-" };
    return CALLS.map((call) => effectSymbols[evaluatePermission(rules, ...call.split(/ (.*)/))]).join("");
  };

  test.each([
    ["color: red", "++++++++"],
    ["tools: Read, Grep", "+-+-----"],
    ["tools: []", "--------"],
    ["tools: [Write, WebSearch, TeamCreate]", "-+------"],
    ["tools: Read Bash(git diff:*) Edit(docs/**)", "+---+---"],
    ["tools: mcp__db__query", "------+-"],
    ["tools: mcp__db\ndisallowedTools: mcp__db__drop", "------+-"],
    ["disallowedTools: Write, Bash(rm *)", "+-+++-??"],
    ["permissionMode: plan", "+-++--??"],
    ["hooks: {PreToolUse: [{matcher: Bash}]}", "++++??++"],
    ["tools: Bash(git diff *)\nhooks: {PreToolUse: [{matcher: Bash}]}", "----?---"],
    ["tools: {write: false, edit: true, db_*: false}", "+-++++--"],
    ['permission: {edit: ask, bash: {"*": deny, "git *": allow}}', "+?+++-++"],
    ["permissions: [{action: shell, resource: rm *, effect: deny}]", "+++++-++"],
  ])("with the front matter %j", (frontMatter, expected) => {
    expect(formatEffects(frontMatter)).toBe(expected);
  });

  test("and no more than OpenCode's rules allow", () => {
    const frontMatter = "permission: {bash: allow}\npermissionMode: bypassPermissions";
    expect(formatEffects(frontMatter, [createRule("bash", "ask")])).toBe("++++??++");
  });

  test.each(["tols: Read", "permission: {bash: never}", "disable: true", "description: a: b\n tools: Read"])(
    "%j is rejected",
    (frontMatter) => {
      expect(parseFirstItem(buildMarkdown(frontMatter), "/agents/x.md").value).toBeUndefined();
    },
  );
});

test.each([
  ["x.yaml", "name: ship\nmodel: sonnet\nnodes: [{id: a}]", 'no "nodes"'],
  ["ci.yml", "name: CI\non: push\njobs: {a: {}}", 'no "jobs"'],
  ["crew.yaml", "name: crew\nagents: {writer: {role: Writes}}", "a map of names"],
  ["oh-my-opencode.json", '{// Mine\n"agents": {}}', "oh-my-opencode"],
  ["mine.json", '{"agents": {"oracle": {"model": "a/b"}}}', "oh-my-opencode"],
  ["opencode.json", '{"model": "a/b"}', "OpenCode's own"],
])("%s is rejected with an error that identifies its format", (file, text, cause) => {
  const parseResult = parseFirstItem(text, `/in/${file}`);
  expect([parseResult.value, joinCauses(parseResult)]).toEqual([undefined, expect.stringContaining(cause)]);
});

describe("parsePeerConfig", () => {
  const parsePeer = (config) => parsePeerConfig(JSON.stringify(config), "peer.json");

  test("converts an oh-my-opencode config", () => {
    const { notes, ...settings } = parsePeer({
      agents: {
        Sisyphus: { model: "a/big", variant: "max", fallback_models: ["b/big", { model: "c/big" }] },
        explore: { category: "quick", prompt_append: "Be brief." },
        librarian: { disable: true },
        atlas: { model: "a/big" },
      },
      categories: { quick: { model: "a/small", temperature: 0 } },
      disabled_agents: ["multimodal-looker", "momus"],
    });
    expect(settings).toEqual({
      agents: {
        orchestrator: { model: "a/big", variant: "max", fallback: ["b/big", "c/big"] },
        explore: { model: "a/small", temperature: 0 },
      },
      presets: {},
      disabled: ["multimodal-looker", "librarian"],
    });
    expect(joinCauses({ diagnostics: notes })).toMatch(
      /"categories".*\n"agents.explore.prompt_append".*\n"agents.atlas"/,
    );
  });

  test("keeps an agent's restrictions, and no grant", () => {
    const bash = { "*": "deny", "git *": "allow" };
    const { permissions, notes } = parsePeer({
      agents: { sisyphus: { permission: { bash, webfetch: "allow" } }, oracle: { permission: { edit: "allow" } } },
      "[opencode]": { agents: { designer: { tools: { write: false, read: true } } } },
    });
    expect(permissions).toEqual({ orchestrator: { bash }, "frontend-ui-ux": { edit: "deny" } });
    expect(notes).toEqual([]);
  });

  test("converts an omo.jsonc config", () => {
    const { agents, presets } = parsePeer({
      models: { deep: { model: "a/big", reasoning: "high" } },
      agents: { oracle: { model: "a/old", temperature: 1 } },
      "[opencode]": { agents: { oracle: { models: ["deep", "b/big"] } } },
      profiles: { cheap: { agents: { oracle: { model: "a/small" } } } },
    });
    expect(agents).toEqual({ oracle: { model: "a/big", variant: "high", fallback: ["b/big"], temperature: 1 } });
    expect(presets).toEqual({ cheap: { oracle: { model: "a/small" } } });
  });

  test("converts a slim config, whose agents override its presets", () => {
    const { presets, preset } = parsePeer({
      preset: "b",
      agents: { oracle: { model: "x/mine" } },
      presets: {
        a: { explorer: { model: [{ id: "a/small", variant: "low" }, "b/small"] }, oracle: { model: "a/big" } },
        b: { extends: "a", agents: { designer: { model: "b/ui" } } },
      },
    });
    expect([preset, presets.b]).toEqual([
      "b",
      {
        explore: { model: "a/small", variant: "low", fallback: ["b/small"] },
        oracle: { model: "x/mine" },
        "frontend-ui-ux": { model: "b/ui" },
      },
    ]);
  });
});
