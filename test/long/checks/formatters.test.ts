// Tests the detected `format` command with each real formatter. A test is skipped if its formatter is not installed.
import { expect, test } from "bun:test";
import { execFileSync } from "node:child_process";
import { mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { detectChecks } from "../../../src/checks/detection/detect-checks";
import { readProjectFile, useScratchProjects } from "../../support/repository";
import { findInstalledProgram } from "../../support/test-collector";

const createScratchProject = useScratchProjects();
const BIOME_CONFIG = JSON.stringify({ files: { includes: ["**", "!vendor"] } });

for (const [program, extension, source, formattedSource, config] of [
  ["prettier", "js", "a( 1 )", "a(1);\n", { ".prettierrc": "{}", ".prettierignore": "vendor" }],
  ["biome", "js", "a( 1 )", "a(1);\n", { "biome.json": BIOME_CONFIG }],
  ["ruff", "py", "a( 1 )", "a(1)\n", { "ruff.toml": 'exclude = ["vendor"]\n[format]' }],
  ["black", "py", "a( 1 )", "a(1)\n", { "pyproject.toml": '[tool.black]\nextend-exclude = "vendor/"' }],
  ["gofmt", "go", "package  a", "package a\n", { "go.mod": "module a" }],
  ["rustfmt", "rs", "mod  other;", "mod other;\n", { "rustfmt.toml": "" }],
])
  test.skipIf(!findInstalledProgram(program))(`${program} formats only the given files that it covers`, () => {
    const untouchedFiles = {
      [`other.${extension}`]: source,
      "notes.unknown": "a( 1 )",
      ...(program !== "rustfmt" && { [`vendor/a.${extension}`]: source }),
    };
    const file = `-a b.${extension}`;
    const { root } = createScratchProject({ ...config, ...untouchedFiles, [file]: source }, "plain");
    mkdirSync(join(root, "node_modules/.bin"), { recursive: true });
    symlinkSync(findInstalledProgram(program), join(root, "node_modules/.bin", program));
    const { format } = detectChecks({ project: root, directory: root });
    const formatFiles = (...paths) => execFileSync("sh", ["-c", format, "sh", ...paths], { cwd: root, stdio: "pipe" });
    formatFiles(file, "notes.unknown", `deleted.${extension}`);
    formatFiles(`vendor/a.${extension}`, "notes.unknown");
    expect(readProjectFile(root, file)).toBe(formattedSource);
    for (const [path, content] of Object.entries(untouchedFiles)) expect(readProjectFile(root, path)).toBe(content);
  });
