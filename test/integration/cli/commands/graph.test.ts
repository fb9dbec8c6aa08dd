import { expect, test } from "bun:test";
import { runOpunFromSource } from "../../../support/reports";
import { useWorkflowProjects } from "../../../support/workflows";

const createProject = useWorkflowProjects();

const workflows = {
  release: {
    agents: [
      { id: "list", run: "git ls-files" },
      { id: "port", for_each: "list.output", isolate: true, prompt: "Port {{item}}." },
      { id: "risks", subagent: "oracle", parallel: true, prompt: "Risks?", settings: { continue_on_error: true } },
      { id: "polish", condition: "risks.success", workflow: "review", repeat: { until: "polish.success", max: 2 } },
      { id: "ship", approve: "Ship it?" },
    ],
  },
  review: { agents: [{ id: "read", prompt: "Read it." }] },
};

test("the text output groups steps by depth and lists each step's options", async () => {
  expect(
    runOpunFromSource(await createProject({ workflows }), "graph", "release").stdout,
  ).toBe(`Workflow release, 5 steps
1 ─ list  [shell: git ls-files]
2 ┬ port  [agent]
  │   after     list
  │   for each  list.output
  │   isolated  in a git worktree
  └ risks  [agent: oracle]
      after     list
      may fail  without blocking others
3 ─ polish  [workflow: review]
      after     port, risks
      only if   risks.success
      repeats   at most 2 rounds, until polish.success
4 ─ ship  [approval]
      after     polish
      approval  Ship it?

Sub-workflow review, 1 step
1 ─ read  [agent]
`);
});

test("JSON and Mermaid output have the same edges, also for a workflow given by path", async () => {
  const project = await createProject({ workflows });
  const graph = JSON.parse(
    runOpunFromSource(project, "graph", ".opencode/opun/workflows/release.yaml", "--json").stdout,
  );
  expect(graph.steps[3]).toEqual({
    ...{ id: "polish", kind: "workflow", depth: 2, needs: ["port", "risks"], workflow: "review" },
    ...{ condition: "risks.success", repeat: { until: "polish.success", max: 2 } },
  });
  expect(graph.calls).toEqual([{ name: "review", steps: [{ id: "read", kind: "agent", depth: 0, needs: [] }] }]);
  expect(
    runOpunFromSource(project, "graph", "release", "--mermaid")
      .stdout.match(/^ +w\w+ [-=].*/gm)
      .map((line) => line.trim()),
  ).toEqual([
    "w0s0 --> w0s1",
    "w0s0 --> w0s2",
    "w0s1 -.-> w0s3",
    "w0s2 -.-> w0s3",
    "w0s3 --> w0s4",
    "w0s3 == calls ==> w1",
  ]);
  expect(runOpunFromSource(project, "graph", "release", "--mermaid", "--json").status).toBe(2);
});

test("special characters in labels are escaped", async () => {
  const question = '"] <b>*x*</b> `y` _z_ #quot; %% fa:fa-car \\n $$a$$';
  const project = await createProject({
    workflows: { odd: { agents: [{ id: "end", approve: `${question}\u001b[2J` }] } },
  });
  const [, label] = runOpunFromSource(project, "graph", "odd", "--mermaid").stdout.match(
    /^ {2}w0s0\{\{"end<br>approval: (.*)"\}\}$/m,
  );
  expect(label.replace(/#\d+;/g, "")).toMatch(/^[a-z -]+$/);
  expect(label.replace(/#(\d+);/g, (_, code) => String.fromCodePoint(code))).toBe(question);
  expect(runOpunFromSource(project, "graph", "odd").stdout).toEndWith(`approval  ${question}\n`);
});

test("a workflow that is called many times is drawn once", async () => {
  const createWorkflowAtDepth = (depth) => ({
    agents: Array.from({ length: 4 }, (_, index) => ({
      id: `s${index}`,
      ...(depth < 7 ? { workflow: `w${depth + 1}` } : { run: "true" }),
    })),
  });
  const nestedWorkflows = Object.fromEntries(
    Array.from({ length: 8 }, (_, depth) => [`w${depth}`, createWorkflowAtDepth(depth)]),
  );
  expect(
    runOpunFromSource(await createProject({ workflows: nestedWorkflows }), "graph", "w0").stdout.match(
      /^Sub-workflow/gm,
    ).length,
  ).toBe(7);
});

test("an invalid workflow is rejected with the error's position", async () => {
  const broken = "agents:\n  - id: a\n    prompt: Go.\n    depends_on: [nowhere]\n";
  const { status, stdout, stderr } = runOpunFromSource(
    await createProject({ workflows: { broken } }),
    "graph",
    "broken",
  );
  expect([status, stdout]).toEqual([1, ""]);
  expect(stderr).toMatch(/broken\.yaml:4:\d+.*no step "nowhere"/);
});
