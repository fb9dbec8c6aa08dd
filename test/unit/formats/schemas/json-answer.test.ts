import { expect, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { extractJson } from "../../../../src/formats/schemas/json-schema";
import { useWorkflowProjects } from "../../../support/workflows";

const createProject = useWorkflowProjects();
const schema = {
  type: "object",
  required: ["bugs"],
  properties: { bugs: { type: "array", items: { type: "string" } } },
};
const wrapInFence = (text, language = "json") => `\`\`\`${language}\n${text}\n\`\`\``;
const DRAFT = '{"bugs": []}';
const FINAL = '{"bugs": ["x"]}';
const DRAFT_OPENINGS = [
  `The format is ${DRAFT}. Mine:\n`,
  `${wrapInFence(DRAFT)}\nNo, rather:\n`,
  `<think>${DRAFT}</think>`,
];

test.each([
  '{"bugs": ["x",]}',
  '{"bugs": ["x",]}\nThat is all.',
  '```json\n{"bugs": ["x", "cut o',
  '{"bu',
  "{",
  "```json",
  "{bugs: ['x']}",
  "{'bugs': ['x']}",
  '{ // one\n"bugs": ["x"]}',
  '{"bugs": [1]}',
  '{"issues": ["x"]}',
  '["x"]',
  wrapInFence('{"bugs": ["a "quoted" word"]}'),
])("a draft is not accepted in place of the final %j", (finalText) => {
  for (const opening of DRAFT_OPENINGS) expect(extractJson(opening + finalText, schema).ok).toBe(false);
});

test.each([
  ...DRAFT_OPENINGS.map((opening) => opening + FINAL),
  `{"bugs": [oops]}\nCorrected: ${FINAL}`,
  `${wrapInFence("if (a) { b: it's", "js")}\n${wrapInFence(FINAL)}`,
  `${wrapInFence(FINAL)}\nSee [1], and set {"strict": true} there.`,
  `${wrapInFence(FINAL)}\nThe fix:\n${wrapInFence("x = { a: 1 }", "js")}`,
  `${FINAL}\n{"level": "info"}`,
  `\uFEFFSo:\r\n${wrapInFence(FINAL).replaceAll("\n", "\r\n")}\r\n`,
])("the final answer is found in %j", (text) => {
  expect(extractJson(text, schema)).toEqual({ ok: true, value: { bugs: ["x"] } });
});

test.each([
  `<think>${DRAFT}</think>There is a bug.`,
  `<think>Maybe ${DRAFT}`,
  `${wrapInFence(FINAL)}\nElse ${DRAFT} would do.`,
])("%j has no answer", (text) => expect(extractJson(text, schema).ok).toBe(false));

test("a draft in the output file does not replace a malformed answer, and the model is asked again", async () => {
  const script = ({ text }) => {
    const [, file] = /Your output file is (\S+)\. /.exec(text) ?? [];
    if (file) writeFileSync(file, DRAFT);
    return file ? '{"bugs": ["x",]}' : FINAL;
  };
  const project = await createProject({ script });
  const run = await project.run({ steps: [{ id: "a", prompt: "Review", output: "a.json", output_schema: schema }] });
  expect([run.result("a").data, project.prompts().length]).toEqual([{ bugs: ["x"] }, 2]);
});
