import { describe, expect, test } from "bun:test";
import * as fc from "fast-check";
import { evaluateExpression, parseCondition } from "../../../../src/formats/templates/condition";
import { compileTemplate, renderTemplate, renderValue } from "../../../../src/formats/templates/template";
import { getValueAtPath, Secret } from "../../../../src/formats/value";
import { useWorkflowProjects } from "../../../support/workflows";

const createProject = useWorkflowProjects();
const [realFinding, refutedFinding] = [
  { file: "a.ts", line: 3, real: true },
  { file: "b.ts", line: 9, real: false },
];
const VALUES = {
  "code-review": { data: [{ findings: [realFinding, refutedFinding] }, null, { findings: [] }] },
  found: [realFinding, refutedFinding],
  lines: "a.ts\nb.md\n",
  f: "outer",
  unset: null,
};
const createContext = (values) => ({ lookup: (path) => getValueAtPath(values, path), env: { KEY: "s3,cret" } });
const evaluateText = (text, values = VALUES) => evaluateExpression(parseCondition(text), createContext(values));
const renderText = (text, values = VALUES) => renderTemplate(compileTemplate(text), createContext(values));
const evaluateAsTag = (text, values = VALUES) => renderValue(compileTemplate(`{{ ${text} }}`), createContext(values));

test.each([
  ["code-review.data.flatMap(r => r.findings).filter(f => f.real).length > 0", true],
  ["code-review.data.flatMap(r => r.findings)", [realFinding, refutedFinding]],
  ["found.filter((f, i) => i > 0).map(f => [f.file, f.line].join(':'))", ["b.ts:9"]],
  ["found.every(x => x.real || x.line > 5) && !found.some(x => x.level ?? false)", true],
  ["found.map(f => f.real ? 'yes' : 'no').join('|')", "yes|no"],
  ["found.map(f => found.filter(g => g.line > f.line).length)", [1, 0]],
  ["[found.map(f => f.line), f]", [[3, 9], "outer"]],
  ["lines.filter(name => name.endsWith('.ts'))", ["a.ts"]],
  ["unset.map(x => x)", []],
  ["absent?.some(x => x)", false],
])("%s, as a condition and as a tag", (text, expected) => {
  expect(evaluateText(text)).toEqual(expected);
  expect(evaluateAsTag(text)).toEqual(expected);
});

test("tags in a condition can read arrow function parameters, which are not workflow variables", () => {
  const text = "found.map((x, i) => '{{i}} {{x.file}} {{f}}')";
  expect(evaluateText(text)).toEqual(["0 a.ts outer", "1 b.ts outer"]);
  expect(parseCondition(text).names.map(({ name }) => name)).toEqual(["found", "f"]);
  expect(evaluateText("{{found.some(x => x.real)}} && true")).toBe(true);
  expect(compileTemplate("{{a.map(x => x.b == c || env.D)}}")).toMatchObject({
    names: [{ name: "a" }, { name: "c" }],
    env: [{ name: "D" }],
  });
});

test.each([
  ['{{found.map(f => f.file) | join: ", " | upper}}', "A.TS, B.TS"],
  ["{{len (found.filter(f => f.real || false))}}", "1"],
  ["{{#each found.filter(f => !f.real) as |one|}}{{one.file}}{{/each}}", "b.ts"],
  ["{{#if found.every(f => f.real)}}all{{else if found.some(f => f.real)}}some{{/if}}", "some"],
  ["{{#each code-review.data}}{{this.findings.map(f => f.line)}}{{/each}}", "[3,9][][]"],
  ['{{absent.map(x => x).join("") | default: "none"}}', "none"],
  ['{{absent | default: "a.map(x => x)"}} {{ a.join(b) }} {{ a > b }}', "a.map(x => x) {{ a.join(b) }} {{ a > b }}"],
])("renders %s", (text, expected) => expect(renderText(text).text).toBe(expected));

test("a value derived from the environment stays masked", () => {
  const tag = "{{env.KEY.map(part => part.toUpperCase()).join('')}}";
  expect(renderText(tag)).toEqual({ text: "S3CRET", masked: tag });
});

test.each([
  ["found.map()", "arrow function"],
  ["found.map(f)", "arrow function"],
  ["found.map(f => f, 1)", "arrow function"],
  ["found.map(() => 1)", "takes the item and an optional index"],
  ["found.map((a, b, c) => 1)", "takes the item and an optional index"],
  ["found.map((a, a) => 1)", "takes the item and an optional index"],
  ["found.map(a.b => 1)", "takes the item and an optional index"],
  ["found.map(env => env.KEY)", "another name"],
  ["found.map(a => b => 1)", "goes in one of"],
  ["found.includes(a => 1)", "goes in one of"],
  ["found.map(f => f.constructor('x'))", "Only these methods"],
])("%s is rejected at parse time", (text, cause) => expect(() => parseCondition(text)).toThrow(cause));

test("a tag that cannot be parsed reports the cause", () => {
  const fix = expect.stringContaining("Only these methods");
  expect(compileTemplate("{{a.find(x => x)}}").problems).toMatchObject([{ severity: "warning", fix }]);
  expect(compileTemplate("{{#if a.find(x => x)}}{{/if}}").problems).toMatchObject([{ severity: "error", fix }]);
});

