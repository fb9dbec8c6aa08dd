import { describe, expect, test } from "bun:test";
import * as fc from "fast-check";
import { stringify } from "yaml";
import * as z from "zod";
import { formatDiagnostic } from "../../../src/formats/diagnostic";
import { parseItemFile } from "../../../src/formats/item-file";
import { parseManifest } from "../../../src/formats/items/manifest";
import { serializeItem } from "../../../src/formats/items/serialize-item";
import { parseInlineSteps, workflowSchema } from "../../../src/formats/items/workflow";
import { validateSourcePartially } from "../../../src/formats/schemas/validate";
import { createSourceNode, getKeyPosition } from "../../../src/formats/source";
import { parseYamlDocuments } from "../../../src/formats/yaml/parse";

const PROPERTY_OPTIONS = { seed: 7, numRuns: 200 };
const stripPositions = (value) => JSON.parse(JSON.stringify(value, (key, item) => (key === "at" ? undefined : item)));
const listDiagnostics = (text, file = "f.yaml", kindHint = undefined) =>
  parseItemFile(text, file, kindHint).flatMap((parseResult) => parseResult.diagnostics.map(formatDiagnostic));

function parseValidItem(text, file = "f.yaml", kindHint = undefined) {
  expect(listDiagnostics(text, file, kindHint)).toEqual([]);
  return parseItemFile(text, file, kindHint)[0].value.value;
}

const RELEASE = `name: release
version: "1.10"
variables:
  - name: tag
    default: "2.0"
agents:
  - id: notes
    provider: claude
    prompt: "{{tag}} needs notes"
  - id: build
    run: make
    depends_on: [notes]
    settings:
      timeout: 90
      continue_on_error: true
    on_failure:
      - type: log
        message: no build
`;

