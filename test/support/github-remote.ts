// Gives a project an `origin` on the GitHub stand-in, and a `gh` that can reach nothing else.

import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { quote } from "shlex";
import { findOnPath } from "../../src/base/process/executables";
import { DUMMY_TOKEN, GITHUB_HOST, GitHubStandIn, REPOSITORY_URL } from "./github-server";

/** The real gh. Tests that need it are skipped without it. */
export const GH_PATH = findOnPath("gh", process.env);

/**
 * Creates a bare clone of `project` and a wrapper of gh under `root`, and starts the stand-in. The caller puts
 * `root/bin` first on the PATH of what it runs.
 */
export async function startGitHub(root: string, project: string): Promise<GitHubStandIn> {
  const origin = join(root, "origin.git");
  const runGit = (...args: string[]) => execFileSync("git", args, { cwd: project, env: { PATH: process.env.PATH } });
  runGit("clone", "--quiet", "--bare", ".", origin);
  runGit("config", `url.${origin}.insteadOf`, `${REPOSITORY_URL}.git`);
  runGit("remote", "add", "origin", `${REPOSITORY_URL}.git`);
  runGit("fetch", "--quiet", "origin");
  const github = await new GitHubStandIn(origin).start();
  const proxy = `http://127.0.0.1:${github.port}`;
  const variables = Object.entries({
    ...{
      HOME: join(root, "gh-home"),
      GH_HOST: GITHUB_HOST,
      GH_TOKEN: DUMMY_TOKEN,
      HTTP_PROXY: proxy,
      HTTPS_PROXY: proxy,
    },
    ...{ GH_TELEMETRY: "false", GH_NO_UPDATE_NOTIFIER: "1" },
  }).map(([name, value]) => quote(`${name}=${value}`));
  mkdirSync(join(root, "bin"), { recursive: true });
  writeFileSync(join(root, "bin/gh"), `#!/bin/sh\nexec env -i ${variables.join(" ")} ${quote(GH_PATH)} "$@"\n`, {
    mode: 0o755,
  });
  return github;
}
