import { expect, test } from "bun:test";
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { useWorkflowProjects } from "../../../support/workflows";

const createProject = useWorkflowProjects();
const ID = "1234567890123456789";

/** Runs the YAML `workflow`, whose commands append to the file `seen`, and returns that file. */
async function collectValues(workflow: string, variables = {}) {
  const project = await createProject({ workflows: { w: `settings: {max_concurrent: 1}\n${workflow}` } });
  expect((await project.run({ name: "w", variables })).cause).toBeUndefined();
  return project.read("seen");
}

test("lines keep their outer spaces and commas, without a BOM, CRLF or blank lines", async () => {
  const seen = await collectValues(String.raw`steps:
  - {id: lines, run: 'printf "\357\273\277 a \r\n\r\nb, c\t\n"'}
  - {id: line, run: 'echo "d, e "'}
  - {id: each, for_each: lines.output, run: 'printf "<%s>" {{item}} >> seen'}
  - {id: mapped, for_each: 'line.output.map(x => x)', run: 'printf "<%s>" {{item}} >> seen'}
  - {id: block, run: 'printf "<%s>" {{#each line.output}}{{this}} {{/each}} >> seen'}`);
  expect(seen).toBe("< a ><b, c\t><d, e ><d, e >");
});

test("numbers arrive as they were written in YAML, in JSON and in a variable", async () => {
  const seen = await collectValues(
    `variables:
  - {name: defaults, default: [{v: 1.10}]}
  - {name: passed, type: array}
steps:
  - {id: literal, for_each: [3.9, 3.10, 007, 1e3, ${ID}], run: 'echo {{item}} >> seen'}
  - {id: list, run: 'echo "[{\\"id\\": ${ID}}]"', output_schema: {type: array, items: {properties: {id: {type: integer, minimum: 1.0}}}}}
  - {id: text, for_each: list.output, run: 'echo {{item.id}} >> seen'}
  - {id: data, for_each: list.data, run: 'echo {{item.id}} >> seen'}
  - {id: rest, run: 'echo {{defaults.0.v}} {{passed}} >> seen'}`,
    { passed: `[2.0, ${ID}]` },
  );
  expect(seen.trim().split(/\s/)).toEqual(["3.9", "3.10", "007", "1e3", ID, ID, ID, "1.10", "2.0", ID]);
});

test("a number that has been rounded, or would be, is refused", async () => {
  const workflow = "variables: [{name: n, type: number}, {name: any}]\nsteps: [{run: 'echo {{n}} {{any}}'}]";
  const project = await createProject({ workflows: { w: workflow } });
  for (const variables of [{ n: ID }, { any: [Number(ID)] }])
    await expect(project.start({ name: "w", variables })).rejects.toThrow("would be rounded");
  await expect(project.start({ steps: [{ for_each: [Number(ID)], run: "true" }] })).rejects.toThrow("has been rounded");
});

test("a report before a bare value reaches a prompt, and is a note if a command uses the value", async () => {
  const steps = [
    { id: "read", prompt: "a" },
    { id: "parsed", prompt: "{{read.output}}" },
    { id: "use", run: "echo {{parsed.output}}" },
  ];
  const script = () => ({ ok: true as const, text: "PASS", report: "The findings" });
  const run = await (await createProject({ workflows: { w: { steps } }, script })).run({ name: "w" });
  expect([run.result("read").text, run.result("use").text]).toEqual(["The findings\n\nPASS", "PASS\n"]);
  expect(run.views[1].tasks[0].notes).toContainEqual(
    expect.objectContaining({ text: expect.stringContaining("The findings") }),
  );
});

test("a command over the output limit fails, and only an excerpt is stored", async () => {
  const project = await createProject({ workflows: { w: { steps: [{ id: "a", run: "yes" }] } } });
  expect((await project.run({ name: "w" })).cause).toContain("stopped after printing 256 MB");
  const { data } = project.app.directories;
  const sizes = readdirSync(data, { recursive: true }).map((name) => statSync(join(data, name)).size);
  expect(Math.max(...sizes)).toBeLessThan(5e6);
});

test("a resume keeps maxCost, unless it is given another", async () => {
  const steps = ["a", "b"].map((id) => ({ id, prompt: "Go" }));
  const project = await createProject({ workflows: { w: { steps } } });
  project.host.script = (turn) => turn.onProgress({ type: "usage", usage: { input: 1, output: 1, cost: 1 } }) ?? "ok";
  const { id: resume, cause } = await project.run({ name: "w", maxCost: 1 });
  expect(cause).toContain("higher --max-cost");
  expect((await project.run({ resume })).cause).toContain("is spent");
  expect(project.host.turns).toHaveLength(1);
  expect((await project.run({ resume, maxCost: 5 })).state).toBe("completed");
});

test("a cost limit refuses a model without a price, unless there is a token limit", async () => {
  const steps = [{ id: "a", prompt: "Go" }];
  const project = await createProject({
    workflows: { w: { steps }, capped: { steps, settings: { budget: { tokens: 9 } } } },
  });
  project.host.catalog.models[0].isUnpriced = true;
  expect((await project.run({ name: "w", maxCost: 1 })).cause).toMatch(/mock\/m1 has no known price.*limits\.tokens/);
  expect(project.host.turns).toEqual([]);
  expect((await project.run({ name: "capped", maxCost: 1 })).state).toBe("completed");
});
