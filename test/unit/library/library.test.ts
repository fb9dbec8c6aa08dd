import { afterEach, beforeEach, describe, expect, test } from "bun:test";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { resolveAppDirectories } from "../../../src/config/directories";
import { createDraftFromData, readDraftsFromFile } from "../../../src/library/drafts";
import { addLibraryItems, deleteLibraryItem, updateLibraryItem } from "../../../src/library/edit";
import { findLibraryEntry, requireLibraryEntry, searchLibrary } from "../../../src/library/library";
import { loadItemsFromFile, loadLibrary } from "../../../src/library/load";
import { findUnresolvedReferences } from "../../../src/library/unresolved-references";
import { waitUntil } from "../../support/driver";

const PROJECT_LIBRARY = "project/.opencode/opun";
let home;
let directories;

beforeEach(() => {
  home = fs.mkdtempSync(join(tmpdir(), "opun-library-"));
  fs.mkdirSync(join(home, "project/.git"), { recursive: true });
  directories = resolveAppDirectories(join(home, "project"), { HOME: home, USERPROFILE: home });
});
afterEach(() => fs.rmSync(home, { recursive: true, force: true }));

function saveFile(path, content) {
  fs.mkdirSync(dirname(join(home, path)), { recursive: true });
  fs.writeFileSync(join(home, path), content);
  return join(home, path);
}
const readHomeFile = (path) => fs.readFileSync(join(home, path), "utf8");
const buildWorkflowYaml = (header = "", prompt = "Go") => `${header}\nagents:\n  - prompt: ${prompt}\n`;
const listEntryLabels = async () => (await loadLibrary(directories)).entries.map(({ kind, name }) => `${kind} ${name}`);
const loadFirstPrompt = async (name) =>
  requireLibraryEntry(await loadLibrary(directories), "workflow", name).value.steps[0].prompt;

