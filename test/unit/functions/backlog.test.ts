import { expect, test } from "bun:test";
import { parseMarkdownList } from "../../../src/functions/backlog/markdown-list";
import { reportBacklog } from "../../../src/functions/backlog/merge-order";
import { stackBacklog } from "../../../src/functions/backlog/stacks";

test("parseMarkdownList keeps nested lines with their item, and omits checked items", () => {
  const markdown =
    "# To do\n\n- [ ] one\n  - detail\n\n  ```\n- code\n  ```\n* [X] done\n\n---\n\n2. two\nwrapped\n\nUse tabs.";
  expect(parseMarkdownList(markdown.replaceAll("\n", "\r\n"))).toEqual({
    items: ["one\n  - detail\n\n  ```\n- code\n  ```", "two\nwrapped"],
    context: "# To do\n\n---\n\nUse tabs.",
  });
  expect(parseMarkdownList("good first issue")).toBeUndefined();
});

test("stack-backlog stacks items that share a path or depend on each other, dependencies first", async () => {
  const planFields = [
    [["a.js:1-9"], [4]],
    [["lib/"], []],
    [["./A.js"], []],
    [["d.js"], []],
    [["lib/e.js"], []],
    [["lib2/f.js"], [6, 99]],
  ];
  const plans = planFields.map(([files, depends_on], index) => ({ item: index + 1, depends_on, parts: [{ files }] }));
  const items = [1, 2, 3, 4, 5, 6, 7].map((number) => ({ number, label: `${number}`, task: { slug: "x" } }));
  const { data } = await stackBacklog.run({ items, plans, suffix: "run" });
  expect(data.stacks.map((stack) => stack.items.map(({ number }) => number))).toEqual([[4, 1, 3], [2, 5], [6]]);
  expect(data.skipped).toMatchObject([{ number: 7, left: ["The plan left it out."] }]);
});

test("report-backlog states only the part of the merge order that passes", async () => {
  const branches = ["a", "b", "c"];
  const checkedOutcome = {
    evidence: "2 tests pass.\nFlaky: x\nUnverified: y",
    review: "Review: no findings.",
    cost: 0.004,
  };
  const input = reportBacklog.input.parse({
    outcomes: branches.map((branch, index) => ({
      number: index + 1,
      label: `x|${branch}`,
      branch,
      cost: 1,
      left: [],
      ...(index === 0 && checkedOutcome),
    })),
    base: "main",
    combination: { merges: branches.map((title) => ({ title, commit: title })), commit: "c", exclusions: {} },
    error: "A test fails.",
    passes: ["", null, null],
    planning_cost: 0.5,
  });
  const { data, text } = await reportBacklog.run(input);
  expect(data.order).toEqual(["a"]);
  expect(text).toContain("for $2.50");
  expect(text.split("\n").slice(-3)).toEqual([
    "| 1 | x\\|a | a | 2 tests pass. Flaky: x. Unverified: y | no findings. | $0.0040 |  |",
    "|  | x\\|b | b |  |  | $1.00 | The checks fail once it is merged after those above. A test fails. |",
    "|  | x\\|c | c |  |  | $1.00 | Its merge is unproved, as it follows b. |",
  ]);
});
