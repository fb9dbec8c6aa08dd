import { afterEach } from "bun:test";
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { resolveAppDirectories } from "../../src/config/directories";

export function writeFileTree(root, files) {
  for (const [path, content] of Object.entries(files)) {
    fs.mkdirSync(dirname(join(root, path)), { recursive: true });
    fs.writeFileSync(join(root, path), content);
  }
}

export const readProjectFile = (root, path) => fs.readFileSync(join(root, path), "utf8");

export function execGit(cwd, ...args) {
  const identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"];
  const env = { PATH: process.env.PATH, GIT_CONFIG_NOSYSTEM: "1", GIT_OPTIONAL_LOCKS: "0" };
  return execFileSync("git", [...identity, ...args], { cwd, env, encoding: "utf8", stdio: "pipe" });
}

/**
 * Returns a factory of temporary projects, which are removed after each test. Its `kind` is "committed", "plain" (no
 * git), or anything else for a repository without commits.
 */
export function useScratchProjects() {
  const homes = [];
  afterEach(() => {
    for (const home of homes.splice(0)) fs.rmSync(home, { recursive: true, force: true });
  });
  return (files, kind = "committed") => {
    const home = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "opun-git-")));
    homes.push(home);
    const root = join(home, "my project");
    fs.mkdirSync(root);
    writeFileTree(root, files);
    if (kind !== "plain") execGit(root, "init", "-q", "-b", "main");
    if (kind === "committed") {
      execGit(root, "add", "-A");
      execGit(root, "commit", "-qm", "Start");
    }
    return { home, root, directories: resolveAppDirectories(root, { HOME: home, USERPROFILE: home }) };
  };
}
