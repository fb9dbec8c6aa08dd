// How often each job runs the project's whole test suite. These are counts, so they need neither a real host nor an idle
// machine.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { startRun } from "../../src/operations/start-run";
import { prepareRun, type RunRequest } from "../../src/workflow/launch/prepare";
import type { FakeHostScript } from "../../test/support/fake-host";
import { createPlanJson, JOB_PROJECT } from "../../test/support/jobs";
import { createMigrationScript } from "../../test/support/migration";
import { createSandbox } from "../../test/support/sandbox";
import { withFakeHostApp } from "../fake-host-app";
import { logProgress } from "../measure";
import { createUpperBoundTarget, type SectionResult } from "../table";

interface SuiteScenario {
  label: string;
  maxRuns: number;
  request: RunRequest;
  script: FakeHostScript;
  files?: Record<string, string>;
}

const NO_FINDINGS = '{"findings":[]}';

/** The first rule whose pattern matches a prompt answers it. Its function may write files in the agent's directory. */
function createRuleScript(
  ...rules: [RegExp, (write: (path: string, text: string) => undefined, match: string[]) => string][]
): FakeHostScript {
  return ({ text, spec }) => {
    const [pattern, respond] = rules.find(([rulePattern]) => rulePattern.test(text));
    return respond((path, content) => void writeFileSync(join(spec.directory, path), content), pattern.exec(text));
  };
}

function createItemsScenario(label: string, maxRuns: number, brokenItem?: string): SuiteScenario {
  const for_each = Array.from({ length: 40 }, (_, index) => `item${index}`);
  const step = { for_each, isolate: true, prompt: "Write {{item}}", verify: "sh run-tests.sh" };
  const script = createRuleScript(
    [
      /^Write (\w+)/,
      (write, [, item]) => write(`src/${item}.txt`, item === brokenItem ? "BROKEN\n" : "fine\n") ?? "Done.",
    ],
    [/./, (write) => write(`src/${brokenItem}.txt`, "fine\n") ?? "Repaired."],
  );
  return { label, maxRuns, request: { steps: [step] }, script };
}

function createMigrationScenario(fileCount: number, irregularCount: number): SuiteScenario {
  const createEntry = (_: unknown, index: number) => [
    `lib/${index}.txt`,
    index < irregularCount ? "old, irregular\n" : "old\n",
  ];
  return {
    label: `\`/migrate pattern=…\`, ${fileCount} files${irregularCount > 0 ? `, of which ${irregularCount} are irregular` : ""}`,
    maxRuns: 3,
    request: { name: "migrate", variables: { change: "old to new", pattern: "old", paths: "lib" } },
    script: createMigrationScript(),
    files: Object.fromEntries(Array.from({ length: fileCount }, createEntry)),
  };
}

const BACKLOG_ITEMS = ["v", "w", "x", "y", "z"];
const BACKLOG_PLANS = BACKLOG_ITEMS.map((name, index) => ({
  ...JSON.parse(createPlanJson([name], { small: true })),
  item: index + 1,
  depends_on: [],
}));
const buildPart: Parameters<typeof createRuleScript>[0] = [
  /Write (\w+)/,
  (write, [, name]) => write(`src/${name}.txt`, "built\n") ?? "Done.",
];

const SCENARIOS: SuiteScenario[] = [
  createItemsScenario("40 isolated items with one shared `verify`", 6),
  createItemsScenario("The same, with one item broken", 18, "item17"),
  createMigrationScenario(12, 0),
  createMigrationScenario(150, 12),
  {
    label: "`/ship`, a small task",
    maxRuns: 2,
    request: { name: "ship", variables: { task: "Add x" } },
    script: createRuleScript(
      [/Review this change/, () => NO_FINDINGS],
      [/./, (write) => write("src/x.txt", "built\n") ?? createPlanJson([], { small: true })],
    ),
  },
  {
    label: "`/ship`, two parts and a fix",
    maxRuns: 3,
    request: { name: "ship", variables: { task: "Add x and y" } },
    script: createRuleScript(
      [/Plan this/, () => createPlanJson(["x", "y"])],
      [/only the fixes/, () => NO_FINDINGS],
      [
        /Review this change/,
        (write) => write("src/x.txt", "fixed\n") ?? '{"findings":[{"fault":"Typo","status":"fixed"}]}',
      ],
      buildPart,
    ),
  },
  {
    label: "`/best-of`, three attempts",
    maxRuns: 4,
    request: { name: "best-of", variables: { task: "Add x" } },
    script: createRuleScript(
      [/<candidate/, () => '{"winner":1,"reason":"Simplest."}'],
      [/this approach: (\w+)/, (write, [, name]) => write("src/x.txt", `${name}\n`) ?? "Done."],
      [/./, () => '{"approaches":["plain","clever","short"]}'],
    ),
  },
  {
    label: "`/backlog`, five items and their combination",
    maxRuns: 7,
    request: { name: "backlog", variables: { items: BACKLOG_ITEMS.map((name) => `- Add ${name}`).join("\n") } },
    script: createRuleScript(
      [/Plan each item/, () => JSON.stringify({ plans: BACKLOG_PLANS })],
      [/Review this change/, () => NO_FINDINGS],
      buildPart,
    ),
  },
];

export async function benchmarkSuites(): Promise<SectionResult> {
  const counts: number[] = [];
  for (const scenario of SCENARIOS) {
    counts.push(await countSuiteRuns(scenario));
    logProgress(`suites: ${scenario.label}: ${counts.at(-1)}`);
  }
  const rows = SCENARIOS.map(({ label, maxRuns }, index) => [label, `${counts[index]}`, `${maxRuns}`]);
  return {
    tables: [{ title: "Runs of the whole test suite", head: ["", "Runs", "Target"], rows }],
    targets: SCENARIOS.map(({ label, maxRuns }, index) =>
      createUpperBoundTarget(label, counts[index], maxRuns, "runs"),
    ),
  };
}

async function countSuiteRuns({ label, request, script, files }: SuiteScenario): Promise<number> {
  const runner = `printf x >> "$HOME/count/runs"\n${JOB_PROJECT["run-tests.sh"]}`;
  const sandbox = createSandbox("", { plugin: false, files: { ...JOB_PROJECT, "run-tests.sh": runner, ...files } });
  mkdirSync(join(sandbox.env.HOME, "count"));
  try {
    await withFakeHostApp(
      sandbox,
      async (app, caller) => {
        const job = await startRun(await prepareRun(app, { ...caller, ask: async () => true }, request), request);
        await job.done;
        if (job.state.outcome.state !== "completed") throw new Error(`${label}: ${job.state.outcome.cause}`);
      },
      script,
    );
    return readFileSync(join(sandbox.env.HOME, "count/runs"), "utf8").length;
  } finally {
    sandbox.remove();
  }
}
