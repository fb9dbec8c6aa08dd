// Tests Python projects, created offline. Wherever the virtual environment is, commands run the worktree's code, and
// installs stay in the worktree.
import { expect, test } from "bun:test";
import * as fs from "node:fs";
import { join } from "node:path";
import { getWorktreeVariables } from "../../src/worktrees/environments/worktree-variables";
import { mergeWithoutChecks } from "../support/merge";
import { useScratchProjects, writeFileTree } from "../support/repository";
import { canRunCommand, createToolchainProject } from "../support/toolchain-project";
import { snapshotDirectory } from "../support/worktree-pool";

const createScratchProject = useScratchProjects();
const PYTHON = ["/usr/bin/python3", "python3"].find((python) =>
  canRunCommand(`${python} -c "import ensurepip, wheel"`),
);
const UPDATED_FILES = { "src/calc/__init__.py": "def main(): print('newer')" };
const INSTALL = "pip install -q --no-build-isolation";

const createCalculatorFiles = (directory) => ({
  ".gitignore": "*.egg-info\n__pycache__\n.venv",
  "pyproject.toml": `[project]\nname = "calc"\nversion = "1"\nscripts.calc = "calc:main"\n[tool.setuptools]\npackages = ["calc"]\n${directory ? 'package-dir = {"" = "src"}' : ""}`,
  [`${directory}calc/__init__.py`]: "def main(): print('old')",
});

function installEditable(project, environment) {
  project.sh(project.root, `${PYTHON} -m venv --without-pip --system-site-packages "${environment}"`);
  // An installed pip has cached bytecode, while the wheel of `ensurepip` is compiled on every run.
  const pip = canRunCommand(`${PYTHON} -s -c "import pip"`)
    ? ""
    : project.sh(
        project.root,
        `${PYTHON} -c "import ensurepip as e; print(e._get_packages()['pip'].wheel_path or '')" || true`,
      );
  project.sh(
    project.root,
    `"${environment}/bin/python" ${pip ? `${pip}/pip` : "-m pip"} install -q --no-build-isolation -e .`,
  );
}

// The two layouts get the two kinds of editable install: a path in a `.pth` file, and an import hook.
test.skipIf(!PYTHON).each(["src/", ""])("a Python editable install of %scalc", async (directory) => {
  const project = createToolchainProject(createScratchProject(createCalculatorFiles(directory)));
  installEditable(project, ".venv");
  const worktree = await project.open("t");
  writeFileTree(worktree, { [`${directory}calc/__init__.py`]: "def main(): print('newer')" });
  expect(project.sh(worktree, '. .venv/bin/activate && cd / && calc && echo "$VIRTUAL_ENV"')).toBe(
    `newer\n${worktree}/.venv`,
  );
  expect(project.sh(await project.corruptAndReuse(worktree, "t"), ".venv/bin/calc")).toBe("old");
});

test.skipIf(!PYTHON).each(["src/", ""])("an editable install of %scalc in an external venv", async (directory) => {
  const project = createToolchainProject(createScratchProject(createCalculatorFiles(directory)));
  installEditable(project, join(project.home, "env"));
  writeFileTree(project.home, { "own/sitecustomize.py": "print('own')" });
  const worktree = await project.open("t");
  writeFileTree(worktree, { [`${directory}calc/__init__.py`]: "def main(): print('newer')" });
  const variables = getWorktreeVariables(worktree, { PYTHONPATH: join(project.home, "own") });
  expect(project.sh(worktree, '"$HOME/env/bin/calc"', variables)).toBe("own\nnewer");
});

/**
 * Creates a project whose virtual environment is outside the checkout. The environment has its own pip and version 1 of
 * the package `extra`; `~/extra` holds the source of version 22.
 */
function createExternalEnvProject() {
  const project = createToolchainProject(createScratchProject(createCalculatorFiles("src/")));
  const environment = join(project.home, ".envs/calc");
  const createExtraPackage = (version) => ({
    "extra/setup.py": `import setuptools; setuptools.setup(name="extra", version="${version}", py_modules=["extra"], entry_points={"console_scripts": ["extra=extra:main"]})`,
    "extra/extra.py": `def main(): print("extra ${version}")`,
  });
  const activatedEnv = { VIRTUAL_ENV: environment, PATH: `${environment}/bin:${project.env.PATH}` };
  project.sh(project.root, `${PYTHON} -m venv --system-site-packages "${environment}"`);
  writeFileTree(project.home, createExtraPackage(1));
  project.sh(project.root, `${INSTALL} -e . ~/extra`, activatedEnv);
  fs.rmSync(join(project.home, "extra"), { recursive: true });
  writeFileTree(project.home, createExtraPackage(22));
  const runInWorktree = (root, command, env = activatedEnv) =>
    project.sh(root, command, { ...env, ...getWorktreeVariables(root, env) });
  return {
    ...project,
    environment,
    activatedEnv: activatedEnv,
    runInWorktree: runInWorktree,
    listInstalledFiles: () => snapshotDirectory(environment, (name) => name === "__pycache__"),
  };
}

