// Runs a program in a real terminal: tmux, on a private socket inside the sandbox.
import { execFileSync, spawnSync } from "node:child_process";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { waitUntil } from "./driver";
import type { Sandbox } from "./sandbox";

export const HAS_TMUX = spawnSync("tmux", ["-V"]).status === 0;

export interface Terminal {
  screen(): string;
  /** Waits until the screen matches every pattern, and returns the screen's text. */
  waitForText(...patterns: (string | RegExp)[]): Promise<string>;
  /** Waits until the screen no longer contains the text. */
  waitForTextGone(absentText: string): Promise<void>;
  /** Types `text` once a field has the cursor, and waits until it is displayed there. */
  fill(text: string): Promise<void>;
  /** Sends keys by their tmux names, such as Enter, Escape and C-p. */
  press(...keys: string[]): void;
  /** Clicks the first occurrence of `text` on the screen. */
  click(text: string): void;
  resize(columns: number, rows: number): void;
  /** Closes the terminal as a user closes a window, and returns the process id of its program. */
  hangUp(): number;
  close(): Promise<void>;
}

const FOCUS_DELAY_MS = 200;

let terminalCount = 0;

export function openTerminal(sandbox: Sandbox, command: string[], columns = 150, rows = 45): Terminal {
  const socket = join(sandbox.root, `tmux-${++terminalCount}`);
  const options = { cwd: sandbox.project, env: { ...sandbox.env, COLORTERM: "truecolor" }, encoding: "utf8" } as const;
  const runTmux = (...args: string[]) =>
    execFileSync("tmux", ["-u", "-f", "/dev/null", "-S", socket, ...args], options);
  const keepScreenArguments = ["set", "-g", "remain-on-exit", "on", ";", "set", "-g", "status", "off", ";"];
  runTmux(
    "start-server",
    ";",
    ...keepScreenArguments,
    "new-session",
    "-d",
    "-x",
    `${columns}`,
    "-y",
    `${rows}`,
    ...command,
  );
  const captureScreen = () => runTmux("capture-pane", "-p");
  const waitForScreen = (check: (text: string) => boolean, errorMessage: string) =>
    waitUntil(() => [captureScreen()].find(check)).catch(() => {
      throw new Error(`${errorMessage}. The screen shows:\n${captureScreen()}`);
    });
  return {
    screen: captureScreen,
    waitForText: (...patterns) =>
      waitForScreen(
        (text) =>
          patterns.every((pattern) => (typeof pattern === "string" ? text.includes(pattern) : pattern.test(text))),
        `Never saw ${patterns.join(" and ")}`,
      ),
    waitForTextGone: async (absentText) =>
      void (await waitForScreen((text) => !text.includes(absentText), `Still saw ${absentText}`)),
    async fill(text) {
      // A dialog is drawn a moment before its field gets the focus.
      await sleep(FOCUS_DELAY_MS);
      await waitUntil(() => runTmux("display-message", "-p", "#{cursor_flag}").trim() === "1");
      if (text) runTmux("send-keys", "-l", "--", text);
      const getCursorLine = (screenText: string) =>
        screenText.split("\n")[Number(runTmux("display-message", "-p", "#{cursor_y}"))];
      await waitForScreen((screenText) => getCursorLine(screenText).includes(text), `Could not type ${text}`);
      await sleep(FOCUS_DELAY_MS);
    },
    press: (...keys) => void runTmux("send-keys", ...keys),
    click(text) {
      const lines = captureScreen().split("\n");
      const row = lines.findIndex((line) => line.includes(text));
      const mouseSequence = `\x1b[<0;${lines[row].indexOf(text) + 1};${row + 1}`;
      runTmux("send-keys", "-l", "--", `${mouseSequence}M${mouseSequence}m`);
    },
    resize: (width, height) => void runTmux("resize-window", "-x", `${width}`, "-y", `${height}`),
    hangUp() {
      const pid = Number(runTmux("display-message", "-p", "#{pane_pid}"));
      runTmux("kill-server");
      return pid;
    },
    async close() {
      const pid = Number(runTmux("display-message", "-p", "#{pane_pid}"));
      const isDead = () => runTmux("display-message", "-p", "#{pane_dead}").trim() === "1";
      if (!isDead()) process.kill(pid, "SIGTERM");
      await waitUntil(isDead, 3_000).catch(() => process.kill(pid, "SIGKILL"));
      runTmux("kill-server");
    },
  };
}
