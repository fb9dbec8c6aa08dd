// Runs the shell steps of the docs/unattended.md recipe, each job in a separate shallow clone, as GitHub Actions does.
import { expect, test } from "bun:test";
import { chmodSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { quote } from "shlex";
import { parse } from "yaml";
import { createOpunCli } from "../support/cli";
import { createHostToolCalls } from "../support/delegation";
import { launchProcess } from "../support/driver";
import { installFakeGitHub } from "../support/github";
import { createPlanJson, JOB_PROJECT } from "../support/jobs";
import { REPOSITORY_ROOT } from "../support/sandbox";
import { describeOneHost } from "../support/suite";

const [, RECIPE] = /^```yaml\n(.*?)^```/ms.exec(readFileSync(join(REPOSITORY_ROOT, "docs/unattended.md"), "utf8"));
const { jobs } = parse(RECIPE);

test("the build job has read-only permissions, and does not pass its token to the agents", () => {
  expect(new Set(Object.values(jobs.build.permissions))).toEqual(new Set(["read"]));
  expect(jobs.build.steps[0].with["persist-credentials"]).toBe(false);
  expect(JSON.stringify(jobs.build.steps.find(({ id }) => id === "ship"))).not.toMatch(/token/i);
});

test("the recipe installs the Node version that package.json requires", () => {
  const { engines } = JSON.parse(readFileSync(join(REPOSITORY_ROOT, "package.json"), "utf8"));
  const setupStep = jobs.build.steps.find(({ uses }) => uses?.startsWith("actions/setup-node@"));
  expect(`>=${setupStep.with["node-version"]}`).toBe(engines.node);
});

describeOneHost(2, "the GitHub Actions recipe", { files: JOB_PROJECT, serve: false, plugin: false }, (host) => {
  test.skipIf(!Bun.which("jq"))("turns an issue into a draft pull request", async () => {
    const { sandbox } = host;
    const github = installFakeGitHub(sandbox);
    const opunCommand = createOpunCli(sandbox, host.binary).command.map(quote).join(" ");
    sandbox.write({ "../bin/opun": `#!/bin/sh\nexec ${opunCommand} "$@"\n` });
    chmodSync(join(sandbox.root, "bin/opun"), 0o755);
    host.model.script(({ firstUser, step }) => {
      if (/Plan this[\s\S]*From the issue/.test(firstUser)) return createPlanJson(["x"]);
      if (!firstUser.includes("Your part")) return '{"findings":[]}';
      return step === 0 ? createHostToolCalls(host).write("src/x.txt", "built\n") : "Done.";
    });
    const env = {
      ...sandbox.env,
      ISSUE: "7",
      RUNNER_TEMP: sandbox.env.TMPDIR,
      GITHUB_OUTPUT: join(sandbox.root, "output"),
      GITHUB_STEP_SUMMARY: join(sandbox.root, "summary"),
      GITHUB_REF_NAME: "main",
      GITHUB_RUN_ID: "99",
      GITHUB_RUN_ATTEMPT: "1",
    };

    for (const job of ["build", "publish"]) {
      const project = join(sandbox.root, job);
      sandbox.git("clone", "--quiet", "--depth=1", `file://${github.origin}`, project);
      for (const { run } of jobs[job].steps.filter(({ name, run }) => run && name !== "Install"))
        expect(await launchProcess("bash", ["-ec", run], { ...sandbox, project, env }).ended).toMatchObject({
          code: 0,
        });
    }

    expect(sandbox.read("../output")).toBe("changed=true\n");
    expect(sandbox.read("../summary")).toContain("1 test passes");
    expect(sandbox.git("--git-dir", github.origin, "diff", "--name-only", "main", "opun/issue-7-99-1")).toBe(
      "src/x.txt",
    );
    expect(github.calls().at(-1).join(" ")).toStartWith("pr create --draft --base main --head opun/issue-7-99-1");
  });
});
