// A step's approval is shown in the TUI view if one is open for the session, and otherwise in the host's prompt.
import { onAbort } from "../base/clock";
import type { PermissionPrompter } from "../hosts/plugin";

const POLL_INTERVAL_MS = 250;

/** Returns the name of the lease that a TUI view holds while it shows the running jobs of `session`. */
export function getViewLeaseName(session: string): string {
  return `view ${session}`;
}

/**
 * Wraps `ask` so that a step's approval uses the host's prompt only until `isViewOpen` is true. That prompt hides
 * most of a long text, and a single Enter allows it.
 */
export function withViewPreference(ask: PermissionPrompter, isViewOpen: () => boolean): PermissionPrompter {
  return async (request, dismissSignal) => {
    if (!request.task || !dismissSignal) return ask(request, dismissSignal);
    if (!isViewOpen()) {
      const viewOpened = new AbortController();
      const timer = setInterval(() => isViewOpen() && viewOpened.abort(), POLL_INTERVAL_MS).unref();
      const isAllowed = await ask(request, AbortSignal.any([dismissSignal, viewOpened.signal]));
      clearInterval(timer);
      if (!viewOpened.signal.aborted) return isAllowed;
    }
    // The prompt does not return when the view closes: a host that is shutting down fails it, which reads as a rejection.
    return new Promise((resolve) => onAbort(dismissSignal, () => resolve(false)));
  };
}
