import { expect, test } from "bun:test";
import { readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { getBuiltPlugin } from "../../support/sandbox";

/** A string that minification keeps, of each library that loading the plugin must not import. */
const LIBRARY_MARKERS = ["$ZodType", "YAMLParseError", "registerDecorator"];

test("loading the plugin imports a few chunks, and no schema, YAML or template library", () => {
  const dist = join(getBuiltPlugin(), "dist");
  const readChunk = (name: string) => readFileSync(join(dist, "chunks", name), "utf8");
  const [, pluginPath] = /new URL\("([^"]+)"/.exec(readFileSync(join(dist, "index.js"), "utf8"));
  const startUpChunks = new Set([basename(pluginPath)]);
  for (const name of startUpChunks)
    for (const [, imported] of readChunk(name).matchAll(/(?:from|import)"\.\/([^"]+)"/g)) startUpChunks.add(imported);
  const findMarkers = (names: string[]) => {
    const code = names.map(readChunk).join("\n");
    return LIBRARY_MARKERS.filter((marker) => code.includes(marker));
  };

  expect(findMarkers(readdirSync(join(dist, "chunks")))).toEqual(LIBRARY_MARKERS);
  expect(findMarkers([...startUpChunks])).toEqual([]);
  expect(startUpChunks.size).toBeLessThanOrEqual(4);
});
