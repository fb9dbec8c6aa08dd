// The TUI's access to the user's config and library: reports their errors and switches the preset.
import { basename } from "node:path";
import { toSingleLine } from "../base/text";
import { CONFIG_NAME } from "../config/defaults";
import { type AppDirectories, resolveAppDirectories } from "../config/directories";
import { loadConfig } from "../config/load";
import { setPreset } from "../config/preset";
import { formatDiagnostic, isError } from "../formats/diagnostic";
import type { Screen } from "../hosts/screen";
import { loadLibrary } from "../library/load";

/** Returns the project directories for the session on screen. */
export function getSessionDirectories(screen: Screen): AppDirectories {
  return resolveAppDirectories(screen.getSessionLocation(screen.getCurrentSession()).directory, process.env);
}

/** Shows a toast with the first config diagnostic or library error, if any, and the number of others. */
export async function showConfigProblemsToast(screen: Screen): Promise<void> {
  const directories = getSessionDirectories(screen);
  const library = await loadLibrary(directories);
  const [firstDiagnostic, ...otherDiagnostics] = [
    ...loadConfig(directories).diagnostics,
    ...library.diagnostics.filter(isError),
  ];
  if (!firstDiagnostic) return;
  const countSuffix = otherDiagnostics.length > 0 ? `\nand ${otherDiagnostics.length} more: run "opun check".` : "";
  const message =
    toSingleLine(formatDiagnostic({ ...firstDiagnostic, file: basename(firstDiagnostic.file) }), 400) + countSuffix;
  screen.showToast({ title: "opun", message, variant: isError(firstDiagnostic) ? "error" : "warning" });
}

/** Prompts the user to select a model preset, and saves the selection in the config. */
export async function showPresetDialog(screen: Screen): Promise<void> {
  const directories = getSessionDirectories(screen);
  const { config } = loadConfig(directories);
  if (config.presets.size === 0) {
    const example = '"presets": {"cheap": {"explore": "provider/model"}}';
    return screen.showMessage(
      "No presets",
      `A preset names a set of agent models. Add one to ${CONFIG_NAME}.json:\n\n${example}`,
    );
  }
  const choices = [...config.presets].map(([name, agents]) => ({
    title: toSingleLine(name, 30),
    value: name,
    description: toSingleLine([...new Set([...agents.values()].flatMap(({ model }) => model ?? []))].join(", "), 40),
    footer: name === config.preset ? "in use" : undefined,
  }));
  const name = await screen.choose("Switch preset", choices);
  if (name === undefined) return;
  setPreset(directories, name);
  screen.showToast({
    title: `Preset: ${toSingleLine(name, 40)}`,
    message: "It applies from the next task.",
    variant: "success",
  });
}
