// The project's git remotes: which GitHub repository each is, and fetching from and pushing to them.

import { getUserErrorCode, UserError } from "../../base/user-error";
import { GitHubClient, type Repository } from "../../forge/github-client";
import { formatRepository, isSameRepository, parseRemoteUrl } from "../../forge/urls";
import { isReachableFromRef, resolveCommit } from "../../worktrees/git/branches";
import { runGit as runLocalGit } from "../../worktrees/git/git";
import { runGit } from "../git";
import type { FunctionContext } from "../step-function";

/** Nobody can answer a prompt for a password. */
const NETWORK_OPTIONS = { env: { GIT_TERMINAL_PROMPT: "0" } };

/** The remote could not be read, which may be temporary. */
export class FetchError extends UserError {}

export interface Remote {
  name: string;
  url: string;
  repository?: Repository;
}

export interface Remotes {
  all: Remote[];
  /** Where pull requests are opened: the default of `gh repo set-default`, or else `push`. */
  base?: Remote;
  /** Where branches are pushed: `remote.pushDefault`, or else `origin`, or else the only remote. */
  push?: Remote;
}

export async function readRemotes(context: FunctionContext): Promise<Remotes> {
  const args = ["config", "-z", "--get-regexp", "^remote\\."];
  const entries = (await runLocalGit(context.directory, args, { allowedExitCode: 1 })).split("\0");
  const config = new Map(entries.map((entry) => entry.split("\n", 2) as [string, string]));
  const all: Remote[] = [];
  for (const [key, url] of config) {
    const name = /^remote\.(.+)\.url$/.exec(key)?.[1];
    if (name) all.push({ name, url, repository: await identifyRepository(context, url) });
  }
  const pushName = config.get("remote.pushdefault") ?? "origin";
  const push = all.find(({ name }) => name === pushName) ?? (all.length === 1 ? all[0] : undefined);
  return { all, push, base: all.find(({ name }) => config.get(`remote.${name}.gh-resolved`) === "base") ?? push };
}

/** Like `readRemotes`, but throws a `UserError` if there is no remote to push to. */
export async function requireRemotes(context: FunctionContext): Promise<Required<Remotes>> {
  const { all, base, push } = await readRemotes(context);
  if (base && push) return { all, base, push };
  throw new UserError('The repository has no remote "origin" to push to. Add one with "git remote add origin URL".');
}

async function identifyRepository(context: FunctionContext, url: string): Promise<Repository | undefined> {
  const parsedUrl = parseRemoteUrl(url);
  if (!parsedUrl) return undefined;
  const { isSsh, ...repository } = parsedUrl;
  const isAlias = isSsh && repository.host !== "github.com";
  // `-G` prints the configuration for a host, and does not connect.
  const sshConfig = isAlias ? (await context.runCommand(["ssh", "-G", repository.host])).stdout : "";
  const host = /^hostname (\S+)$/m.exec(sshConfig)?.[1] ?? repository.host;
  return { ...repository, host: host.replace(/^(ssh|www)\.(?=github\.com$)/, "") };
}

export function findRemoteByRepository({ all }: Remotes, fullName: string | undefined): Remote | undefined {
  return all.find(({ repository }) => repository && isSameRepository(fullName, formatRepository(repository)));
}

/** Returns a client for `repository`, or else the reason why GitHub cannot be used. Sends no request. */
export async function connectGitHub(
  context: FunctionContext,
  repository: Repository | undefined,
): Promise<GitHubClient | string> {
  if (!repository) return "the repository has no remote on GitHub";
  const { exitCode } = await context.runCommand(["gh", "auth", "token", "--hostname", repository.host]);
  if (exitCode === 0) return new GitHubClient(context, repository);
  return exitCode === 127 ? "gh is not installed" : `gh is not logged in to ${repository.host} (run "gh auth login")`;
}

/**
 * Returns the commit of `branch` on `remote` (a name or a URL), or "" if it has no such branch, and fetches that commit.
 * No remote-tracking ref moves, since the user's `git push --force-with-lease` relies on those.
 */
export async function fetchBranchTip(context: FunctionContext, remote: string, branch: string): Promise<string> {
  const ref = `refs/heads/${branch}`;
  const lines = (await readRemote(context, ["ls-remote", "--", remote, ref])).split("\n");
  const commit = lines.find((line) => line.endsWith(`\t${ref}`))?.split("\t")[0] ?? "";
  const options = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--refmap="];
  if (commit && !(await resolveCommit(context.directory, commit)))
    await readRemote(context, ["fetch", ...options, "--", remote, ref]);
  return commit;
}

function readRemote(context: FunctionContext, args: string[]): Promise<string> {
  return runGit(context, args, NETWORK_OPTIONS).catch((error) => {
    throw getUserErrorCode(error) === "refused" ? new FetchError(error.message) : error;
  });
}

export async function getDefaultBranch(context: FunctionContext, remote: string): Promise<string | undefined> {
  const output = await readRemote(context, ["ls-remote", "--symref", "--", remote, "HEAD"]);
  return /^ref: refs\/heads\/(\S+)\tHEAD$/m.exec(output)?.[1];
}

/**
 * Pushes `commit` to `branch` on `remote`, never by force, unless the branch has it already. Returns false, and pushes
 * nothing, if the remote's branch has commits that `commit` lacks.
 */
export async function pushCommit(
  context: FunctionContext,
  remote: string,
  branch: string,
  commit: string,
): Promise<boolean> {
  const { directory } = context;
  const remoteTip = await fetchBranchTip(context, remote, branch);
  if (remoteTip && (await isReachableFromRef(directory, remoteTip, commit))) return true;
  if (remoteTip && !(await isReachableFromRef(directory, commit, remoteTip))) return false;
  const args = ["push", "--quiet", "--no-follow-tags", remote, `${commit}:refs/heads/${branch}`];
  await runGit(context, args, NETWORK_OPTIONS);
  return true;
}

/** Returns the abbreviated ID and the subject of each commit of `tip` that none of `excludedTips` has. */
export async function listCommitSubjects(directory: string, tip: string, excludedTips: string[]): Promise<string[]> {
  const exclusions = excludedTips.filter(Boolean).map((commit) => `^${commit}`);
  const output = await runLocalGit(directory, [
    "rev-list",
    "--no-commit-header",
    "--format=%h %s",
    tip,
    ...exclusions,
    "--",
  ]);
  return Buffer.from(output, "latin1").toString().split("\n").filter(Boolean);
}
