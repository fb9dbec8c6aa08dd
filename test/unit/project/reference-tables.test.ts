import { expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { DOCS_DIRECTORY, renderReferencePages, renderTables } from "../../../scripts/reference-tables";

test.each(Object.entries(renderReferencePages()))("docs/%s is current (npx bun scripts/schemas.ts)", (name, text) => {
  expect(readFileSync(join(DOCS_DIRECTORY, name), "utf8")).toBe(text);
});

test("a table has the rows that it names, and a table without names has the others", () => {
  const page = "<!-- table step.repeat max -->\nstale\n<!-- end -->\nProse\n<!-- table step.repeat -->\n<!-- end -->\n";
  const rendered = renderTables(page);
  expect(rendered.match(/^(\| `\w+`|stale|Prose)/gm)).toEqual(["| `max`", "Prose", "| `until`"]);
  expect(renderTables(rendered)).toBe(rendered);
});

test("an alias shares the row of its key", () => {
  expect(renderTables("<!-- table workflow agents -->\n<!-- end -->")).toContain("| `agents`, `steps` | The steps. |");
});

test.each([
  ["steps", 'Unknown table source "steps"'],
  ["step promt", 'has no row "promt"'],
  ["step.setings", 'no object at "setings"'],
  ["flags.runn", 'no command "opun runn"'],
])("the marker %s is rejected", (marker, message) => {
  expect(() => renderTables(`<!-- table ${marker} -->\n<!-- end -->`)).toThrow(message);
});
