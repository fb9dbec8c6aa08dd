// The wall time that isolation adds: for many small edits, and for one task in a large project.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import {
  createDelegationScript,
  createHostToolCalls,
  createTaskCall,
  getParentRequests,
} from "../../test/support/delegation";
import type { HostVersion, TestHost } from "../../test/support/harness";
import { createToolCall, type ModelAnswer } from "../../test/support/model";
import { createSandbox } from "../../test/support/sandbox";
import { BILLED_PROVIDER } from "../billed-model";
import { getCliScriptPath, runNode } from "../command-line";
import { type BenchmarkSelection, type InputSizes, withHost } from "../comparison";
import { CONTENDERS } from "../contenders";
import { createProjectFiles, listPathsToEdit, runEditJob } from "../edits";
import { generateSourceFiles } from "../inputs";
import { logProgress, measureMs, runRounds } from "../measure";
import { computeMedian, createUpperBoundTarget, formatNumber, type SectionResult, type Target } from "../table";

const LARGE = { tracked: 20_000, dependencies: 40_000 };
const SHELL_ITEM_COUNT = 200;
const ROUNDS = { edits: 3, warm: 5, directories: 8 };
const AS_STEP = createToolCall("workflow_run", {
  steps: [{ id: "note", prompt: "brief:note", isolate: true }],
  sync: true,
});
const AS_TASK = createTaskCall("note", { agent: "document-writer", isolate: true, sync: true });
const AS_COMMAND = { name: "note", steps: [{ id: "note", run: "echo more >> note.txt", isolate: true }] };

interface Measurement {
  rows: string[][];
  targets: Target[];
}

export async function benchmarkIsolation({ hosts, sizes }: BenchmarkSelection): Promise<SectionResult> {
  const edits: Measurement[] = [];
  const tasks: Measurement[] = [];
  for (const version of hosts) {
    logProgress(`isolation on ${version}.x`);
    edits.push(await measureManyEdits(version, sizes));
    tasks.push(await measureLargeProject(version));
  }
  const items = measureShellItems();
  return {
    tables: [
      {
        title: `The wait for ${sizes.items} edits, ms`,
        head: ["Host", "Job in", "In the checkout", "Isolated", "Ratio", "The host's own start in one new directory"],
        rows: edits.flatMap(({ rows }) => rows),
      },
      {
        title: "One isolated task in 60,000 files, ms",
        head: ["Host", "The first", "A step", "A background task", "`opun run`, with a shell step"],
        rows: tasks.flatMap(({ rows }) => rows),
      },
      { title: `${SHELL_ITEM_COUNT} isolated shell items, s`, head: ["Wait", "CPU"], rows: items.rows },
    ].map((table) => ({ ...table, isDetail: true })),
    targets: [...edits, ...tasks, items].flatMap(({ targets }) => targets),
  };
}

/**
 * A host's first job is slower than its second, with or without worktrees, so first and second jobs are compared
 * separately.
 */
async function measureManyEdits(version: HostVersion, sizes: InputSizes): Promise<Measurement> {
  const paths = listPathsToEdit(sizes.items);
  const opunContender = CONTENDERS.find(({ id }) => id === "opun");
  const timeTwoJobs = (isolate: boolean): Promise<number[]> =>
    withHost(version, { ...BILLED_PROVIDER, files: createProjectFiles(paths, sizes) }, async (host) => {
      await host.prompt(await host.createSession(), "Hello.");
      return runRounds(2, async () => (await runEditJob(host, opunContender, { job: "edits", paths, isolate })).ms);
    });
  const rounds = await runRounds(ROUNDS.edits, async () => [await timeTwoJobs(false), await timeTwoJobs(true)]);
  const startupMs = await withHost(version, { plugin: false }, measureDirectoryStartup);
  const jobs = ["new worktrees", "used worktrees"].map((label, jobIndex) => {
    const [plain, isolated] = [0, 1].map((variantIndex) =>
      computeMedian(rounds.map((round) => round[variantIndex][jobIndex])),
    );
    return { label, plain, isolated, ratio: isolated / plain };
  });
  return {
    rows: jobs.map(({ label, plain, isolated, ratio }, jobIndex) => [
      `${version}.x`,
      label,
      ...[plain, isolated, ratio, jobIndex === 0 ? startupMs : Number.NaN].map((value) => formatNumber(value)),
    ]),
    targets: jobs.map(({ label, ratio }) =>
      createUpperBoundTarget(`${sizes.items} edits in ${label}, ${version}.x`, ratio, 1.2, "×"),
    ),
  };
}

