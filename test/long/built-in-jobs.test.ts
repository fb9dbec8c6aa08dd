import { afterAll, afterEach, beforeAll, expect, test } from "bun:test";
import { delimiter, join } from "node:path";
import { resolveAppDirectories } from "../../src/config/directories";
import { buildStepTree } from "../../src/engine/run-view";
import { JobStore } from "../../src/store/job-store";
import { formatBatchReply } from "../support/batches";
import { createOpunCli } from "../support/cli";
import { callToolInSession, createHostToolCalls } from "../support/delegation";
import { waitUntil } from "../support/driver";
import { getAgentReply } from "../support/forge-agents";
import { GH_PATH, startGitHub } from "../support/github-remote";
import { type GitHubStandIn, REPOSITORY_URL } from "../support/github-server";
import { createPlanJson, JOB_PROJECT } from "../support/jobs";
import { connectMcp } from "../support/mcp";
import { listMigratedFiles, MIGRATION_SCRIPT } from "../support/migration";
import { combineToolCalls, createToolCall, NO_RESPONSE } from "../support/model";
import { describeEachHost, selectTestForHost } from "../support/suite";

const SOURCE_FILES = ["src/a.txt", "src/b.txt", "src/c.txt", "src/d.txt"];
const BASELINE_FAILURE = { "test/old.sh": "false\n" };

