import { expect, test } from "bun:test";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { createOpunCli } from "../support/cli";
import { createHostToolCalls } from "../support/delegation";
import { combineToolCalls, createToolCall } from "../support/model";
import { describeEachHost } from "../support/suite";

const paths = Array.from({ length: 4 }, (_, number) => `src/f${number}.js`);
const files = {
  ...Object.fromEntries(paths.map((path) => [path, "// version-1\n"])),
  ".gitignore": "built/\n",
  ".opencode/opun/workflows/review.yaml": {
    agents: [
      { id: "list", run: "ls src/*.js" },
      { id: "review", subagent: "explore", for_each: "list.output", prompt: "Review {{item}}" },
      { id: "sum", prompt: "Sum up {{review.output}}" },
    ],
  },
};

describeEachHost("result reuse", { files, serve: false }, (host) => {
  const getCli = () => createOpunCli(host.sandbox, host.binary);

  test("after one file is edited, --changed reruns only its item and the dependent step; the run replays offline", async () => {
    const { model, sandbox } = host;
    const getSubject = ({ firstUser }) => firstUser.match(/^Review (\S+)/)?.[1] ?? "sum";
    const answerReview = (request) => {
      const subject = getSubject(request);
      if (subject === "sum") return "All is well.";
      return request.step === 0
        ? createHostToolCalls(host).read(subject)
        : `It is at ${request.transcript.match(/version-\d/)}.`;
    };
    model.script(answerReview);
    expect(await getCli().run("run", "review")).toMatchObject({ code: 0 });
    expect(model.requests).toHaveLength(9);

    sandbox.write({ "src/f2.js": "// version-2\n" });
    model.script(answerReview);
    const secondRun = await getCli().run("run", "review", "--changed");
    expect(model.requests.map(getSubject)).toEqual(["src/f2.js", "src/f2.js", "sum"]);
    expect(model.requests[2].transcript.match(/version-1/g)).toHaveLength(3);
    expect(secondRun.stdout + secondRun.stderr).toMatch(
      /src\/f2.js ran: src\/f2.js changed\n.*sum ran: its inputs changed/,
    );
    expect((await getCli().run("run", "review", "--dry-run")).stdout).toContain(
      "Forecast from 1 earlier run: cost $0.0011",
    );

    model.script(answerReview);
    const offlineCli = createOpunCli(sandbox);
    expect(await offlineCli.run("test")).toMatchObject({ code: 1, stderr: expect.stringContaining("no tests") });
    expect(await offlineCli.run("test", "--save", "last")).toMatchObject({ code: 0 });
    expect(await offlineCli.run("test")).toMatchObject({ code: 0, stdout: "passed: review\n1 test, 0 failed.\n" });
    const workflowPath = ".opencode/opun/workflows/review.yaml";
    sandbox.write({ [workflowPath]: sandbox.read(workflowPath).replace("Sum up", "Rank") });
    expect(await offlineCli.run("test", "review")).toMatchObject({
      code: 1,
      stdout: expect.stringContaining("+ Rank @<outputs>"),
    });
    expect(await offlineCli.json("test")).toMatchObject({
      passed: false,
      tests: [{ differences: [{ step: "sum", key: "prompt" }] }],
    });
    expect(await offlineCli.run("test", "--force")).toMatchObject({ code: 2 });
    expect(await offlineCli.run("test", "--update")).toMatchObject({ code: 0 });
    expect(await offlineCli.json("test")).toMatchObject({ passed: true });
    expect(model.requests).toEqual([]);
  }, 600_000);

  test("a search is never reused after its results have changed", async () => {
    const { model, sandbox } = host;
    const searches = ["*.js", "**/*.{js,ts}", "built/**", "built/*.js", "**/*", "*"].flatMap((glob) => [
      createToolCall("glob", { pattern: glob }),
      createToolCall("grep", { pattern: "needle", include: glob }),
    ]);
    searches.push(createToolCall("grep", { pattern: "needle" }));
    const step = { id: "search", subagent: "explore", for_each: [...searches.keys()], prompt: "Search {{item}}" };
    sandbox.write({
      ".opencode/opun/workflows/search.yaml": { agents: [step] },
      "built/old.js": "needle",
      "../far/old.js": "needle",
    });
    symlinkSync(join(sandbox.root, "far"), join(sandbox.project, "linked"));
    const getSearchIndex = ({ firstUser }) => Number(firstUser.match(/\d+/)[0]);
    const answerSearch = (request) =>
      request.step === 0 ? combineToolCalls(searches[getSearchIndex(request)]) : "Searched.";
    model.script(answerSearch);
    expect(await getCli().run("run", "search")).toMatchObject({ code: 0 });
    const listMatchingSearches = (pattern) =>
      model.requests.filter(({ newResults }) => pattern.test(newResults[0]?.text)).map(getSearchIndex);
    const affectedSearches = listMatchingSearches(/old\.js/);
    expect(listMatchingSearches(/src\/f1\.js/).length).toBeGreaterThan(0);

    sandbox.write({ "built/new.js": "needle", "../far/new.js": "needle" });
    model.script(answerSearch);
    expect(await getCli().run("run", "search", "--changed")).toMatchObject({ code: 0 });
    expect(listMatchingSearches(/new\.js/).sort()).toEqual(affectedSearches.sort());
    expect(model.requests.map(getSearchIndex)).not.toContain(searches.length - 1);
  }, 600_000);
});
