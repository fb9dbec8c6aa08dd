import { describe, expect, test } from "bun:test";
import { chmodSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { toJournalPatch } from "../../../../src/changes/journal-patch";
import { SecretMasker } from "../../../../src/jobs/secret-masker";
import { startBackgroundTask } from "../../../../src/tasks/background-task";
import { findCriticalPath } from "../../../../src/views/report/critical-path";
import { renderStepDiagram } from "../../../../src/views/report/diagram";
import { html } from "../../../../src/views/report/html";
import { listEntryIncidents } from "../../../../src/views/report/incidents";
import { formatReportCost, formatTokenTotal } from "../../../../src/views/report/labels";
import { flattenReportEntries } from "../../../../src/views/report/report-data";
import { computeMaxTextLength, renderTextBlock } from "../../../../src/views/report/text-blocks";
import { Timeline } from "../../../../src/views/report/timeline";
import { hangForever } from "../../../support/fake-host";
import { readJournal } from "../../../support/journal";
import {
  initRepository,
  readRunReportData,
  renderRunPage,
  reportTurnUsage,
  runMarkupFixture,
  runMigrationFixture,
  runOpunFromSource,
} from "../../../support/reports";
import { useWorkflowProjects } from "../../../support/workflows";

const createProject = useWorkflowProjects();

describe("the timeline", () => {
  const createStartedEvent = (step) => ({ type: "step.started", step });
  const createEndedEvent = (step) => ({ type: "step.ended", step });
  const createQueuedEvent = (task, step, agent = "explore") => ({ type: "task.queued", task, step, agent });
  const createActivityEvent = (task, state) => ({ type: "task.activity", task, activity: { state } });
  const createTaskEndedEvent = (task, state) => ({ type: "task.ended", task, outcome: { state } });
  const buildTimeline = (...timedEvents) => {
    const timeline = new Timeline();
    for (const [timestamp, ...events] of timedEvents)
      for (const event of events) timeline.recordEvent(event, timestamp);
    return timeline;
  };
  const formatSpans = (timeline, key) =>
    timeline.lanes.get(key).spans.flatMap(({ phase, from, to }) => (to > from ? `${phase} ${from}-${to}` : []));

  test("distinguishes the queue, work, wait and retry phases", () => {
    const timeline = buildTimeline(
      [100, createStartedEvent("a")],
      [110, createQueuedEvent("t1", "a")],
      [120, createActivityEvent("t1", "running")],
      [130, createActivityEvent("t1", "waiting")],
      [150, createActivityEvent("t1", "running")],
      [160, createTaskEndedEvent("t1", "failed")],
      [170, createQueuedEvent("t2", "a"), createActivityEvent("t2", "running")],
      [180, createActivityEvent("t2", "retrying")],
      [190, createTaskEndedEvent("t2", "failed")],
      [195, createEndedEvent("a")],
    );
    expect(formatSpans(timeline, "a").join(", ")).toBe(
      "queue 0-20, work 20-30, wait 30-50, work 50-60, retry 60-70, work 70-80, retry 80-90",
    );
  });

  test("an item is queued from when it was planned, and waiting for a file counts as a wait", () => {
    const timeline = buildTimeline(
      [0, createStartedEvent("a"), createQueuedEvent("t1", "a", "wait"), createActivityEvent("t1", "running")],
      [5, createTaskEndedEvent("t1", "completed"), { type: "steps.planned", parent: "a", steps: [{ key: "a[1]" }] }],
      [30, createStartedEvent("a[1]"), createQueuedEvent("t2", "a[1]"), createActivityEvent("t2", "running")],
      [40, createTaskEndedEvent("t2", "completed"), createEndedEvent("a[1]"), createEndedEvent("a")],
    );
    expect(formatSpans(timeline, "a")).toEqual(["wait 0-5", "parts 5-40"]);
    expect(formatSpans(timeline, "a[1]")).toEqual(["queue 5-30", "work 30-40"]);
  });

  test("excludes the time between a stop and a resume, and extends an unfinished run to now", () => {
    const timeline = buildTimeline(
      [0, createStartedEvent("a"), createQueuedEvent("t1", "a"), createActivityEvent("t1", "running")],
      [10, { type: "job.ended" }],
      [500, { type: "job.delivered" }],
      [
        9010,
        { type: "job.resumed" },
        createStartedEvent("a"),
        createQueuedEvent("t2", "a"),
        createActivityEvent("t2", "running"),
      ],
    );
    timeline.stop(9040);
    expect(timeline.resumes).toEqual([{ time: 10, stoppedMs: 9000 }]);
    expect(formatSpans(timeline, "a")).toEqual(["work 0-10", "work 10-40"]);
  });
});

const createEntry = (key, endSequence, needs = [], children = [], parent = undefined) => ({
  ...{ key, anchor: key, title: key, state: "completed", tasks: [], children },
  ...{ step: { needs, parent, attempts: [] }, lane: { endSequence: endSequence, spans: [] } },
});

describe("the critical path", () => {
  const getCriticalPathKeys = (...entries) => findCriticalPath(entries).map(({ key }) => key);

  test("follows the dependency that ended last, through skipped steps", () => {
    const steps = [
      createEntry("quick", 2),
      createEntry("slow", 5),
      createEntry("skip", 0, ["slow"]),
      createEntry("aside", 6, ["quick"]),
    ];
    expect(
      getCriticalPathKeys(createEntry("end", 9, ["quick", "skip"]), ...steps, createEntry("never", 0, ["end"])),
    ).toEqual(["slow", "end"]);
  });

  test("includes the last item to end, and every round", () => {
    const items = [createEntry("a[1]", 4, [], [], "a"), createEntry("a[2]", 3, [], [], "a")];
    const rounds = [createEntry("b#1", 6, [], [], "b"), createEntry("b#2", 7, [], [], "b")];
    expect(getCriticalPathKeys(createEntry("a", 5, [], items), createEntry("b", 8, ["a"], rounds)).join(" ")).toBe(
      "a a[1] b b#1 b#2",
    );
  });
});

describe("the step diagram", () => {
  const parseBoxPositions = (markup) =>
    [...markup.matchAll(/class="box[^>]*? x="(\d+)" y="(\d+)"/g)].map(([, x, y]) => [+x, +y]);

  test("boxes do not overlap, and no arrow passes behind a box", async () => {
    const graphs = fc.array(fc.array(fc.nat(7), { maxLength: 3 }), { minLength: 1, maxLength: 8 });
    const property = fc.property(graphs, (lists) => {
      const needs = lists.map((list, index) => [...new Set(list)].filter((need) => need < index).map(String));
      const { markup } = renderStepDiagram(
        needs.map((stepNeeds, index) => createEntry(`${index}`, index + 1, stepNeeds)),
        new Set(),
      );
      const boxes = parseBoxPositions(markup);
      expect(new Set(boxes.map(String)).size).toBe(lists.length);
      const arrows = [...markup.matchAll(/M(\d+) (\d+)H(\d+)/g)].map((match) => match.slice(1).map(Number));
      expect(arrows.length).toBe(needs.flat().length);
      for (const [from, level, to] of arrows)
        expect(boxes.filter(([x, y]) => x >= from && x < to && y < level && level < y + 44)).toEqual([]);
    });
    await fc.assert(property, { seed: 1, numRuns: 200 });
  });

  test("many similar steps share a box", () => {
    const keys = Array.from({ length: 1000 }, (_, index) => `p${index}`);
    const { markup } = renderStepDiagram(
      [...keys.map((key) => createEntry(key, 1)), createEntry("end", 2, keys)],
      new Set(),
    );
    expect(parseBoxPositions(markup).length).toBe(2);
    expect(markup).toContain("1,000 steps");
  });
});

describe("a report", () => {
  test("has the retries, fallbacks and diffs, even after the repository is deleted", async () => {
    const { project, id } = await runMigrationFixture(createProject);
    rmSync(join(project.directory, ".git"), { recursive: true });
    const reportData = readRunReportData(project, id);
    expect(
      flattenReportEntries(reportData.entries)
        .flatMap(listEntryIncidents)
        .map(({ entry, kind }) => [entry.title, kind]),
    ).toEqual([
      ["src/cart.js", "retry"],
      ["risks", "fallback"],
    ]);
    expect(renderRunPage(project, id).match(/<ins>\+ {2}logger\.info/g).length).toBe(3);
  });

  test("distinguishes an unknown cost from no cost", async () => {
    const agents = [
      ...["priced", "unpriced", "silent"].map((id) => ({ id, prompt: id })),
      { id: "shell", run: "echo hi" },
      { id: "mixed", for_each: ["priced", "silent"], prompt: "{{item}}" },
    ];
    const script = (turn) => {
      if (turn.text !== "silent") reportTurnUsage(turn, 1000, 200, turn.text === "priced" ? 0.25 : undefined);
      return "Done.";
    };
    const project = await createProject({ workflows: { costs: { agents } }, script });
    const { entries } = readRunReportData(project, (await project.run({ name: "costs" })).id);
    expect(entries.map(({ usage }) => [formatTokenTotal(usage), formatReportCost(usage)])).toEqual([
      ["1,200", "$0.25"],
      ["1,200", "unknown"],
      ["unknown", "unknown"],
      ["", ""],
      ["1,200 + unknown", "$0.25 + unknown"],
    ]);
  });

  test("shows a run that was interrupted by a host restart", async () => {
    const { promise: promptReceived, resolve } = Promise.withResolvers();
    const agents = [
      { id: "stuck", prompt: "Think." },
      { id: "later", prompt: "Go on." },
    ];
    const project = await createProject({ workflows: { cut: { agents } }, script: () => resolve() ?? hangForever() });
    const { id } = await project.start({ name: "cut" });
    await promptReceived;
    expect(readRunReportData(project, id).entries.map(({ state }) => state)).toEqual(["running", "pending"]);
    await project.restart();
    expect(
      readRunReportData(project, id)
        .entries.flatMap(listEntryIncidents)
        .map(({ kind }) => kind),
    ).toEqual(["interrupted"]);
    expect(renderRunPage(project, id)).toContain("Think.");
  });

  test("escapes HTML and control characters", async () => {
    const { project, id } = await runMarkupFixture(createProject);
    const page = renderRunPage(project, id);
    for (const raw of ["<script", "<img", 'onerror="', "\u001b"]) expect(page).not.toContain(raw);
    const property = fc.property(fc.string(), (text) => {
      expect(html`${text}`.markup).not.toMatch(/[<>"']/);
      expect(html`${text}`.markup.replace(/&#(\d+);/g, (_, code) => String.fromCharCode(code))).toBe(text);
    });
    await fc.assert(property, { seed: 1 });
  });

  test("truncates only the longest texts, and keeps their start and end", () => {
    expect(computeMaxTextLength(Array(2000).fill(5).concat(900_000))).toBe(1_000_000);
    expect(computeMaxTextLength(Array(1000).fill(100_000))).toBe(30_000);
    expect(renderTextBlock("Output", `start${"x".repeat(100)}close`, 10).markup).toMatch(
      /start<mark>… 100 more .*close</,
    );
  });
});

describe("credentials", () => {
  const env = { DEPLOY_SECRET: "db.internal.example", SIGNING_KEY: "first-line-of-key\nsecond-line-of-key" };
  const secretPattern = /db\.internal|line-of-key/;
  const createLeakingScript = (turnResult) => (turn) => {
    writeFileSync(join(turn.spec.directory, "settings.txt"), `${env.DEPLOY_SECRET}\n${env.SIGNING_KEY}\n`);
    return turnResult;
  };

  test.each([
    ["merged", `Wrote ${env.DEPLOY_SECRET} ⟦as is⟧`],
    ["not merged", { ok: false, reason: "filtered", cause: "Refused.", text: "⟦as is⟧" }],
  ])("are masked in a run's journal and report, even without the env values: diff %s", async (label, turnResult) => {
    const agents = [{ id: "set", prompt: "Use {{env.DEPLOY_SECRET}}.", isolate: true }];
    const project = await createProject({
      env,
      workflows: { deploy: { agents } },
      script: createLeakingScript(turnResult),
    });
    initRepository(project);
    const { id } = await project.run({ name: "deploy" });
    const page = renderRunPage(project, id, {});
    expect(readJournal(project.app.store, id)).not.toMatch(secretPattern);
    expect(page).not.toMatch(secretPattern);
    for (const text of [`Diff, ${label}`, "+⟦env.DEPLOY_SECRET⟧", "+⟦env.SIGNING_KEY⟧"]) expect(page).toContain(text);
    expect(page).toMatch(/[ >]⟦as is⟧/);
  });

  test("are masked in a task's report", async () => {
    const project = await createProject({
      env,
      files: { "a.txt": "a" },
      script: createLeakingScript(`It is ${env.SIGNING_KEY}`),
    });
    initRepository(project);
    const { job } = await startBackgroundTask(project.app, project.caller, {
      prompt: "Sign.",
      agent: "explore",
      isolate: true,
    });
    await job.done;
    const page = renderRunPage(project, job.id, env);
    expect(page).toContain("+⟦env.SIGNING_KEY⟧");
    expect(page).not.toContain("line-of-key");
  });

  test("do not leak through a binary patch or at a diff's truncation point", () => {
    const secrets = new SecretMasker(env);
    const binary = "diff --git a/k b/k\nGIT binary patch\nliteral 4\nLcmZQzU|;|M00aO5\n\n";
    const journalPatch = toJournalPatch(
      `${binary}diff --git a/t b/t\n${`+${env.DEPLOY_SECRET}\n`.repeat(20_000)}`,
      secrets,
    );
    expect(journalPatch).toStartWith("diff --git a/k b/k\nBinary file\ndiff --git a/t b/t\n+⟦env.DEPLOY_SECRET⟧\n");
    expect(journalPatch).toMatch(/⟧\n… \d+ more characters were not recorded\.\n$/);
    expect(journalPatch).not.toContain("+d");
  });
});

test("opun runs report writes a file with mode 0600, at the default or the given path", async () => {
  const project = await createProject({ workflows: { one: { agents: [{ id: "a", prompt: "Hello." }] } } });
  const { id } = await project.run({ name: "one" });
  const defaultPath = join(project.app.store.getJobDirectory(id), "report.html");
  const explicitPath = join(project.directory, "old.html");
  writeFileSync(explicitPath, "x".repeat(100_000));
  chmodSync(explicitPath, 0o644);
  expect(runOpunFromSource(project, "runs", "report", "last").stdout).toBe(`${defaultPath}\n`);
  expect(runOpunFromSource(project, "runs", "report", id, "-o", "old.html").stdout).toBe(`${explicitPath}\n`);
  for (const file of [defaultPath, explicitPath]) {
    expect(statSync(file).mode & 0o777).toBe(0o600);
    expect(readFileSync(file, "utf8")).toBe(renderRunPage(project, id));
  }
  expect(runOpunFromSource(project, "runs", "report", id, "-o", "-").stdout).toBe(renderRunPage(project, id));
  const failedResult = runOpunFromSource(project, "runs", "report", id, "-o", "no/such/folder.html");
  expect([failedResult.status, failedResult.stderr]).toEqual([1, expect.stringContaining("cannot be written to")]);
  expect(runOpunFromSource(project, "runs", "report", "run_00000000").status).toBe(1);
});
