// Truncates names to a display width while keeping them distinguishable.
import measure from "fast-string-truncated-width";

const GRAPHEME_SEGMENTER = new Intl.Segmenter();
/** How far before the first difference to look for the start of its word. */
const MAX_WORD_PREFIX_LENGTH = 4;

/**
 * Maps each name to a version that fits `width` columns. The middle is removed, and names that would then be identical
 * show the part where they differ.
 */
export function truncateNamesDistinctly(names: string[], width: number): Map<string, string> {
  const truncatedByName = new Map<string, string>();
  const truncateGroup = (group: string[], start: number): void => {
    const namesByTruncated = new Map<string, string[]>();
    for (const name of group) {
      const truncated =
        start === 0 ? truncateMiddleToWidth(name, width) : `…${truncateMiddleToWidth(name.slice(start), width - 1)}`;
      truncatedByName.set(name, truncated);
      namesByTruncated.getOrInsert(truncated, []).push(name);
    }
    for (const collidingNames of namesByTruncated.values()) {
      const nextStart =
        collidingNames.length > 1 && width > 2
          ? findDivergenceOffsets(collidingNames).find((offset) => offset > start)
          : undefined;
      if (nextStart !== undefined) truncateGroup(collidingNames, nextStart);
    }
  };
  truncateGroup([...new Set(names)], 0);
  return truncatedByName;
}

/** Returns the offsets of the start of the word in which the names first differ, and of the difference itself. */
function findDivergenceOffsets([first = "", ...otherNames]: string[]): number[] {
  let offset = 0;
  for (const { segment, index } of GRAPHEME_SEGMENTER.segment(first)) {
    if (!otherNames.every((name) => name.startsWith(segment, index))) break;
    offset = index + segment.length;
  }
  const wordPrefixLength = /[a-z\d]*$/i.exec(first.slice(0, offset))?.[0].length ?? 0;
  return wordPrefixLength <= MAX_WORD_PREFIX_LENGTH ? [offset - wordPrefixLength, offset] : [offset];
}

function truncateMiddleToWidth(text: string, width: number): string {
  if (measure(text).width <= width) return text;
  const characters = Array.from(GRAPHEME_SEGMENTER.segment(text), ({ segment }) => segment);
  const head = takeFittingCharacters(characters, Math.floor((width - 1) / 2)).join("");
  const tail = takeFittingCharacters(characters.reverse(), width - 1 - measure(head).width);
  return `${head}…${tail.reverse().join("")}`;
}

function takeFittingCharacters(characters: string[], width: number): string[] {
  let remainingWidth = width;
  const end = characters.findIndex((character) => {
    remainingWidth -= measure(character).width;
    return remainingWidth < 0;
  });
  return end < 0 ? characters : characters.slice(0, end);
}
