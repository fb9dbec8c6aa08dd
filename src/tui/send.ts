// The TUI starts jobs through the server's slash command, so that they have the session's permissions.
import type { Screen } from "../hosts/screen";

/** Sends the slash command `/opun subcommand subject extraArguments` to the root session of the session on screen. */
export function sendOpunCommand(
  screen: Screen,
  subcommand: string,
  subject: string,
  extraArguments = "",
): Promise<void> {
  const { session } = screen.getSessionLocation(screen.getCurrentSession());
  return screen.runCommand(
    session,
    "opun",
    `${subcommand} ${/\s/.test(subject) ? `"${subject}"` : subject} ${extraArguments}`.trimEnd(),
  );
}

/** Formats `name="value"` as a slash command argument, doubling any quotes in `value`. */
export function formatVariableAssignment(name: string, value: string): string {
  return `${name}="${value.replaceAll('"', '""')}"`;
}
