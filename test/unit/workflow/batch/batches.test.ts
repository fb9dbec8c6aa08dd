import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { planBatches } from "../../../../src/engine/plan-batches";
import { readRawData } from "../../../../src/store/result-data";
import { alignPrompts, mentionsPath, parseBatchAnswers } from "../../../../src/workflow/batch/batch-text";
import { formatBatchReply, listBatchItems } from "../../../support/batches";
import { useWorkflowProjects } from "../../../support/workflows";

const createProject = useWorkflowProjects();

test("each prompt can be rebuilt from the aligned sections", async () => {
  const segment = fc.constantFrom("", "a", "b", "a text that is long", "another long text");
  await fc.assert(
    fc.asyncProperty(fc.array(fc.array(segment), { minLength: 1, maxLength: 4 }), async (prompts) => {
      const sections = alignPrompts(prompts);
      const rebuildPrompt = (_, index) =>
        sections.map((part) => (typeof part === "string" ? part : part[index])).join("");
      expect(prompts.map(rebuildPrompt)).toEqual(prompts.map((segments) => segments.join("")));
    }),
  );
});

test("an answer that is unclosed, or that another answer quotes, is not taken", () => {
  const reply = `Sure.\n<ANSWER n=1>a </answer> b</answer>\n<answer n="2">It says <answer n="3">x</answer></answer>
<answer n="3">y</answer><answer n='4' files="a.js">\r\nz\r\n</answer><answer n="6-7, 9-99">w</answer><answer n="5">cut`;
  expect([...parseBatchAnswers(reply, 9)].map(([index, { text }]) => [index, text])).toEqual([
    [0, "a </answer> b"],
    [3, "z"],
    [5, "w"],
    [6, "w"],
    [8, "w"],
  ]);
});

test("a path is mentioned only as a whole", () => {
  const texts = ["Fix a.js.", '"./a.js"', "a.js:12", "lib/a.js", "a.json", "a.js.map", "data.js"];
  expect(texts.filter((text) => mentionsPath(text, "a.js"))).toEqual(texts.slice(0, 3));
});

test("auto buys parallel sessions only when they cost little, and bounds a batch's size", () => {
  const planSizes = (tokens: number[], sharedTokens = 0, concurrency = 8, size: "auto" | number = "auto") =>
    planBatches(
      tokens.map((count) => ({ tokens: count })),
      { size, sharedTokens, concurrency },
    ).map(({ length }) => length);
  expect(planSizes(Array(24).fill(500))).toEqual([8, 8, 8]);
  expect(planSizes(Array(18).fill(2000))).toHaveLength(4);
  expect(planSizes(Array(18).fill(2000), 9000)).toEqual([9, 9]);
  expect(planSizes(Array(120).fill(500))).toHaveLength(14);
  expect(planSizes(Array(36).fill(10), 0, 1)).toEqual(Array(4).fill(9));
  expect(planSizes([100, 30_000, 100], 0, 1)).toEqual([1, 1, 1]);
  const items = Array(24).fill({ tokens: 500 });
  expect(planBatches(items, { size: "auto", sharedTokens: 0, concurrency: 8, marksLastReply: true })).toHaveLength(2);
  expect(planSizes(Array(7).fill(500), 0, 8, 3)).toEqual([3, 3, 1]);
});

test("shared text and files are sent once, and each item has its own data and share of the cost", async () => {
  const step = {
    id: "rate",
    for_each: ["a", "b", "c", "d"],
    batch: "AUTO",
    files: ["rules.md", "{{item}}.txt"],
    prompt: "Rate {{item}}.\n{{file:spec.md}}\nAnswer for {{item}} alone.",
    output_schema: { type: "object", required: ["score"] },
    escalate: "mock/m2",
    max_attempts: 1,
  };
  const project = await createProject({
    workflows: { flow: { steps: [step] } },
    files: { "spec.md": "The whole specification.", "rules.md": "Rules", "a.txt": "A", "b.txt": "B" },
    script({ text, model, onProgress }) {
      if (listBatchItems(text).length === 0)
        return text.startsWith("Rate d") && model.id === "m1" ? "Bad." : '{"score":9}';
      onProgress({ type: "usage", usage: { input: 1001, output: 41, cost: 0.4 } });
      return formatBatchReply(['{"score":1}', '```json\n{"score":2}\n```', undefined, "{}"]);
    },
  });
  const run = await project.run({ name: "flow" });
  const [{ text, files }, ...laterTurns] = project.host.turns;
  expect(text).toStartWith(
    "Rate [[value1]].\nThe whole specification.\nAnswer for [[value1]] alone.\n\nEnd with one JSON",
  );
  expect(text).toContain('<item n="2" attached="b.txt">b</item>');
  expect(files.map(({ name }) => name)).toEqual(["rules.md", "a.txt", "b.txt"]);
  expect(laterTurns.map((turn) => `${turn.text.slice(0, 6)} ${turn.model.id}`).sort()).toEqual([
    "Rate c m1",
    "Rate d m1",
    "Rate d m2",
  ]);
  expect(readRawData(run.result("rate"))).toEqual([1, 2, 9, 9].map((score) => ({ score })));
  expect(run.job.usage).toMatchObject({ input: 1001, output: 41 });
  for (const { usage } of run.views.slice(1)) expect(usage.cost).toBeCloseTo(0.1, 2);
});

test("the items of a batch that fails run alone, and a batch counts once against limits.tasks", async () => {
  const project = await createProject({
    script: ({ text }) => {
      const items = listBatchItems(text);
      if (items.includes("0")) return { ok: false, reason: "cut-off", cause: "Too long.", text: "" };
      return items.length > 0 ? formatBatchReply(items) : "alone";
    },
  });
  const numbers = Array.from({ length: 210 }, (_, index) => `${index}`);
  const run = await project.run({ steps: [{ id: "say", for_each: numbers, batch: "10", prompt: "Say {{item}}" }] });
  expect(readRawData(run.result("say"))).toEqual(numbers.fill("alone", 0, 10));
});

test.each([
  [{ batch: 2 }, '"batch" needs "for_each"'],
  [{ for_each: [1], batch: "many" }, "auto"],
  [{ for_each: [1], batch: 2, pick: "first" }, 'cannot be used with "pick"'],
  [{ on_no: "stop" }, '"on_no" needs "approve"'],
])("%j is rejected", async (keys, message) => {
  const project = await createProject();
  await expect(project.run({ steps: [{ prompt: "Go.", ...keys }] })).rejects.toThrow(message);
});
