// The critical path is the chain that determined a run's duration: the step that ended last, the step that delayed it,
// and so on.
import { computeStepDepths } from "../../engine/dependency-graph";
import { getChildKind } from "../../engine/run-view";
import type { ReportEntry } from "./report-data";

interface EntryLinks {
  parent?: ReportEntry;
  /** The dependency that ended last. */
  lastDependency?: ReportEntry;
}

/** Returns the entries on the run's critical path in chronological order, with each step before its children. */
export function findCriticalPath(entries: ReportEntry[]): ReportEntry[] {
  const links = new Map(buildLinks(entries));
  const byKey = new Map([...links.keys()].map((entry) => [entry.key, entry]));
  const findBlocker = (entry: ReportEntry): ReportEntry | undefined => {
    const { parent, lastDependency } = links.get(entry) ?? {};
    return (
      byKey.get(entry.lane.slotReleasedBy ?? "") ??
      findFileWriter(entry, [...links.keys()]) ??
      lastDependency ??
      (parent && findBlocker(parent))
    );
  };
  const chain = new Set<ReportEntry>();
  let current = findLastFinishedLeaf(findLastFinished(entries));
  while (current && !chain.has(current)) {
    chain.add(current);
    current = findLastFinishedLeaf(findBlocker(current));
  }
  const getEntryWithAncestors = (entry?: ReportEntry): ReportEntry[] =>
    entry ? [...getEntryWithAncestors(links.get(entry)?.parent), entry] : [];
  return [...new Set([...chain].reverse().flatMap(getEntryWithAncestors))];
}

/** A step notices an awaited file only at its next poll. */
const FILE_POLL_TOLERANCE_MS = 500;

/** Returns the step that wrote the file that `entry` waited for: the one with that output, or that ended just then. */
function findFileWriter(entry: ReportEntry, entries: ReportEntry[]): ReportEntry | undefined {
  const { prompt = "", queuedAt = 0, endedAt } = entry.tasks.findLast(({ agent }) => agent === "wait") ?? {};
  if (endedAt === undefined) return undefined;
  const candidates = entries.filter(({ step }) => step !== entry.step && (step?.endedAt ?? 0) >= queuedAt);
  return (
    candidates.find(({ step }) => step?.result?.file?.endsWith(prompt.replace(/^\.\//, ""))) ??
    findLastFinished(
      candidates.filter(
        ({ step, lane }) =>
          lane.endSequence < entry.lane.endSequence &&
          Math.abs((step?.endedAt ?? 0) - endedAt) <= FILE_POLL_TOLERANCE_MS,
      ),
    )
  );
}

function buildLinks(siblings: ReportEntry[], parent?: ReportEntry): [ReportEntry, EntryLinks][] {
  const dependencies = getSiblingDependencies(siblings);
  // A step that did no work, such as a skipped one, is replaced by the step that it waited for.
  const effectiveEntries = new Map<number, ReportEntry | undefined>();
  return [...computeStepDepths(dependencies).keys()].flatMap((index): [ReportEntry, EntryLinks][] => {
    const entry = siblings[index];
    if (!entry) return [];
    const lastDependency = findLastFinished(
      (dependencies[index] ?? []).flatMap((dependency) => effectiveEntries.get(dependency) ?? []),
    );
    effectiveEntries.set(index, entry.lane.endSequence > 0 ? entry : lastDependency);
    return [[entry, { parent, lastDependency }], ...buildLinks(entry.children, entry)];
  });
}

function findLastFinished(entries: ReportEntry[]): ReportEntry | undefined {
  let last: ReportEntry | undefined;
  for (const entry of entries) if (entry.lane.endSequence > (last?.lane.endSequence ?? 0)) last = entry;
  return last;
}

function findLastFinishedLeaf(entry: ReportEntry | undefined): ReportEntry | undefined {
  return entry && (findLastFinishedLeaf(findLastFinished(entry.children)) ?? entry);
}

/**
 * Returns, for each of `siblings`, the indexes of the siblings that it depends on. A round depends on the previous
 * round.
 */
export function getSiblingDependencies(siblings: ReportEntry[]): number[][] {
  const indexByKey = new Map(siblings.map(({ key }, index) => [key, index]));
  return siblings.map(({ key, step }, index) => {
    const isRound = step?.parent !== undefined && getChildKind(step.parent, key) === "round";
    return isRound && index > 0
      ? [index - 1]
      : (step?.needs ?? []).flatMap((dependency) => indexByKey.get(dependency) ?? []);
  });
}