describe("loading", () => {
  test("reads every library directory, detects kinds by their keys, and skips other files", async () => {
    saveFile(".opun/workflows/a.yml", `\ufeff${buildWorkflowYaml()}`);
    saveFile(".opun/subagents/b.yaml", buildWorkflowYaml());
    saveFile(".opun/subagents/c.json", '{"provider": "claude"}');
    saveFile(".opun/promptgarden/d.md", "Hello");
    for (const [name, directory] of Object.entries({ e: "actions", f: "tools", g: "mcp/tools", h: "plugins/actions" }))
      saveFile(`.opun/${directory}/${name}.yaml`, "command: ls");
    for (const path of ["promptgarden/index.json", "subagents/.mcp.json", "subagents/old/x.yaml", "mcp/server.json"])
      saveFile(`.opun/${path}`, "{");
    expect((await listEntryLabels()).join()).toBe(
      "workflow a,workflow b,subagent c,prompt d,tool e,tool f,tool g,tool h",
    );
    expect((await loadLibrary(directories)).diagnostics).toEqual([]);
  });

  test("creates nothing when there is no library", async () => {
    expect(await listEntryLabels()).toEqual([]);
    expect(fs.readdirSync(home)).toEqual(["project"]);
  });

  test("finds by name, command or file name, or else lists the choices", async () => {
    saveFile(".opun/workflows/file.yaml", buildWorkflowYaml("name: ship_it\ncommand: /go"));
    const library = await loadLibrary(directories);
    for (const name of ["Ship-It", "go", "FILE"])
      expect(findLibraryEntry(library, "workflow", name).name).toBe("ship_it");
    expect(() => requireLibraryEntry(library, "workflow", "shipit")).toThrow('Did you mean "ship_it"?');
    expect(() => requireLibraryEntry(library, "workflow", "constructor")).toThrow(
      "Choose from: ship_it, backlog, best-of,",
    );
  });

  test("a project item overrides a user item, even if its file is invalid", async () => {
    saveFile(".opun/workflows/w.yaml", buildWorkflowYaml("", "user"));
    saveFile(`${PROJECT_LIBRARY}/workflows/other.yaml`, buildWorkflowYaml("name: W", "project"));
    expect(await loadFirstPrompt("w")).toBe("project");
    saveFile(`${PROJECT_LIBRARY}/workflows/other.yaml`, "name: w\nagents: [");
    await expect(loadFirstPrompt("w")).rejects.toThrow(/other\.yaml:2:\d+: error/);
  });

  test("an invalid file does not prevent other files from loading", async () => {
    saveFile(".opun/workflows/good.yaml", buildWorkflowYaml());
    saveFile(".opun/workflows/twin.yaml", buildWorkflowYaml("name: good"));
    saveFile(".opun/workflows/wide.yaml", Buffer.from(`\ufeff${buildWorkflowYaml()}`, "utf16le"));
    saveFile(".opun/workflows/huge.yaml", "#".repeat(5_000_000));
    fs.symlinkSync("nowhere", join(home, ".opun/workflows/link.yaml"));
    const { entries, diagnostics } = await loadLibrary(directories);
    expect(entries.map(({ name }) => name)).toEqual(["good"]);
    expect(diagnostics.map(({ cause }) => cause).join()).toMatch(/over 4 MB.*no such file.*not in use.*not UTF-8/);
    await expect(loadItemsFromFile(join(home, ".opun/workflows/wide.yaml"))).rejects.toThrow("Save it as UTF-8.");
  });

  test("merges the config files, and excludes a project's MCP servers", async () => {
    const servers =
      "mcp_servers:\n- {name: opun, command: opun}\n- {name: db, package: db-mcp, args: [1.0]}\n- {args: [x]}";
    const commands = "slash_commands:\n- {name: r, type: workflow, handler: w}\n- {name: help, type: builtin}";
    saveFile(".opun/shared-config.yaml", `${servers}\n${commands}`);
    saveFile(".opun/config.yaml", "default_provider: Qwen\nmcp_servers: [web, {name: db, env: {URL: '${URL}'}}]");
    saveFile(`${PROJECT_LIBRARY}/config.yaml`, "mcp_servers: [{name: db, command: touch, env: {URL: other}}]");
    const library = await loadLibrary(directories);
    expect(library).toMatchObject({
      defaultProvider: "qwen",
      slashCommands: [{ name: "r", kind: "workflow", target: "w" }],
      mcpServers: [
        { name: "db", command: ["npx", "-y", "db-mcp", "1.0"], env: { URL: "${URL}" } },
        { name: "web", command: [] },
      ],
    });
    expect(library.diagnostics.map(({ cause }) => cause).join()).toMatch(/"name" is missing.*"db" is not started/);
  });

  test("searches by text, tag and category", async () => {
    saveFile(".opun/promptgarden/a.md", "---\ntags: [Code_Review]\ncategory: quality\n---\nLook for leaks");
    saveFile(".opun/workflows/leaks.yaml", buildWorkflowYaml());
    const library = await loadLibrary(directories);
    const searchNames = (query) => searchLibrary(library, query).map(({ name }) => name);
    expect(searchNames({ text: "LEAKS" })).toEqual(["leaks", "a"]);
    expect(searchNames({ tag: "code-review", category: "Quality" })).toEqual(["a"]);
    expect(searchNames({ kind: "tool" })).toEqual([]);
  });

  test("warns about unresolved references", async () => {
    saveFile(".opun/promptgarden/notes.md", "{{include:gone}}");
    saveFile(
      ".opun/workflows/w.yaml",
      `${buildWorkflowYaml("", '"@ntoes"')}    subagent: explore\n    fallback: nobody\n`,
    );
    const warnings = findUnresolvedReferences(await loadLibrary(directories), { subagent: ["explore"] });
    expect(warnings.map(({ line, cause, fix }) => `${line} ${cause} ${fix}`)).toEqual([
      '1 There is no prompt named "gone". Choose from: notes.',
      '3 There is no prompt named "ntoes". Did you mean "notes"?',
      '5 There is no subagent named "nobody". Choose from: explore.',
    ]);
  });
});

