import { expect, test } from "bun:test";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { readCacheFile, writeCacheFile } from "../../../src/config/cache-file";
import { computeSourceHash } from "../../../src/config/source-hash";
import { useScratchProjects, writeFileTree } from "../../support/repository";

const createScratchProject = useScratchProjects();

test("a cache file is read only if its source hash matches", () => {
  const { root } = createScratchProject({ "package.json": "{}", "src/a/b.ts": "" }, "plain");
  const file = join(root, "cache");
  writeCacheFile(file, Buffer.from("one\ntwo"));
  expect(readCacheFile(file).toString()).toBe("one\ntwo");
  const currentHash = computeSourceHash(join(import.meta.dirname, "../../.."));
  writeFileSync(file, readFileSync(file, "utf8").replace(currentHash, computeSourceHash(root)));
  expect(readCacheFile(file)).toBeUndefined();
});

test.each(["src/a/b.ts", "src/new.ts", "package.json"])("a change to %s changes the source hash", (file) => {
  const { root } = createScratchProject({ "package.json": "{}", "src/a/b.ts": "" }, "plain");
  const originalHash = computeSourceHash(root);
  expect(computeSourceHash(root)).toBe(originalHash);
  writeFileTree(root, { [file]: "changed" });
  expect(computeSourceHash(root)).not.toBe(originalHash);
});
