// OPUN_CHROMIUM is the browser's path if it is not on PATH. OPUN_SCREENSHOTS is a directory in which to save
// screenshots.
import { afterAll, afterEach, beforeAll, expect, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";
import { findOnPath } from "../../src/base/process/executables";
import { JobStore } from "../../src/store/job-store";
import { startBackgroundTask } from "../../src/tasks/background-task";
import { COMPLETED_OUTCOME, writeRun } from "../support/journal";
import {
  INJECTED_MARKUP,
  initRepository,
  renderRunPage,
  runLargeFixture,
  runMarkupFixture,
  runMigrationFixture,
  waitForBlockedTask,
} from "../support/reports";
import { useWorkflowProjects } from "../support/workflows";

const createProject = useWorkflowProjects();
const screenshotDirectory = process.env.OPUN_SCREENSHOTS;
const PHONE = { width: 360, height: 740 };
let browser;
let openVisits = [];

beforeAll(async () => {
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const executablePath = process.env.OPUN_CHROMIUM ?? names.map((name) => findOnPath(name, process.env)).find(Boolean);
  if (!executablePath) throw new Error("Install Chromium, or set OPUN_CHROMIUM to its path.");
  browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
});
afterAll(() => browser?.close());

// Every page must have requested only its own URL, and must not have violated its Content Security Policy.
afterEach(async () => {
  const visits = openVisits;
  openVisits = [];
  for (const { page, url, requests, messages } of visits) {
    await page.context().close();
    expect(requests).toEqual([url]);
    expect(messages).toEqual([]);
  }
});

async function openReport({ project, id }, options = {}) {
  const file = join(project.directory, "..", "report.html");
  writeFileSync(file, renderRunPage(project, id));
  const context = await browser.newContext({ offline: true, viewport: { width: 1180, height: 900 }, ...options });
  const page = await context.newPage();
  const visit = { page, url: pathToFileURL(file).href, requests: [], messages: [] };
  openVisits.push(visit);
  page.on("request", (request) => visit.requests.push(request.url()));
  page.on("console", (message) => visit.messages.push(message.text()));
  await page.goto(visit.url);
  return page;
}

const takeScreenshot = (page, name, options = {}) =>
  screenshotDirectory &&
  page.screenshot({ path: join(screenshotDirectory, `${name}.png`), fullPage: true, ...options });
const getRow = (page, name) => page.locator("summary.row").filter({ has: page.getByText(name, { exact: true }) });
const getStyle = (locator, name) => locator.evaluate((element, name) => getComputedStyle(element)[name], name);
const getHorizontalOverflow = (page) => page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
const expandAll = (page) =>
  page.evaluate(() => {
    for (const details of document.querySelectorAll("details")) details.open = true;
  });

test("a run's report renders in light mode, in dark mode and on a phone", async () => {
  const run = await runMigrationFixture(createProject, screenshotDirectory ? 400 : 50);
  const page = await openReport(run);
  await takeScreenshot(page, "light");
  expect(await page.locator("h1").innerText()).toMatch(/migrate-logger.*done/s);
  expect(await page.locator(".path a").allInnerTexts()).toContain("ship");
  expect(await getRow(page, "src/cart.js").innerText()).toContain("1 retry");
  expect(await getRow(page, "risks").innerText()).toMatch(/1 fallback.*2,904.*\$0\.0106/s);
  const fills = ["work", "wait"].map((phase) =>
    getStyle(getRow(page, "ship").or(getRow(page, "find")).locator(`rect.${phase}`).first(), "fill"),
  );
  expect(new Set(await Promise.all(fills)).size).toBe(2);
  const bars = await Promise.all(
    ["find", "src/cart.js"].map((name) => getRow(page, name).locator(".bar").boundingBox()),
  );
  expect(bars[0].x).toBeCloseTo(bars[1].x, 0);

  const addedLine = page.locator("ins", { hasText: "logger.info" }).nth(1);
  expect(await addedLine.isVisible()).toBe(false);
  await getRow(page, "src/cart.js").click();
  expect(await addedLine.isVisible()).toBe(true);
  await page.locator(".diagram a", { hasText: "ship" }).click();
  expect(await page.getByText("Open the pull request?").first().isVisible()).toBe(true);
  expect(await getStyle(page.locator("body"), "backgroundColor")).toBe("rgb(255, 255, 255)");

  await page.emulateMedia({ colorScheme: "dark" });
  await page.evaluate(() => scrollTo(0, 0));
  await takeScreenshot(page, "dark");
  expect(await getStyle(page.locator("body"), "backgroundColor")).toBe("rgb(18, 22, 28)");
  expect(await getStyle(page.locator("body"), "color")).toBe("rgb(227, 232, 239)");

  const phonePage = await openReport(run, { viewport: PHONE });
  await getRow(phonePage, "src/auth.js").click();
  await takeScreenshot(phonePage, "phone");
  expect((await getRow(phonePage, "test").locator(".title").boundingBox()).width).toBeGreaterThan(PHONE.width * 0.7);
  await expandAll(phonePage);
  expect(await getHorizontalOverflow(phonePage)).toBe(0);
});

test("markup from users and models is escaped", async () => {
  const page = await openReport(await runMarkupFixture(createProject), { viewport: PHONE });
  await expandAll(page);
  await takeScreenshot(page, "markup");
  expect(await page.locator("script, img").count()).toBe(0);
  expect(await page.title()).toStartWith("odd");
  const displayedMarkup = INJECTED_MARKUP.replace("\u001b[31m", "").trim();
  expect(await page.locator("pre").allTextContents()).toContain(displayedMarkup);
  expect(await page.locator("ins").textContent()).toContain(displayedMarkup);
  expect(await getHorizontalOverflow(page)).toBe(0);
});

test("the Content Security Policy blocks an injected script", async () => {
  const page = await openReport(await runMarkupFixture(createProject));
  const violationMessage = page.waitForEvent("console");
  await page.evaluate(() => {
    document.body.append(Object.assign(document.createElement("script"), { text: "document.title = 'ran'" }));
  });
  expect((await violationMessage).text()).toContain("Content Security Policy");
  expect(await page.title()).not.toBe("ran");
  openVisits[0].messages.length = 0;
});

test.each(["items", "steps"])("among 1,000 %s, one click reaches the failed one", async (kind) => {
  const page = await openReport(await runLargeFixture(createProject, kind));
  await takeScreenshot(page, `large-${kind}`);
  expect(await page.locator(".entry").count()).toBe(kind === "items" ? 1001 : 1000);
  expect(await page.locator("summary.row:visible").count()).toBeLessThan(75);
  const link = page.locator("a", { hasText: "part-777" }).last();
  // This link's target is visible without expanding a collapsed section.
  expect(await page.locator(await link.getAttribute("href")).isVisible()).toBe(true);
  if (kind === "items")
    expect((await page.locator(".failure", { hasText: "Refused." }).boundingBox()).y).toBeLessThan(200);
  expect(await getRow(page, "751–800").innerText()).toContain(kind === "items" ? "1 failed" : "1 did not pass");
  await page.locator("p.note a", { hasText: "part-777" }).click();
  const prompt = page.locator("pre", { hasText: /^Check part-777\./ });
  await prompt.waitFor();
  await takeScreenshot(page, `large-${kind}-open`, { fullPage: false });
  const { y } = await prompt.boundingBox();
  expect(y > 0 && y < 900).toBe(true);
  expect(await getHorizontalOverflow(page)).toBe(0);
});

test("a resumed run that is waiting shows its resume and its waiting state", async () => {
  const agents = [
    { id: "draft", prompt: "Draft it." },
    { id: "review", prompt: "Review it.", repeat: { until: "review.output == 'good'", max: 3 } },
    { id: "publish", approve: "Publish it?" },
    { id: "announce", run: "echo out" },
  ];
  const answers = ["a draft", { ok: false, reason: "filtered", cause: "Refused.", text: "" }, "not yet", "good"];
  const script = () => Bun.sleep(40).then(() => answers.shift());
  const project = await createProject({ workflows: { post: { agents } }, script });
  const { id } = await project.run({ name: "post" });
  await waitForBlockedTask(project, await project.start({ resume: id }));
  await Bun.sleep(60);
  const page = await openReport({ project, id });
  await takeScreenshot(page, "resumed");
  expect(await page.locator("header").innerText()).toMatch(/waiting.*unfinished.*1 resume.*unknown/s);
  expect(await getRow(page, "review").locator("line.resume").count()).toBe(1);
  expect(await getRow(page, "announce").innerText()).toContain("not started");
});

test("a single task opens with its prompt and answer", async () => {
  const project = await createProject();
  const { job } = await startBackgroundTask(project.app, project.caller, {
    prompt: "Where is the cache?",
    agent: "explore",
  });
  await job.done;
  const page = await openReport({ project, id: job.id });
  await takeScreenshot(page, "task");
  expect(await page.locator("pre:visible").allInnerTexts()).toEqual([
    "Where is the cache?",
    "answer to Where is the cache?",
  ]);
});

/** Runs `workflow` in a new git repository with the plugin `config`, and opens its report. */
async function openWorkflowReport(workflow, config = {}) {
  const files = { "a.txt": "a\n", ".opencode/oh-my-opencode-lite.json": JSON.stringify(config) };
  const project = await createProject({ files, workflows: { w: workflow } });
  initRepository(project);
  return openReport({ project, id: (await project.run({ name: "w" })).id });
}

/** Opens the report of a journal that `writeEvents` writes, on a clock that only `advanceSeconds` moves. */
async function openJournalReport(steps, writeEvents) {
  const project = await createProject();
  let now = 0;
  const run = writeRun(new JobStore(project.app.directories.data, () => now), "w", steps);
  const finishStep = (step, task, result = {}) => {
    run.append({ type: "task.ended", task, outcome: COMPLETED_OUTCOME });
    run.append({ type: "step.ended", step, result: { ...COMPLETED_OUTCOME, ...result } });
  };
  const advanceSeconds = (seconds) => {
    now += seconds * 1000;
  };
  writeEvents({ run, finishStep, advanceSeconds });
  run.append({ type: "job.ended", outcome: COMPLETED_OUTCOME });
  run.release();
  return openReport({ project, id: run.job.id });
}

test("a fan-out is not charged for the time that its items are queued", async () => {
  const page = await openJournalReport(["each"], ({ run, finishStep, advanceSeconds }) => {
    run.items("each", ["each[a]"]);
    advanceSeconds(30);
    const task = run.step("each[a]");
    advanceSeconds(2);
    finishStep("each[a]", task);
    run.append({ type: "step.ended", step: "each", result: COMPLETED_OUTCOME });
  });
  expect(await getRow(page, "each").locator(".time").innerText()).toBe("2.0s");
});

test("the critical path includes the writer of an awaited file", async () => {
  const page = await openJournalReport(["writer", "reader"], ({ run, finishStep, advanceSeconds }) => {
    const writerTask = run.step("writer");
    const waitTask = run.step("reader", { agent: "wait" });
    advanceSeconds(20);
    finishStep("writer", writerTask);
    run.append({ type: "task.ended", task: waitTask, outcome: COMPLETED_OUTCOME });
    const readerTask = run.step("reader");
    advanceSeconds(1);
    finishStep("reader", readerTask);
  });
  expect(await page.locator(".path a").allInnerTexts()).toEqual(["writer", "reader"]);
});

test("a long critical path names its slowest step", async () => {
  const keys = Array.from({ length: 20 }, (_, index) => `s${index}`);
  const page = await openJournalReport(keys, ({ run, finishStep, advanceSeconds }) => {
    const steps = keys.map((key, index) => ({ key, title: key, kind: "agent", needs: keys.slice(0, index) }));
    run.append({ type: "steps.planned", steps });
    for (const key of keys) {
      const task = run.step(key);
      advanceSeconds(key === "s17" ? 60 : 1);
      finishStep(key, task);
    }
  });
  expect(await page.locator(".path").innerText()).toContain("s17, and 8 faster steps");
});

test("after a timeout, the red box has the timeout and not a continue_on_error step", async () => {
  const steps = [{ id: "baseline", run: "exit 1", settings: { continue_on_error: true } }, { run: "sleep 600" }];
  const page = await openWorkflowReport({ settings: { timeout: 2 }, steps });
  expect(await page.locator(".failure").allInnerTexts()).toEqual([expect.stringContaining("timed out after 2 s")]);
});

test("a run with settings.land shows its diff", async () => {
  const page = await openWorkflowReport({ settings: { land: "merge" }, steps: [{ run: "echo HERON >> a.txt" }] });
  expect(await page.locator("ins:visible").allInnerTexts()).toEqual([expect.stringContaining("+HERON")]);
});

test("a failed isolation.setup shows its error first, and keeps its first lines", async () => {
  const setup = "echo FIRST | tr A-Z a-z; seq 1000; echo 'error: no such package' | tr p P; seq 1000; exit 3";
  const page = await openWorkflowReport({ steps: [{ isolate: true, run: "true" }] }, { isolation: { setup } });
  expect(await page.locator(".failure pre").innerText()).toMatch(
    /code 3:\n.{0,20}no such Package.*Its output:\nfirst\n/s,
  );
});