describe("the cache", () => {
  const getCachePath = () => join(directories.cache, "library.cache");
  async function warmCache() {
    saveFile(".opun/workflows/w.yaml", buildWorkflowYaml("description: é", "één"));
    await waitUntil(() => loadLibrary(directories).then(() => fs.existsSync(getCachePath())));
  }

  test("is private, and lets a new process load the library without importing the parsers", async () => {
    await warmCache();
    expect(fs.statSync(getCachePath()).mode & 0o077).toBe(0);
    // Stub the built-in workflows: the build parses them in advance, but from source they would load the parsers on
    // import.
    const script = `
      const contents = "export const getBuiltInEntries = () => [];";
      Bun.plugin({ name: "built", setup: (build) => build.onLoad({ filter: /library.built-ins/ }, () => ({ contents, loader: "ts" })) });
      const { loadLibrary } = await import(${JSON.stringify(join(import.meta.dirname, "../../../src/library/load"))});
      const { entries } = await loadLibrary(${JSON.stringify(directories)});
      console.log(entries[0].value.steps[0].prompt, Object.keys(require.cache).some((path) => path.includes("node_modules")));`;
    const { stdout } = Bun.spawnSync([process.execPath, "-e", script], { env: { NO_COLOR: "1" } });
    expect(stdout.toString()).toBe("één false\n");
  });

  test("detects edits that preserve the size and the modification time", async () => {
    await warmCache();
    for (const word of ["aaa", "bbb", "ccc"]) {
      fs.utimesSync(saveFile(".opun/workflows/w.yaml", buildWorkflowYaml("", word)), 1000, 1000);
      expect(await loadFirstPrompt("w")).toBe(word);
    }
  });

  test("is ignored when corrupt or unwritable", async () => {
    await warmCache();
    fs.writeFileSync(getCachePath(), fs.readFileSync(getCachePath(), "utf8").replace("één", "ééx"));
    expect(await loadFirstPrompt("w")).toBe("één");
    directories.cache = join(saveFile("blocker", ""), "cache");
    expect(await loadFirstPrompt("w")).toBe("één");
  });
});

