import { describe, expect, test } from "bun:test";
import * as fc from "fast-check";
import { compileTemplate, renderTemplate, renderValue } from "../../../../src/formats/templates/template";
import { getValueAtPath, Secret } from "../../../../src/formats/value";

const createContext = (values, env?) => ({ lookup: (path) => getValueAtPath(values, path), env });
const renderText = (text, values = {}, allowsGoSyntax = false) =>
  renderTemplate(compileTemplate(text, { allowsGoSyntax }), createContext(values)).text;

describe("rendering", () => {
  test.each([
    ["{{a}} {{ a }} {{{a}}}", { a: "<&'>" }, "<&'> <&'> <&'>"],
    ["{{a}}{{b}}", { a: 1, b: 2 }, "12"],
    ["{{#if a}}{{a}}{{b}}{{/if}}", { a: 1, b: 2 }, "12"],
    ["{{step-1.data.files}} {{step-1.data.files[0]}}", { "step-1": { data: { files: ["x"] } } }, '["x"] x'],
    ['{"a":{{x}}}', { x: 1 }, '{"a":1}'],
    ["C:\\dir\\{{x}}", { x: "f" }, "C:\\dir\\f"],
    [
      "{{log}} {{lookup}} {{constructor}} {{title}} {{end}}",
      { log: 1, lookup: 2, constructor: 3, title: 4, end: 5 },
      "1 2 3 4 5",
    ],
    ["costs ${{price}}", { price: 5 }, "costs $5"],
    ["{{größe}}", { größe: 5 }, "5"],
    [`{{x | default: "a }} b"}} {{y | default: 'c'}} {{z | default: 1}}`, { y: "", z: 0 }, "a }} b c 0"],
    ["{{x | default: y | upper}}", { x: "a" }, "A"],
    ['style={{ color: "{{c}}" }}', { c: "red" }, 'style={{ color: "red" }}'],
    ["{{#if a}}1{{else if b}}2{{else}}3{{/if}}", { a: "false", b: true }, "2"],
    ["{{#unless a}}none{{/unless}}", { a: [] }, "none"],
    ["{{#if a.b.c}}1{{else}}0{{/if}}", {}, "0"],
    ["{{#if (and (eq n 3) (gt m 9))}}yes{{/if}}", { n: "3", m: "10" }, "yes"],
    ["{{#each xs}}{{@index}}={{this}}{{#unless @last}},{{/unless}}{{/each}}", { xs: "a, b" }, "0=a,1=b"],
    ["{{#each xs}}{{n}}{{p}}{{../n}}{{/each}}", { xs: [{ n: 1 }], n: 9, p: "-" }, "1-9"],
    ["{{#each xs as |x i|}}{{#each x}}{{i}}{{@key}}{{this}}{{/each}}{{/each}}", { xs: [{ k: "v" }] }, "0kv"],
    ["{{#each xs}}x{{else}}empty{{/each}}", { xs: null }, "empty"],
    ["{{#with a}}{{b}}{{/with}}", { a: { b: 1 } }, "1"],
    ["a\n  {{#if x}}\n# b\n{{/if}}\n{{! it's a note }}\nc", { x: 1 }, "a\n# b\nc"],
    ["a\r\n{{#if x}}\r\nb\r\n{{/if}}\r\nc", {}, "a\r\nc"],
    ["a {{~x~}} b", { x: 1 }, "a1b"],
    ['{{{{raw}}}}{{x}}{{{{/raw}}}} {{"{{"}}', {}, "{{x}} {{"],
  ])("%j", (text, values, expected) => expect(renderText(text, values)).toBe(expected));

  test.each([
    "${{ secrets.TOKEN }} ${{github.sha}} ${{ env.HOME }}",
    '<a style={{ color: "red" }} b={{title: x}} c={{...rest}} />',
    "docker ps --format '{{.ID}}' {{json .}} {{range .Mounts}}",
    '{"a":{"b":{}}} {{}} {{ }} {{1}} {{1, 2}} {{"a"}} {{ open',
  ])("leaves %j as text", (text) => {
    expect(renderText(text)).toBe(text);
    expect(compileTemplate(text).problems).toEqual([]);
  });

  test.each([
    ["{{.x}} {{.x | upper}} {{title .x}}", "ab cd AB CD Ab Cd"],
    ['{{if .no}}1{{else if eq .x "ab cd"}}2{{end}}', "2"],
    ["{{range .xs}}{{.}}{{$.n}} {{end}}", "a1 b1 "],
    ["{{range $i, $v := .xs -}} {{$i}}{{$v}} {{- end}}{{/* note */}}", "0a1b"],
    ['{{join (split .x " ") "+"}} {{replace .x "ab" "$&"}} {{len .xs}}', "ab+cd $& cd 2"],
    ["{{date}}", "given"],
  ])("supports the Go syntax %j", (text, expected) => {
    expect(renderText(text, { x: "ab cd", xs: ["a", "b"], n: 1, date: "given" }, true)).toBe(expected);
  });

  test("now and date fall back to the clock", () => {
    expect(renderText("{{now}} {{date}}", {}, true)).toMatch(/^\d{4}-\d\d-\d\dT[\d:]{8}Z \d{4}-\d\d-\d\d$/);
  });

  test("reports all missing values at once, including names on Object.prototype", () => {
    expect(() => renderText("{{a}} {{b.c}} {{toString}}", { b: {} })).toThrow("No value for a, b.c, toString.");
  });

  test("looks up only the values in the branches that it renders", () => {
    const lookedUpPaths: string[] = [];
    const lookup = (path) => (lookedUpPaths.push(path.join(".")) ? "" : "");
    renderTemplate(compileTemplate("{{#if a}}{{b.output}}{{else}}{{c.output}}{{/if}}"), { lookup });
    expect(lookedUpPaths).toEqual(["a", "c.output"]);
  });
});

