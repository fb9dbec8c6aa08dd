// Splits a Markdown list into its items.

const LIST_ITEM = /^( {0,3})(?:[-*+]|\d+[.)])\s+(?:\[([ xX])\]\s+)?(\S.*)$/;
const THEMATIC_BREAK = /^\s*([-*_])(\s*\1){2,}\s*$/;
const CODE_FENCE = /^\s*(```|~~~)/;

/**
 * Returns the top-level items of `markdown` with their nested lines, except those that are checked off. `context` is the
 * text outside the list.
 */
export function parseMarkdownList(markdown: string): { items: string[]; context: string } | undefined {
  const items: { lines: string[]; isChecked: boolean }[] = [];
  const contextLines: string[] = [];
  let [currentLines, isInFence, previousLine] = [contextLines, false, ""];
  let itemIndent: number | undefined;
  for (const line of markdown.split(/\r?\n/)) {
    const [, indent = "", checkbox = " ", text] =
      (!isInFence && !THEMATIC_BREAK.test(line) && LIST_ITEM.exec(line)) || [];
    if (text !== undefined && indent.length < (itemIndent ?? indent.length) + 2) {
      itemIndent = indent.length;
      currentLines = [text];
      items.push({ lines: currentLines, isChecked: checkbox !== " " });
    } else {
      const endsItem = !isInFence && /^\S/.test(line) && (previousLine.trim() === "" || line.startsWith("#"));
      if (endsItem) currentLines = contextLines;
      currentLines.push(line);
    }
    if (CODE_FENCE.test(line)) isInFence = !isInFence;
    previousLine = line;
  }
  if (items.length === 0) return undefined;
  const openItems = items.filter(({ isChecked }) => !isChecked).map(({ lines }) => lines.join("\n").trim());
  return { items: openItems, context: contextLines.join("\n").trim() };
}
