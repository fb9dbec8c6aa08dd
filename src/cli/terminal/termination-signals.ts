// Handles SIGINT (Ctrl-C), SIGTERM and SIGHUP (closed terminal) for a command that waits for a run.
import { constants } from "node:os";
import { isatty } from "node:tty";
import { TERMINATION_SIGNALS } from "./terminal";

export interface TerminationHandlers {
  /**
   * Handles a cancelled prompt. A prompt reads Ctrl-C as a key press, and is also cancelled when its terminal closes.
   */
  onPromptCancelled(): void;
  stopListening(): void;
}

/**
 * Calls `stop` on SIGINT and SIGTERM. SIGHUP calls `stop` only if the command started with output on a terminal; with
 * `isAttached` it exits instead, and the run continues in the server.
 */
export function listenForTerminationSignals(
  stop: () => void,
  { isAttached }: { isAttached: boolean },
): TerminationHandlers {
  // Node resets the ignored SIGHUP that nohup sets, but nohup can be detected because it also redirects the output.
  const hasTerminalOutput = (): boolean => isatty(1) || isatty(2);
  const startedInTerminal = hasTerminalOutput();
  let hasHungUp = false;
  const onHangUp = (): void => {
    // The terminal and its shell may each send the signal, which must not count as a second Ctrl-C.
    if (!startedInTerminal || hasHungUp) return;
    hasHungUp = true;
    if (isAttached) process.exit(128 + constants.signals.SIGHUP);
    stop();
  };
  const listeners = TERMINATION_SIGNALS.map((signal) => ({ signal, listener: signal === "SIGHUP" ? onHangUp : stop }));
  for (const { signal, listener } of listeners) process.on(signal, listener);
  return {
    onPromptCancelled: () => (hasTerminalOutput() ? stop() : onHangUp()),
    stopListening() {
      for (const { signal, listener } of listeners) process.off(signal, listener);
    },
  };
}
