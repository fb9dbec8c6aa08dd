// Tests that the ignored files which a task wrote can be saved, and applied to another worktree.
import { expect, test } from "bun:test";
import * as fs from "node:fs";
import { join } from "node:path";
import { readPythonEnvironment } from "../../../../src/worktrees/environments/python-environment";
import { getPipInstallDirectory } from "../../../../src/worktrees/environments/python-startup";
import { getWorktreeVariables } from "../../../../src/worktrees/environments/worktree-variables";
import { findExcludedChanges } from "../../../../src/worktrees/sync/excluded-paths";
import { withholdIgnoredFiles } from "../../../../src/worktrees/sync/ignored-files";
import { applyOverlay, listWrittenEntries, saveOverlay } from "../../../../src/worktrees/sync/overlay";
import { readProjectFile, useScratchProjects, writeFileTree } from "../../../support/repository";
import { canRunCommand, createToolchainProject } from "../../../support/toolchain-project";
import { createPoolFixture, snapshotDirectory } from "../../../support/worktree-pool";

const createScratchProject = useScratchProjects();
const NPM = "npm --offline --no-audit --no-fund";
const PNPM = `node "${join(import.meta.dir, "../../../../node_modules/pnpm/bin/pnpm.mjs")}"`;
const HAS_VENV = canRunCommand("python3 -c 'import venv'");

function createFixture(files = {}, settings = {}) {
  const scratchProject = createScratchProject({ ".gitignore": "node_modules/\ndist/\n.env\n/data", ...files });
  const { home, root, sh } = createToolchainProject(scratchProject);
  const { store, open } = createPoolFixture(scratchProject, settings);
  let [worktreeCount, overlayCount] = [0, 0];
  const openWorktree = (options = {}, name = `pool-${++worktreeCount}`) => open(options, name);
  const save = async (worktree, scope = "all", directory = join(home, `overlay-${++overlayCount}`)) => {
    const entries = listWrittenEntries(worktree.root, await findExcludedChanges(store, worktree.root));
    await saveOverlay(
      worktree.root,
      entries.filter(({ isPackage }) => scope === "all" || isPackage),
      directory,
    );
    return directory;
  };
  /** Applies the overlay of `worktree` to a new worktree, and returns that. */
  const transfer = async (worktree, scope = "all", options = {}) => {
    const target = await openWorktree(options);
    await applyOverlay(await save(worktree, scope), target.root);
    return target;
  };
  const packPackage = (name) => {
    writeFileTree(home, {
      "package/package.json": JSON.stringify({ name, version: "1.0.0", bin: { [name]: "bin.js" } }),
      "package/bin.js": `#!/usr/bin/env node\nconsole.log("${name}")`,
    });
    sh(home, `tar czf ${name}.tgz package`);
    return join(home, `${name}.tgz`);
  };
  return { home, root, sh, store, openWorktree, save, transfer, packPackage };
}

const listFiles = (root) => snapshotDirectory(root, (name) => name === ".git");
const exists = (worktree, path) => fs.existsSync(join(worktree.root, path));

test("files, links, modes, directories and deletions are restored, and count as the task's own writes", async () => {
  const { root, sh, store, openWorktree, save, transfer } = createFixture();
  writeFileTree(root, { "dist/old/a": "a", "dist/kept": "kept", "dist/mode": "", "dist/file": "", "dist/tree/a": "" });
  const first = await openWorktree();
  const initialFiles = listFiles(first.root);
  sh(first.root, "cd dist; rm -r old file tree; mkdir -p empty file; echo é > file/é; chmod 751 mode; ln -s kept tree");
  const expectedFiles = listFiles(first.root);
  expect(await findExcludedChanges(store, first.root)).toEqual(await findExcludedChanges(store, first.root));
  const overlay = await save(first);
  expect(listFiles(first.root)).toEqual(expectedFiles);
  fs.appendFileSync(join(first.root, "dist/file/é"), "later");
  const second = await openWorktree();
  for (let count = 0; count < 2; count++) await applyOverlay(overlay, second.root);
  expect(listFiles(second.root)).toEqual(expectedFiles);
  expect(await second.changes()).toEqual([]);
  expect(listFiles((await transfer(second)).root)).toEqual(expectedFiles);
  expect(listFiles((await openWorktree({ source: second.root })).root)).toEqual(expectedFiles);
  const excludedPaths = await second.close();
  expect(excludedPaths).toEqual(["dist/file/é", "dist/mode", "dist/old", "dist/tree"]);
  expect(await second.close()).toEqual(excludedPaths);
  expect(listFiles((await openWorktree({}, "pool-2")).root)).toEqual(initialFiles);
});

