import { describe, expect, test } from "bun:test";
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { runCommand } from "../../../../src/actions/shell";
import { getSandboxSupport } from "../../../../src/base/process/sandbox";
import { Worktrees } from "../../../../src/changes/worktrees";
import { resolveAppDirectories } from "../../../../src/config/directories";
import { readSandboxPolicy } from "../../../../src/worktrees/environments/sandbox-policy";
import { useIsolatedProjects } from "../../../support/isolated-project";
import { execGit, readProjectFile, useScratchProjects, writeFileTree } from "../../../support/repository";

const createScratchProject = useScratchProjects();
const createIsolatedProject = useIsolatedProjects();

async function runInWorktree(root: string, source: string, args: string[] = []): Promise<string> {
  return (await runCommand(source, { cwd: root, args, sandbox: readSandboxPolicy(root) })).output;
}

/** Returns those `paths` that a command in the worktree `root` can create or append to. */
async function listWritablePaths(root: string, paths: string[]): Promise<string[]> {
  const output = await runInWorktree(root, 'for path; do (: >> "$path") 2>/dev/null && echo "$path"; done', paths);
  return output.split("\n").filter(Boolean);
}

describe.skipIf(!getSandboxSupport().tool)("an isolated task's commands", () => {
  test("cannot write to the checkout or what it links to, also from a copy of a worktree", async () => {
    const files = { "package.json": '{"dependencies": {"a": "file:../large", "b": "file:../small"}}', Pipfile: "" };
    const { home, root: checkout, directories } = createScratchProject({ ...files, ".gitignore": "data\nlink\n" });
    const externalFiles = ["large/disk", "small/file", "linked/file", "venv/pyvenv.cfg", "conda/conda-meta/history"];
    writeFileTree(home, Object.fromEntries(externalFiles.map((path) => [path, ""])));
    writeFileTree(checkout, { "data/file": "" });
    fs.truncateSync(join(home, "large/disk"), 2 * 1024 ** 3);
    fs.symlinkSync(join(home, "linked"), join(checkout, "link"));
    const worktrees = new Worktrees(directories, () => ({ share: ["data"] }));
    const variables = { VIRTUAL_ENV: join(home, "venv"), CONDA_PREFIX: join(home, "conda") };
    const originals = [...externalFiles, "my project/new", "my project/.git/HEAD"].map((path) => join(home, path));
    const writablePaths = ["new", "data/new", "link/file", "../small/file", join(home, "new")];
    for (const [key, sourceKey] of [["outer"], ["inner", "outer"]]) {
      const { root, uncopied } = await worktrees.open(key, { sourceKey, variables, getEnvironment: () => variables });
      fs.symlinkSync(checkout, join(root, `${key}-link`));
      const readOnlyPaths = [...originals, "../large/new", `${key}-link/package.json`];
      expect(await listWritablePaths(root, [...readOnlyPaths, ...writablePaths])).toEqual(writablePaths);
      expect(uncopied).toEqual([]);
    }
    expect(fs.existsSync(join(checkout, "data/new"))).toBe(true);
  });

  test("can use git, but cannot write to the git directory of a linked checkout", async () => {
    const { home, root: mainCheckout } = createScratchProject({ file: "same" });
    execGit(mainCheckout, "worktree", "add", "-q", join(home, "linked"));
    const { root } = await new Worktrees(resolveAppDirectories(join(home, "linked"), { HOME: home })).open("task");
    expect(await listWritablePaths(root, [join(mainCheckout, ".git/config")])).toEqual([]);
    const git = "git -c user.name=Test -c user.email=test@example.com";
    const source = `cp file copy && git add -A && ${git} commit -qm Copy && git gc -q && git log --format=%s`;
    expect((await runInWorktree(root, source)).trim()).toBe("Copy\nStart");
  });

  test.each([
    ["the home directory", (checkout) => ({ HOME: join(checkout, "private") }), "private/new"],
    ["the data directory", (checkout) => ({ XDG_DATA_HOME: join(checkout, "private") }), undefined],
    ["the home directory, at its root", (checkout) => ({ HOME: checkout }), ".config/new"],
  ])("work if the checkout contains %s", async (_, getVariables, homePath) => {
    const files = { ".gitignore": "private\n.local\nopun-worktrees\n", "src/file": "", ".config/file": "" };
    const { home, root: checkout } = createScratchProject(files);
    const directories = resolveAppDirectories(checkout, { HOME: home, ...getVariables(checkout) });
    const { root } = await new Worktrees(directories).open("task");
    const readOnlyPaths = [".gitignore", "src/file", ".git/HEAD"].map((path) => join(checkout, path));
    const writablePaths = ["new", join(directories.data, "new"), ...(homePath ? [join(checkout, homePath)] : [])];
    expect(await listWritablePaths(root, [...readOnlyPaths, ...writablePaths])).toEqual(writablePaths);
  });

  test("include isolation.setup, and follow isolation.read_only in a worktree that is reopened", async () => {
    const { home, root: checkout, directories } = createScratchProject({ file: "original" });
    writeFileTree(home, { "setup.sh": `echo changed > "${checkout}/file"; echo yes > "${home}/ran"` });
    const settings = { setup: `sh "${home}/setup.sh"`, read_only: true };
    const worktrees = new Worktrees(directories, () => settings);
    await worktrees.open("task");
    expect([readProjectFile(home, "ran"), readProjectFile(checkout, "file")]).toEqual(["yes\n", "original"]);
    settings.read_only = false;
    const { root } = await worktrees.open("task");
    expect(await listWritablePaths(root, [join(checkout, "file")])).toHaveLength(1);
  });

  test("include run, verify, hooks and pick.run, which can write to output_dir", async () => {
    const createCommand = (name) => `sh write.sh; echo 1 | tee {{output_dir}}/${name}`;
    const step = { id: "work", for_each: ["a", "b"], run: `${createCommand("run")} > {{item}}` };
    const project = await createIsolatedProject({
      settings: { land: "merge", output_dir: "reports" },
      agents: [
        {
          ...step,
          verify: createCommand("verify"),
          pick: { run: createCommand("pick") },
          on_success: [{ type: "execute", data: { command: createCommand("hook") } }],
        },
      ],
    });
    project.write("write.sh", `touch "${project.directory}/stray" 2>/dev/null`);
    project.write(".gitignore", "reports\n");
    fs.mkdirSync(join(dirname(project.directory), "home"), { recursive: true });
    expect((await project.run({ name: "w" })).state).toBe("completed");
    expect(project.has("stray")).toBe(false);
    expect(["run", "verify", "pick", "hook"].filter((name) => !project.has(`reports/${name}`))).toEqual([]);
  });
});
