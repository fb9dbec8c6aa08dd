// The project of the section `features`. It also has a test suite, a pull request on the GitHub stand-in, and a model
// that answers the built-in jobs.
import { delimiter, join } from "node:path";
import { formatBatchReply, listBatchItems } from "../../test/support/batches";
import { createHostToolCalls } from "../../test/support/delegation";
import { getAgentReply } from "../../test/support/forge-agents";
import { GH_PATH, startGitHub } from "../../test/support/github-remote";
import type { GitHubStandIn } from "../../test/support/github-server";
import { MIGRATION_SCRIPT } from "../../test/support/migration";
import type { ModelAnswer, ModelRequest } from "../../test/support/model";
import { createWorkflowFile } from "../inputs";
import { ScaleProject } from "./project";

/** Every prompt of /review-diff, /follow-up and /backlog that this project's runs reach. */
const JOB_PROMPT_PATTERN = /Review (a|this|these) |These items are open|Plan each item|Your part:/;

const generateRange = (count: number): number[] => [...Array(count).keys()];

export class FeatureProject extends ScaleProject {
  /** The id of the run that `runEdit` last started. */
  editRunId = "";
  private github?: GitHubStandIn;
  private threadCount = 0;

  override async close(): Promise<void> {
    await super.close();
    this.github?.stop();
  }

  /** Discards all uncommitted edits. */
  resetFiles(): void {
    this.host.sandbox.git("checkout", "--quiet", ".");
  }

  /** Runs the workflow `edit` on unedited files, with `land` as its `--land`. */
  async runEdit(land: "hold" | "merge"): Promise<void> {
    this.resetFiles();
    [this.editRunId] = /run_\w+/.exec(await this.runCli(`run edit --land ${land}`));
  }

  /** Writes an uncommitted edit to each file of the change. */
  editFiles(): void {
    this.host.sandbox.write(this.createChangeFiles("edited\n"));
  }

  /** Replaces the pull request's review threads with unresolved ones, each of which asks for a new edit. */
  replaceThreads(): void {
    const [pullRequest] = this.github.pullRequests;
    pullRequest.threads = [];
    for (const index of generateRange(this.sizes.threads))
      this.github.addThread(pullRequest, "maintainer", `Please write text${this.threadCount++} to thread${index}.txt`);
  }

  protected override async prepareHost(): Promise<void> {
    const { root, project, env, git, write } = this.host.sandbox;
    git("branch", "topic");
    git("switch", "--quiet", "--create", "feature");
    write({ "feature.txt": "A feature.\n" });
    git("add", "--all");
    git("commit", "--quiet", "--message", "Add the feature");
    git("switch", "--quiet", "main");
    // Fills the worktree pool, so that the first case does not pay for the others.
    await this.runEdit("hold");
    if (!GH_PATH) return;
    this.github = await startGitHub(root, project);
    this.github.addPullRequest({ head: "feature", title: "Add the feature" });
    env.PATH = join(root, "bin") + delimiter + env.PATH;
  }

  protected override answerRequest(request: ModelRequest): ModelAnswer | string {
    const { firstUser, step } = request;
    if (firstUser.includes("Plan this change to many files"))
      return JSON.stringify({ files: [], script: MIGRATION_SCRIPT, groundwork: "" });
    if (firstUser.includes("brief:item")) return formatBatchReply(listBatchItems(firstUser).map(() => "Done."));
    if (!JOB_PROMPT_PATTERN.test(firstUser)) return super.answerRequest(request);
    const { command, text } = getAgentReply(firstUser);
    return command && step === 0 ? createHostToolCalls(this.host).shell(command) : text;
  }

  /** The test command only prints a TAP report, so that the time is that of the engine. */
  protected override createFiles(): Record<string, string> {
    const { tests, items, steps, backlog } = this.sizes;
    // `$$` makes each run's tree a new one, for which no check result is cached.
    const edit = { id: "edit", run: 'for file in change/*; do echo "line $$" >> "$file"; done; echo finished' };
    const texts = generateRange(steps).map((index) => ({ id: `t${index}`, text: "{{list.data.files.length}} files" }));
    const testLines = generateRange(tests).map((index) => `ok ${index + 1} - case ${index}\n`);
    return {
      ...super.createFiles(),
      ...this.createChangeFiles("old\n"),
      ".opencode/oh-my-opencode-lite.json": JSON.stringify({ checks: { test: "cat tests.tap" } }),
      "tests.tap": `TAP version 13\n${testLines.join("")}1..${tests}\n`,
      "backlog.md": generateRange(backlog)
        .map((index) => `- Add part${index} to part${index}.txt\n`)
        .join(""),
      ...createWorkflowFile("edit", [edit]),
      ...createWorkflowFile("edit-onto", [{ ...edit, onto: "topic" }]),
      ...createWorkflowFile("edit-approved", [
        { ...edit, land: "discard" },
        { id: "confirm", approve: "Go on?\n{{edit.diff}}", run: "echo approved" },
      ]),
      ...createWorkflowFile("checked", [{ id: "edit", isolate: true, run: "echo $$ >> README.md", verify: "@checks" }]),
      ...createWorkflowFile("batched", [
        { id: "each", for_each: generateRange(items), batch: "auto", prompt: "brief:item {{item}}" },
      ]),
      ...createWorkflowFile("templates", [
        { id: "list", uses: "list-files", with: { paths: ["change"] } },
        ...texts,
        { id: "last", text: "finished" },
      ]),
    };
  }

  private createChangeFiles(text: string): Record<string, string> {
    return Object.fromEntries(generateRange(this.sizes.change).map((index) => [`change/file${index}.txt`, text]));
  }
}
