// Starts a host's TUI in tmux, and operates its dialogs.
import { waitUntil } from "./driver";
import { type HostVersion, startHost, type TestHost } from "./harness";
import { openTerminal, type Terminal } from "./terminal";

const MENU_TITLE = "Tasks and workflows";
const WORKFLOWS = {
  ".opencode/opun/workflows/release.yaml": `
name: release
variables: [{name: version, required: true, description: What to call it}]
agents:
  - {id: note, run: "printf %s {{version}} > version.txt"}
  - {id: ship, approve: Publish it now?, run: touch shipped}`,
  ".opencode/opun/workflows/talk.yaml": `
name: talk
agents: [{id: chat, settings: {interactive: true}, prompt: "brief:talk"}]`,
};
const CURIOUS_AGENT = { mode: "subagent", description: "Asks", permission: { question: "allow", bash: "ask" } };

export async function startTui(version: HostVersion, plugin: string) {
  const host = await startHost(version, {
    serve: false,
    plugin,
    files: WORKFLOWS,
    config: { agent: { curious: CURIOUS_AGENT } },
    homeFiles: version === 1 ? { ".config/opencode/tui.json": { plugin: [plugin] } } : {},
    pluginConfig: { presets: { best: { explore: "mock/m2" } } },
  });
  return { host, tui: openTui(host) };
}

export function openTui(host: TestHost, ...args: string[]) {
  return openTerminal(host.sandbox, [host.binary, ...(host.version === 2 ? ["--standalone"] : []), ...args]);
}

/** Types into the dialog that shows `title`, once its field has the focus, and presses Enter. */
export async function submitDialog(tui: Terminal, title: string, text: string) {
  await tui.waitForText(title);
  await tui.fill(text);
  tui.press("Enter");
}

/** Opens the plugin's menu through the command palette, which also opens over the host's permission prompt. */
export async function openMenu(tui: Terminal) {
  await tui.waitForText(/ctrl\+p|Permission required|Tasks/);
  tui.press("C-p");
  await tui.waitForText("Commands");
  await tui.fill(MENU_TITLE);
  // The palette can open before the host has loaded the plugin's view.
  await tui.waitForText("Opun");
  await tui.fill("");
  tui.press("Enter");
  await tui.waitForText("Switch preset");
}

/** Selects the button `label` of the plugin's scrolling dialog with the arrow keys, and presses Enter. */
export async function pressButton(tui: Terminal, label: string) {
  await tui.waitForText("← → choose");
  while (!tui.screen().includes(`[${label}]`)) {
    const getSelection = () => /\[(Approve|Send|Stop|Apply|Discard)[\w ]*\]/.exec(tui.screen())?.[0];
    const previousSelection = getSelection();
    tui.press("Right");
    await waitUntil(() => getSelection() !== previousSelection);
  }
  tui.press("Enter");
}
