// Writes settings to the plugin's config file, preserving its comments.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { applyEdits, modify } from "jsonc-parser/lib/esm/main.js";
import { UserError } from "../base/user-error";
import { formatDiagnostic } from "../formats/diagnostic";
import { findKey, isMap } from "../formats/source";
import { CONFIG_NAME } from "./defaults";
import type { AppDirectories } from "./directories";
import { parseJsonc } from "./jsonc";
import { rewriteConfig } from "./rewrite";

export interface SettingChange {
  path: string[];
  value: unknown;
}

/**
 * Returns the path of the effective config file in the user's or the project's config directory. The file may not exist
 * yet.
 */
export function getConfigFilePath(directories: AppDirectories, scope: "user" | "project"): string {
  const directory =
    scope === "user" ? (directories.profileConfig ?? directories.globalConfig) : join(directories.project, ".opencode");
  const jsonPath = join(directory, `${CONFIG_NAME}.json`);
  return existsSync(`${jsonPath}c`) ? `${jsonPath}c` : jsonPath;
}

/** Applies `changes` to the config `file`, creating it if necessary and preserving its comments. */
export function writeSettings(file: string, changes: SettingChange[]): void {
  if (changes.length > 0)
    rewriteConfig(file, (text) =>
      changes.reduce((editedText, change) => applySettingChange(editedText, change, file), text.trim() ? text : "{}\n"),
    );
}

function applySettingChange(text: string, { path, value }: SettingChange, file: string): string {
  const { source, syntaxError } = parseJsonc(text, file);
  if (syntaxError) throw new UserError(formatDiagnostic(syntaxError));
  let parent = source.value;
  const existingPath = path.map((key) => {
    const existingKey = (isMap(parent) && findKey(parent, key)) || key;
    parent = isMap(parent) ? parent[existingKey] : undefined;
    return existingKey;
  });
  const formattingOptions = {
    insertSpaces: !/^\t/m.test(text),
    tabSize: 2,
    eol: text.includes("\r\n") ? "\r\n" : "\n",
  };
  // If the file has comments, insert at the start: a key appended at the end would take over the last line's comment.
  const getInsertionIndex = (keys: string[]): number =>
    /\/[/*]/.test(text.replace(/"(?:[^"\\]|\\.)*"/g, "")) ? 0 : keys.length;
  return applyEdits(text, modify(text, existingPath, value, { formattingOptions, getInsertionIndex }));
}
