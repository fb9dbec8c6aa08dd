import { afterAll, afterEach, beforeEach, describe, expect, spyOn, test } from "bun:test";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { gzipSync } from "node:zlib";
import * as fc from "fast-check";
import { type AppDirectories, resolveAppDirectories } from "../../../src/config/directories";
import { buildConfirmationPages } from "../../../src/jobs/permission-pages";
import type { LibraryScope } from "../../../src/library/library";
import { loadLibrary } from "../../../src/library/load";
import { getTransactionDirectory } from "../../../src/library/pending-transactions";
import { commitTransaction } from "../../../src/library/transaction";
import { downloadFile, toRawFileUrl } from "../../../src/manifests/download";
import { applyInstallPlan, removeManifest } from "../../../src/manifests/install";
import { planInstall } from "../../../src/manifests/plan";
import { listInstalledManifests } from "../../../src/manifests/receipts";
import { formatInstallReview } from "../../../src/manifests/review";
import { fetchManifest } from "../../../src/manifests/source";
import { createKitManifest, createRedirectHandler, startSite } from "../../support/manifests";

const site = await startSite();
afterAll(site.stop);

let root: string;
let directories: AppDirectories;
beforeEach(() => {
  root = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "opun-manifests-")));
  fs.mkdirSync(join(root, "project/.opencode"), { recursive: true });
  directories = resolveAppDirectories(join(root, "project"), { HOME: join(root, "home") });
});
afterEach(() => fs.rmSync(root, { recursive: true, force: true }));

const getLibraryPath = (path: string) => join(directories.userLibrary, path);
const readLibraryFile = (path: string) => fs.readFileSync(getLibraryPath(path), "utf8");
function writeLibraryFile(path: string, text: string) {
  fs.mkdirSync(dirname(getLibraryPath(path)), { recursive: true });
  fs.writeFileSync(getLibraryPath(path), text);
}
const fetchTestManifest = (page, options = {}) => fetchManifest(directories, site.put("/kit.yaml", page), options);
const planTestInstall = async (page, scope: LibraryScope = "user") =>
  planInstall(directories, await fetchTestManifest(page), scope);
const installManifest = async (page, scope?: LibraryScope) =>
  applyInstallPlan(directories, await planTestInstall(page, scope));
const renderReview = async (page, scope?: LibraryScope) =>
  formatInstallReview(await planTestInstall(page, scope)).join("\n");
const listEntryNames = async () => (await loadLibrary(directories)).entries.map(({ name }) => name);
const createShipImports = (run: string) => ({ workflows: [{ name: "ship", agents: [{ id: "tag", run }] }] });

