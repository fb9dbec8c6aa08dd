// Bundles the plugin, the CLI and the TUI view. `bun scripts/build.ts DIRECTORY` skips the declarations and notices.
import { execFileSync } from "node:child_process";
import { chmodSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { computeSourceHash } from "../src/config/source-hash";
import { renderThirdPartyNotices } from "./notices";

const root: string = join(import.meta.dirname, "..");
const isPackage: boolean = !process.argv[2];
const outdir: string = process.argv[2] ?? join(root, "dist");

if (isPackage) rmSync(outdir, { recursive: true, force: true });
const sourceHash: string = computeSourceHash(root);
// The plugin is bundled apart from the rest. Chunks that are shared with the CLI's commands are many and small, and
// resolving them costs OpenCode a third of the plugin's load time.
const inputs: string[] = [
  ...(await bundleEntries(["index.ts"])),
  ...(await bundleEntries(["cli.ts", "tui.ts", "watcher.ts", "compare.ts"])),
];
hideDynamicImport(join(outdir, "index.js"));
chmodSync(join(outdir, "cli.js"), 0o755);
if (isPackage) {
  writeFileSync(join(outdir, "THIRD-PARTY-NOTICES.txt"), renderThirdPartyNotices(inputs));
  // The entry's types import nothing, so its own declaration file is all that a consumer needs.
  const tsc = join(root, "node_modules/typescript/bin/tsc");
  const entryOnlyArguments = ["--ignoreConfig", "--noResolve", "--noCheck", "--isolatedDeclarations", "src/index.ts"];
  const flags = ["--declaration", "--emitDeclarationOnly", "--outDir", outdir];
  execFileSync("node", [tsc, ...entryOnlyArguments, ...flags], { cwd: root, stdio: "inherit" });
}

/** Bundles the files `names` of src/ into `outdir`. Returns the paths of their inputs if this is a package build. */
async function bundleEntries(names: string[]): Promise<string[]> {
  const { metafile } = await Bun.build({
    entrypoints: names.map((name) => join(root, "src", name)),
    outdir,
    target: "node",
    splitting: true,
    minify: true,
    metafile: isPackage,
    define: { BUILT_SOURCE_HASH: JSON.stringify(sourceHash) },
    loader: { ".md": "text" },
    naming: { chunk: "chunks/[name]-[hash].js" },
    external: ["opentui:*"],
  });
  return Object.keys(metafile?.inputs ?? {});
}

/**
 * Rewrites the dynamic import in `entry` to a computed URL; src/index.ts says why. The chunk's name contains its hash,
 * so a new build still changes the entry and is reloaded.
 */
function hideDynamicImport(entry: string): void {
  const text = readFileSync(entry, "utf8");
  const rewrittenText = text.replace(/import\(("[^"]+")\)/, "import(new URL($1,import.meta.url).href)");
  if (rewrittenText === text) throw new Error(`${entry} has no dynamic import to hide.`);
  writeFileSync(entry, rewrittenText);
}
