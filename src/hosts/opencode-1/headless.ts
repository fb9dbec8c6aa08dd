// Detects `opencode run`, which the host does not report, from the process's command line and its sessions' permission
// rules.
import { parseArgs } from "node:util";
import type { Session } from "@opencode-ai/sdk/v2";
import { createUnsupportedHostError } from "../unsupported-host";

/** Options whose value could be mistaken for a subcommand, as in `opencode --prompt run`. */
const STRING_OPTIONS = {
  "log-level": { type: "string" },
  prompt: { type: "string" },
  agent: { type: "string" },
  model: { type: "string", short: "m" },
  session: { type: "string", short: "s" },
  port: { type: "string" },
  hostname: { type: "string" },
} as const;

/** Returns the subcommand (such as `run` or `serve`) in OpenCode's command-line arguments `args`. */
export function parseOpenCodeSubcommand(args: string[]): string | undefined {
  const [first, second] = parseArgs({ args, options: STRING_OPTIONS, strict: false }).positionals;
  // `opencode github run` exits after one answer too.
  return first === "github" ? second : first;
}

const PROCESS_ARGUMENTS: string[] = process.argv.slice(2);
const SUBCOMMAND = parseOpenCodeSubcommand(PROCESS_ARGUMENTS);
const IS_SERVER = SUBCOMMAND === "serve" || SUBCOMMAND === "web";

/** This process is `opencode run`, which exits when its session first goes idle. */
export const IS_HEADLESS: boolean = SUBCOMMAND === "run";

/** The user told `opencode run` to grant every permission, so the plugin must not answer permission requests. */
export const IS_AUTO_APPROVING: boolean =
  IS_HEADLESS &&
  ["--auto", "--yolo", "--dangerously-skip-permissions"].some((flag) => PROCESS_ARGUMENTS.includes(flag));

/** Whether `session` belongs to `opencode run`. Also true on a server for a session of `opencode run --attach`. */
export function isHeadless(session: Session): boolean {
  return IS_HEADLESS || (IS_SERVER && hasHeadlessRules(session));
}

/**
 * Returns a warning if the rules of the newly created `session` indicate `opencode run` but the command line does not.
 */
export function getHeadlessMismatchWarning(session: Session): string | undefined {
  if (session.parentID || isHeadless(session) || !hasHeadlessRules(session)) return undefined;
  return createUnsupportedHostError(
    "it cannot tell whether this is `opencode run`, which may exit before background work ends",
  ).message;
}

function hasHeadlessRules({ permission = [] }: Session): boolean {
  const isDenied = (name: string): boolean =>
    permission.some((rule) => rule.permission === name && rule.action === "deny");
  return ["question", "plan_enter", "plan_exit"].every(isDenied);
}
