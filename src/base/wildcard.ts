// Wildcard patterns: `*` matches any text, including line breaks and slashes, and `?` matches any one character.

/** Whether the wildcard `pattern` matches all of `text`. */
export function matchesWildcard(pattern: string, text: string): boolean {
  return matchPattern(pattern, text, () => true);
}

/**
 * Whether `outerPattern` matches every text that `innerPattern` matches. May return a false negative for unusual pairs,
 * but never a false positive.
 */
export function coversPattern(outerPattern: string, innerPattern: string): boolean {
  return matchPattern(outerPattern, innerPattern, (character) => character !== "*");
}

/** Whether some text matches both wildcard patterns. */
export function overlapsPattern(first: string, second: string): boolean {
  // row[j]: the first i characters of `first` and the first j of `second` can match the same text.
  let previousRow: boolean[] = [];
  for (let i = 0; i <= first.length; i++) {
    const row: boolean[] = [];
    for (let j = 0; j <= second.length; j++) {
      const [a, b] = [first[i - 1], second[j - 1]];
      if (a === "*" || b === "*") row[j] = Boolean(previousRow[j] || row[j - 1]);
      else row[j] = i + j === 0 || (Boolean(previousRow[j - 1]) && (a === b || a === "?" || b === "?"));
    }
    previousRow = row;
  }
  return previousRow[second.length] === true;
}

/** Backtracks only to the last `*`, so unlike a regular expression it cannot take exponential time. */
function matchPattern(
  pattern: string,
  text: string,
  canQuestionMarkMatch: (character: string | undefined) => boolean,
): boolean {
  let patternIndex = 0;
  let textIndex = 0;
  let lastStar: { patternIndex: number; textIndex: number } | undefined;
  while (textIndex < text.length) {
    if (pattern[patternIndex] === "*") {
      lastStar = { patternIndex: ++patternIndex, textIndex };
    } else if (
      pattern[patternIndex] === "?" ? canQuestionMarkMatch(text[textIndex]) : pattern[patternIndex] === text[textIndex]
    ) {
      patternIndex++;
      textIndex++;
    } else if (lastStar) {
      patternIndex = lastStar.patternIndex;
      textIndex = ++lastStar.textIndex;
    } else {
      return false;
    }
  }
  return /^\**$/.test(pattern.slice(patternIndex));
}
