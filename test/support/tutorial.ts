// Follows docs/tutorial.md as a reader would: saves its files, types its commands, and compares what they print.
import { expect } from "bun:test";
import { chmodSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { launchProcess } from "./driver";
import { getBuiltPlugin, REPOSITORY_ROOT, type Sandbox } from "./sandbox";

const FENCED_BLOCK = /^```(\w+)\n([\s\S]*?)^```$/gm;

/**
 * Executes the tutorial in `sandbox` up to the heading that starts with `endHeading`. Returns the number of outputs
 * that it compared.
 */
export async function followTutorial(sandbox: Sandbox, endHeading: string, openCodePath = ""): Promise<number> {
  const page = readFileSync(join(REPOSITORY_ROOT, "docs/tutorial.md"), "utf8");
  const runShell = createShell(sandbox, openCodePath);
  let comparedCount = 0;
  for (const [, language, text] of page.slice(0, page.indexOf(`\n## ${endHeading}`)).matchAll(FENCED_BLOCK)) {
    const [firstLine, ...otherLines] = text.trimEnd().split("\n");
    if (language === "sh") expect(await runShell(`set -e\n${text}`)).toMatchObject({ code: 0 });
    else if (language === "console") {
      const { stdout } = await runShell(firstLine.replace("$ ", ""));
      expect(normalizeOutput(stdout.replaceAll(sandbox.home, "/home/you"))).toMatch(toOutputPattern(otherLines));
      comparedCount++;
    } else
      sandbox.write({ [join(sandbox.home, "slug", firstLine.replace(/^\S+ /, ""))]: `${otherLines.join("\n")}\n` });
  }
  return comparedCount;
}

function createShell(sandbox: Sandbox, openCodePath: string) {
  const bin = join(sandbox.root, "bin");
  sandbox.write({ [join(bin, "opun")]: `#!/bin/sh\nexec node "${getBuiltPlugin()}/dist/cli.js" "$@"\n` });
  chmodSync(join(bin, "opun"), 0o755);
  // Later versions of Node have another default reporter.
  const variables = [`PATH=${bin}:${sandbox.env.PATH}`, "NODE_OPTIONS=--test-reporter=tap"];
  if (openCodePath) variables.push(`OPUN_OPENCODE=${openCodePath}`);
  const preamble = "exec 2>&1; cd; [ -d slug ] && cd slug";
  return (lines: string) =>
    launchProcess("env", [...variables, "bash", "-c", `${preamble}\n${lines}`], sandbox, "").ended;
}

/** Replaces run ids, durations and costs, which differ between runs, with placeholders. */
function normalizeOutput(text: string): string {
  return text
    .replace(/run_[a-z0-9]{8}/g, "RUN")
    .replace(/\b\d+(\.\d)?s\b/g, "TIME")
    .replace(/\$\d[\d.]*/g, "COST")
    .replace(/ +/g, " ");
}

/**
 * Converts expected output to a regular expression. `…` alone on a line matches any lines, and otherwise any part of
 * its line.
 */
function toOutputPattern(lines: string[]): RegExp {
  const escapeLine = (line: string) => normalizeOutput(line).replace(/[$()*+./?[\\\]^{|}]/g, "\\$&");
  const parts = lines.map((line) => (line === "…" ? "[^]*" : `${escapeLine(line).replaceAll("…", ".*")}(\n|$)`));
  return new RegExp(`^${parts.join("")}$`);
}
