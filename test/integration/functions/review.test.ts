import { describe, expect, test } from "bun:test";
import { chmodSync, existsSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { readRawText } from "../../../src/store/outputs";
import { readRawData } from "../../../src/store/result-data";
import { execGit } from "../../support/repository";
import { ALLOW_ALL, useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const createLines = (count, prefix = "line") => Array.from({ length: count }, (_, index) => `${prefix} ${index + 1}\n`);
const createDenyingCaller = (action, resource) => ({ agentRules: [ALLOW_ALL, { action, resource, effect: "deny" }] });

/** Creates a repository with `files` on main, and checks out the branch "work". */
async function createRepository(files, options = {}) {
  const project = await createProject({ files, script: () => '{"findings":[]}', ...options });
  const git = (...args) => execGit(project.directory, "-c", "user.name=t", "-c", "user.email=t@example.com", ...args);
  const commit = (message) => [git("add", "-A"), git("commit", "-qm", message)];
  git("init", "-qb", "main");
  if (Object.keys(files).length > 0) {
    commit("Start");
    git("switch", "-qc", "work");
  }
  return Object.assign(project, {
    git,
    commit,
    async readChange(base = undefined) {
      const run = await project.run({ steps: [{ id: "a", uses: "read-change", with: { base } }] });
      const data = readRawData(run.result("a"));
      return { ...data, cause: run.cause, parts: data?.groups.flatMap(({ parts }) => parts) };
    },
    async review(variables = {}) {
      const run = await project.run({ name: "review-diff", variables });
      return run.cause ?? readRawText(run.job.outcome);
    },
  });
}

describe("read-change", () => {
  test("gives each of many files its own diff, whatever its name, its content or the diff config", async () => {
    const paths = [...Array(60).keys()].map((index) => `f${index}.txt`).concat("with space.txt", "é.txt");
    const project = await createRepository(Object.fromEntries(paths.map((path) => [path, "old\n"])));
    project.git("config", "diff.noprefix", "true");
    const createText = (path) => `${path}\u2028diff --git a/f1.txt b/f1.txt`;
    for (const path of paths) project.write(path, `${createText(path)}\n`);

    const { parts } = await project.readChange();
    expect(Object.fromEntries(parts.map(({ path, diff }) => [path, diff]))).toEqual(
      Object.fromEntries(paths.map((path) => [path, `@@ line 1\n-old\n1+${createText(path)}`])),
    );
  });

  test("reads committed, uncommitted, renamed, deleted and untracked files, and says why it skips the others", async () => {
    const moved = createLines(20, "moved").join("");
    const files = { "a.js": "one\n", "old.js": moved, "gone.js": "gone\n", "later.js": "", "run.sh": "true\n" };
    const project = await createRepository(files, { caller: createDenyingCaller("read", "*secret*") });
    project.git("switch", "-q", "main");
    project.write("later.js", "not part of the change\n");
    project.commit("Later");
    project.git("switch", "-q", "work");
    project.git("mv", "old.js", ":*é 'new'.js");
    project.git("rm", "-q", "gone.js");
    project.write("image.png", "\0binary");
    project.commit("Move things\n\nBecause of reasons");
    chmodSync(join(project.directory, "run.sh"), 0o755);
    symlinkSync("secret.txt", join(project.directory, "secret-link"));
    symlinkSync("nowhere", join(project.directory, "link"));
    const untracked = { "yarn.lock": "x", "secret.txt": "x", "big.txt": "x".repeat(2_000_001), "api.gen": "x" };
    const edits = { "a.js": "two\n", ".gitattributes": "*.gen linguist-generated\n", ...untracked };
    for (const [path, text] of Object.entries(edits)) project.write(path, text);

    const { parts, skipped, intent } = await project.readChange();
    expect(Object.fromEntries(parts.map(({ path, status, diff }) => [path, `${status}|${diff}`]))).toEqual({
      ".gitattributes": "new|@@ line 1\n1+*.gen linguist-generated",
      ":*é 'new'.js": "renamed from old.js|",
      "a.js": "changed|@@ line 1\n-one\n1+two",
      "gone.js": "deleted|@@ line 1\n-gone",
      link: "new|@@ line 1\n1+A symbolic link to nowhere",
      "run.sh": "changed|old mode 100644\nnew mode 100755",
    });
    expect(Object.fromEntries(skipped.map(({ path, reason }) => [path, reason]))).toEqual({
      "api.gen": "generated",
      "big.txt": "over 2 MB",
      "image.png": "binary",
      "secret-link": "the read permission",
      "secret.txt": "the read permission",
      "yarn.lock": "generated",
    });
    expect(intent).toBe("Move things\nBecause of reasons");
  });

  test("shows a short definition whole, and the start of a long one", async () => {
    const define = (name, count) => `function ${name}() {\n${createLines(count, `  ${name}`).join("")}}\n\n`;
    const source = define("short", 25) + define("untouched", 30) + define("long", 100);
    const project = await createRepository({ "a.js": source });
    project.write("a.js", source.replace("short 15", "edit").replace("long 50", "edit"));
    const [{ diff }] = (await project.readChange()).parts;
    for (const text of [
      "function short",
      "16+  edit",
      "short 25",
      "function long",
      "@@ line 106\n   long 44",
      "112+  edit",
    ])
      expect(diff).toContain(text);
    for (const text of ["untouched", "long 20", "long 80"]) expect(diff).not.toContain(text);
  });

  test("splits a large change into groups that together have every line", async () => {
    const project = await createRepository({ "a.js": "" });
    project.write("large.js", createLines(12_000).join(""));
    const { groups, parts } = await project.readChange();
    expect(groups).toHaveLength(2);
    expect(parts.flatMap(({ diff }) => diff.match(/^\d+\+/gm))).toHaveLength(12_000);
  });

  test("reads the whole repository from a subdirectory, before the first commit", async () => {
    const project = await createRepository({});
    for (const path of ["api/a.js", "core/b.js"]) project.write(path, "x\n");
    project.git("add", "api");
    const { readChange } = await import("../../../src/functions/review/read-change");
    const task = { job: { origin: { caller: project.caller } } };
    const { directories } = project.app;
    const context = { directory: join(project.directory, "api"), directories, task, signal: project.caller.signal };
    const { data } = await readChange.run({}, context);
    expect([data.files, data.skipped]).toEqual([["a.js", "../core/b.js"], []]);
  });

  test("says when a shallow clone has no base, and rejects an unknown one", async () => {
    const project = await createRepository({ "a.js": "one\n" });
    project.write("a.js", "two\n");
    project.commit("Work");
    expect((await project.readChange("--nope")).cause).toContain('"--nope" is not a branch or commit');
    project.write(".git/shallow", project.git("rev-parse", "HEAD"));
    expect((await project.readChange()).cause).toMatch(/no base.*shallow/);
    expect((await project.readChange("main")).cause).toMatch(/shares no commit.*shallow/);
    project.write("a.js", "three\n");
    expect(await project.review()).toContain("NOT COMPLETE: Only uncommitted changes");
  });
});

describe("review-diff", () => {
  const createFinding = (summary, severity, command = undefined) => ({
    file: "a.sh",
    line: 1,
    severity,
    summary,
    command,
  });
  const showFault = 'test "$(sh a.sh)" = 1 || echo "FAULT: got $(sh a.sh)"';

  test("proves, ranks and accounts for every finding in two sessions, and leaves the user's files alone", async () => {
    const findings = [
      createFinding("small", "low"),
      createFinding("not shown", "medium", "echo 'echo 1' > a.sh; touch scratch"),
      createFinding("regression", "medium", `test -e scratch || ${showFault}`),
      createFinding("broken command", "high", "no-such-program"),
      createFinding("always printed", "high", "echo FAULT: always"),
      createFinding("in new code", "high", "sh new.sh"),
    ];
    const verdicts = [
      { id: 4, real: true, reason: "Nothing guards it." },
      { id: 5, real: false, reason: "Line 1 guards it." },
    ];
    const script = ({ text }) => JSON.stringify(text.includes("claims serious") ? { verdicts } : { findings });
    const project = await createRepository({ "a.sh": "echo 1\n" }, { script });
    expect(await project.review()).toStartWith("Nothing to review");
    project.write("a.sh", "echo 2\n");
    project.commit("Count higher");
    project.write("new.sh", "echo FAULT: new\n");

    const [header, ...sections] = (await project.review({ intent: "Stated by hand" })).split("\n\n");
    expect(header).toMatch(/^Reviewed 2 of 2 changed files since \w+ \(main\): 2 proved, 1 likely, 1 note\.$/);
    expect(sections).toEqual([
      expect.stringMatching(
        /^Proved.*in new code.*Old code: the command exited.*regression.*got 2\n +Old code: no fault$/s,
      ),
      expect.stringMatching(/^Likely.*broken command.*Nothing guards it.*exited with code 127/s),
      "Notes:\n- a.sh:1: small",
      expect.stringMatching(/^Dismissed:\n.*always printed.*Line 1 guards it.*\n.*not shown.*did not show/),
      expect.stringContaining("--fix=true"),
    ]);
    expect(project.prompts()).toEqual([
      expect.stringMatching(/Stated by hand\nCount higher.*-echo 1\n1\+echo 2/s),
      expect.stringMatching(/^4\. a\.sh:1: broken.*^5\. a\.sh:1: always.*-echo 1\n1\+echo 2/ms),
    ]);
    expect([project.git("status", "--short"), project.read("a.sh")]).toEqual(["?? new.sh\n", "echo 2\n"]);
  });

  test("runs no command that the caller's permissions deny, and keeps its finding", async () => {
    const script = () => JSON.stringify({ findings: [createFinding("claim", "medium", showFault)] });
    const project = await createRepository(
      { "a.sh": "echo 1\n" },
      { script, caller: createDenyingCaller("bash", "*") },
    );
    project.write("a.sh", "echo 2\n");
    expect(await project.review()).toMatch(/0 proved, 1 likely.*claim\n +Its command was not run/s);
  });

  test("keeps the findings if the commands' worktree or the second look fails", async () => {
    const findings = [createFinding("claim", "high", showFault)];
    const script = ({ text }) => (text.includes("Review a change") ? JSON.stringify({ findings }) : "No JSON.");
    const files = { "a.sh": "echo 1\n", ".opencode/oh-my-opencode-lite.json": '{"isolation":{"setup":"false"}}' };
    const project = await createRepository(files, { script });
    project.write("a.sh", "echo 2\n");
    expect(await project.review()).toMatch(/0 proved, 1 likely.*claim\n +Its command was not run/s);
  });

  test("prove-findings refuses to run in the user's files", async () => {
    const project = await createRepository({ "a.sh": "echo 1\n" });
    const reviews = [{ findings: [createFinding("claim", "high", "touch ran")] }];
    const run = await project.run({ steps: [{ uses: "prove-findings", with: { base: "abc", reviews } }] });
    expect([run.cause, existsSync(join(project.directory, "ran"))]).toEqual([
      expect.stringContaining("land: discard"),
      false,
    ]);
  });
});
