import { expect, test } from "bun:test";
import { validateJsonSchema } from "../../../../src/formats/schemas/json-schema";

const DIALECTS = [
  "http://json-schema.org/draft-03/schema#",
  "http://json-schema.org/draft-04/schema#",
  "http://json-schema.org/draft-06/schema#",
  "http://json-schema.org/draft-07/schema#",
  "https://json-schema.org/draft/2019-09/schema",
  "https://json-schema.org/draft/2020-12/schema",
  "http://json-schema.org/schema#",
  "https://schemas.invalid/custom",
  "draft-07",
];

test.each(DIALECTS)("accepts $schema %s at the root and in a subschema", ($schema) => {
  const count = { type: "integer", minimum: 1 };
  const schemas = [{ $schema, properties: { default: count } }, { properties: { default: { $schema, ...count } } }];
  for (const schema of schemas) {
    expect(validateJsonSchema(schema, { default: 1 })).toEqual([]);
    expect(validateJsonSchema(schema, { default: 0 })).toEqual([expect.stringMatching(/^default: 0 is less than/)]);
  }
});

test("applies draft 4's boolean exclusiveMinimum", () => {
  const schema = { $schema: DIALECTS[1], minimum: 1, exclusiveMinimum: true };
  expect([1, 2].map((value) => validateJsonSchema(schema, value).length)).toEqual([1, 0]);
});

test("applies keywords beside $ref in draft 7", () => {
  const schema = { $schema: DIALECTS[3], definitions: { any: {} }, $ref: "#/definitions/any", minimum: 1 };
  expect(validateJsonSchema(schema, 0)).toHaveLength(1);
});

test.each(["id", "$id"])("resolves a reference to %s in every draft", (idKeyword) => {
  for (const $schema of DIALECTS) {
    const definitions = { name: { [idKeyword]: "name.json", type: "string" } };
    const schema = { $schema, definitions, items: { $ref: "name.json" } };
    expect([["a"], [1]].map((value) => validateJsonSchema(schema, value).length)).toEqual([0, 1]);
  }
});

test("preserves $schema as a property name and inside const", () => {
  expect(validateJsonSchema({ properties: { $schema: { type: "string" } } }, { $schema: 1 })).toHaveLength(1);
  expect(validateJsonSchema({ const: { $schema: "a" } }, { $schema: "a" })).toEqual([]);
});

test("names the allowed values of enum and const, also behind $ref", () => {
  const schema = {
    $defs: { level: { enum: ["low", "high"] } },
    properties: { "a/b ~%": { items: { $ref: "#/$defs/level" } }, kind: { allOf: [{ const: null }] } },
  };
  expect(validateJsonSchema(schema, { "a/b ~%": ["none"], kind: 1 })).toEqual([
    expect.stringContaining('Instance does not match any of ["low","high"].'),
    "kind: Instance does not match null.",
  ]);
});

test.each(DIALECTS)("enforces a tuple in items and additionalItems under $schema %s", ($schema) => {
  const schema = { $schema, items: [{ type: "string" }], additionalItems: false };
  expect([["a"], [1], ["a", "b"]].map((value) => validateJsonSchema(schema, value).length > 0)).toEqual([
    false,
    true,
    true,
  ]);
});