test("only changed files in the scope are stored, and a later save replaces them", async () => {
  const { root, openWorktree, save } = createFixture();
  writeFileTree(root, { "node_modules/large/index.js": "large" });
  const worktree = await openWorktree();
  writeFileTree(worktree.root, { "dist/out": "out", "node_modules/.cache/entry": "cache" });
  const overlay = await save(worktree, "dependencies");
  expect(fs.existsSync(overlay)).toBe(false);
  await applyOverlay(overlay, worktree.root);
  const readContents = () => fs.globSync("*/*", { cwd: overlay }).map((path) => readProjectFile(overlay, path));
  writeFileTree(worktree.root, { "node_modules/small/index.js": "small" });
  await save(worktree, "all", overlay);
  expect(readContents().sort()).toEqual(["out", "small"]);
  await save(worktree, "dependencies", overlay);
  expect(readContents()).toEqual(["small"]);
  fs.rmSync(join(worktree.root, "node_modules/small"), { recursive: true });
  await save(worktree, "dependencies", overlay);
  expect(fs.existsSync(overlay)).toBe(false);
});

test("the saving worktree's path is rewritten, and build output is older than later edits", async () => {
  const { root, sh, openWorktree, transfer } = createFixture({ "main.c": "old" });
  const first = await openWorktree();
  sh(root, "sleep 0.02; echo new > main.c");
  sh(first.root, 'mkdir dist; pwd > dist/path; ln -s "$PWD/main.c" dist/link');
  const second = await transfer(first);
  expect(sh(second.root, "cat dist/path; readlink dist/link; find main.c -newer dist/path")).toBe(
    `${second.root}\n${second.root}/main.c\nmain.c`,
  );
});

test("packages that npm installed or uninstalled in parallel steps are combined", async () => {
  const { root, sh, openWorktree, save, packPackage } = createFixture({ "package.json": "{}" });
  sh(root, `${NPM} install ${packPackage("old")}`);
  const shared = await openWorktree();
  const overlays = [];
  for (const command of [`install ${packPackage("x")}`, `install ${packPackage("y")}`, "uninstall old"]) {
    const step = await openWorktree({ source: shared.root });
    sh(step.root, `${NPM} ${command}`);
    overlays.push(await save(step));
  }
  for (const overlay of overlays) await applyOverlay(overlay, shared.root);
  expect(sh(shared.root, "cd node_modules; .bin/x; .bin/y; ls . .bin | xargs")).toBe("x\ny\n.: x y .bin: x y");
});

test("a package that pnpm installed runs after its worktree is deleted", async () => {
  const { home, root, sh, openWorktree, transfer, packPackage } = createFixture({ "package.json": "{}" });
  writeFileTree(root, { "pnpm-workspace.yaml": `storeDir: ${home}/store\nupdateNotifier: false` });
  const first = await openWorktree();
  sh(first.root, `${PNPM} add --offline ${packPackage("x")}`);
  const second = await transfer(first, "dependencies");
  fs.rmSync(first.root, { recursive: true });
  expect(sh(second.root, `node_modules/.bin/x; grep -rl "${first.root}" node_modules || true`)).toBe("x");
});

test("with isolation.setup, packages reach a copy of the worktree and not the next task", async () => {
  const { openWorktree, transfer } = createFixture({}, { setup: "mkdir -p node_modules; touch node_modules/base" });
  const first = await openWorktree();
  writeFileTree(first.root, { "node_modules/x/index.js": "x" });
  const second = await transfer(first, "dependencies");
  const copy = await openWorktree({ source: second.root });
  expect([second, copy].map((worktree) => exists(worktree, "node_modules/x/index.js"))).toEqual([true, true]);
  expect([await second.close(), await copy.close()]).toEqual([["node_modules/"], []]);
  for (const name of ["pool-2", "pool-3"])
    expect(fs.readdirSync(join((await openWorktree({}, name)).root, "node_modules"))).toEqual(["base"]);
});