describe("a workflow", () => {
  test.each([
    ["CRLF", RELEASE.replaceAll("\n", "\r\n")],
    ["CR", RELEASE.replaceAll("\n", "\r")],
    ["numbers for text", RELEASE.replace('"1.10"', "1.10").replace('"2.0"', "2.0")],
    ["quoted numbers and booleans", RELEASE.replace("90", '"90"').replace("true", '"Yes"')],
    ["a duration", RELEASE.replace("90", "1m30s")],
    ["letter case", RELEASE.replace("depends_on", "dependsOn").replace("claude", "Claude").replace(": log", ": LOG")],
    ["one name for a list", RELEASE.replace("[notes]", "notes")],
    ["null for unset", `${RELEASE}    model:\n    fallback: ~\nsettings:\n`],
    ["an unquoted template", RELEASE.replace('"{{tag}} needs notes"', "{{tag}} needs notes")],
    ["no-break spaces", RELEASE.replaceAll(": ", ":\u00a0").replaceAll("  ", "\u00a0 ")],
    ["a Markdown fence", `\`\`\`yaml\n${RELEASE}\`\`\`\n`],
    ["a merged anchor", `x-slow: &slow {timeout: 90}\n${RELEASE.replace("timeout: 90", "<<: *slow")}`],
  ])("parses to the same value with %s", (_, text) => {
    expect(stripPositions(parseValidItem(text))).toEqual(stripPositions(parseValidItem(RELEASE)));
  });

  test("derives a step's id from its name, or else its index", () => {
    const { name, steps } = parseValidItem("agents:\n- {name: first, prompt: a}\n- {prompt: b}\n", "dir/tidy.yaml");
    expect([name, ...steps.map(({ id }) => id)]).toEqual(["tidy", "first", "agent2"]);
  });

  test("flattens the object form of subagent", () => {
    const [step] = parseValidItem(
      "agents:\n- prompt: a\n  subagent: {name: s, capabilities: [x], strategy: automatic}",
    ).steps;
    expect(step).toMatchObject({ subagent: "s", capabilities: ["x"], strategy: "automatic" });
  });

  test("records the source position of each key of a step", () => {
    const { at: position } = parseValidItem(RELEASE.replace("depends_on", "DependsOn")).steps[1];
    expect(getKeyPosition(position, "settings.timeout")).toEqual({ file: "f.yaml", line: 14, column: 7 });
    expect(getKeyPosition(position, "depends_on").line).toBe(12);
    expect(getKeyPosition(position, "constructor").line).toBe(10);
  });

  test.each([
    [
      "depends_on",
      "depend_on",
      '12:5: error: Unknown key "agents[1].depend_on" is an error, because ignoring it would disable "depends_on". Did you mean "depends_on"?',
    ],
    ["depends_on: [notes]", "retry_count: 2", 'Move it under "settings".'],
    ["timeout: 90", "timeout: soon", '14:7: error: "agents[1].settings.timeout" cannot be "soon". Write seconds'],
    ["timeout: 90", "timeout: -1", "Write a number of at least 0."],
    ["timeout: 90", "timeout: 9999999", "Write a number of at most"],
    ["type: log", "type: lgo", 'Did you mean "log"?'],
    ["type: log", "type: execute", "17:9: error: This execute hook has no command."],
    ["id: build", "id: notes", '10:5: error: Two steps have the id "notes".'],
    ["run: make", "model: m", 'Step "build" has nothing to do.'],
    ["run: make", "run: make\n    prompt: p", "has both prompt and run"],
    ["run: make", "run: make\n    run: again", '12:5: error: The key "run" appears twice.'],
    ["run: make", "run: make\n    Run: again", 'repeats the key "run"'],
    ["depends_on: [notes]", "condition: !notes.success", "Put the value in quotes"],
    ["depends_on: [notes]", "condition: ! notes.success", "Put the value in quotes"],
    ["depends_on: [notes]", "patterns: [*auth*]", "put it in quotes"],
    ["run: make", "prompt: @notes", "Put the value in quotes"],
    ["    run", "\trun", "Indent with spaces."],
  ])("reports a diagnostic when %j is changed to %j", (original, replacement, message) => {
    expect(listDiagnostics(RELEASE.replace(original, replacement)).join("\n")).toContain(message);
  });

  test("with inline steps rejects an unknown key", () => {
    expect(parseInlineSteps([{ prompt: "a" }]).value.steps[0].id).toBe("agent1");
    const { value, diagnostics } = parseInlineSteps([{ prompt: "a", depend_on: ["x"] }]);
    expect(value).toBeUndefined();
    expect(diagnostics[0]).toMatchObject({ severity: "error", fix: 'Did you mean "depends_on"?' });
  });

  test("has a description for every key in its JSON schema", () => {
    const listUndescribedKeys = (schema): string[] =>
      [schema.items, ...(schema.anyOf ?? []), ...Object.values(schema.properties ?? {})]
        .flatMap((child) => (child ? listUndescribedKeys(child) : []))
        .concat(Object.keys(schema.properties ?? {}).filter((key) => !schema.properties[key].description));
    const schema = z.toJSONSchema(workflowSchema, { io: "input" });
    expect(schema.properties.agents.items.properties).toHaveProperty("for_each");
    expect(listUndescribedKeys(schema)).toEqual([]);
  });

  test("round-trips through serializeItem", async () => {
    const text = fc
      .string({ unit: fc.constantFrom(..."ab {}:#,'\"\n\\-[]|é"), minLength: 1 })
      .map((rest) => `x${rest}`);
    const step = fc.record(
      {
        prompt: text,
        variables: fc.dictionary(fc.constantFrom("a", "constructor"), fc.oneof(text, fc.boolean(), fc.constant(""))),
        for_each: fc.array(fc.integer()),
        isolate: fc.boolean(),
        settings: fc.record({ temperature: fc.constantFrom(0, 0.5), retry_count: fc.nat(3) }),
      },
      { requiredKeys: ["prompt"] },
    );
    await fc.assert(
      fc.property(fc.array(step, { minLength: 1 }), fc.boolean(), (agents, stop_on_error) => {
        const value = parseValidItem(JSON.stringify({ agents, settings: { stop_on_error } }));
        expect(value.steps.map(({ prompt }) => prompt)).toEqual(agents.map(({ prompt }) => prompt));
        expect(stripPositions(parseValidItem(serializeItem({ kind: "workflow", name: "f", value })))).toEqual(
          stripPositions(value),
        );
      }),
      PROPERTY_OPTIONS,
    );
  });
});

