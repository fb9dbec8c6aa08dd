// Hides the password of a server that `opun` starts from steps' commands, which could use it to answer their own
// permission prompts.
import type { Environment } from "../base/environment";

const STARTED_SERVER_VARIABLE = "OPUN_STARTED_SERVER";

/** Returns the environment variables that set the password of an OpenCode server that `opun` starts. */
export function createPasswordVariables(password: string): Record<string, string> {
  return {
    OPENCODE_SERVER_PASSWORD: password,
    OPENCODE_PASSWORD: password,
    [STARTED_SERVER_VARIABLE]: password && "1",
  };
}

/**
 * Returns environment overrides that clear the server password for a command, if `opun` started the server. The
 * password of a server that the user started is left unchanged.
 */
export function getPasswordClearingVariables(env: Environment): Record<string, string> {
  return env[STARTED_SERVER_VARIABLE] ? createPasswordVariables("") : {};
}
