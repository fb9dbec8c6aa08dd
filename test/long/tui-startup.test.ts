// The real TUI of each host loads the plugin's view. tui.test.ts covers each dialog.
import { expect, test } from "bun:test";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { HOSTS } from "../support/harness";
import { getBuiltPlugin } from "../support/sandbox";
import { HAS_TMUX } from "../support/terminal";
import { openMenu, startTui, submitDialog } from "../support/tui";

if (!HAS_TMUX) console.warn("tmux is not installed, so the TUI is not tested.");

for (const version of HOSTS) {
  test.skipIf(!HAS_TMUX)(
    `OpenCode ${version}.x loads the view from a tarball, and starts a run from its home screen`,
    async () => {
      const tarballName = execFileSync("npm", ["pack", "--silent"], { cwd: getBuiltPlugin(), encoding: "utf8" }).trim();
      const { host, tui } = await startTui(version, `opencode-opun@file:${join(getBuiltPlugin(), tarballName)}`);
      try {
        await tui.waitForText("Orchestrator");
        await openMenu(tui);
        await submitDialog(tui, "Switch preset", "Start a w");
        await submitDialog(tui, "talk", "release");
        await submitDialog(tui, "What to call it", "3.0");
        await submitDialog(tui, "Variables", "Start");
        expect(await tui.waitForText("? release 1/2")).toContain("✓ note");
      } finally {
        await tui.close().finally(host.close);
      }
    },
  );
}
