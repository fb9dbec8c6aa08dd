// Part of `npm run lint`: imports point down the list in layers.json, and no file or directory of src/ is in a cycle.
// Biome can express neither an order of directories nor a cycle between them. `bun scripts/lint-imports.ts [ROOT]`
import { readdirSync, readFileSync } from "node:fs";
import { join, posix, sep } from "node:path";

/** An import between two files. Paths are relative to src/. */
interface Import {
  from: string;
  line: number;
  to: string;
}

/** A regular expression, because a transpiler's import list omits type-only imports. */
const RELATIVE_IMPORT = /\b(?:from|import)\s*\(?\s*"(\.\.?\/[^"]+)"/g;

const root: string = process.argv[2] ?? join(import.meta.dirname, "..");
const layers: string[] = JSON.parse(readFileSync(join(root, "layers.json"), "utf8"));
const files: string[] = readdirSync(join(root, "src"), { recursive: true, encoding: "utf8" })
  .filter((name) => name.endsWith(".ts"))
  .map((name) => name.replaceAll(sep, "/"))
  .sort();
const imports: Import[] = files.flatMap(listImports);

const problems: string[] = [
  ...describeUnlistedDirectories(),
  ...imports.filter(isUpwardImport).map((edge) => `${describeImport(edge)}, which is above it in layers.json.`),
  ...findCycles(imports.filter((edge) => !isUpwardImport(edge))).map((cycle) =>
    ["These imports make a cycle:", ...cycle.map(describeImport)].join("\n  "),
  ),
];
for (const problem of problems) console.error(problem);
if (problems.length > 0) process.exitCode = 1;

function listImports(from: string): Import[] {
  const text = readFileSync(join(root, "src", from), "utf8");
  return [...text.matchAll(RELATIVE_IMPORT)]
    .map(({ 1: target = "", index }) => ({
      from,
      line: text.slice(0, index).split("\n").length,
      to: `${posix.join(posix.dirname(from), target).replace(/\.[jt]s$/, "")}.ts`,
    }))
    .filter(({ to }) => files.includes(to));
}

/** Returns the top-level directory of `file`, or undefined for an entry file, which is above every layer. */
function getLayer(file: string): string | undefined {
  return file.includes("/") ? file.split("/")[0] : undefined;
}

function describeUnlistedDirectories(): string[] {
  const directories = new Set(files.flatMap((file) => getLayer(file) ?? []));
  return [...directories].filter((name) => !layers.includes(name)).map((name) => `Add src/${name}/ to layers.json.`);
}

function isUpwardImport({ from, to }: Import): boolean {
  return layers.indexOf(getLayer(to) ?? "") < layers.indexOf(getLayer(from) ?? "");
}

/**
 * Returns the two sibling files or directories that an import connects, in the deepest directory that contains both
 * ends.
 */
function getSiblingPair({ from, to }: Import): [string, string] {
  const [start, end] = [from.split("/"), to.split("/")];
  const depth = start.findIndex((part, index) => part !== end[index]) + 1;
  return [start.slice(0, depth).join("/"), end.slice(0, depth).join("/")];
}

function findCycles(edges: Import[]): Import[][] {
  const outgoingEdges = Map.groupBy(edges, (edge) => getSiblingPair(edge)[0]);
  const visited = new Set<string>();
  function visitNode(node: string, path: Import[]): Import[][] {
    const start = path.findIndex((edge) => getSiblingPair(edge)[0] === node);
    if (start >= 0) return [path.slice(start)];
    if (visited.has(node)) return [];
    visited.add(node);
    return (outgoingEdges.get(node) ?? []).flatMap((edge) => visitNode(getSiblingPair(edge)[1], [...path, edge]));
  }
  return [...outgoingEdges.keys()].flatMap((node) => visitNode(node, []));
}

function describeImport({ from, line, to }: Import): string {
  return `src/${from}:${line} imports src/${to}`;
}
