import * as z from "zod";
import { formatCount, stripControlCharacters, toSingleLine, truncateLines } from "../../base/text";
import { defineStepFunction } from "../step-function";
import { excerptDiff } from "./diff-excerpts";
import {
  changeSchema,
  type Finding,
  findingSchema,
  type Proof,
  proofSchema,
  type ReviewedChange,
  reviewsSchema,
} from "./schemas";

const RANK_HEADINGS = {
  proved: "Proved, by running the old and the new code",
  likely: "Likely, from reading",
  note: "Notes",
  dismissed: "Dismissed",
};
const MAX_LISTED_FILES = 20;
const MAX_SUMMARY_LENGTH = 2000;

const verdictSchema = z.object({ id: z.int(), real: z.boolean(), reason: z.string() });
const numberedFindingSchema = findingSchema.extend({ id: z.int(), evidence: z.string() });

interface RankedFinding extends z.output<typeof numberedFindingSchema> {
  rank: keyof typeof RANK_HEADINGS;
  groupIndex: number;
}

export const rankFindings = defineStepFunction({
  name: "rank-findings",
  description:
    "Ranks reviewers' findings by their proofs and verdicts. Its output is the report. `doubts` has each group's serious findings that have neither.",
  input: z.object({
    change: changeSchema,
    reviews: reviewsSchema,
    proofs: z.array(proofSchema).default([]),
    verdicts: z.array(z.object({ verdicts: z.array(verdictSchema) }).nullable()).default([]),
  }),
  result: z.object({
    /** The proved and the likely findings. */
    faults: z.array(numberedFindingSchema),
    doubts: z.array(z.object({ title: z.string(), findings: z.array(numberedFindingSchema), excerpts: z.string() })),
    has_commands: z.boolean(),
  }),
  access: "none",
  async run({ change, reviews, proofs, verdicts }) {
    const allVerdicts = verdicts.flatMap((answer) => answer?.verdicts ?? []);
    const findVerdict = (id: number) => allVerdicts.find((verdict) => verdict.id === id);
    const findings = reviews
      .flatMap((review, groupIndex) => (review?.findings ?? []).map((finding) => ({ ...finding, groupIndex })))
      .map((finding, index): RankedFinding => {
        const proof = proofs.find(({ command }) => command === finding.command);
        return { ...finding, id: index + 1, ...rankFinding(finding, proof, findVerdict(index + 1)) };
      })
      .sort((a, b) => getSeverityIndex(a) - getSeverityIndex(b));
    const doubtful = findings.filter(
      ({ id, rank, severity }) => rank === "likely" && severity === "high" && !findVerdict(id),
    );
    const doubts = [...Map.groupBy(doubtful, ({ groupIndex }) => groupIndex)].map(([groupIndex, groupFindings]) => ({
      title: change.groups[groupIndex]?.title ?? "",
      findings: groupFindings.map((finding) => numberedFindingSchema.parse(finding)),
      excerpts: formatExcerpts(change, groupFindings),
    }));
    const faults = findings.flatMap((finding) =>
      finding.rank === "proved" || finding.rank === "likely" ? numberedFindingSchema.parse(finding) : [],
    );
    const unreadGroups = change.groups.filter((_, index) => !reviews[index]);
    return {
      data: { faults, doubts, has_commands: findings.some(({ command }) => command?.trim()) },
      text: stripControlCharacters(formatReport(change, findings, unreadGroups)),
    };
  },
});

function getSeverityIndex({ severity }: Finding): number {
  return findingSchema.shape.severity.options.indexOf(severity);
}