/** Returns how much longer the first prompt in a new directory takes than the second, on a host with no plugin. */
async function measureDirectoryStartup(host: TestHost): Promise<number> {
  const promptInDirectory = async (directory: string): Promise<void> => {
    const title = "Test";
    const { id } =
      host.version === 1
        ? await host.api<{ id: string }>("POST", `/session?directory=${encodeURIComponent(directory)}`, { title })
        : (await host.api<{ data: { id: string } }>("POST", "/api/session", { title, location: { directory } })).data;
    await host.prompt(id, "Hello.");
  };
  await promptInDirectory(host.sandbox.project);
  const startupTimes = await runRounds(ROUNDS.directories, async (round) => {
    const directory = join(host.sandbox.root, `directory-${round}`);
    host.sandbox.git("clone", "--quiet", ".", directory);
    return (
      (await measureMs(() => promptInDirectory(directory))) - (await measureMs(() => promptInDirectory(directory)))
    );
  });
  return computeMedian(startupTimes);
}

async function measureLargeProject(version: HostVersion): Promise<Measurement> {
  const files = { ...generateSourceFiles(LARGE.tracked), ".gitignore": "node_modules\n", "note.yaml": AS_COMMAND };
  const [[cold, ...steps], tasks, commands] = await withHost(
    version,
    { files: { ...files, ...generateDependencyFiles() } },
    async (host) => [
      await runRounds(1 + ROUNDS.warm, (round) => timeTask(host, AS_STEP, `step${round}.txt`)),
      await runRounds(ROUNDS.warm, (round) => timeTask(host, AS_TASK, `task${round}.txt`)),
      await runRounds(ROUNDS.warm, () =>
        measureMs(() => runNode(host.sandbox, getCliScriptPath(), "run", "note.yaml")),
      ),
    ],
  );
  const [stepMs, taskMs, commandMs] = [steps, tasks, commands].map(computeMedian);
  return {
    rows: [[`${version}.x`, ...[cold, stepMs, taskMs, commandMs].map((ms) => formatNumber(ms))]],
    targets: [
      createUpperBoundTarget(`A step in 60,000 files, ${version}.x`, stepMs, 1000, "ms"),
      createUpperBoundTarget(`A background task there, ${version}.x`, taskMs, 1000, "ms"),
      createUpperBoundTarget(`\`opun run\` there, beside ${version}.x`, commandMs, 1000, "ms"),
    ],
  };
}

/** Each item writes one file. The CPU time includes all child processes. */
function measureShellItems(): Measurement {
  const for_each = Array.from({ length: SHELL_ITEM_COUNT }, (_, index) => index);
  const steps = [{ id: "write", for_each, isolate: true, run: "echo text > {{item}}.txt" }];
  const sandbox = createSandbox("", { plugin: false, files: { "items.yaml": { name: "items", steps } } });
  try {
    const script = 'TIMEFORMAT="%R %U %S"; { time node "$0" run items.yaml >/dev/null 2>&1; } 2>&1';
    const options = { cwd: sandbox.project, env: sandbox.env, encoding: "utf8" } as const;
    const output = execFileSync("bash", ["-c", script, getCliScriptPath()], options);
    const [wait, user, system] = output.split(" ").map(Number);
    return {
      rows: [[wait, user + system].map((seconds) => formatNumber(seconds))],
      targets: [createUpperBoundTarget(`${SHELL_ITEM_COUNT} isolated shell items, CPU`, user + system, 60, "s")],
    };
  } finally {
    sandbox.remove();
  }
}

function generateDependencyFiles(): Record<string, string> {
  const getPath = (index: number): string => `node_modules/package${index % 1000}/lib${index % 3}/file${index}.js`;
  return Object.fromEntries(Array.from({ length: LARGE.dependencies }, (_, index) => [getPath(index), "export {};\n"]));
}

/** Returns the milliseconds from the parent's tool call to its result, with a model that answers immediately. */
async function timeTask(host: TestHost, launchAnswer: ModelAnswer, notePath: string): Promise<number> {
  const writeCall = createHostToolCalls(host).write(notePath, "A note.\n");
  host.model.script(createDelegationScript([launchAnswer], ({ step }) => (step === 0 ? writeCall : "Done.")));
  await host.prompt(await host.createSession(), "Go.");
  const [callRequest, resultRequest] = getParentRequests(host).slice(-2);
  if (!host.sandbox.exists(notePath)) throw new Error(resultRequest.transcript);
  return resultRequest.receivedAt - callRequest.receivedAt;
}
