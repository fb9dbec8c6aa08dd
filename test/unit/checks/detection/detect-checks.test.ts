import { describe, expect, test } from "bun:test";
import { execFileSync } from "node:child_process";
import { chmodSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { detectChecks } from "../../../../src/checks/detection/detect-checks";
import { useScratchProjects } from "../../../support/repository";

const createScratchProject = useScratchProjects();
const createPackage = (scripts, fields = {}) => ({ "package.json": JSON.stringify({ scripts, ...fields }) });
const PACKAGE_JSON = JSON.stringify({ scripts: { test: "mocha" } });
const TYPESCRIPT = { "tsconfig.json": "{}", "node_modules/.bin/tsc": "" };
const TSC_COMMAND = "node_modules/.bin/tsc --noEmit --incremental false --composite false";
const createCiFile = (...commands) => ({
  ".github/workflows/ci.yml": `jobs:\n  test:\n    steps:\n${commands.map((command) => `      - run: ${command}\n`).join("")}`,
});

function detectInProject(files, subdirectory = ".") {
  const { root } = createScratchProject(files, "plain");
  return detectChecks({ project: root, directory: join(root, subdirectory) });
}

describe("test", () => {
  test.each([
    [{ "package.json": PACKAGE_JSON }, "npm test"],
    [{ "package.json": `\uFEFF${PACKAGE_JSON}\r\n`, "pnpm-lock.yaml": "" }, "pnpm test"],
    [{ "package.json": PACKAGE_JSON, "bun.lock": "" }, "bun run test"],
    [{ "package.json": '{"scripts":{"test":"echo \\"Error: no test specified\\" && exit 1"}}' }, undefined],
    [{ "package.json": "{", "go.mod": "" }, "go test ./..."],
    [{ "package.json": "{}", "pyproject.toml": "" }, "python3 -m pytest"],
    [{ "setup.py": "", ".venv/bin/python": "" }, ".venv/bin/python -m pytest"],
    [{ "pyproject.toml": "", "uv.lock": "" }, "uv run pytest"],
    [{ "pom.xml": "", mvnw: "" }, "./mvnw test"],
    [{ Makefile: "all:\r\ntest: all\r\n" }, "make test"],
    [{ "Cargo.toml": "[workspace]" }, "cargo test --workspace"],
    [createPackage({ test: "mocha" }, { packageManager: "yarn@4.0.0" }), "yarn test"],
    [{ "pnpm-workspace.yaml": "packages:\n  - 'apps/**'\n", "apps/web/package.json": PACKAGE_JSON }, "pnpm -r test"],
    [createPackage({ test: "jest --watchAll", "test:ci": "jest" }), "npm run test:ci"],
    [createPackage({ test: "jest --watchAll=false" }), "npm test"],
    [{ Makefile: "test := 1\nlatest:\n" }, undefined],
  ])("of %j is %p", (files, command) => {
    expect(detectInProject(files).test).toBe(command);
  });

  test.each([
    [{ test: "jest --watch --silent" }, "jest --silent"],
    [{ test: "vitest watch" }, "vitest run"],
    [{ pretest: "tsc", test: "npm run unit -- -w", unit: "mocha --watch" }, "tsc && mocha"],
    [{ test: "nodemon --exec 'node --test'" }, "node --test"],
  ])("of the watch script %j runs once", (scripts, command) => {
    expect(detectInProject(createPackage(scripts)).test).toBe(
      `export PATH="$PWD/node_modules/.bin:$PATH" && ${command}`,
    );
  });

  test("of a workspace's package uses the root's package manager", () => {
    const files = { "pnpm-lock.yaml": "", "packages/api/package.json": PACKAGE_JSON, "packages/api/src/a.js": "" };
    expect(detectInProject(files, "packages/api").test).toBe("pnpm test");
    expect(detectInProject(files, "packages/api/src").test).toBe("cd .. && pnpm test");
  });
});

describe("lint and types", () => {
  test.each([
    [createPackage({ lint: "eslint .", typecheck: "tsc --noEmit" }), "npm run lint", "npm run typecheck"],
    [createPackage({ lint: "eslint --fix .", types: "tsc" }), undefined, undefined],
    [createPackage({ lint: "npm run style", style: "prettier -w ." }), undefined, undefined],
    [createPackage({ lint: "eslint --fix .", "lint:check": "eslint ." }), "npm run lint:check", undefined],
    [
      {
        ...createPackage({ lint: "turbo lint" }, { workspaces: ["apps/*"] }),
        "apps/a/package.json": '{"scripts":{"lint":"eslint --fix"}}',
      },
      undefined,
      undefined,
    ],
    [
      { ...createPackage({ pretest: "npm run lint", test: "tsc && mocha", lint: "eslint ." }), ...TYPESCRIPT },
      undefined,
      undefined,
    ],
    [{ ...createPackage({ check: "biome check . && tsc --noEmit" }), ...TYPESCRIPT }, "npm run check", undefined],
    [{ ...createPackage({ typecheck: "tsc --noEmit --watch" }), ...TYPESCRIPT }, undefined, TSC_COMMAND],
    [
      { ...createPackage({ style: "xo", release: "xo && np" }), ...createCiFile("npm run release", "npm run style") },
      "npm run style",
      undefined,
    ],
    [{ Makefile: "lint:\n\tflake8\nmypy:\n\tmypy src\n" }, "make lint", "make mypy"],
    [{ Makefile: "lint:\n\tblack .\n" }, undefined, undefined],
    [
      { "pyproject.toml": "[tool.ruff]\n[tool.mypy]\n", ".venv/bin/ruff": "", ".venv/bin/mypy": "" },
      ".venv/bin/ruff check --no-fix",
      ".venv/bin/mypy .",
    ],
    [{ ".venv/bin/mypy": "", ...createCiFile("uv run mypy --strict src") }, undefined, ".venv/bin/mypy --strict src"],
  ])("of %j are %p and %p", (files, lint, types) => {
    const checks = detectInProject(files);
    expect([checks.lint, checks.types]).toEqual([lint, types]);
  });

  test("in a subdirectory are the root's, unless its tests run them", () => {
    const files = {
      ...createPackage({ test: "npm run lint && mocha", lint: "eslint ." }),
      ...TYPESCRIPT,
      "src/a.ts": "",
    };
    expect(detectInProject(files, "src")).toEqual({ test: "cd .. && npm test", types: `cd .. && ${TSC_COMMAND}` });
  });
});

describe("format", () => {
  const FILES = { "src/a b.ts": "", "src/b.py": "", "README.md": "" };

  /** Returns the arguments that the formatter `program` receives when `paths` are formatted from `subdirectory`. */
  function recordArguments(files, program, paths, subdirectory = ".") {
    const { root } = createScratchProject({ ...FILES, ...files, [program]: '#!/bin/sh\nprintf "%s\\n" "$@"' }, "plain");
    chmodSync(join(root, program), 0o755);
    symlinkSync("a b.ts", join(root, "src/link.ts"));
    const cwd = join(root, subdirectory);
    const { format } = detectChecks({ project: root, directory: cwd });
    return execFileSync("sh", ["-c", format, "sh", ...paths], { cwd, encoding: "utf8" })
      .split("\n")
      .slice(0, -1);
  }

  test("Prettier gets the options and the kinds of file that the project's script names", () => {
    const files = createPackage({ format: 'prettier --write --tab-width 4 "src/**/*.{js,ts}"' });
    const paths = ["README.md", "src/a b.ts", "src/deleted.ts", "src/link.ts"];
    expect(recordArguments(files, "node_modules/.bin/prettier", paths).slice(3)).toEqual([
      "--tab-width=4",
      "--",
      "src/a b.ts",
    ]);
  });

  test("a formatter does not start without a file of its type", () => {
    expect(recordArguments({ "biome.json": "{}" }, "node_modules/.bin/biome", [])).toEqual([]);
    expect(recordArguments({ "ruff.toml": "[format]" }, ".venv/bin/ruff", ["README.md"])).toEqual([]);
  });

  test("Black runs where its config is, with the project's exclusions", () => {
    const files = {
      "pyproject.toml": "[tool.black]\nextend-exclude = 'generated/'\n\n[tool.other]\nexclude = 'src'\n",
    };
    expect(recordArguments(files, ".venv/bin/black", ["b.py"], "src")).toEqual([
      "--quiet",
      "--force-exclude",
      "generated/",
      "--",
      "src/b.py",
    ]);
  });

  test.each([
    [
      "is only a dependency",
      { ...createPackage({}, { devDependencies: { prettier: "^3.0.0" } }), "node_modules/.bin/prettier": "" },
    ],
    ["is not installed", { ".prettierrc": "{}" }],
    ["is disabled", { "biome.json": '{"formatter":{"enabled":false}}', "node_modules/.bin/biome": "" }],
    ["is used only to lint", { "pyproject.toml": "[tool.ruff]", ".venv/bin/ruff": "" }],
  ])("is absent if the formatter %s", (_, files) => {
    expect(detectInProject(files).format).toBeUndefined();
  });
});