function rankFinding(
  { severity, command }: Finding,
  proof: Proof | undefined,
  verdict: z.output<typeof verdictSchema> | undefined,
): Pick<RankedFinding, "rank" | "evidence"> {
  if (proof?.outcome === "proved") return { rank: "proved", evidence: `$ ${command}\n${proof.detail}` };
  const proofDetail = proof?.detail ?? (command?.trim() ? "Its command was not run." : "");
  if (verdict) {
    const secondLook = `Second look: ${toSingleLine(verdict.reason, MAX_SUMMARY_LENGTH)}`;
    return verdict.real
      ? { rank: "likely", evidence: [secondLook, proofDetail].filter(Boolean).join("\n") }
      : { rank: "dismissed", evidence: secondLook };
  }
  // The command may be what is wrong, so it alone does not dismiss a serious finding.
  if (proof?.outcome === "not-shown" && severity !== "high") return { rank: "dismissed", evidence: proofDetail };
  return { rank: severity === "low" ? "note" : "likely", evidence: proofDetail };
}

function formatExcerpts({ groups }: ReviewedChange, findings: Finding[]): string {
  const sections = groups
    .flatMap(({ parts }) => parts)
    .flatMap(({ path, diff }) => {
      const lineNumbers = findings.flatMap((finding) => listCitedLines(finding, path));
      const excerpt = excerptDiff(diff, lineNumbers);
      return excerpt ? `## ${path}\n${excerpt}` : [];
    });
  return sections.join("\n");
}

/** Returns the lines of `path` that `finding` is about or mentions, so that a second look need not read them. */
function listCitedLines({ file, line, summary }: Finding, path: string): number[] {
  const citations = [...summary.matchAll(/([\w./-]+\.\w+):(\d+)|\blines? (\d+)/g)];
  const citedLines = citations.flatMap(([, citedFile = file, fileLine, ownLine]) =>
    `/${path}`.endsWith(`/${citedFile}`) ? Number(fileLine ?? ownLine) : [],
  );
  return file === path ? [line, ...citedLines] : citedLines;
}

function formatReport(
  change: ReviewedChange,
  findings: RankedFinding[],
  unreadGroups: ReviewedChange["groups"],
): string {
  const { files, skipped, base_label, warning } = change;
  if (files.length === 0) return `Nothing to review: no file has changed since ${base_label}.`;
  const listPaths = (entries: { path: string }[]): string =>
    truncateLines(
      entries.map(({ path }) => toSingleLine(path, 300)),
      MAX_LISTED_FILES,
    ).join(", ");
  const findingsByRank = Map.groupBy(findings, ({ rank }) => rank);
  const countRank = (rank: RankedFinding["rank"]): number => findingsByRank.get(rank)?.length ?? 0;
  const unreadParts = unreadGroups.flatMap(({ parts }) => parts);
  const reviewedCount = files.length - skipped.length - new Set(unreadParts.map(({ path }) => path)).size;
  const counts = `${countRank("proved")} proved, ${countRank("likely")} likely, ${formatCount(countRank("note"), "note")}`;
  const header = [
    `Reviewed ${reviewedCount} of ${formatCount(files.length, "changed file")} since ${base_label}: ${counts}.`,
    warning && `NOT COMPLETE: ${warning}`,
    unreadParts.length > 0 && `NOT COMPLETE: a reviewer was cancelled, so nobody read ${listPaths(unreadParts)}`,
    ...[...Map.groupBy(skipped, ({ reason }) => reason)].map(
      ([reason, entries]) => `Not read (${reason}): ${listPaths(entries)}`,
    ),
  ];
  const sections = Object.entries(RANK_HEADINGS).flatMap(([rank, heading]) => {
    const entries = findings.filter((finding) => finding.rank === rank).map(formatFinding);
    return entries.length > 0 ? `${heading}:\n${entries.join("\n")}` : [];
  });
  return [header.filter(Boolean).join("\n"), ...sections].join("\n\n");
}

function formatFinding({ file, line, severity, summary, rank, evidence }: RankedFinding): string {
  const isBrief = rank === "note" || rank === "dismissed";
  const claim = `- ${toSingleLine(file, 300)}:${line}${isBrief ? "" : ` (${severity})`}: ${toSingleLine(summary, MAX_SUMMARY_LENGTH)}`;
  if (!evidence) return claim;
  return isBrief ? `${claim} [${evidence}]` : `${claim}\n${evidence.replace(/^/gm, "    ")}`;
}
