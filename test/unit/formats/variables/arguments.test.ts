import { expect, test } from "bun:test";
import { parseArgumentText } from "../../../../src/formats/variables/arguments";

test.each([
  ["a.go", { file_path: "a.go" }],
  ["a.go  speed", { file_path: "a.go", focus: "speed" }],
  ["focus=a,b --File-Path='my file.go'", { file_path: "my file.go", focus: "a,b" }],
  ['focus="" C:\\src\\a.go', { file_path: "C:\\src\\a.go", focus: "" }],
  ["why doesn't x=1\n  hold?", { file_path: "why doesn't x=1\n  hold?" }],
  ['"focsu=1"', { file_path: "focsu=1" }],
  ["  ", {}],
])("parses the arguments %j", (text, values) => {
  expect(parseArgumentText(text, ["file_path", "focus"])).toEqual({ values, rest: "" });
});

test("unmatched text is returned as rest, and a misspelled variable name is rejected", () => {
  expect(parseArgumentText("a=1 and more", ["a"])).toEqual({ values: { a: "1" }, rest: "and more" });
  expect(() => parseArgumentText("focsu=speed", ["focus"])).toThrow('Did you mean "focus"?');
});
