import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { computeSha256 } from "../base/sha256";

/**
 * Returns a SHA-256 of the package.json and all TypeScript files in `src` under `root`. It changes with any source file
 * or pinned library version.
 */
export function computeSourceHash(root: string): string {
  const sources = readdirSync(join(root, "src"), { recursive: true, encoding: "utf8" })
    .filter((name) => name.endsWith(".ts"))
    .map((name) => join("src", name));
  const files = ["package.json", ...sources.sort()];
  return computeSha256(files.map((file) => readFileSync(join(root, file), "utf8")).join("\0"));
}
