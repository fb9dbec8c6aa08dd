// Collects the licences of the bundled libraries, which must be distributed with the bundle.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

const SEPARATOR: string = "-".repeat(80);
/** The MIT text, for libraries that name that licence and ship no copy of it. */
const MIT_LICENCE: string = readFileSync(join(import.meta.dirname, "../LICENSE"), "utf8");
/** The comment that precedes each module that the MCP SDK inlines. Captures `NAME@VERSION`, with `+` for a `/`. */
const INLINED_MODULE_MARKER: RegExp = /^\/\/#region \S*node_modules\/\.pnpm\/(@?[^@/]+@[^_/]+)/gm;

/** Returns the licence notices of the packages that `inputs`, the paths of the bundled source files, belong to. */
export function renderThirdPartyNotices(inputs: string[]): string {
  const directories = new Set(inputs.flatMap((path) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []));
  const inlinedPackages = new Set(inputs.filter((path) => path.includes("node_modules/")).flatMap(findInlinedPackages));
  const notices = new Set(
    [...directories.values().map(renderPackageNotice), ...inlinedPackages.values().map(readInlinedNotice)].sort(),
  );
  return ["This package bundles these libraries.\n", ...notices].join(`\n${SEPARATOR}\n`);
}

function renderPackageNotice(directory: string): string {
  const { name, version, license, author } = JSON.parse(readFileSync(join(directory, "package.json"), "utf8"));
  const files = readdirSync(directory).filter((file) => /^(licen[cs]e|notice|copying)/i.test(file));
  const texts = files.map((file) => readFileSync(join(directory, file), "utf8").trim());
  if (texts.length === 0) {
    if (license !== "MIT") throw new Error(`${name} ships no text of its licence (${license}).`);
    texts.push(MIT_LICENCE.trim().replace(/^Copyright .*/m, `Copyright (c) ${author.name ?? author}`));
  }
  return `${name} ${version} (${license})\n\n${texts.join("\n\n")}\n`;
}

/** Returns the `NAME@VERSION` of each package whose code is inlined in the file at `path`. */
function findInlinedPackages(path: string): string[] {
  return [...readFileSync(path, "utf8").matchAll(INLINED_MODULE_MARKER)].flatMap(([, packageId]) => packageId ?? []);
}

/** Inlined packages are not installed, and the SDK omits their licences, so this repository stores copies. */
function readInlinedNotice(packageId: string): string {
  const file = join(import.meta.dirname, "inlined-licences", `${packageId}.txt`);
  if (!existsSync(file))
    throw new Error(
      `A dependency inlines ${packageId}. Create ${file}: "NAME VERSION (LICENCE)", then its licence text.`,
    );
  return `${readFileSync(file, "utf8").trim()}\n`;
}