describeEachHost("the built-in jobs", { files: JOB_PROJECT, serve: false }, (host) => {
  const testOnHost1 = selectTestForHost(host, 1);
  const testOnHost2 = selectTestForHost(host, 2);
  let github: GitHubStandIn | undefined;
  const runGit = (...args: string[]) => host.sandbox.git(...args);
  let commandSession: string;
  const getGitStatus = () => runGit("status", "--short");
  const listBranches = () =>
    runGit("branch", "--list", "opun/*", "--format=%(refname:short)").split("\n").filter(Boolean);
  const getCli = () => createOpunCli(host.sandbox, host.binary);
  const countSessions = (text: string) =>
    new Set(host.model.requests.filter(({ firstUser }) => firstUser.includes(text)).map(({ session }) => session)).size;

  beforeAll(async () => {
    const { root, project, env } = host.sandbox;
    github = GH_PATH ? await startGitHub(root, project) : undefined;
    env.PATH = join(root, "bin") + delimiter + env.PATH;
    runGit("tag", "start");
    await host.start();
  }, 120_000);

  afterAll(() => github?.stop());

  afterEach(() => {
    runGit("checkout", "--quiet", "--force", "-B", "main", "start");
    runGit("clean", "-dfq");
    for (const branch of listBranches()) runGit("update-ref", "-d", `refs/heads/${branch}`);
  });

  function commitFiles(files) {
    host.sandbox.write(files);
    runGit("add", "--all");
    runGit("commit", "--quiet", "--message", "More");
  }

  /**
   * Scripts the model with `[pattern, reply]` rules. The first rule whose pattern matches an agent's prompts supplies
   * the answer: text, or files to write before answering.
   */
  function scriptAgents(...rules) {
    host.model.script((request) => {
      const promptText = request.messages.flatMap(({ role, text }) => (role === "user" ? text : [])).join("\n");
      const [pattern, reply] = rules.find(
        ([rulePattern]) => !promptText.includes("<opun-") && rulePattern.test(promptText),
      ) ?? [/^/, "Noted."];
      const answer = typeof reply === "function" ? reply(pattern.exec(promptText)) : reply;
      if (!answer.files) return answer;
      if (request.messages.at(-1).role === "tool") return answer.text ?? "Done.";
      return combineToolCalls(
        ...Object.entries(answer.files).map(([path, text]) => createHostToolCalls(host).write(path, text)),
      );
    });
  }

  async function runSlashCommand(name: string, text = "") {
    const session = await host.createSession();
    commandSession = session;
    await host.command(session, name, text);
    return session;
  }

  /** Waits for the run's end notification, asserts its `state`, and returns its text. */
  async function waitForRunNotification(state: string) {
    const endPattern = /<opun-run[^>]*state="(completed|failed|cancelled)"/;
    const { text } = await waitUntil(async () =>
      (await host.messages(commandSession)).find(({ text }) => endPattern.test(text)),
    );
    expect(text).toContain(`state="${state}"`);
    return text;
  }

  async function waitForApproval(id: string, questionFragment = "") {
    const store = new JobStore(resolveAppDirectories(host.sandbox.project, host.sandbox.env).data);
    return waitUntil(async () => {
      // Spawning the CLI on every poll would occupy a core, so it is spawned only once the journal has the question.
      const jobId = store.listJobIds().at(-1);
      const job = jobId && store.read(jobId);
      const isAwaitingApproval = ({ step }) => step.key === id && step.approval?.question.includes(questionFragment);
      if (job && !job.outcome && !buildStepTree(job).some(isAwaitingApproval)) return false;
      const run = await getCli().json("runs", "show", "last");
      const { question } = run.steps.find((step) => step.id === id) ?? {};
      if (run.ended) throw new Error(`The run ended without requesting approval "${id}": ${run.cause}`);
      return question?.includes(questionFragment) && { run: run.id, question };
    });
  }

  /** Kills the host once an agent's prompt contains `text`, calls `beforeRestart`, and resumes `run` in a new host. */
  async function killAndResume(text: string, run: string, beforeRestart: () => void) {
    await waitUntil(() => countSessions(text) > 0);
    await host.kill();
    beforeRestart();
    await host.start();
    await runSlashCommand("opun", `resume ${run}`);
  }

  const writeRule = [/Your part: Add (\w+)/, ([, name]) => ({ files: { [`src/${name}.txt`]: "built\n" } })];
  /** Migrates each file of a prompt or a batch, and breaks `brokenFile`. */
  const createPortRule = (brokenFile?: string) => [
    /Your file: /,
    ({ input }) => {
      const files = listMigratedFiles(input);
      const entries = files.map((file) => [file, file === brokenFile ? "BROKEN\n" : "new\n"]);
      return { files: Object.fromEntries(entries), text: formatBatchReply(files.map(() => "Done.")) };
    },
  ];

  testOnHost1("a model can look up each job, and a dry run calls no model", async () => {
    const session = await host.createSession();
    for (const name of ["ship", "review-diff", "fix-tests", "migrate", "best-of"]) {
      const description = await callToolInSession(host, session, createToolCall("opun_library", { name }));
      expect(description).toContain("Variable test_command (found in the project)");
      const variables = { ship: { task: "x" }, migrate: { change: "x" }, "best-of": { task: "x" } }[name];
      const plan = await callToolInSession(
        host,
        session,
        createToolCall("workflow_run", { name, variables, dry_run: true }),
      );
      expect(plan).toContain("on mock/m1");
      expect(plan).toStartWith(`Dry run of "${name}": nothing was started.`);
    }
    expect(await host.children(session)).toEqual([]);
  });

  test.skipIf(!GH_PATH)("/ship turns an issue into a draft pull request, in two sessions", async () => {
    github.addIssue({ title: "From the issue", body: "Add x." });
    const text = `<commit>Add x\n\nCallers need it.</commit>\n${createPlanJson([], { small: true })}`;
    scriptAgents(
      [/Plan this[\s\S]*From the issue/, { files: { "src/x.txt": "built\n" }, text }],
      [/Review this change/, '{"findings":[]}'],
    );
    await runSlashCommand("ship", `${REPOSITORY_URL}/issues/1 pr=true`);
    expect(await waitForRunNotification("completed")).toContain(`Draft pull request: ${REPOSITORY_URL}/pull/2`);
    const [branch] = listBranches();
    expect(github.runGit("log", "--format=%s", "--name-only", `main..${branch}`)).toBe("Add x\n\nsrc/x.txt");
    expect(github.pullRequests).toMatchObject([
      { head: branch, draft: true, title: "Add things", body: expect.stringMatching(/passes.*Closes #1/s) },
    ]);
    expect([countSessions("<task>"), getGitStatus()]).toEqual([2, ""]);
  });

  test("/ship revises a rejected plan, resumes after a kill, and tolerates a baseline failure", async () => {
    commitFiles(BASELINE_FAILURE);
    const [githubCallCount, reviewRule] = [github?.writes.length, [/Review this change/, '{"findings":[]}']];
    const planRules = [
      [/Plan this[\s\S]*Add y too/, createPlanJson(["x", "y"])],
      [/Plan this[\s\S]*<task>\nfix the bug\n/, createPlanJson(["x"])],
    ];
    scriptAgents(...planRules, [/Your part: Add y/, NO_RESPONSE], writeRule);
    const session = await runSlashCommand("ship", "fix the bug");
    const { run } = await waitForApproval("agree", "Part: Add x");
    await host.command(session, "opun", `reject ${run} Add y too`);
    await waitUntil(async () =>
      JSON.stringify(await host.messages(session)).includes("Rejected: agree\\nYour note: Add y"),
    );
    await waitForApproval("agree", "Part: Add y");
    await host.command(session, "opun", `approve ${run}`);
    // A kill before the first part's answer is in the journal would make its agent answer again.
    const store = new JobStore(resolveAppDirectories(host.sandbox.project, host.sandbox.env).data);
    const hasAnswered = ({ key, attempts }) =>
      key.includes("/build[") && (attempts.at(-1)?.answer ?? attempts.at(-1)?.merging);
    await waitUntil(() => store.read(run).run.steps.values().some(hasAnswered));
    await killAndResume("Your part: Add y", run, () => scriptAgents(reviewRule, writeRule));
    expect(await waitForRunNotification("completed")).toMatch(
      /Failed before the change too.*test\/old.sh\nUnverified: whatever `make test` checks.*\nReview: no findings./,
    );
    expect([countSessions("Plan this"), countSessions("Your part: Add x")]).toEqual([0, 0]);
    expect(listBranches().map((branch) => runGit("diff", "--name-only", "main", branch))).toEqual([
      "src/x.txt\nsrc/y.txt",
    ]);
    expect([github?.writes.length, getGitStatus()]).toEqual([githubCallCount, ""]);
  });

  testOnHost1.skipIf(!GH_PATH)("/ship creates no branch and no pull request for work that breaks a test", async () => {
    const githubCallCount = github?.writes.length;
    scriptAgents([/Plan this/, { files: { "src/x.txt": "BROKEN\n" }, text: createPlanJson([], { small: true }) }]);
    await runSlashCommand("ship", "add x pr=true");
    expect(await waitForRunNotification("failed")).toContain("test/sound.sh");
    expect([listBranches(), github?.writes.length, getGitStatus()]).toEqual([[], githubCallCount, ""]);
  });

  /** Scripts the model with `getAgentReply`. Each command is preceded by a push, which the job must deny. */
  function scriptForgeAgents() {
    host.model.script(({ firstUser, messages }) => {
      const { command, text } = getAgentReply(firstUser);
      const commands = command ? ["git push origin HEAD:refs/heads/leak", command] : [];
      const nextCommand = commands[messages.filter(({ role }) => role === "tool").length];
      return nextCommand ? createHostToolCalls(host).shell(nextCommand) : text;
    });
  }

  test.skipIf(!GH_PATH)("/backlog opens a pull request, and /follow-up answers its review", async () => {
    scriptForgeAgents();
    const { number } = github.addIssue({ title: "Add one to src/a.txt" });
    const session = await runSlashCommand("backlog", `${number} pr=true`);
    const { run } = await waitForApproval("agree", "1. Add one");
    await host.command(session, "opun", `approve ${run}`);
    expect(await waitForRunNotification("completed")).toContain(
      `| 1 | #${number} Add one to src/a.txt | ${REPOSITORY_URL}/pull/`,
    );

    const pullRequest = github.pullRequests.at(-1);
    const thread = github.addThread(pullRequest, "maintainer", "Please write two to src/a.txt");
    await runSlashCommand("follow-up", `${pullRequest.number} push=true`);
    expect(await waitForRunNotification("completed")).toContain("maintainer on src/a.txt:1: fixed.");
    expect([github.runGit("show", `${pullRequest.head}:src/a.txt`), thread.comments[1].body]).toEqual([
      "two",
      expect.stringContaining("Fixed in"),
    ]);
    expect([github.runGit("branch", "--list", "leak"), getGitStatus()]).toEqual(["", ""]);
  });

  testOnHost1("/review-diff reports and repairs confirmed findings, and rejects a nonexistent base", async () => {
    runGit("switch", "--quiet", "--create", "work");
    commitFiles({ "src/a.txt": "changed\n" });
    host.sandbox.write({ "src/new.txt": "added\n" });
    const command = "grep -q changed src/a.txt && echo FAULT: it changed";
    const findings = [
      { file: "src/a.txt", line: 1, severity: "high", summary: "true bug", command },
      { file: "src/a.txt", line: 1, severity: "high", summary: "false bug" },
    ];
    scriptAgents(
      [/\+changed[\s\S]*\+added/, JSON.stringify({ findings })],
      [/claims serious/, JSON.stringify({ verdicts: [{ id: 2, real: false, reason: "It is guarded." }] })],
      [/Fix these faults/, { files: { "src/a.txt": "mended\n" } }],
    );
    await runSlashCommand("review-diff", "fix=true");
    expect(await waitForRunNotification("completed")).toMatch(/1 proved, 0 likely.*true bug.*Dismissed.*false bug/s);
    expect([host.sandbox.read("src/a.txt"), getGitStatus()]).toEqual(["mended\n", "M src/a.txt\n?? src/new.txt"]);
    scriptAgents();
    await runSlashCommand("review-diff", "no-such-branch");
    expect(await waitForRunNotification("failed")).toContain("no-such-branch");
  });

  testOnHost1("/fix-tests stops when it makes no progress, and repairs a fixable failure", async () => {
    commitFiles({ "src/a.txt": "BROKEN\n" });
    scriptAgents([/Make it pass/, { files: { "src/b.txt": "tried\n" } }]);
    await runSlashCommand("fix-tests");
    expect([await waitForRunNotification("failed"), getGitStatus()]).toEqual([
      expect.stringContaining("no progress"),
      "",
    ]);
    scriptAgents([/Make it pass[\s\S]*says: look at a.txt/, { files: { "src/a.txt": "fine\n" } }]);
    await runSlashCommand("fix-tests", "look at a.txt");
    expect([await waitForRunNotification("completed"), getGitStatus()]).toEqual([
      expect.stringContaining("passes now"),
      "M src/a.txt",
    ]);
  });

  test("/migrate previews two files, resumes after a kill, and reports the file that failed", async () => {
    const portRule = createPortRule("src/d.txt");
    scriptAgents(
      [/Find every file/, JSON.stringify({ files: SOURCE_FILES, groundwork: "" })],
      [/">src\/c.txt</, NO_RESPONSE],
      portRule,
    );
    const session = await runSlashCommand("migrate", "old to new");
    const { run, question } = await waitForApproval("go-on");
    expect(question).toMatch(/2 files are left.*\n.*\$[\s\S]*\+\+\+ b\/src\/b.txt/);
    expect(getGitStatus()).toBe("");
    await host.command(session, "opun", `approve ${run}`);
    await killAndResume('">src/c.txt<', run, () => scriptAgents(portRule));
    expect(await waitForRunNotification("completed")).toContain("NOT DONE: src/d.txt");
    expect(SOURCE_FILES.map((file) => host.sandbox.read(file))).toEqual(["new\n", "new\n", "new\n", "old\n"]);
    expect(countSessions('">src/a.txt<') + countSessions("Find every file")).toBe(0);
  });

  testOnHost1("/best-of lands exactly one attempt, and none if none passes", async () => {
    const attemptRule = [/this approach: (\w+)/, ([, name]) => ({ files: { [`src/${name}.txt`]: name } })];
    scriptAgents([/Several engineers/, '{"approaches":["BROKEN"]}'], attemptRule);
    await runSlashCommand("best-of", "make it fast");
    expect([await waitForRunNotification("failed"), getGitStatus()]).toEqual([
      expect.stringContaining("test/sound.sh"),
      "",
    ]);
    scriptAgents(
      [/Several engineers/, '{"approaches":["plain","clever"]}'],
      [/<candidate/, '{"winner":2}'],
      attemptRule,
    );
    await runSlashCommand("best-of", "make it fast");
    expect(await waitForRunNotification("completed")).not.toContain("scores");
    expect([await waitForRunNotification("completed"), getGitStatus()]).toEqual([
      expect.stringMatching(/attempt: completed \(2 completed;.*Kept: clever/s),
      "?? src/clever.txt",
    ]);
  });

  testOnHost2("the CLI joins words into one argument, exits with code 3, and resumes with --approve", async () => {
    scriptAgents(
      [/Plan this[\s\S]*<task>\nfix the bug\n/, createPlanJson(["x"])],
      [/Review this change/, '{"findings":[]}'],
      writeRule,
    );
    expect(await getCli().run("run", "ship", "fix", "the", "bug")).toMatchObject({ code: 3 });
    const { code, stdout, stderr } = await getCli().run("run", "--resume", "last", "--approve", "agree");
    expect([code, stdout]).toEqual([0, expect.stringContaining(`Branch: ${listBranches()[0]}\n`)]);
    expect(stdout + stderr).toContain(`On the branch ${listBranches()[0]}: src/x.txt`);
  });

  testOnHost2("an MCP client migrates files, and its user is asked for approval", async () => {
    scriptAgents([/Plan this change/, JSON.stringify({ files: [], groundwork: "", script: MIGRATION_SCRIPT })]);
    const elicitationMessages = [];
    const onElicit = (message) => {
      elicitationMessages.push(message);
      return { action: "accept", content: { allow: true } } as const;
    };
    const env = { ...host.sandbox.env, OPUN_OPENCODE: host.binary };
    const mcp = await connectMcp("stdio", { ...host.sandbox, env }, { elicit: onElicit });
    const { text } = await mcp.call("workflow_migrate", { args: "old to new", pattern: "^old" }).finally(mcp.close);
    expect([text, elicitationMessages]).toEqual([
      expect.stringContaining("Changed 4 file(s)"),
      [expect.stringContaining("2 files")],
    ]);
  });
});

describeEachHost(
  "a user's own OpenCode commands",
  {
    config: { command: { ship: { template: "My own ship: $ARGUMENTS" } } },
    files: { ".opencode/commands/migrate.md": "My own migrate: $ARGUMENTS\n" },
  },
  (host) => {
    test.each(["ship", "migrate"])("override the built-in /%s", async (name) => {
      host.model.script(() => "Noted.");
      await host.command(await host.createSession(), name, "it");
      expect((await waitUntil(() => host.model.requests[0])).firstUser.trim()).toBe(`My own ${name}: it`);
    });
  },
);
