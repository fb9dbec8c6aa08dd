import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { evaluateCondition, evaluateExpression, parseCondition } from "../../../../src/formats/templates/condition";
import { getValueAtPath } from "../../../../src/formats/value";

const values = {
  "lint-2": { success: true, data: { files: ["a.ts", "b.ts"], "bad-count": 0 } },
  areas: "docs,speed",
  count: "10",
  off: "false",
  unset: null,
};
const createContext = (variables = values) => ({
  lookup: (path) => getValueAtPath(variables, path),
  env: { STAGE: "prod" },
});
const evaluateText = (text, variables?) => evaluateCondition(parseCondition(text), createContext(variables));

test.each([
  ["lint-2.success && '{{areas}}'.includes('speed')", true],
  ["!lint-2.success || off", false],
  ["{{count}} > 9 && count === 10 && count - 1 == 9 && -1 < 0", true],
  ["{{ count > 10 }}", false],
  ["${{ lint-2.success }}", true],
  ["{{off}} == false", true],
  ["lint-2.data.files.length >= 2 && lint-2.data.files[0].endsWith('.ts')", true],
  ["lint-2.data.bad-count", false],
  ["['a', 'b'].includes('ab')", false],
  ["unset == '' && unset == null && !unset.deeper", true],
  ["(lint-2.data.verdict ?? 'none') == 'none' && !lint-2.data?.verdict", true],
  ["env.STAGE == 'prod' && env.CI != 'true' && '{{env.STAGE}}' == 'prod'", true],
  [`'{{nothing | default: 'x'}}' == "x"`, true],
  ["false && nothing", false],
  ["'it\\'s-a b'.length == 8", true],
])("%s is %p", (text, expected) => expect(evaluateText(text)).toBe(expected));

test.each([
  "",
  "a b",
  "a and b",
  "a = 1",
  "a &",
  "(a",
  "'open",
  "a | b",
  "run()",
  "a.constructor('x')",
  "a.includes()",
  "this",
  "[,]",
])("fails to parse %j", (text) => expect(() => parseCondition(text)).toThrow("Cannot evaluate"));

test.each([
  ["lint-2.data.verdict == 'ok'", "lint-2.data.verdict has no value"],
  ["areas == docs", "docs has no value"],
  ["'{{nothing}}' == ''", "No value for nothing"],
  ["areas > 3", "Expected a number"],
  ["lint-2.data.files == 'a.ts'", "Cannot compare"],
  ["areas['constructor']", "has no value"],
  ["1 / 0", "zero"],
])("%s is an error, not false", (text, cause) => expect(() => evaluateText(text)).toThrow(cause));

test("an expression can evaluate to a list", () => {
  for (const text of [
    "lint-2.data.files",
    "{{lint-2.data.files}}",
    "'a.ts\\nb.ts'.split('\\n')",
    "unset || ['a.ts', 'b.ts']",
  ]) {
    expect(evaluateExpression(parseCondition(text), createContext())).toEqual(["a.ts", "b.ts"]);
  }
});

test("parseCondition lists the referenced names and environment variables", () => {
  const { names, env } = parseCondition("a-b.success && '{{c}}'.includes(d ?? env.E)");
  expect(names.map(({ path, required }) => [path.join("."), required]).sort()).toEqual([
    ["a-b.success", true],
    ["c", true],
    ["d", false],
  ]);
  expect(env).toEqual([{ name: "E", required: false }]);
});

test("an interpolated value cannot inject syntax into the expression", async () => {
  const specialStrings = fc.string({
    unit: fc.constantFrom("'", '"', "\\", " || ", "true", "{{x}}", ")", "go", "-", "$0"),
  });
  const matchesExpected = (x) => evaluateText("'{{x}}'.includes('go') && {{x}} == x", { x }) === x.includes("go");
  await fc.assert(fc.property(specialStrings, matchesExpected), { seed: 4 });
});

test("agrees with JavaScript on logic and comparisons", async () => {
  const { tree } = fc.letrec((tie) => ({
    tree: fc.oneof(
      { maxDepth: 4 },
      fc
        .tuple(fc.integer({ min: -3, max: 3 }), fc.integer({ min: -3, max: 3 }))
        .map(([a, b]) => [`${a} <= ${b}`, a <= b]),
      tie("tree").map(([text, value]) => [`!(${text})`, !value]),
      fc
        .tuple(tie("tree"), tie("tree"), tie("tree"))
        .map(([a, b, c]) => [`(${a[0]}) || (${b[0]}) && (${c[0]})`, a[1] || (b[1] && c[1])]),
    ),
  }));
  await fc.assert(
    fc.property(tree, ([text, value]) => evaluateText(text) === value),
    { seed: 4 },
  );
});
