// Tests a global install together with a project-local copy, as when `npm run dev` follows `opun setup`.
import { afterAll, expect, test } from "bun:test";
import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { countOccurrences, getChildRequests, getParentRequests, runSyncTask } from "../support/delegation";
import { getBuiltPlugin } from "../support/sandbox";
import { describeEachHost } from "../support/suite";

const copyDirectory = mkdtempSync(join(tmpdir(), "opun-copy-"));
afterAll(() => rmSync(copyDirectory, { recursive: true }));

function createLocalCopy() {
  cpSync(getBuiltPlugin(), copyDirectory, { recursive: true });
  for (const name of readdirSync(copyDirectory, { recursive: true }).filter((name) => name.endsWith(".js"))) {
    const file = join(copyDirectory, name);
    writeFileSync(file, readFileSync(file, "utf8").replace("Codebase search", "OWN COPY"));
  }
  return { files: { ".opencode/opencode.json": { plugin: [copyDirectory] } } };
}

describeEachHost("two copies of the package", createLocalCopy, (host) => {
  test.each([false, true])("only one is active, with isolate %p", async (isolate) => {
    expect(await runSyncTask(host, () => "Found it.", { isolate })).toContain("Found it.");
    const { system } = getParentRequests(host)[0];
    // OpenCode 2.x deduplicates plugins itself, and keeps the first plugin with each ID.
    const expected = host.version === 1 ? [1, 0] : [0, 1];
    expect([countOccurrences(system, "OWN COPY"), countOccurrences(system, "Codebase search")]).toEqual(expected);
    expect(getChildRequests(host)).toHaveLength(1);
  });
});
