import { renderBuiltInPrompt } from "../prompt-template";
import checksAheadPrompt from "../prompts/checks-ahead.md" with { type: "text" };
import verifyAheadPrompt from "../prompts/verify-ahead.md" with { type: "text" };
import { type Check, getCheckId, toPlainCommand } from "./check";

const MAX_COMMAND_LENGTH = 1000;

/** Tells an agent what is run for it when it has answered, so that it does not pay to run the same. */
export function formatCheckNote(checks: Check[]): string {
  const [testCommand] = checks.flatMap((check) => ("project" in check && check.project.test) || []);
  const testCheckId = testCommand && getCheckId(toPlainCommand(testCommand));
  const commands = checks.flatMap((check) => {
    if (!("project" in check)) return getCheckId(check) === testCheckId ? [] : check.masked;
    const { format, types, lint, test } = check.project;
    return [format && "(the formatter)", types, lint, test].flatMap((command) => command || []);
  });
  const text = commands.join("\n");
  const command = text.length > MAX_COMMAND_LENGTH ? `${text.slice(0, MAX_COMMAND_LENGTH)}…` : text;
  return [command && renderBuiltInPrompt(verifyAheadPrompt, { command }), testCommand && checksAheadPrompt.trim()]
    .filter(Boolean)
    .join("\n\n");
}
