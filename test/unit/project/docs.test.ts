// Checks the documentation's examples, links and command lines with the product's own parsers.
import { afterAll, describe, expect, test } from "bun:test";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import type { Command } from "commander";
import { split } from "shlex";
import { parse } from "yaml";
import { buildProgram } from "../../../src/cli/program";
import { resolveAppDirectories } from "../../../src/config/directories";
import { parseManifest } from "../../../src/formats/items/manifest";
import { parseCondition } from "../../../src/formats/templates/condition";
import { findProblems } from "../../../src/operations/problems";
import { readTestFile } from "../../../src/replay/test-file";
import { REPOSITORY_ROOT } from "../../support/sandbox";

const FENCED_BLOCK = /^```(\w*)\n([\s\S]*?)^```$/gm;
const PAGES = ["README.md", "CHANGELOG.md"].concat(
  readdirSync(join(REPOSITORY_ROOT, "docs")).flatMap((name) => (name.endsWith(".md") ? `docs/${name}` : [])),
);

const temporaryDirectory = mkdtempSync(join(tmpdir(), "opun-docs-"));
afterAll(() => rmSync(temporaryDirectory, { recursive: true }));

const readPage = (page: string) => readFileSync(join(REPOSITORY_ROOT, page), "utf8");
const readProse = (page: string) => readPage(page).replace(FENCED_BLOCK, "");

function listCodeBlocks(page: string, ...languages: string[]) {
  const blocks = [...readPage(page).matchAll(FENCED_BLOCK)].map(([, language, text]) => ({ language, text }));
  return blocks.filter(({ language }) => languages.includes(language));
}

/** Returns the path, relative to the home directory, at which a user would save the example. */
function getExamplePath(language: string, text: string, index: number): string {
  if (language === "markdown") return `.opun/promptgarden/${/^name: (.*)/m.exec(text)?.[1]}.md`;
  if (language !== "yaml") return ".config/opencode/oh-my-opencode-lite.json";
  const document = parse(text);
  if (document.default_provider) return ".opun/config.yaml";
  return `.opun/${document.agents ? "workflows" : document.system_prompt ? "subagents" : "tools"}/example-${index}.yaml`;
}

function saveFile(file: string, text: string): string {
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, text);
  return file;
}

/**
 * Returns an example's diagnostics. A page's examples are saved in order to one library in `home`, so an example can
 * reference an earlier one.
 */
async function validateExample(home: string, language: string, text: string, index: number): Promise<unknown[]> {
  const document = language === "yaml" ? parse(text) : language === "json" ? JSON.parse(text) : {};
  if (document.imports) return parseManifest(text, "manifest.yaml").diagnostics;
  if (document.condition) return parseCondition(document.condition) && [];
  if (document.outcome) return readTestFile(saveFile(join(home, "test.yaml"), text)) && [];
  // These are files of OpenCode, MCP clients and GitHub, so only their syntax can be checked here.
  if (document.plugin || document.mcpServers || document.jobs) return [];
  saveFile(join(home, getExamplePath(language, text, index)), text);
  const env = { HOME: home, TRACKER_TOKEN: "dummy" };
  return (await findProblems(resolveAppDirectories(home, env), env)).diagnostics;
}

function listAnchors(page: string): string[] {
  const headings = [...readProse(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) => heading.toLowerCase());
  return headings.map((heading) => heading.replace(/[^\p{L}\p{N} _-]/gu, "").replaceAll(" ", "-"));
}

function isLinkValid(page: string, link: string): boolean {
  const [path, anchor] = link.split("#");
  const target = path ? join(dirname(page), path) : page;
  return existsSync(join(REPOSITORY_ROOT, target)) && (!anchor || listAnchors(target).includes(anchor));
}

/**
 * Returns the arguments of each `opun` command line in `page`, without the brackets of optional parts and with the
 * first of any alternatives.
 */
function listCommandLines(page: string): string[][] {
  const blockLines = listCodeBlocks(page, "sh", "console").flatMap(({ text }) => text.split("\n"));
  const inlineCodeSpans = [...readProse(page).matchAll(/`([^`]+)`/g)].map(([, code]) => code);
  return [...blockLines, ...inlineCodeSpans]
    .flatMap((line) => /(?:^|\$ |\| |<\(|bin\/)opun ([^#)]+)/.exec(line)?.[1] ?? [])
    .filter((line) => !line.startsWith("COMMAND"))
    .map((line) => split(line.replace(/\\\|\w+| \\\| \S+|[[\]…]/g, "").replace(/COUNT|DAYS/g, "1")));
}

/** Parses `args` with the real CLI program, without running any action, and returns the errors. */
async function listParseErrors(args: string[]): Promise<string[]> {
  const disableActions = (command: Command): Command => {
    command.configureOutput({ writeOut() {}, writeErr() {} });
    if (command.commands.length === 0) command.action(() => {});
    command.commands.forEach(disableActions);
    return command;
  };
  try {
    await disableActions(buildProgram()).parseAsync(args, { from: "user" });
    return [];
  } catch (error) {
    // Prose may name a group of commands, or a flag without its value.
    const isMention = ["commander.help", "commander.helpDisplayed", "commander.optionMissingArgument"].includes(
      error.code,
    );
    return isMention ? [] : [`opun ${args.join(" ")}: ${error.message}`];
  }
}

describe.each(PAGES)("%s", (page) => {
  const examples = listCodeBlocks(page, "yaml", "json", "jsonc", "markdown");
  if (examples.length > 0)
    test("its examples load with no diagnostics", async () => {
      const home = mkdtempSync(join(temporaryDirectory, "home-"));
      for (const [index, { language, text }] of examples.entries())
        expect({ text, problems: await validateExample(home, language, text, index) }).toEqual({ text, problems: [] });
    });

  test("its links resolve, and its command lines parse", async () => {
    const prose = readProse(page).replace(/`[^`]+`/g, "code");
    const links = [...prose.matchAll(/\]\((?!https?:)([^)]+)\)/g)].map(([, link]) => link);
    expect(links.filter((link) => !isLinkValid(page, link))).toEqual([]);
    expect((await Promise.all(listCommandLines(page).map(listParseErrors))).flat()).toEqual([]);
  });
});

test("the checks detect an invalid flag, link and example", async () => {
  expect(listCommandLines("docs/cli.md")).toContainEqual(["runs", "prune", "--older-than", "1", "--dry-run"]);
  expect(await listParseErrors(["runs", "prune", "--older"])).toHaveLength(1);
  expect(isLinkValid("README.md", "docs/cli.md#nowhere")).toBe(false);
  const misspelledWorkflow = "agents: [{prompt: Hi, depend_on: []}]";
  expect(
    await validateExample(mkdtempSync(join(temporaryDirectory, "home-")), "yaml", misspelledWorkflow, 0),
  ).toHaveLength(1);
});

test("the README links to every page", () => {
  expect(PAGES.filter((page) => page.startsWith("docs/") && !readPage("README.md").includes(`(${page})`))).toEqual([]);
});
