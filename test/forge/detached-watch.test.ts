import { expect, test } from "bun:test";
import { delimiter, join } from "node:path";
import { createOpunCli } from "../support/cli";
import { createHostToolCalls } from "../support/delegation";
import { waitUntil } from "../support/driver";
import { getAgentReply } from "../support/forge-agents";
import { GH_PATH, startGitHub } from "../support/github-remote";
import { JOB_PROJECT } from "../support/jobs";
import { describeEachHost } from "../support/suite";

describeEachHost("/follow-up", { files: JOB_PROJECT, serve: false }, (host) => {
  test.skipIf(!GH_PATH)("watches detached without a model call, and acts on a later review", async () => {
    const { root, project, env, git } = host.sandbox;
    git("branch", "feature", git("commit-tree", "-p", "HEAD", "-m", "Add the feature", "HEAD^{tree}"));
    const github = await startGitHub(root, project);
    using _ = { [Symbol.dispose]: () => github.stop() };
    env.PATH = join(root, "bin") + delimiter + env.PATH;
    github.rules.requiresApproval = true;
    const pullRequest = github.addPullRequest({ head: "feature" });
    host.model.script(({ firstUser, messages }) => {
      const { command, text } = getAgentReply(firstUser);
      return command && messages.at(-1).role !== "tool" ? createHostToolCalls(host).shell(command) : text;
    });
    const cli = createOpunCli(host.sandbox, host.binary);
    const { code, stdout } = await cli.run("run", "follow-up", "1", "push=true", "watch=true", "--detach");
    expect(code).toBe(0);
    await waitUntil(() => github.requests.filter((request) => request === "GET pulls/1/reviews").length > 2, 120_000);
    expect(host.model.requests).toEqual([]);

    github.addThread(pullRequest, "maintainer", "Please write better to src/a.txt");
    github.onWrite = () => github.addComment(pullRequest.reviews, "maintainer", "", "APPROVED");
    await cli.run("runs", "watch", stdout.trim());
    expect((await cli.run("runs", "show", stdout.trim())).stdout).toContain("Nothing left to do: nothing blocks it.");
    expect(github.runGit("show", "feature:src/a.txt")).toBe("better");
  });
});