const WRITE_SCRIPT = `printf '#!%s/bin/python\\nimport sys; print(sys.prefix)' "$VIRTUAL_ENV" > "$VIRTUAL_ENV/bin/tool"
  chmod +x "$VIRTUAL_ENV/bin/tool"`;

test.skipIf(!HAS_VENV)("a new virtual environment that ignores itself runs in the other worktree", async () => {
  const { sh, openWorktree, transfer } = createFixture();
  const first = await openWorktree();
  sh(first.root, `python3 -m venv --without-pip env; echo '*' > env/.gitignore; . env/bin/activate; ${WRITE_SCRIPT}`);
  const second = await transfer(first, "dependencies");
  expect(sh(second.root, ". env/bin/activate; tool")).toBe(join(second.root, "env"));
  expect(await second.changes()).toEqual([]);
});

test.skipIf(!HAS_VENV)("an external virtual environment and pip's directory get a step's packages", async () => {
  const { home, sh, openWorktree, save } = createFixture({ "pyproject.toml": "" });
  sh(home, "python3 -m venv --without-pip env");
  const path = join(home, "env");
  const shared = await openWorktree({ python: { path, names: [path], isManaged: true } });
  writeFileTree(getPipInstallDirectory(shared.root), { "lib/old.py": "", "lib/kept.py": "" });
  const step = await openWorktree({ source: shared.root, python: readPythonEnvironment(shared.root) });
  expect(fs.existsSync(await save(step))).toBe(false);
  sh(step.root, WRITE_SCRIPT, getWorktreeVariables(step.root, {}));
  sh(getPipInstallDirectory(step.root), "mv lib/old.py lib/new.py");
  await applyOverlay(await save(step, "dependencies"), shared.root);
  const variables = getWorktreeVariables(shared.root, {});
  expect(sh(shared.root, '"$VIRTUAL_ENV/bin/tool"', variables)).toBe(variables.VIRTUAL_ENV);
  expect(sh(getPipInstallDirectory(shared.root), "ls lib")).toBe("kept.py\nnew.py");
  expect(fs.existsSync(join(path, "bin/tool"))).toBe(false);
});

test("nothing is written or deleted through a symlink", async () => {
  const settings = {};
  const { home, root, sh, openWorktree, save } = createFixture({}, settings);
  writeFileTree(root, { "data/deleted": "user", "data/written": "user", "dist/link": "user" });
  writeFileTree(home, { external: "user" });
  const first = await openWorktree();
  sh(first.root, "rm data/deleted; echo task > data/written; echo task > dist/link");
  const overlay = await save(first);
  settings.share = ["data"];
  const second = await openWorktree();
  sh(second.root, `ln -sf "${home}/external" dist/link`);
  await applyOverlay(overlay, second.root);
  expect(sh(root, "cat data/deleted data/written ../external")).toBe("useruseruser");
  expect(sh(second.root, "cat data/written dist/link")).toBe("task\ntask");
});

test("files that the other worktree does not ignore are not applied", async () => {
  const { root, sh, openWorktree, transfer } = createFixture();
  const first = await openWorktree();
  writeFileTree(first.root, { "dist/a": "task", "dist/new/b": "task", ".env": "task" });
  writeFileTree(root, { ".gitignore": ".env", "dist/a": "user" });
  const second = await transfer(first);
  expect(sh(second.root, "ls dist; cat dist/a .env")).toBe("a\nusertask");
  expect(await second.changes()).toEqual([]);
});

test("a copy of the user's ignored file is restored, and stays out of snapshots", async () => {
  const { root, sh, store, openWorktree, transfer } = createFixture();
  writeFileTree(root, { ".env": "TOKEN=dummy-value" });
  const takeSnapshot = async (worktree) => {
    const selectNewPaths = (metadata, paths) => withholdIgnoredFiles(store, worktree.root, metadata, paths);
    return (await store.takeSnapshot(worktree.root, { base: worktree.base, selectNewPaths })).tree;
  };
  const first = await openWorktree();
  sh(first.root, "cp .env backup; mkdir dist; cp .env dist/env");
  await takeSnapshot(first);
  sh(first.root, "echo edited >> backup");
  const second = await transfer(first);
  sh(second.root, "cp dist/env leaked");
  expect(readProjectFile(second.root, "backup")).toBe("TOKEN=dummy-valueedited\n");
  expect(await takeSnapshot(second)).toBe(second.base);
});
