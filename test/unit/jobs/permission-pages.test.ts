import { expect, test } from "bun:test";
import { CONFIRM_ACTION } from "../../../src/hosts/plugin";
import { MAX_PAGES, withPagination } from "../../../src/jobs/permission-pages";

const createNumberedLines = (count: number) => Array.from({ length: count }, (_, index) => `line ${index}`).join("\n");

async function requestPermission(action: string, detail: string, { effect = "ask", rejected = -1 } = {}) {
  const prompts = [];
  const promptUser = async (request) => prompts.push(request) - 1 !== rejected;
  const isAllowed = await withPagination(promptUser, [{ action: "*", resource: "*", effect }])({
    action,
    resources: [detail],
    detail,
  });
  return { allowed: isAllowed, prompts, rows: prompts.map((prompt) => prompt.detail.split("\n")) };
}

test("a long confirmation is shown in full, in pages of ten rows", async () => {
  const { allowed, rows } = await requestPermission(CONFIRM_ACTION, createNumberedLines(25));
  expect(allowed).toBe(true);
  expect(rows.map((page) => page.length)).toEqual([10, 10, 8]);
  expect(rows.flatMap((page) => page.slice(1)).join("\n")).toBe(createNumberedLines(25));
});

test("rejecting one page rejects the request", async () => {
  expect(await requestPermission(CONFIRM_ACTION, createNumberedLines(25), { rejected: 1 })).toMatchObject({
    allowed: false,
    prompts: [{}, {}],
  });
});

test("the host's own permission prompt follows the pages of a command", async () => {
  const { allowed, prompts } = await requestPermission("bash", createNumberedLines(12), { rejected: 2 });
  expect([allowed, ...prompts.map(({ action }) => action)]).toEqual([false, CONFIRM_ACTION, CONFIRM_ACTION, "bash"]);
});

test("a short, allowed or denied request goes to the host without pagination", async () => {
  for (const [lines, effect] of [
    [10, "ask"],
    [25, "allow"],
    [25, "deny"],
  ] as const)
    expect((await requestPermission("bash", createNumberedLines(lines), { effect })).prompts).toMatchObject([
      { action: "bash" },
    ]);
});

test("the last page reports the number of omitted rows", async () => {
  const { rows } = await requestPermission(CONFIRM_ACTION, createNumberedLines(1000));
  expect([rows.length, rows.at(-1).at(-1)]).toEqual([MAX_PAGES, "[821 more rows are NOT shown]"]);
});

test("a step's long approval uses one prompt, which names the command that shows the full text", async () => {
  const prompts = [];
  const detail = createNumberedLines(46);
  const request = { action: CONFIRM_ACTION, resources: [detail], detail, task: "run_1.2" };
  expect(await withPagination(async (prompt) => prompts.push(prompt) > 0, [])(request)).toBe(true);
  expect(prompts).toMatchObject([
    { detail: expect.stringMatching(/^This has 46 lines.*runs show run_1.2\nline 0.*line 45$/s) },
  ]);
});
