import { saveTestCommandIfUndetected } from "../actions/test-command";
import type { LiveJob } from "../jobs/live-job";
import { createReuseInterceptor } from "../reuse/reuse";
import { launchRun } from "../workflow/launch/launch";
import type { PreparedRun, RunRequest } from "../workflow/launch/prepare";

/**
 * Starts a prepared run and returns its live job. The results of its agent steps are recorded for reuse by later runs.
 */
export function startRun(prepared: PreparedRun, { changed, answer }: RunRequest = {}): LiveJob {
  saveTestCommandIfUndetected(prepared.plan.variables, prepared.variables, prepared.origin.app.directories);
  return launchRun(prepared, createReuseInterceptor(prepared.origin.app, changed), answer);
}
