// Finds and parses the JUnit XML files that a command wrote.
import { type Dirent, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { toPortableRelativePath } from "../../base/paths";
import type { RunnerReport, RunnerTest } from "./test-report";

const MAX_DIRECTORY_COUNT = 20_000;
/** Dependencies, sources and compiler output, which are large and hold no reports. */
const SKIPPED_DIRECTORY = /^(\..*|node_modules|vendor|venv|__pycache__|src|(test-)?classes|debug|release)$/;
const XML_TOKEN = /<!\[CDATA\[(.*?)\]\]>|<!--.*?-->|<(\/?)([\w:.-]+)((?:[^>"']|"[^"]*"|'[^']*')*)>|([^<]+)/gs;
const XML_ENTITIES: Record<string, string> = { lt: "<", gt: ">", amp: "&", quot: '"', apos: "'" };

/**
 * Returns a report for each JUnit XML file under `root` that was written since `startTimeMs`, or that belongs to a
 * Gradle task which `output` calls up to date.
 */
export function readJunitReports(root: string, startTimeMs: number, output: string): RunnerReport[] {
  const currentDirectories = [...output.matchAll(/^> Task (\S*):([\w-]+) UP-TO-DATE/gm)].map(
    ([, project = "", task]) => `${project.replaceAll(":", "/")}/build/test-results/${task}/`,
  );
  return listXmlFiles(root).flatMap((file) => {
    const path = `/${toPortableRelativePath(root, file)}`;
    const isCurrent =
      (statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0) >= startTimeMs ||
      currentDirectories.some((directory) => path.includes(directory));
    const xml = isCurrent ? readFileSync(file, "utf8") : "";
    if (!/<testsuites?[\s>]/.test(xml.slice(0, 2000))) return [];
    const moduleDirectory = /^(.*?)\/(target|build)\//.exec(path)?.[1] ?? "";
    const problems = /(<\/testsuites?>|<testsuites?\b[^<]*\/>)\s*$/.test(xml.slice(-2000))
      ? []
      : ["a JUnit XML file is incomplete"];
    return { runner: "JUnit", directory: join(root, moduleDirectory), tests: parseJunitXml(xml), problems };
  });
}

function listXmlFiles(root: string): string[] {
  const directories = [root];
  const files: string[] = [];
  for (const directory of directories) {
    for (const entry of readEntries(directory)) {
      const path = join(directory, entry.name);
      if (entry.isFile() && entry.name.endsWith(".xml")) files.push(path);
      else if (entry.isDirectory() && !SKIPPED_DIRECTORY.test(entry.name) && directories.length < MAX_DIRECTORY_COUNT)
        directories.push(path);
    }
  }
  return files.sort();
}

/** A directory that cannot be read, such as a database's volume, holds no report of this command. */
function readEntries(directory: string): Dirent[] {
  try {
    return readdirSync(directory, { withFileTypes: true });
  } catch {
    return [];
  }
}

function parseJunitXml(xml: string): RunnerTest[] {
  const tests: RunnerTest[] = [];
  const suiteNames: string[] = [];
  let failedTest: RunnerTest | undefined;
  for (const [, cdata, slash, tag, attributes = "", text] of xml.matchAll(XML_TOKEN)) {
    const getAttribute = (name: string): string =>
      decodeEntities(new RegExp(`\\s${name}\\s*=\\s*(["'])(.*?)\\1`, "s").exec(attributes)?.[2] ?? "");
    const test = tests.at(-1);
    const hasContent = !slash && !attributes.endsWith("/");
    if (!tag) {
      const content = (cdata ?? decodeEntities(text ?? "")).trim();
      if (failedTest && content)
        failedTest.message = content.includes(failedTest.message ?? "") ? content : `${failedTest.message}\n${content}`;
      continue;
    }
    failedTest = undefined;
    if (tag === "testsuite" && slash) suiteNames.pop();
    else if (tag === "testsuite" && hasContent) suiteNames.push(getAttribute("name"));
    else if (slash) continue;
    else if (tag === "testcase") {
      const path = [...new Set([...suiteNames, getAttribute("classname")]), getAttribute("name")].filter(Boolean);
      tests.push({ file: getAttribute("file") || undefined, path, status: "passed" });
    } else if (test && tag === "skipped") test.status = "skipped";
    else if (test && (tag === "failure" || tag === "error")) {
      Object.assign(test, { status: "failed", message: getAttribute("message") });
      if (hasContent) failedTest = test;
    }
  }
  return tests;
}

function decodeEntities(text: string): string {
  return text.replace(/&(?:#(x[\da-f]{1,5}|\d{1,6})|(\w+));/gi, (entity, code?: string, name = "") =>
    code ? String.fromCodePoint(Number(code.replace(/^x/i, "0x"))) : (XML_ENTITIES[name] ?? entity),
  );
}
