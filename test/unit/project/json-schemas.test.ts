import { expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Validator } from "@cfworker/json-schema";
import { renderSchemaFiles, SCHEMA_DIRECTORY } from "../../../scripts/schemas";

const isValid = (name, value) =>
  new Validator(JSON.parse(renderSchemaFiles()[name]), { defaultDraft: "7" }).validate(value).valid;

test.each(Object.keys(renderSchemaFiles()))("schemas/%s is current (npx bun scripts/schemas.ts)", (name) => {
  expect(JSON.parse(readFileSync(join(SCHEMA_DIRECTORY, name), "utf8"))).toEqual(JSON.parse(renderSchemaFiles()[name]));
});

test("the schemas accept valid files and reject misspelled keys", () => {
  const oracle = { model: ["a/b", "c/d"], permission: { bash: { "*": "deny" } } };
  expect(isValid("config.json", { $schema: "x", agents: { oracle }, limits: { stall: 0.5, timeout: "5m" } })).toBe(
    true,
  );
  expect(isValid("config.json", { limits: { concurency: 2 } })).toBe(false);
  expect(isValid("workflow.json", { name: "w", agents: [{ id: "a", prompt: "Go." }] })).toBe(true);
  expect(isValid("workflow.json", { name: "w", agents: [{ id: "a", promt: "Go." }] })).toBe(false);
});
