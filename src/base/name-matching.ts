/** Normalizes `name` for comparison: lowercases and trims it, and replaces `_` and whitespace with `-`. */
export function normalizeName(name: string): string {
  return name.normalize("NFKC").trim().toLowerCase().replace(/[_\s]/g, "-");
}

/** Returns the element of `names` that equals `name` after `normalizeName`. An exact match takes precedence. */
export function findMatchingName(names: string[], name: string): string | undefined {
  return names.includes(name) ? name : names.find((candidate) => normalizeName(candidate) === normalizeName(name));
}

const MAX_COMPARED_LENGTH = 64;

/** Returns the element of `choices` that `name` is most likely a typo of, or undefined if none is close enough. */
export function findClosestName(name: string, choices: Iterable<string>): string | undefined {
  if (name.length > MAX_COMPARED_LENGTH) return undefined;
  const normalizedName = normalizeName(name);
  let bestChoice: string | undefined;
  let bestDistance = Math.min(3, Math.max(1, Math.floor(normalizedName.length / 3))) + 1;
  for (const choice of choices) {
    if (Math.abs(choice.length - normalizedName.length) >= bestDistance) continue;
    const distance = computeEditDistance(normalizedName, normalizeName(choice));
    if (distance < bestDistance) [bestChoice, bestDistance] = [choice, distance];
  }
  return bestChoice;
}

/**
 * Formats a hint for an unknown `name`: `Did you mean "x"?` if a choice is close, otherwise a list of up to
 * `maxChoices` choices.
 */
export function formatSuggestion(name: string, choices: string[], maxChoices = 20): string {
  const match = findClosestName(name, choices);
  if (match !== undefined) return `Did you mean "${match}"?`;
  if (choices.length === 0) return "There are none yet.";
  const overflowSuffix = choices.length > maxChoices ? ` and ${choices.length - maxChoices} more` : "";
  return `Choose from: ${choices.slice(0, maxChoices).join(", ")}${overflowSuffix}.`;
}

/** Transposing two adjacent characters counts as one edit. */
function computeEditDistance(a: string, b: string): number {
  let secondPreviousRow: number[] = [];
  let previousRow = Array.from({ length: b.length + 1 }, (_, column) => column);
  for (let i = 0; i < a.length; i++) {
    const row = [i + 1];
    for (let j = 0; j < b.length; j++) {
      const substitutionCost = (previousRow[j] ?? 0) + (a[i] === b[j] ? 0 : 1);
      const transpositionCost =
        a[i] === b[j - 1] && a[i - 1] === b[j] ? (secondPreviousRow[j - 1] ?? 0) + 1 : substitutionCost;
      row.push(Math.min(substitutionCost, transpositionCost, (previousRow[j + 1] ?? 0) + 1, (row[j] ?? 0) + 1));
    }
    [secondPreviousRow, previousRow] = [previousRow, row];
  }
  return previousRow[b.length] ?? 0;
}