describe("YAML", () => {
  test("round-trips any JSON value, template tags included", async () => {
    const textWithTags = fc.string({ unit: fc.constantFrom("{{", "}}", "a", " ", ": ", '"', "'", ",", "#", "\n") });
    await fc.assert(
      fc.property(fc.jsonValue({ maxDepth: 3 }), textWithTags, (json, text) => {
        const value = JSON.parse(JSON.stringify({ json, text }));
        for (const serialized of [JSON.stringify(value), stringify(value)])
          expect(parseYamlDocuments(serialized, "f")[0].value.value).toEqual(value);
      }),
      PROPERTY_OPTIONS,
    );
  });

  test("never throws on a corrupt file, and reports an error for every dropped item", async () => {
    await fc.assert(
      fc.property(
        fc.nat(RELEASE.length),
        fc.nat(20),
        fc.string(),
        fc.constantFrom("f.yaml", "f.md"),
        (offset, deletedLength, insertedText, file) => {
          const text = `---\n${RELEASE.slice(0, offset)}${insertedText}${RELEASE.slice(offset + deletedLength)}---\n`;
          for (const { value, diagnostics } of parseItemFile(text, file, "workflow"))
            expect(value === undefined).toBe(
              diagnostics.some(({ severity, fix }) => severity === "error" && fix !== ""),
            );
        },
      ),
      PROPERTY_OPTIONS,
    );
  });

  test("rejects deep nesting, exponential alias expansion and cyclic aliases", () => {
    const exponentialAliases = Array.from({ length: 40 }, (_, n) => `a${n + 1}: &a${n + 1} [*a${n}, *a${n}]`).join(
      "\n",
    );
    expect(listDiagnostics(`a: ${"[".repeat(200_000)}`)[0]).toContain("64 levels");
    expect(listDiagnostics(`a0: &a0 x\n${exponentialAliases}`)[0]).toContain("over 4 MB");
    expect(listDiagnostics("a: &a [*a]")[0]).toContain("no anchor above");
  });
});

describe("a subagent", () => {
  test("keeps a closing Markdown fence out of its prompt", () => {
    expect(parseValidItem("```yaml\nsystem_prompt: |\n  Use\n  ```sh\n```\n").system_prompt).toBe("Use\n```sh\n");
  });

  test("treats opun's saved blanks as unset", () => {
    const text = 'name: s\nmodel: ""\nstrategy: ""\ntools: []\ntimeout: 0s\nmax_retries: 0\nprovider_config: {}\n';
    expect(stripPositions(parseValidItem(text, "f.yaml", "subagent"))).toEqual(
      stripPositions(parseValidItem("name: s", "f.yaml", "subagent")),
    );
  });

  test("parses nanosecond timeouts, context, and the format with providers and content", () => {
    const file = {
      providers: ["Gemini"],
      content: "Be brief.",
      context: ["sql"],
      timeout: 9e10,
      metadata: { model: "pro" },
    };
    expect(parseValidItem(JSON.stringify(file), "dba.json")).toMatchObject({
      ...{ name: "dba", provider: "gemini", model: "pro", system_prompt: "Be brief." },
      ...{ patterns: ["*sql*"], settings: { timeout: 90 } },
    });
  });

  test("warns about a key that has no effect", () => {
    expect(listDiagnostics("system_prompt: x\nparallel: true")[0]).toContain('2:1: warning: "parallel" has no effect');
  });
});

