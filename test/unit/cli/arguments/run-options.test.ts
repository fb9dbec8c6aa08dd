import { expect, test } from "bun:test";
import { separateVariableFlags, toRunRequest } from "../../../../src/cli/arguments/run-options";

test.each([
  [{ maxCost: "$2" }, "max-cost", { maxCost: 2 }],
  [{ maxCost: "none" }, "max_cost", {}],
  [{ land: "Hold" }, "land", { land: "hold" }],
  [{ land: "Austria" }, "land", {}],
  [{ branch: "main" }, "branch", {}],
])("%j sets the variable %s, and the options %j", (options, name, expected) => {
  const { runOptions, variableValues } = separateVariableFlags(options, [name]);
  expect(variableValues).toEqual([[name, Object.values(options)[0]]]);
  expect(toRunRequest(runOptions)).toEqual(expected);
});
