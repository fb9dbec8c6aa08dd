import { expect, test } from "bun:test";
import { parseSubagent } from "../../../../src/formats/items/subagent";
import { parseWorkflow } from "../../../../src/formats/items/workflow";
import { createSourceNode } from "../../../../src/formats/source";
import { useWorkflowProjects } from "../../../support/workflows";

const createProject = useWorkflowProjects();
const parseWithKeys = (step, topLevelKeys = {}) =>
  parseWorkflow(createSourceNode({ ...topLevelKeys, agents: [{ run: "x", ...step }] }, "w.yaml"), "w");

function generateTypos(key) {
  return [...key].flatMap((letter, index) => {
    const [prefix, suffix] = [key.slice(0, index), key.slice(index + 1)];
    const swapped = prefix + suffix.slice(0, 1) + letter + suffix.slice(1);
    const typos = [prefix + suffix, prefix + letter + letter + suffix, `${prefix}q${suffix}`, swapped];
    return typos.filter((typo) => typo.replaceAll("_", "") !== key.replaceAll("_", ""));
  });
}

test.each(["approve", "isolate", "verify", "condition", "depends_on", "land", "budget", "tools", "deny_commands"])(
  "every typo of %s is an error, at any level",
  (key) => {
    for (const typo of generateTypos(key)) {
      const keys = { [typo]: "x" };
      for (const { value, diagnostics } of [
        parseWithKeys(keys),
        parseWithKeys({ settings: keys }),
        parseWithKeys({}, keys),
      ]) {
        expect(value).toBeUndefined();
        expect(diagnostics).toMatchObject([
          { severity: "error", cause: expect.stringContaining(`would disable "${key}"`) },
        ]);
      }
    }
  },
);

test.each([
  [{ aprove: "Go?" }, {}, 'Did you mean "approve"?'],
  [{ requiresApproval: true }, {}, 'Did you mean "approve"?'],
  [{ if: "a" }, {}, 'Did you mean "condition"?'],
  [{ needs: ["a"] }, {}, 'Did you mean "depends_on"?'],
  [{ dependencies: ["a"] }, {}, 'Did you mean "depends_on"?'],
  [{ settings: { verify: "make" } }, {}, 'Write "verify" on a step.'],
  [{ on_success: [{ type: "log", condition: "a" }] }, {}, 'Write "condition" on a step.'],
  [{}, { settings: { isolate: true } }, 'Write "isolate" on a step.'],
  [{ tools: ["read"] }, {}, `Write "tools" under a step's "settings".`],
  [{ settings: { allowed_tools: ["read"] } }, {}, 'Did you mean "tools"?'],
  [{}, { budget: { cost: 1 } }, `Write "budget" under the workflow's "settings".`],
  [{}, { settings: { budget: { dollars: 1 } } }, "The keys here are: cost, tokens."],
  [{}, { setings: { budget: { cost: 1 } } }, 'Did you mean "settings"?'],
])("%j with %j is an error", (step, topLevelKeys, fix) => {
  expect(parseWithKeys(step, topLevelKeys).diagnostics).toMatchObject([
    { severity: "error", fix: expect.stringContaining(fix) },
  ]);
});

test("a misspelled guard key is still an error after 150 warnings", () => {
  const unknownKeys = Object.fromEntries(Array.from({ length: 150 }, (_, index) => [`note${index}`, 1]));
  expect(parseWithKeys({ ...unknownKeys, aprove: "Go?" }).value).toBeUndefined();
});

test("x- keys, metadata, variables and anchor containers may use any name", () => {
  const topLevelKeys = { defaults: { verify: "make" }, metadata: { approval: "none" }, dependencies: ["git"] };
  expect(parseWithKeys({ "x-approve": 1, variables: { verify: 1 } }, topLevelKeys).value).toBeDefined();
});

test("a misspelled guard key prevents the run, and any other unknown key is a warning", async () => {
  const step = { run: "echo ran > ran" };
  const project = await createProject({
    workflows: { typo: { agents: [{ ...step, aprove: "Go?" }] }, odd: { agents: [{ ...step, colour: "red" }] } },
  });
  await expect(project.run({ name: "typo" })).rejects.toThrow('Did you mean "approve"?');
  expect((await project.run({ name: "odd" })).state).toBe("completed");
  expect(project.host.warnings.join()).toContain('Unknown key "agents[0].colour"');
});

test.each([
  [{ permissions: { edit: "deny" } }, "permission"],
  [{ tool: ["read"] }, "tools"],
  [{ "allowed-tools": ["read"] }, "tools"],
  [{ settings: { mcp_servers: ["a"] } }, "mcp_servers"],
])("a subagent with %j is an error", (keys, name) => {
  const { value, diagnostics } = parseSubagent(createSourceNode(keys, "a.yaml"), "a");
  expect(value).toBeUndefined();
  expect(diagnostics).toMatchObject([{ cause: expect.stringContaining(`would disable "${name}"`) }]);
});