describe("a missing path", () => {
  const FINDING_SHAPE = "{file: text, line: number, real: boolean}";
  test.each([
    ["code-review.data.findings", `code-review.data is a list of 3: [{findings: [${FINDING_SHAPE}, …]}, …].`],
    ["found.some(f => f.rael)", `f.rael has no value. f is ${FINDING_SHAPE}.`],
    ["found[0].rael", FINDING_SHAPE],
    ["found.map(f => f.__proto__)", "has no value"],
    ["code-review.map(x => x)", "map needs a list. code-review is {data: ["],
  ])("in %s shows the shape", (text, expectedMessage) => expect(() => evaluateText(text)).toThrow(expectedMessage));

  test.each(["{{found.0.rael}}", "{{#each found}}{{rael}}{{/each}}", "{{found.map(f => f.rael)}}"])(
    "in %s shows the shape",
    (text) => expect(() => renderText(text)).toThrow(FINDING_SHAPE),
  );

  test("reveals nothing of a secret, and truncates the shape of a large value", () => {
    const token = new Secret({ hunter2: 1 }, "{{env.X}}");
    expect(() => renderText("{{token.x}}", { token })).toThrow("token is an object.");
    const wideObject = Object.fromEntries(Array.from({ length: 5000 }, (_, index) => [`key${index}`, [realFinding]]));
    expect(() => evaluateText("wide.x", { wide: wideObject })).toThrow(/^.{100,600}$/);
  });
});

describe("evaluation work", () => {
  const values = { xs: Array.from({ length: 3000 }, (_, index) => index), text: "x".repeat(1e6) };
  test.each([
    "xs.some(a => xs.some(b => xs.some(c => false)))",
    "xs.every(a => xs.includes(a))",
    "xs.map(a => text)",
    "xs.some(a => text.includes('y'))",
    `[1]${".map(a => [a, a])".repeat(50)} == []`,
  ])("is bounded in %s", (text) => {
    expect(() => evaluateText(text, values)).toThrow("steps");
    expect(() => evaluateAsTag(text, values)).toThrow("steps");
  });

  test("has one limit across loops, tags and list methods", () => {
    expect(() => renderText("{{#each xs}}{{xs.some(a => false)}}{{/each}}", values)).toThrow("steps");
    expect(() => evaluateText("xs.map(a => '{{#each xs}}{{/each}}')", values)).toThrow("steps");
  });

  test("has a limit that is high enough for 20,000 findings", () => {
    const found = Array(20_000).fill(realFinding);
    expect(evaluateText("found.filter(f => f.real && f.line > 1).map(f => f.file).length", { found })).toBe(20_000);
  });
});

test("list methods agree with JavaScript", async () => {
  const combineArbitraries = (formatter, ...parts) => fc.tuple(...parts).map((samples) => formatter(...samples));
  const { list, truth } = fc.letrec((tie) => ({
    number: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom("x", "i", "y", "1", "2"),
      combineArbitraries(
        (a, operator, b) => `${a} ${operator} (${b})`,
        fc.constantFrom("x", "i"),
        fc.constantFrom("+", "-"),
        tie("number"),
      ),
      combineArbitraries((a, b, c) => `${a} ? ${b} : ${c}`, tie("truth"), tie("number"), tie("number")),
      combineArbitraries((a) => `${a}.length`, tie("list")),
    ),
    truth: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom("x > 1", "i == y", "x <= i"),
      combineArbitraries(
        (a, operator, b) => `${a} ${operator} ${b}`,
        tie("truth"),
        fc.constantFrom("&&", "||"),
        tie("truth"),
      ),
      combineArbitraries(
        (a, name, b) => `!${a}.${name}(y => ${b})`,
        tie("list"),
        fc.constantFrom("some", "every"),
        tie("truth"),
      ),
    ),
    list: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom("xs", "[x, i]"),
      combineArbitraries((a, b) => `${a}.map((x, i) => ${b})`, tie("list"), tie("number")),
      combineArbitraries((a, b) => `${a}.filter(x => ${b})`, tie("list"), tie("truth")),
      combineArbitraries((a, b) => `${a}.flatMap((y, x) => ${b})`, tie("list"), tie("list")),
    ),
  }));
  const property = fc.property(fc.oneof(list, truth), fc.array(fc.nat(4), { maxLength: 4 }), (source, xs) => {
    const values = { xs, x: 1, i: 2, y: 3 };
    const expected = new Function(...Object.keys(values), `return ${source}`)(...Object.values(values));
    expect(evaluateText(source, values)).toEqual(expected);
    if (source.includes("=>")) expect(evaluateAsTag(source, values)).toEqual(expected);
  });
  await fc.assert(property, { seed: 15, numRuns: 1000 });
});

test("a workflow filters one step's findings for the next", async () => {
  const realFindingsExpression = "review.data.flatMap(r => r.findings).filter(f => f.real)";
  const review = { id: "review", prompt: "Review {{item}}.", for_each: [1, 2], output_schema: { type: "object" } };
  const agents = [
    review,
    {
      id: "fix",
      condition: `${realFindingsExpression}.length > 0`,
      for_each: realFindingsExpression,
      prompt: "Fix {{item.file}}.",
    },
    { id: "list", run: `printf '%s;' {{${realFindingsExpression}.map(f => f.file)}} > listed` },
    { id: "again", run: "true", repeat: { until: "[2, 3].some(n => n == round)", max: 5 } },
  ];
  const script = ({ text }) =>
    JSON.stringify({ findings: text.includes("Review 1") ? [realFinding, refutedFinding] : [refutedFinding] });
  const project = await createProject({ workflows: { w: { agents } }, script });
  expect((await project.run({ name: "w" })).state).toBe("completed");
  expect(project.host.turns.filter(({ text }) => text.includes("Fix ")).length).toBe(1);
  expect(project.read("listed")).toBe("a.ts;");
});