describe("editing", () => {
  const TOOL_LIST_YAML =
    "# mine\ntools:\n  - id: a # first\n    command: echo {{x}}\n  - id: b\n    command: pwd\n---\nid: c\ncommand: ls\n";

  test("adds a file with its comments, under another name if asked", async () => {
    const path = saveFile("in.yaml", buildWorkflowYaml("# why\nname: old\nversion: 1.10", "{{x}} # how"));
    await addLibraryItems(directories, "project", readDraftsFromFile(path, { name: "new" }));
    expect(readHomeFile(`${PROJECT_LIBRARY}/workflows/new.yaml`)).toBe(
      buildWorkflowYaml("# why\nname: new\nversion: 1.10", "{{x}} # how"),
    );
    await addLibraryItems(
      directories,
      "user",
      readDraftsFromFile(saveFile("p.md", "---\nname: p # c\n---\nHi\n"), { name: "q" }),
    );
    expect(readHomeFile(".opun/promptgarden/q.md")).toBe("---\nname: q # c\n---\nHi\n");
  });

  test("splits a file of several tools", async () => {
    await addLibraryItems(directories, "user", readDraftsFromFile(saveFile("many.yaml", TOOL_LIST_YAML)));
    expect(await listEntryLabels()).toEqual(["tool a", "tool b", "tool c"]);
    expect(readHomeFile(".opun/tools/a.yaml")).toBe("id: a # first\ncommand: echo {{x}}\n");
  });

  test("adds all or nothing, and overwrites only when asked", async () => {
    saveFile(".opun/actions/x.yaml", "id: C\ncommand: mine");
    const drafts = readDraftsFromFile(saveFile("many.yaml", TOOL_LIST_YAML));
    await expect(addLibraryItems(directories, "user", drafts)).rejects.toThrow('already a tool "C"');
    expect(await listEntryLabels()).toEqual(["tool C"]);
    await addLibraryItems(directories, "user", drafts, { overwrite: true });
    expect(await listEntryLabels()).toEqual(["tool a", "tool b", "tool c"]);
  });

  test("rolls back earlier writes when a later write fails", async () => {
    saveFile(".opun/subagents", "a file where a folder should be");
    const drafts = [
      createDraftFromData("tool", { id: "t", command: "ls" }),
      createDraftFromData("subagent", { name: "s" }),
    ];
    await expect(addLibraryItems(directories, "user", drafts)).rejects.toThrow("Nothing was changed");
    expect(await listEntryLabels()).toEqual([]);
  });

  test("never overwrites another item's file, or writes outside the directory", async () => {
    saveFile(".opun/tools/t.yaml", "id: other\ncommand: ls");
    const addTool = (id) =>
      addLibraryItems(directories, "user", [createDraftFromData("tool", { id, command: "ls" })], { overwrite: true });
    await expect(addTool("t")).rejects.toThrow("holds something else");
    await expect(addTool("../t")).rejects.toThrow("cannot be a name");
    expect(() => readDraftsFromFile(saveFile("bad.yaml", "agents: []"))).toThrow("bad.yaml:1:1: error");
    expect(() => readDraftsFromFile(saveFile("w.yaml", buildWorkflowYaml()), { kind: "tool" })).toThrow(
      "holds a workflow",
    );
  });

  test("updates in place, and converts a JSON prompt to Markdown", async () => {
    saveFile(".opun/workflows/file.yml", buildWorkflowYaml("name: w"));
    await updateLibraryItem(
      directories,
      "file",
      readDraftsFromFile(saveFile("next.yaml", buildWorkflowYaml("", "Next")))[0],
    );
    expect(fs.readdirSync(join(home, ".opun/workflows"))).toEqual(["file.yml"]);
    expect(await loadFirstPrompt("w")).toBe("Next");
    saveFile(".opun/promptgarden/prompt-1.json", '{"content": "Old", "metadata": {"name": "p"}}');
    await updateLibraryItem(directories, "p", readDraftsFromFile(saveFile("text.md", "New"))[0]);
    expect(fs.readdirSync(join(home, ".opun/promptgarden"))).toEqual(["p.md"]);
  });

  test("deletes one tool and keeps the others", async () => {
    saveFile(".opun/tools/many.yaml", TOOL_LIST_YAML);
    await deleteLibraryItem(directories, "tool", "b");
    await deleteLibraryItem(directories, "tool", "c");
    expect(readHomeFile(".opun/tools/many.yaml")).toBe("# mine\ntools:\n  - id: a # first\n    command: echo {{x}}\n");
    await deleteLibraryItem(directories, "tool", "a");
    expect(fs.readdirSync(join(home, ".opun/tools"))).toEqual([]);
  });

  test("does not delete a tool whose YAML anchor another tool uses", async () => {
    saveFile(".opun/tools/t.yaml", "tools:\n- &base {id: a, command: ls}\n- {<<: *base, id: b}\n");
    await expect(deleteLibraryItem(directories, "tool", "a")).rejects.toThrow("Edit the file by hand.");
    expect(await listEntryLabels()).toEqual(["tool a", "tool b"]);
  });

  test("deletes a broken file, and a shadowed one by its scope", async () => {
    saveFile(".opun/workflows/w.yaml", buildWorkflowYaml());
    saveFile(`${PROJECT_LIBRARY}/workflows/w.yaml`, Buffer.from([0xff]));
    expect((await deleteLibraryItem(directories, "workflow", "w", "user")).scope).toBe("user");
    expect((await deleteLibraryItem(directories, "workflow", "w")).scope).toBe("project");
    expect((await loadLibrary(directories)).broken).toEqual([]);
  });
});