test.skipIf(!PYTHON)(
  "an active environment outside the checkout is copied, and each task gets a fresh copy",
  async () => {
    const project = createExternalEnvProject();
    const initialListing = snapshotDirectory(project.environment);
    const worktree = await project.open("t", { variables: project.activatedEnv });
    writeFileTree(worktree, UPDATED_FILES);
    expect(project.runInWorktree(worktree, "calc; extra")).toBe("newer\nextra 1");
    expect(project.runInWorktree(worktree, `${INSTALL} -e . ~/extra; cd /; calc; extra`)).toBe("newer\nextra 22");
    const innerWorktree = await project.open("inner", { sourceKey: "t", variables: project.activatedEnv });
    writeFileTree(innerWorktree, { "src/calc/__init__.py": "def main(): print('innermost')" });
    expect(project.runInWorktree(innerWorktree, "calc; extra; pip uninstall -qy extra")).toBe("innermost\nextra 22");
    expect(project.runInWorktree(worktree, 'extra; rm -r "$VIRTUAL_ENV"/lib/*/site-packages/pip')).toBe("extra 22");
    const { leftBehind } = await mergeWithoutChecks(project.worktrees, "t");
    expect(leftBehind).toContainEqual(expect.stringMatching(/^\.\.\/\.envs\/calc\/lib\/.*site-packages\/$/));
    expect(snapshotDirectory(project.environment)).toEqual(initialListing);
    expect(await project.open("next", { variables: project.activatedEnv })).toBe(worktree);
    expect(project.runInWorktree(worktree, "extra; pip --version")).toMatch(/^extra 1\npip .*opun-outside/);
  },
);

test.skipIf(!PYTHON)(
  "pip leaves an uncopied environment unchanged, but installs into one that the task creates",
  async () => {
    const project = createExternalEnvProject();
    const initialListing = project.listInstalledFiles();
    const worktree = await project.open("t");
    writeFileTree(worktree, UPDATED_FILES);
    const python = `"${project.environment}/bin/python"`;
    expect(project.runInWorktree(worktree, `${python} -m pip uninstall -qy extra; extra`)).toMatch(/extra 1$/);
    expect(project.runInWorktree(worktree, `${INSTALL} -e . ~/extra; cd /; calc; extra`)).toBe("newer\nextra 22");
    project.runInWorktree(worktree, `${INSTALL} --user --force-reinstall ~/extra; cd ~/extra; ${INSTALL} -e .`);
    expect([project.listInstalledFiles(), fs.existsSync(join(project.home, ".local/lib"))]).toEqual([
      initialListing,
      false,
    ]);
    project.runInWorktree(worktree, `${PYTHON} -m venv --system-site-packages ~/made; ~/made/bin/${INSTALL} ~/extra`);
    expect(project.sh(project.home, "made/bin/extra")).toBe("extra 22");
    expect((await mergeWithoutChecks(project.worktrees, "t")).leftBehind).toContain("what pip installed");
    expect(project.runInWorktree(await project.open("next"), "extra")).toBe("extra 1");
  },
  // It runs pip six times, which takes over a minute on a loaded machine.
  300_000,
);

const PACKAGE_MANAGERS = {
  poetry: [
    {
      "pyproject.toml": `[tool.poetry]\nname = "calc"\nversion = "1"\ndescription = ""\nauthors = []\n[tool.poetry.dependencies]\npython = "^3.8"\n`,
    },
    "poetry install -q",
  ],
  pipenv: [{ Pipfile: "[packages]\n" }, "pipenv run true"],
};

for (const [manager, [files, installCommand]] of Object.entries(PACKAGE_MANAGERS)) {
  test.skipIf(!canRunCommand(`${manager} --version`))(`${manager} finds its environment from a worktree`, async () => {
    const project = createToolchainProject(
      createScratchProject({ ...files, ".gitignore": "__pycache__", "calc/__init__.py": "WORD = 'old'" }),
    );
    project.sh(project.root, installCommand);
    const sitePackages = project.sh(
      project.root,
      `${manager} run python -c "import site; print(site.getsitepackages()[0])"`,
    );
    writeFileTree(sitePackages, { "extra.py": "WORD = 'extra'" });
    const initialListing = snapshotDirectory(sitePackages);
    const worktree = await project.open("t", { variables: project.env });
    writeFileTree(worktree, { "calc/__init__.py": "WORD = 'newer'" });
    const testCommand = `${installCommand} && ${manager} run python -c "import calc, extra; print(calc.WORD, extra.WORD)"`;
    expect(project.sh(worktree, testCommand, getWorktreeVariables(worktree, project.env))).toBe("newer extra");
    expect(snapshotDirectory(sitePackages)).toEqual(initialListing);
  });
}
