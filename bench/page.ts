// Writes a section's results into docs/benchmarks.md, between the two HTML comments that have its name.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { REPOSITORY_ROOT } from "../test/support/sandbox";
import { createTargetTable, renderMarkdownTable, type SectionResult } from "./table";

const PAGE_PATH = join(REPOSITORY_ROOT, "docs/benchmarks.md");

/**
 * Replaces the section `name` of the page with its tables and missed targets or, if every table is a detail, with the
 * table of its targets. Changes nothing if the page has no such section.
 */
export function writeSection(name: string, { tables, targets }: SectionResult, machineDescription: string): void {
  const missed = targets.filter(({ isMet }) => isMet === false);
  const missedLines = missed.map(
    ({ description, goal, measuredValue }) => `- ${description}: ${measuredValue}, where the target is ${goal}.`,
  );
  const allMetLines = targets.every(({ isMet }) => isMet) ? ["Every target here is met."] : [];
  const pageTables = tables.filter(({ isDetail }) => !isDetail);
  const verdictLines = missed.length > 0 ? ["Missed targets:", missedLines.join("\n")] : allMetLines;
  const resultBlocks =
    pageTables.length > 0
      ? [...pageTables.map(renderMarkdownTable), ...verdictLines]
      : [renderMarkdownTable({ ...createTargetTable(targets), title: `Targets of \`${name}\`` })];
  const blocks = [...resultBlocks, machineDescription];
  const sectionPattern = new RegExp(`(?<=<!-- ${name} -->\\n).*(?=<!-- end of ${name} -->)`, "s");
  writeFileSync(
    PAGE_PATH,
    readFileSync(PAGE_PATH, "utf8").replace(sectionPattern, () => `\n${blocks.join("\n\n")}\n\n`),
  );
}