describe("the environment", () => {
  const env = { KEY: "s3cret" };

  test("is masked in every kind of expression", () => {
    const text =
      '{{env.KEY}} {{env.KEY | upper}} {{#each (split env.KEY "3")}}{{this}}{{/each}} {{env.NO | default: "d"}}';
    expect(renderTemplate(compileTemplate(text), createContext({}, env))).toEqual({
      text: "s3cret S3CRET scret d",
      masked: "{{env.KEY}} {{env.KEY | upper}} {{this}}{{this}} d",
    });
  });

  test("stays masked when passed as a variable", () => {
    const token = renderValue(compileTemplate("Bearer {{env.KEY}}"), createContext({}, env));
    expect(token).toBeInstanceOf(Secret);
    expect(renderTemplate(compileTemplate("{{token}}"), createContext({ token }))).toEqual({
      text: "Bearer s3cret",
      masked: "Bearer {{env.KEY}}",
    });
  });

  test("is rejected without a context env", () =>
    expect(() => renderText("{{env.KEY}}")).toThrow("cannot be read here"));
});

describe("validation before a run", () => {
  test("lists references", () => {
    const template = compileTemplate(
      '{{a}} {{b | default: "x"}} {{#if c}}{{d.output}}{{/if}} {{#each e as |f|}}{{f}}{{this}}{{/each}} {{env.G}} {{include:h}} {{promptgarden://i}} {{file:{{j}}/k.md}}',
    );
    expect(template.names.map(({ name, required }) => name + (required ? "" : "?")).join(" ")).toBe("a b? c? d? e j");
    expect(template.env).toEqual([{ name: "G", required: true }]);
    expect(template.includes.map(({ name }) => name)).toEqual(["h", "i"]);
    expect(template.files).toEqual(["{{j}}/k.md"]);
  });

  test.each([
    ["x\n  {{#if a}}", "error", 2, 3, "never closed"],
    ["{{#if a}}\n{{/each}}", "error", 2, 1, "cannot close"],
    ["{{/if}}", "error", 1, 1, "closes nothing"],
    ["{{#if a == 1}}{{/if}}", "error", 1, 1, "Cannot read"],
    ["{{#if a}}{{else}}{{else}}{{/if}}", "error", 1, 18, "already"],
    ['a {{x | defualt: "y"}}', "warning", 1, 3, "stays as text"],
    ["{{this}}", "warning", 1, 1, "stays as text"],
    ["{{file path}}", "warning", 1, 1, "stays as text"],
  ])("locates the problem in %j", (text, severity, line, column, cause) => {
    expect(compileTemplate(text).problems).toMatchObject([
      { severity, line, column, cause: expect.stringContaining(cause) },
    ]);
  });

  test("rejects a template that exceeds the nesting, size or step limit", () => {
    expect(() => renderText("{{#if a}}".repeat(100) + "{{/if}}".repeat(100))).toThrow("nested blocks");
    expect(() => renderText("{{a}}".repeat(20), { a: "x".repeat(1e6) })).toThrow("characters");
    const xs = Array(1500).fill(0);
    expect(() => renderText("{{#each xs}}{{#each xs}}{{/each}}{{/each}}", { xs })).toThrow("steps");
  });
});

describe("properties", () => {
  const fragments = [
    "{{",
    "}}",
    "{",
    "}",
    "#if ",
    "/if",
    "#each ",
    "/each",
    "else",
    "a",
    " ",
    "\n",
    "\\",
    '"',
    "|",
    "$",
    "#",
    "~",
    "!",
    "\0",
  ];
  const syntaxHeavyText = fc.string({ unit: fc.constantFrom(...fragments), maxLength: 30 });
  const options = { seed: 4, numRuns: 500 };

  test("a value is inserted verbatim and is never parsed as a template", async () => {
    const template = compileTemplate("<{{a}}{{#each xs}}{{this}}{{/each}}>");
    const isInsertedVerbatim = (a, b) => renderTemplate(template, createContext({ a, xs: [b] })).text === `<${a}${b}>`;
    await fc.assert(fc.property(syntaxHeavyText, syntaxHeavyText, isInsertedVerbatim), options);
  });

  test("text without tags is unchanged inside a block", async () => {
    const text = syntaxHeavyText.filter((sample) => !sample.includes("{{"));
    await fc.assert(
      fc.property(text, (sample) => renderText(`<{{#if a}}${sample} {{/if}}>`, { a: 1 }) === `<${sample} >`),
      options,
    );
  });

  test("any text renders or throws a UserError", async () => {
    const rendersOrRejects = (text) => {
      try {
        return typeof renderText(text, { a: ["x"] }, true) === "string";
      } catch (error) {
        return error.name === "UserError";
      }
    };
    await fc.assert(fc.property(syntaxHeavyText, rendersOrRejects), { ...options, numRuns: 3000 });
  });
});
