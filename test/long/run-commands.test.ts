// The `opun` command runs a workflow and a subagent. test/long/cli.test.ts covers failures, signals and terminals.
import { expect, test } from "bun:test";
import { createOpunCli } from "../support/cli";
import { answerStep, ESSAY_PROJECT, listRequestedSteps } from "../support/essay-project";
import { describeEachHost, selectTestForHost } from "../support/suite";

describeEachHost("the opun command", ESSAY_PROJECT, (host) => {
  const testOnHost2 = selectTestForHost(host, 2);
  const getCli = () => createOpunCli(host.sandbox, host.binary);

  test("runs a workflow with no setup, and calls a model only for its steps", async () => {
    host.model.script(answerStep);
    const result = await getCli().run("run", "write", "--topic", "bees & $(wasps)");
    expect(result).toMatchObject({ code: 0, stdout: "A fine text." });
    expect(result.stderr).toMatch(/draft.*mock\/m1.*done/);
    expect(listRequestedSteps(host)).toEqual(["DRAFT", "POLISH"]);
    expect(host.model.requests[0].firstUser).toContain("bees & $(wasps)");
    expect(host.model.requests[1].transcript).toContain("A rough text.");
    expect(await getCli().json("runs", "prune", "--all", "--dry-run")).toMatchObject({ kept: [] });
  });

  testOnHost2("a subagent gets its task from standard input, and its answer is saved", async () => {
    host.model.script(() => "Too long.");
    const args = ["subagent", "execute", "critic", "-c", "tone=dry, but fair,length=short", "-o", "out/verdict.md"];
    expect(await getCli().start(args, "Judge this.").ended).toMatchObject({ code: 0, stdout: "" });
    expect(host.sandbox.read("out/verdict.md")).toBe("Too long.");
    expect(host.model.requests).toMatchObject([{ model: "m2", system: expect.stringContaining("You find faults.") }]);
    expect(host.model.requests[0].firstUser).toContain(
      "Judge this.\n\nContext:\n- tone: dry, but fair\n- length: short",
    );
  });
});