describe("a prompt", () => {
  const MARKDOWN = "---\ndescription: Greets\nvariables:\n- {name: who, required: true}\n---\n\nHi {{who}}\n---\nBye\n";

  test("may have front matter", () => {
    const prompt = parseValidItem(`\n${MARKDOWN}`.replaceAll("\n", "\r\n"), "greet.md");
    expect(prompt).toMatchObject({ name: "greet", content: "Hi {{who}}\n---\nBye", at: { line: 8 } });
    expect(parseValidItem("Just text.", "plain.md").content).toBe("Just text.");
  });

  test("reports errors at the file's line numbers", () => {
    expect(listDiagnostics(MARKDOWN.replace("true", "maybe"), "p.md")[0]).toStartWith("p.md:4:15: error");
    expect(listDiagnostics("---\nname: p\nHi", "p.md")[0]).toContain("never ends");
  });

  test("in opun's JSON format takes its variables from the front matter, not the metadata", () => {
    const metadata = { id: "prompt-17", name: "hello", tags: null, type: "template", variables: [{ name: "else" }] };
    const parseStoredPrompt = (content) =>
      parseValidItem(JSON.stringify({ content, metadata }), "prompt-17.json", "prompt");
    expect(parseStoredPrompt(MARKDOWN)).toMatchObject({
      name: "hello",
      id: "prompt-17",
      variables: [{ name: "who", required: true }],
    });
    expect(parseStoredPrompt("Hi").variables).toEqual([]);
  });
});

describe("tools", () => {
  test("parse in five types, from documents and lists, and an error drops only one tool", () => {
    const text = [
      "id: a\ncommand: ls",
      "id: bad\ncommand: 'unclosed\" x' y",
      "tools:\n- {id: b, type: script, script: pwd}\n- {id: idle}\n- {id: c, workflow: w}\n- {id: d, prompt_ref: '@p'}",
      "name: e\ninput_schema: {type: object, properties: {n: {default: null, minimum: 0.0}}}",
    ].join("\n---\n");
    const parseResults = parseItemFile(text, "f.yaml", "tool");
    expect(parseResults.map(({ value, names }) => value?.value.type ?? names[0]).join()).toBe(
      "command,bad,script,idle,workflow,prompt,mcp",
    );
    expect(parseResults[6].value.value.input_schema.properties.n).toEqual({ default: null, minimum: 0 });
  });
});

describe("a manifest", () => {
  const parseTestManifest = (imports) => parseManifest(stringify({ name: "kit", version: 2, imports }), "kit.yaml");

  test("gives each item the text of its own file", () => {
    const { value, diagnostics } = parseTestManifest({
      prompts: [{ name: "p", template: "Do {{x}}", variables: [{ name: "x", default: "" }] }],
      workflows: [{ name: "w", agents: [{ name: "one", prompt: "@p" }] }],
      subagents: [{ name: "s", provider: "qwen", timeout: "2m", output_format: "json" }],
      actions: [{ name: "t", command: "ls", arguments: [{ name: "how", choices: ["-l", 1] }] }],
      tools: [{ name: "m", implementation: { type: "javascript", code: "function f(input) {}" } }],
    });
    expect(diagnostics).toEqual([]);
    expect(value.items.map(({ name }) => name).join()).toBe("p,w,s,t,m");
    for (const item of value.items)
      expect(stripPositions(parseValidItem(item.text, item.kind === "prompt" ? "x.md" : "x.yaml", item.kind))).toEqual(
        stripPositions(item.value),
      );
  });

  test.each(["../up", "a/b", "a\\b", "C:x", ".hidden", "nul", "end."])("rejects the name %j", (name) => {
    const { value, diagnostics } = parseTestManifest({ prompts: [{ name, content: "x" }] });
    expect(value).toBeUndefined();
    expect(diagnostics[0].cause).toContain("cannot be a name");
  });

  test("rejects two names that are equal after normalization", () => {
    const actions = ["a_b", "A-b"].map((name) => ({ name, command: "ls" }));
    expect(parseTestManifest({ actions }).diagnostics[0].cause).toBe('Two tools are named "A-b".');
  });
});

test("validateSourcePartially drops only the invalid values", () => {
  const schema = z.object({ n: z.number().default(1), list: z.array(z.object({ id: z.number() })) });
  const { value, diagnostics } = validateSourcePartially(
    schema,
    createSourceNode({ n: "x", list: [{ id: "x" }, { id: "2" }] }, "f"),
  );
  expect(value).toEqual({ n: 1, list: [{ id: 2 }] });
  expect(diagnostics).toHaveLength(2);
});
