// `verify` on a background task.
import { getCallerAccess, isDeniedForCaller } from "../../actions/permissions/access";
import { authorizeAccess } from "../../actions/permissions/authorize";
import type { App, SettingsSnapshot } from "../../app/app";
import { UserError } from "../../base/user-error";
import { resolveProjectChecks } from "../../checks/project-checks";
import type { Outcome } from "../../engine/task";
import { isProjectChecks } from "../../formats/items/step";
import { type Caller, getCallerEnv } from "../../jobs/caller";
import type { LiveTask } from "../../jobs/live-task";
import { type AgentTaskRequest, runAgentTask } from "../agent-task";
import { askUser } from "../ask-user";
import { type Check, toPlainCommand } from "./check";
import { formatCheckNote } from "./check-note";
import { DEFAULT_VERIFY_TIMEOUT_SECONDS } from "./check-runner";
import { repairUntilValid } from "./repair-loop";
import { readCheckoutTree, Verifier } from "./verifier";

interface VerifiedTask {
  verifier: Verifier;
  /** Runs the agent, and sends it back until its work passes. */
  runAgent(request: AgentTaskRequest): Promise<Outcome>;
}

/** Throws unless `caller` may ask for `verify`. Returns the function that sets it up for a task that has started. */
export function prepareVerification(
  app: App,
  snapshot: SettingsSnapshot,
  caller: Caller,
  verify: string,
): (task: LiveTask, isIsolated: boolean) => Promise<VerifiedTask> {
  const { directories, clock } = app;
  const { checks: settings } = snapshot.config;
  if (isDeniedForCaller(caller, "edit"))
    throw new UserError(`${caller.agent} may not edit files, so it cannot run "verify". Leave it out.`);
  if (verify.trim().startsWith("@") && !isProjectChecks(verify))
    throw new UserError(`verify is "${verify}". Write a command, or "@checks".`);
  const check: Check = isProjectChecks(verify)
    ? { project: resolveProjectChecks(directories, settings) }
    : toPlainCommand(verify);

  return async (task, isIsolated) => {
    const getWorktrees = () => app.getWorktrees();
    const needsBaseTree = "project" in check && !isIsolated;
    const verifier = new Verifier({
      ...{ directories, clock, getWorktrees, task },
      database: app.store.database,
      job: task.job.state,
      taskId: task.id,
      env: getCallerEnv(app, caller),
      timeoutMs: DEFAULT_VERIFY_TIMEOUT_SECONDS * 1000,
      suiteConcurrency: settings?.concurrency,
      checkoutBaseTree: needsBaseTree ? await readCheckoutTree({ directories, getWorktrees }) : undefined,
      isAgent: true,
      async authorize(command, mayAsk) {
        const rejection = app.fileLocks.checkCommand(task.id, command.display, isIsolated);
        if (rejection) throw new UserError(rejection);
        const access = getCallerAccess(app, caller, task.directory);
        const ask: typeof access.ask =
          access.ask &&
          (async (request) => (await askUser(task, { on: "permission", detail: request.detail }, request)).allow);
        await authorizeAccess({ ...access, ask: mayAsk ? ask : undefined }, { shell: command, cwd: task.directory });
      },
    });
    const runAgent = async (request: AgentTaskRequest): Promise<Outcome> => {
      await verifier.recordPendingChecks([check]);
      await using _baseline = "project" in check ? await verifier.startBaseline(check) : undefined;
      const isFirstTurn = task.state?.session === undefined;
      return await runAgentTask(app, snapshot, task, {
        ...request,
        prompt: isFirstTurn ? `${request.prompt}\n\n${formatCheckNote([check])}` : request.prompt,
        review: (firstOutcome, sendFeedback) =>
          repairUntilValid(task, firstOutcome, {
            validate: async (outcome) => (await verifier.verify([check], outcome.text)) ?? outcome,
            sendFeedback,
          }),
      });
    };
    return { verifier, runAgent };
  };
}
