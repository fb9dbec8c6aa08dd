// Tests `opencode run`, which has no interactive user and must exit by itself.
import { expect, test } from "bun:test";
import {
  countOccurrences,
  createTaskCall,
  getBriefName,
  getParentRequests,
  isChildRequest,
  waitForParentToolResults,
} from "../support/delegation";
import { NO_RESPONSE } from "../support/model";
import { describeEachHost } from "../support/suite";

describeEachHost("a headless run", { serve: false }, (host) => {
  test("waits for a second batch that is launched after the first batch's notification", async () => {
    host.model.script((request) => {
      if (isChildRequest(request))
        return waitForParentToolResults(host, getBriefName(request) === "a" ? 1 : 2).then(
          () => `result-${getBriefName(request)}`,
        );
      const { transcript, toolResults } = request;
      if (transcript.includes("result-b")) return "I used both";
      if (toolResults.length === 0) return createTaskCall("a");
      return toolResults.length === 1 && transcript.includes("result-a") ? createTaskCall("b") : "waiting";
    });
    const { code, stdout } = await host.run("go");
    expect([code, stdout.includes("I used both")]).toEqual([0, true]);
    expect(countOccurrences(getParentRequests(host).at(-1).transcript, "<opun-task")).toBe(2);
  });

  test.each([
    ["while its task runs", 'state="interrupted"'],
    ["as it is woken", "the result"],
  ])("exits if the provider fails %s, and notifies the next run", async (failurePoint, expected) => {
    const isEarly = failurePoint === "while its task runs";
    host.model.script((request) => {
      if (isChildRequest(request))
        return isEarly ? NO_RESPONSE : waitForParentToolResults(host, 1).then(() => "the result");
      if (request.step === 0) return createTaskCall("a");
      if (!isEarly && !request.transcript.includes("the result")) return "waiting";
      return { error: { status: 401, message: "Bad key" } };
    });
    const firstRun = await host.run("go");
    expect(firstRun.stdout + firstRun.stderr).toContain("Bad key");
    expect(firstRun.code).toBe(1);
    host.model.script(() => "noted");
    expect((await host.run("and?", { args: ["--continue"] })).code).toBe(0);
    const { transcript } = getParentRequests(host).at(-1);
    expect(countOccurrences(transcript, "<opun-task")).toBe(1);
    expect(transcript).toContain(expected);
  });
});
