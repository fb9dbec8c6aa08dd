// A temporary git project, and what its user does in it.
import { execFileSync } from "node:child_process";
import {
  appendFileSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, relative } from "node:path";
import type { Files } from "./fixtures";
import type { UserAction } from "./history";

export function writeFiles(directory: string, files: Files, mode?: number): void {
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(directory, path)), { recursive: true });
    writeFileSync(join(directory, path), content, { mode });
  }
}

export class Project {
  readonly root = realpathSync(mkdtempSync(join(tmpdir(), "opun-history-")));
  readonly checkout = join(this.root, "project");
  /** Holds the files through which the driver and the steps' scripts communicate. */
  readonly controlDirectory = join(this.root, "control");
  readonly env = { PATH: process.env.PATH, HOME: join(this.root, "home"), CONTROL: this.controlDirectory };
  isStashed = false;

  constructor(files: Files) {
    mkdirSync(this.controlDirectory);
    writeFiles(this.env.HOME, { ".gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n" });
    writeFiles(this.checkout, files);
    this.runGit("init", "--initial-branch=main", "--template=");
    this.performUserAction({ type: "commit" });
  }

  runGit(...args: string[]): string {
    return execFileSync("git", args, { cwd: this.checkout, env: this.env, encoding: "utf8", stdio: "pipe" });
  }

  performUserAction(action: UserAction): void {
    // Only tracked.txt is stashed, and it is restored before any other use, so that `git stash pop` has no conflict.
    if (this.isStashed && (action.type !== "edit-file" || action.path === "tracked.txt")) {
      this.runGit("stash", "pop");
      this.isStashed = false;
    }
    if (action.type === "edit-file") appendFileSync(join(this.checkout, action.path), `${action.line}\n`);
    if (action.type === "stash") this.isStashed = this.pushStash("--", "tracked.txt");
    if (action.type === "commit") {
      this.runGit("add", "--all");
      this.runGit("commit", "--allow-empty", "--message=Commit");
    }
    if (action.type === "amend-and-gc") {
      // A new message gives a new commit id within the same second too.
      this.runGit("commit", "--amend", "--allow-empty", `--message=Replace ${this.runGit("rev-parse", "HEAD")}`);
      this.runGit("reflog", "expire", "--expire=now", "--all");
      this.runGit("gc", "--prune=now");
    }
  }

  /** Returns whether there was anything to stash. */
  pushStash(...args: string[]): boolean {
    return this.runGit("stash", "push", ...args).startsWith("Saved");
  }

  /** Returns the user's files, with the stashed version of tracked.txt if there is one. */
  readCheckout(): Files {
    const paths = readdirSync(this.checkout, { recursive: true, withFileTypes: true })
      .filter((entry) => !entry.isDirectory())
      .map((entry) => relative(this.checkout, join(entry.parentPath, entry.name)))
      .filter((path) => !path.startsWith(".git/"));
    const files = Object.fromEntries(paths.map((path) => [path, readFileSync(join(this.checkout, path), "utf8")]));
    return this.isStashed ? { ...files, "tracked.txt": this.runGit("show", "stash:tracked.txt") } : files;
  }

  /** Returns the files of each branch below `out/`. */
  readBranches(): Record<string, Files> {
    const branches: Record<string, Files> = {};
    for (const name of this.runGit("branch", "--list", "--format=%(refname:short)", "out/*").match(/.+/g) ?? []) {
      const files: Files = {};
      for (const match of this.runGit("grep", "--null", "", name).match(/.+/g) ?? []) {
        const [path, line] = match.slice(name.length + 1).split("\0");
        files[path] = `${files[path] ?? ""}${line}\n`;
      }
      branches[name] = files;
    }
    return branches;
  }

  /** Returns HEAD, the index and the stash, none of which opun may change. */
  readGitState(): string {
    const refs = this.runGit(
      "for-each-ref",
      "--format=%(HEAD) %(refname) %(objectname)",
      "refs/heads/main",
      "refs/stash",
    );
    return refs + this.runGit("ls-files", "--stage");
  }
}
