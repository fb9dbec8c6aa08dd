import { applyEdits, modify } from "jsonc-parser/lib/esm/main.js";
import { formatSuggestion } from "../base/name-matching";
import { toSingleLine } from "../base/text";
import { UserError } from "../base/user-error";
import { formatDiagnostic } from "../formats/diagnostic";
import { findKey, isMap } from "../formats/source";
import type { AppDirectories } from "./directories";
import { findPreset, loadConfig } from "./load";
import { rewriteConfig } from "./rewrite";

/**
 * Selects a preset by writing `preset` to a config file, and returns that file's path. It is the last file that selects
 * a preset or defines this one, so that the choice is not overridden and applies only where the preset exists.
 */
export function setPreset(directories: AppDirectories, name: string): string {
  const { config, layers } = loadConfig(directories);
  const [blockingError] = layers.flatMap((configLayer) => configLayer.blockingErrors);
  if (blockingError) throw new UserError(`Fix the config first. ${formatDiagnostic(blockingError)}`);
  const preset = findPreset(config, name);
  const layer = layers.findLast(({ values }) => values.preset || Object.hasOwn(values.presets ?? {}, preset ?? ""));
  if (preset === undefined || !layer) {
    throw new UserError(
      `There is no preset "${toSingleLine(name)}". ${formatSuggestion(name, [...config.presets.keys()])}`,
    );
  }
  const key = isMap(layer.source.value) ? findKey(layer.source.value, "preset") : undefined;
  rewriteConfig(layer.file, (text) => setPresetInText(text, key, preset));
  return layer.file;
}

function setPresetInText(text: string, key: string | undefined, preset: string): string {
  // Insert at the start, because a key appended at the end would take over the last line's comment.
  const edits = modify(text, [key ?? "preset"], preset, { getInsertionIndex: () => 0 });
  const indent = key ? "" : (/\{(\r?\n[ \t]*)/.exec(text)?.[1] ?? "");
  const indentedEdits = edits.map((edit) => ({ ...edit, content: indent + edit.content }));
  return applyEdits(text, indentedEdits);
}