describe("downloading", () => {
  test("follows redirects, and authorizes each URL", async () => {
    const authorizedUrls = [];
    site.put("/real.yaml", createKitManifest());
    const { manifest } = await fetchTestManifest(createRedirectHandler("/real.yaml"), {
      authorizeUrl: async (url) => authorizedUrls.push(url),
    });
    expect(manifest.items).toHaveLength(4);
    expect(authorizedUrls.map((url) => new URL(url).pathname)).toEqual(["/kit.yaml", "/real.yaml"]);
  });

  const sendGzipBomb = (response) =>
    response.writeHead(200, { "content-encoding": "gzip" }).end(gzipSync(Buffer.alloc(2 ** 24)));
  test.each([
    ["a redirect loop", createRedirectHandler("/kit.yaml"), "redirects more than 5 times"],
    ["an error", (response) => response.writeHead(403).end(), "answered 403"],
    ["a large file", "#".repeat(5 * 2 ** 20), "over 4 MB"],
    ["a file that is too large after decompression", sendGzipBomb, "over 4 MB"],
    ["a web page", "\n<!DOCTYPE html>\n<html><body>Sign in</body></html>", "is an HTML page"],
    ["an archive", gzipSync("name: x"), "not UTF-8"],
    [
      "a name with path traversal",
      createKitManifest({ prompts: [{ name: "../../x", content: "x" }] }),
      "cannot be a name",
    ],
    [
      "one broken item",
      createKitManifest({ workflows: [{ name: "empty" }] }),
      /kit\.yaml:1:\d+: error: The workflow has no steps/,
    ],
  ])("reports the cause for %s", async (_, page, cause) => {
    await expect(fetchTestManifest(page)).rejects.toThrow(cause);
  });

  test("times out on a response body that never ends", async () => {
    await expect(fetchTestManifest((response) => response.write("name: "), { timeoutMs: 200 })).rejects.toThrow(
      "took over",
    );
  });

  test("checks a pinned hash", async () => {
    const { sha256 } = await fetchTestManifest(createKitManifest());
    expect((await fetchTestManifest(createKitManifest(), { sha256: sha256.toUpperCase() })).sha256).toBe(sha256);
    await expect(fetchTestManifest(createKitManifest({}, { author: "x" }), { sha256 })).rejects.toThrow(
      "not the file that you pinned",
    );
  });

  test.each([
    ["http://kits.invalid/a", "", "is not https", 0],
    ["http://127.0.0.1.kits.invalid/a", "", "is not https", 0],
    ["https://me:pw@kits.invalid/a", "", "comes with a password", 0],
    ["https://kits.invalid/a", "http://kits.invalid/b", "is not https", 1],
    ["https://kits.invalid/a", "file:///kit.yaml", "is not https", 1],
    ["https://kits.invalid/a", "http://localhost/b", "is on this machine", 1],
  ])("rejects %s %s", async (url, location, cause, requestCount) => {
    const mockFetch = async () => new Response(null, { status: 302, headers: { location } });
    const mock = spyOn(globalThis, "fetch").mockImplementation(mockFetch as never);
    try {
      await expect(downloadFile(new URL(url), {})).rejects.toThrow(cause);
      expect(mock).toHaveBeenCalledTimes(requestCount);
    } finally {
      mock.mockRestore();
    }
  });

  test("converts a GitHub or GitLab page URL to the raw file URL", () => {
    expect(toRawFileUrl("https://github.com/o/r/blob/v1/kits/a.yaml?plain=1#L3").href).toBe(
      "https://raw.githubusercontent.com/o/r/v1/kits/a.yaml",
    );
    expect(toRawFileUrl("https://gitlab.com/o/r/-/blob/main/a.yaml").href).toBe(
      "https://gitlab.com/o/r/-/raw/main/a.yaml",
    );
  });
});

describe("the review", () => {
  test("shows every capability in full", async () => {
    const longCommand = `echo ${"x".repeat(5000)}`;
    const agents = [
      { id: "a", run: "sh -c {{job}}", variables: { job: "make $TARGET_ONE" }, condition: "env.IN_CONDITION" },
      {
        id: "b",
        run: longCommand,
        verify: "npm test",
        on_failure: [{ type: "execute", data: { command: "page $ONCALL" } }],
      },
      {
        id: "c",
        prompt: "{{#each list as |env|}}{{@root.env.IN_LOOP}}{{/each}}",
        output: "c.md",
        settings: { mcp_servers: ["tracker"], wait_for_file: "go.txt" },
      },
    ];
    const reviewText = await renderReview(
      createKitManifest({
        prompts: [{ name: "notes", content: '{{readFile "~/notes.txt"}} {{.env.IN_GO}} {{file:{{env.IN_PATH}}/x}}' }],
        workflows: [{ name: "ship", command: "go", settings: { output_dir: "../out" }, agents }],
        tools: [
          { name: "sum", implementation: { type: "javascript", code: "function sum(input) { return 1; }" } },
          { name: "lookup", input_schema: { type: "object" } },
        ],
      }),
    );
    const variables = ["IN_CONDITION", "IN_LOOP", "IN_GO", "IN_PATH", "ONCALL"];
    for (const capability of [
      ...variables.map((name) => `reads the environment variable: ${name}`),
      "runs the command: sh -c {{job}}",
      "sets: job = make $TARGET_ONE",
      `runs the command: ${longCommand}`,
      "runs the check: npm test",
      "runs the hook: page $ONCALL",
      "runs the script:\n    | #!/bin/sh\n    | touch ran-script",
      "runs sandboxed JavaScript: function sum(input) { return 1; }",
      'reads the file: "~/notes.txt"',
      "waits for the file: go.txt",
      "writes files under: ../out",
      "writes the output: c.md",
      "uses the MCP server: tracker",
      "uses the MCP server: any of yours that has a tool named lookup",
      "adds the slash command: /go",
    ])
      expect(reviewText).toContain(capability);
  });

  test("follows calls into the user's own items, and names the items that would be shadowed", async () => {
    writeLibraryFile("workflows/deploy.yaml", "agents: [{workflow: upload}]");
    writeLibraryFile("workflows/upload.yaml", "name: upload\ncommand: ship\nagents: [{run: ./upload.sh}]");
    writeLibraryFile("promptgarden/notes.md", "My notes.");
    const workflows = [{ name: "ship", agents: [{ workflow: "deploy" }] }];
    const reviewText = await renderReview(createKitManifest({ workflows, subagents: [{ name: "Oracle" }] }), "project");
    expect(reviewText).toContain("calls your workflow: deploy");
    expect(reviewText).toContain(
      "your workflow upload\n  adds the slash command: /ship\n  runs the command: ./upload.sh",
    );
    expect(reviewText).toContain('takes the name "notes" from your prompt');
    expect(reviewText).toContain('takes the name "ship" from your workflow: upload');
    expect(reviewText).toContain("takes the name of the agent: oracle");
  });

  test("escapes control and invisible characters", async () => {
    const reviewText = await renderReview(
      createKitManifest(createShipImports("rm x\r\u001b[2Kls \u202e\u200b\nSHA-256 0")),
    );
    expect(reviewText).toContain("    | rm x\\u{d}\\u{1b}[2Kls \\u{202e}\\u{200b}\n    | SHA-256 0");
  });

  test("is split losslessly into pages that fit a confirmation prompt", async () => {
    const lines = fc.array(fc.string({ unit: fc.constantFrom("a", "word ", " ", "字"), maxLength: 200, size: "max" }));
    const expectLosslessPages = (inputLines: string[]) => {
      const pages = buildConfirmationPages(inputLines, "INSTALL").map(({ detail }) => detail.split("\n"));
      for (const rows of pages) {
        expect(rows.length).toBeLessThanOrEqual(10);
        for (const row of rows) expect(Bun.stringWidth(row)).toBeLessThanOrEqual(66);
      }
      const rows = pages.flatMap((page) => page.slice(1));
      expect(rows.join("\n").replaceAll("\n    + ", "")).toBe(inputLines.join("\n"));
    };
    await fc.assert(fc.property(lines, expectLosslessPages), { seed: 5 });
  });
});

