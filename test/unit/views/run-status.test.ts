import { expect, test } from "bun:test";
import { formatRunResult } from "../../../src/jobs/result-text";
import { buildJobTree } from "../../../src/views/job-tree";
import { countRowsByState, formatRowProgress, formatRowStatus } from "../../../src/views/labels";
import { waitUntil } from "../../support/driver";
import { writeRun } from "../../support/journal";
import { initRepository } from "../../support/reports";
import { useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();

test("an expected failure is not counted as failed, has one name, and follows the result", async () => {
  const steps = [
    { id: "before", name: "tests before", run: "exit 1", settings: { continue_on_error: true } },
    { id: "fix", run: "echo Fixed." },
  ];
  const { job } = await (await createProject({ workflows: { w: { steps } } })).run({ name: "w" });
  const rows = buildJobTree([job]);
  expect([formatRowProgress(rows[0]), rows[0].children[0].title]).toEqual(["2/2", "tests before"]);
  expect(countRowsByState(rows).map(({ text }) => text)).toEqual(["1 did not pass", "1 done"]);
  expect(formatRunResult(job, "user")).toStartWith(
    "Fixed.\n\nSteps (1 did not pass, 1 completed):\n- tests before: did not pass",
  );
});

test("a run is titled by its task, with credentials masked", async () => {
  const workflows = { w: { variables: [{ name: "task", rest: true }], steps: [{ run: "true" }] } };
  const project = await createProject({ workflows, env: { API_TOKEN: "s3cret-value-123" } });
  const { job } = await project.run({ name: "w", variables: { task: "Rotate\ns3cret-value-123" } });
  expect(job.title).toStartWith("w: Rotate ");
  expect(job.title).not.toContain("s3cret");
});

test("a queued step says what it is queued behind", async () => {
  const run = writeRun((await createProject()).app.store, "w", ["a"]);
  const task = run.step("a");
  run.append({ type: "task.activity", task, activity: { state: "queued", detail: "behind npm test" } });
  expect(formatRowStatus(buildJobTree([run.job])[0].children[0])).toBe("queued: behind npm test");
  run.release();
});

test("a run shows the preparation of its worktree, and a tool's cache is not lost work", async () => {
  const setup = 'until test -e "$HOME/ready"; do sleep 0.1; done';
  const project = await createProject({
    files: {
      ".gitignore": "node_modules\n",
      ".opencode/oh-my-opencode-lite.json": JSON.stringify({ isolation: { setup } }),
    },
    workflows: {
      w: {
        settings: { land: "merge" },
        steps: [{ run: "mkdir -p node_modules/.vite{,st} && touch node_modules/.vite{,st}/a" }],
      },
    },
  });
  initRepository(project);
  const job = await project.start({ name: "w" });
  await waitUntil(() => buildJobTree([job.state])[0].detail === "running isolation.setup");
  project.write("../home/ready", "");
  await job.done;
  expect(project.view(job.id)).toMatchObject({ state: "completed", text: expect.not.stringContaining("did not land") });
});
