import { expect, test } from "bun:test";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { FileLocks } from "../../../src/app/file-locks";
import { useScratchProjects } from "../../support/repository";

const createScratchProject = useScratchProjects();

test("a file is locked to its first editor, also through symlinks, until that task ends", () => {
  const { root } = createScratchProject({ "src/a": "a" }, "plain");
  symlinkSync("src", join(root, "alias"));
  symlinkSync("src/new", join(root, "dangling"));
  const fileLocks = new FileLocks();
  const acquireLocks = (task, ...paths) =>
    fileLocks.acquire(
      task,
      `job ${task}`,
      paths.map((path) => join(root, path)),
    );
  expect(acquireLocks("1", "src/a", "src/new")).toBeUndefined();
  expect(acquireLocks("1", "src/a")).toBeUndefined();
  for (const path of ["alias/a", "alias/new", "dangling"]) expect(acquireLocks("2", "free", path)).toContain("job 1");
  expect(acquireLocks("3", "free")).toBeUndefined();
  fileLocks.release("1");
  expect(acquireLocks("2", "src/a")).toBeUndefined();
});

function createLocksHeldByOtherTask() {
  const fileLocks = new FileLocks();
  fileLocks.acquire("other", "Port the logger", ["/project/a"]);
  return fileLocks;
}

test.each([
  "git reset --hard",
  "npm test && git -C . -c a=b clean -fd",
  "X=1 /usr/bin/git checkout -- .",
  "if true; then git restore src; fi",
  "bash -lc 'cd x; git switch main'",
  "ls | xargs git checkout",
  "# don't keep it\ngit \\\n  reset --hard # it's fine",
])("%j is rejected only when it would affect another task's files", (command) => {
  expect(createLocksHeldByOtherTask().checkCommand("me", command, false)).toContain("Port the logger");
  expect(createLocksHeldByOtherTask().checkCommand("me", command, true)).toBeUndefined();
  expect(createLocksHeldByOtherTask().checkCommand("other", command, false)).toBeUndefined();
});

test.each([
  "git stash",
  "(git stash pop)",
  "git pull --autostash",
  "x=$(git stash)",
  'out="$(git stash)"',
  'echo "a `git stash` b"',
  "echo ${x:-$(git stash)}",
  "diff <(git stash) a",
  "cat <<EOF\n$(git stash)\nEOF",
  "bash <<'EOF'\ngit stash\nEOF",
  'bash <<< "git stash"',
  'sudo sh -c "cd $dir; git stash"',
  "trap 'git stash pop' EXIT",
  ">log git stash",
  "f() { git stash; }",
  "case a in a) git stash;; esac",
])("%j is always rejected", (text) => {
  expect(new FileLocks().checkCommand("me", text, true)).toContain("stash");
});

test.each([
  "git stash list",
  "git commit -m 'undo; git reset --hard'",
  "echo git stash",
  "echo '$(git stash)'",
  "git stash list 2>&1",
  "git checkout -b topic >/dev/null",
  "git clean -nd",
  "git restore --staged a",
  "git checkout -b topic",
  "cat > notes <<'EOF'\ngit stash\nEOF\ngit status",
])("%j is allowed", (command) => {
  expect(createLocksHeldByOtherTask().checkCommand("me", command, false)).toBeUndefined();
});

test("a command that is nested too deeply to parse is rejected", () => {
  expect(new FileLocks().checkCommand("me", `${"$(".repeat(200)}git stash`, true)).toContain("nest");
});