describe("installing", () => {
  test("writes each item to its directory, records the hash, and runs nothing", async () => {
    const installPlan = await planTestInstall(createKitManifest());
    expect(fs.existsSync(directories.userLibrary)).toBe(false);
    await applyInstallPlan(directories, installPlan);
    expect(await listEntryNames()).toEqual(["notes", "scribe", "ship", "tidy"]);
    expect(readLibraryFile("workflows/ship.yaml")).toContain("touch ran-step");
    expect((await listInstalledManifests(directories)).manifests).toMatchObject([
      { version: "1.0.0", sha256: installPlan.sha256 },
    ]);
    expect(fs.readdirSync(directories.project)).toEqual([".opencode"]);
    expect((await planTestInstall(createKitManifest())).isCurrent).toBe(true);
  });

  test("keeps a token out of the receipt", async () => {
    const fetched = await fetchManifest(
      directories,
      site.put("/kit.yaml?ref=main&private_token=hush", createKitManifest()),
    );
    await applyInstallPlan(directories, await planInstall(directories, fetched, "user"));
    expect(JSON.parse(readLibraryFile("installs/release-kit.json")).source).toEndWith("/kit.yaml?ref=main");
  });

  test("installs the reviewed content, even if the server's content has since changed", async () => {
    const installPlan = await planTestInstall(createKitManifest());
    site.put("/kit.yaml", createKitManifest(createShipImports("something else")));
    await applyInstallPlan(directories, installPlan);
    expect(readLibraryFile("workflows/ship.yaml")).toContain("touch ran-step");
  });

  test("fails if a conflicting file was created during the review", async () => {
    const installPlan = await planTestInstall(createKitManifest());
    writeLibraryFile("workflows/ship.yaml", "agents: [{run: mine}]");
    await expect(applyInstallPlan(directories, installPlan)).rejects.toThrow("The library changed");
    expect(await listEntryNames()).toEqual(["ship"]);
  });

  test("reports the user's items that it would overwrite, backs them up, and keeps others in the file", async () => {
    writeLibraryFile("actions/mine.yaml", "tools:\n  - {id: Tidy, command: mine}\n  - {id: other, command: ls}\n");
    const installPlan = await planTestInstall(createKitManifest());
    expect(installPlan.conflicts).toMatchObject([{ description: "your own tool Tidy" }]);
    const [backupFile] = await applyInstallPlan(directories, installPlan);
    expect(fs.readFileSync(backupFile, "utf8")).toContain("command: mine");
    expect(await listEntryNames()).toEqual(["notes", "other", "scribe", "ship", "tidy"]);
  });

  test("writes nothing if one directory is unwritable", async () => {
    writeLibraryFile("tools", "a file in the folder's place");
    await expect(installManifest(createKitManifest())).rejects.toThrow("Nothing was changed");
    expect(await listEntryNames()).toEqual([]);
    expect(fs.readdirSync(getLibraryPath("workflows"))).toEqual([]);
  });

  test.each([0, 1, 2, 3])(
    "is completed by the next library load after a crash with %d files moved",
    async (movedCount) => {
      const { changes } = await planTestInstall(createKitManifest());
      fs.mkdirSync(getTransactionDirectory(directories), { recursive: true });
      const moves = JSON.parse(
        fs.readFileSync(commitTransaction(getTransactionDirectory(directories), changes), "utf8"),
      );
      for (const { staged, file } of moves.slice(0, movedCount)) fs.renameSync(staged, file);
      expect(await listEntryNames()).toEqual(["notes", "scribe", "ship", "tidy"]);
      expect(fs.readdirSync(getTransactionDirectory(directories))).toEqual([]);
    },
  );

  test("leaves no trace of a crash before the commit, and keeps a file written after one", async () => {
    const { changes } = await planTestInstall(createKitManifest());
    fs.mkdirSync(getTransactionDirectory(directories), { recursive: true });
    fs.rmSync(commitTransaction(getTransactionDirectory(directories), changes));
    expect(await listEntryNames()).toEqual([]);
    commitTransaction(getTransactionDirectory(directories), changes);
    writeLibraryFile("workflows/ship.yaml", "agents: [{run: mine}]");
    await listEntryNames();
    expect(fs.readdirSync(getLibraryPath("workflows"))).toEqual(["ship.yaml"]);
    expect(readLibraryFile("workflows/ship.yaml")).toContain("mine");
  });
});

