import { readdirSync } from "node:fs";
import { join } from "node:path";
import { formatDiagnostic } from "../formats/diagnostic";
import type { ItemSummary } from "./library";
import { parseLibraryFile } from "./parse-file";

export interface ParsedBuiltIn extends ItemSummary {
  /** Relative to the package directory. Also replaces the absolute file path inside `json`. */
  path: string;
  json: string;
}

/**
 * Parses the files in workflows/ and serializes each to JSON. Runs as a macro at bundle time, so that startup parses no
 * YAML.
 */
export function parseBuiltIns(): ParsedBuiltIn[] {
  const directory = join(import.meta.dirname, "../../workflows");
  return readdirSync(directory, { recursive: true, encoding: "utf8" })
    .filter((name) => name.endsWith(".yaml"))
    .map((name) => name.replaceAll("\\", "/"))
    .sort()
    .flatMap((name) => {
      const file = join(directory, name);
      const path = `workflows/${name}`;
      const { items, diagnostics } = parseLibraryFile(file, "workflow");
      if (diagnostics.length > 0) throw new Error(diagnostics.map(formatDiagnostic).join("\n"));
      return items.map(({ value, ...summary }) => {
        const json = JSON.stringify(value).replaceAll(JSON.stringify(file), JSON.stringify(path));
        return { ...summary, name: name.replace(/\.yaml$/, ""), path, json };
      });
    });
}
