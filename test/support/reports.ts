// Fixture runs for report tests, produced by the real engine with a scripted model.
import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { renderReportPage } from "../../src/views/report/page";
import { readReportData } from "../../src/views/report/report-data";
import { execGit } from "./repository";

export const readRunReportData = (project, id, env = {}) => readReportData(project.app.store, id, env, Date.now());
export const renderRunPage = (project, id, env = {}) => renderReportPage(readRunReportData(project, id, env));

export function initRepository({ directory }) {
  execGit(directory, "init", "-q", "-b", "main");
  execGit(directory, "add", "-A");
  execGit(directory, "commit", "-qm", "Start");
}

export function reportTurnUsage(turn, input, output, cost?) {
  turn.onProgress({ type: "usage", usage: { input, output, cost: cost ?? 0, unpriced: cost ? undefined : true } });
}

/** Resolves with the first task of `liveJob` that waits for the user. */
export function waitForBlockedTask(project, liveJob) {
  return new Promise((resolve) =>
    liveJob.onEvent((event) => {
      if (event.type === "task.activity" && event.activity.state === "waiting")
        resolve(project.app.manager.getLiveTask(event.task));
    }),
  );
}

const FILES = ["src/auth.js", "src/cart.js", "src/mail.js"];
const createSource = (logFunction) =>
  `export function start(user) {\n  ${logFunction}("starting for", user.id);\n  return user;\n}\n`;

/**
 * Runs a workflow that has a fan-out with diffs, a retry, a fallback, a skip, an approval and a sub-workflow. Its
 * delays are multiples of `tickMs`.
 */
export async function runMigrationFixture(createProject, tickMs = 5) {
  const config = { agents: { oracle: { model: "mock/m2", fallback: ["mock/m1"] } } };
  const schema = { type: "object", properties: { files: { type: "array" } }, required: ["files"] };
  const agents = [
    { id: "find", subagent: "explore", prompt: "List the files that call the old logger.", output_schema: schema },
    {
      id: "port",
      for_each: "find.data.files",
      isolate: true,
      prompt: "Move {{item}} to the new logger.",
      settings: { retry_count: 1 },
    },
    { id: "risks", subagent: "oracle", depends_on: ["find"], prompt: "What could this change break?" },
    { id: "test", depends_on: ["port"], run: "grep -c logger.info src/*.js" },
    { id: "repair", condition: "!test.success", prompt: "Make the tests pass." },
    { id: "ship", depends_on: ["test", "risks"], approve: "Open the pull request?", workflow: "open-pr" },
  ];
  let hasFailed = false;
  const project = await createProject({
    files: {
      ".opencode/oh-my-opencode-lite.json": JSON.stringify(config),
      ...Object.fromEntries(FILES.map((file) => [file, createSource("oldLog")])),
    },
    workflows: {
      "migrate-logger": { settings: { max_concurrent: 3 }, agents },
      "open-pr": {
        agents: [
          { id: "describe", prompt: "Describe the change." },
          { id: "open", run: "echo opened" },
        ],
      },
    },
    async script(turn) {
      const file = FILES.find((path) => turn.text.includes(`Move ${path}`));
      if (turn.model.id === "m2") return { ok: false, reason: "unavailable", cause: "Rate limited.", text: "" };
      await sleep(tickMs * (file ? 3 + FILES.indexOf(file) : turn.spec.agent === "oracle" ? 6 : 2));
      reportTurnUsage(turn, 1800 + 9 * turn.text.length, 3 * turn.text.length, 0.006 + turn.text.length / 20_000);
      if (turn.text.startsWith("List")) return JSON.stringify({ files: FILES });
      if (!file) return "Log lines keep their text, so nothing that reads them changes.";
      if (file === FILES[1] && !hasFailed) {
        hasFailed = true;
        return { ok: false, reason: "cut-off", cause: "The reply was cut off.", text: "" };
      }
      writeFileSync(join(turn.spec.directory, file), createSource("logger.info"));
      return `${file} now calls logger.info.`;
    },
  });
  initRepository(project);
  const liveJob = await project.start({ name: "migrate-logger" });
  const waitingTask = await waitForBlockedTask(project, liveJob);
  await sleep(tickMs * 4);
  waitingTask.answer({ allow: true });
  await liveJob.done;
  return { project, id: liveJob.id };
}

export const INJECTED_MARKUP = `</pre></title></svg><script>document.title="ran"</script><img src=x onerror="document.title='ran'"> &lt; "q" \u001b[31m`;

/** Runs a workflow with `INJECTED_MARKUP` in every field that a user or a model controls. */
export async function runMarkupFixture(createProject) {
  const project = await createProject({
    files: { "a.txt": "a\n" },
    workflows: {
      odd: {
        variables: [{ name: "note" }],
        agents: [
          {
            id: "constructor",
            name: INJECTED_MARKUP,
            prompt: "Say {{note}}",
            isolate: true,
            on_success: [{ type: "log", message: "{{note}}" }],
          },
          { id: "each", for_each: [INJECTED_MARKUP], prompt: "Fail on {{item}}" },
        ],
      },
    },
    script(turn) {
      if (turn.text.startsWith("Fail"))
        return { ok: false, reason: "filtered", cause: INJECTED_MARKUP, text: INJECTED_MARKUP };
      writeFileSync(join(turn.spec.directory, "a.txt"), `${INJECTED_MARKUP}\n`);
      return INJECTED_MARKUP;
    },
  });
  initRepository(project);
  return { project, id: (await project.run({ name: "odd", variables: { note: INJECTED_MARKUP } })).id };
}

/** Runs a workflow of 1,000 items, or of 1,000 steps in ten chains. Number 777 fails. */
export async function runLargeFixture(createProject, kind: "items" | "steps") {
  const numbers = Array.from({ length: 1000 }, (_, index) => index + 1);
  const settings = { continue_on_error: true };
  const agents =
    kind === "items"
      ? [{ id: "check", for_each: numbers.map((number) => `part-${number}`), prompt: "Check {{item}}." }]
      : numbers.map((number) => ({
          id: `part-${number}`,
          prompt: `Check part-${number}.`,
          depends_on: number > 10 ? [`part-${number - 10}`] : [],
          settings,
        }));
  const project = await createProject({
    workflows: { large: { settings: { parallel: true }, agents } },
    script(turn) {
      reportTurnUsage(turn, 900, 100, 0.002);
      if (turn.text.includes("part-777.")) return { ok: false, reason: "filtered", cause: "Refused.", text: "" };
      return `Done: ${turn.text}\n${"All is well in this part.\n".repeat(40)}`;
    },
  });
  return { project, id: (await project.run({ name: "large" })).id };
}

export function runOpunFromSource({ app, directory }, ...args) {
  const cli = join(import.meta.dirname, "../../src/cli.ts");
  return spawnSync(process.execPath, [cli, ...args], { cwd: directory, env: app.env, encoding: "utf8" });
}