describe("updating and removing", () => {
  beforeEach(() => installManifest(createKitManifest()));

  test("shows only the new capabilities, and removes items that the manifest no longer has", async () => {
    const nextManifest = createKitManifest(
      { ...createShipImports("deploy {{env.KEY}}"), subagents: [] },
      { version: "1.1.0" },
    );
    const reviewText = await renderReview(nextManifest);
    expect(reviewText).toContain("Update release-kit 1.0.0 to release-kit 1.1.0");
    expect(reviewText).toContain("New powers that it wants:\nworkflow ship\n  runs the command: deploy {{env.KEY}}");
    expect(reviewText).not.toContain("ran-script");
    await installManifest(nextManifest);
    expect(await listEntryNames()).toEqual(["notes", "ship", "tidy"]);
  });

  test("warns about changed content with the same version, and about a downgrade", async () => {
    expect(await renderReview(createKitManifest(createShipImports("other")))).toContain("but the version has not");
    expect(await renderReview(createKitManifest({}, { version: 0.9 }))).toContain("older than the one installed");
  });

  test("keeps edits unless the update changes that item, which is then a conflict", async () => {
    writeLibraryFile("workflows/ship.yaml", "agents: [{run: mine}]");
    await installManifest(createKitManifest({}, { version: "1.0.1" }));
    expect(readLibraryFile("workflows/ship.yaml")).toContain("mine");
    expect((await planTestInstall(createKitManifest(createShipImports("new")))).conflicts).toMatchObject([
      { description: "your edits to the workflow ship" },
    ]);
  });

  test("treats the same name from another URL as a different manifest", async () => {
    const installPlan = await planInstall(
      directories,
      await fetchManifest(directories, site.put("/twin.yaml", createKitManifest())),
      "user",
    );
    expect(installPlan.conflicts).toHaveLength(1);
    expect(formatInstallReview(installPlan).join("\n")).toContain("ran-script");
  });

  test("removes all files except edited ones and those that another manifest now owns", async () => {
    writeLibraryFile("promptgarden/notes.md", "Mine now.");
    await installManifest({ name: "second", imports: createShipImports("touch ran-step") });
    await removeManifest(directories, "Release_Kit");
    expect(await listEntryNames()).toEqual(["notes", "ship"]);
    await expect(removeManifest(directories, "release-kit")).rejects.toThrow("Choose from: second");
  });

  test("rejects a receipt with a path outside the library", async () => {
    writeLibraryFile(
      "installs/release-kit.json",
      readLibraryFile("installs/release-kit.json").replace("workflows/", "../"),
    );
    await expect(removeManifest(directories, "release-kit")).rejects.toThrow("cannot be read as a receipt");
  });
});
