import { expect, test } from "bun:test";
import { PathReplacer } from "../../../../src/worktrees/rewriting/path-replacer";

test("replacing in chunks equals replacing in the whole text, at every chunk size", () => {
  const replacer = new PathReplacer(["/w/tree"], "/project", [["/w", "/parent"]]);
  const text = "/w/tree/a x/w/tree -I/w/tree /w/tree2 /w/lib /w/tree/w/tree\n\xe9 /w/tree";
  for (let size = 1; size <= text.length; size++) {
    const chunks = text.match(new RegExp(`.{1,${size}}`, "gs"));
    expect(replacer.isTextWithSource(chunks)).toBe(true);
    expect([...replacer.replaceInChunks(chunks)].join("")).toBe(replacer.replaceInText(text, true));
  }
  expect(replacer.isTextWithSource(["/w/tree", "\0"])).toBe(false);
});
