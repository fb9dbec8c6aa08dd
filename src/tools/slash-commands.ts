// The slash commands: `/opun`, and one for each workflow and prompt. They are listed at start-up, and their handlers
// load on first use.
import type { App } from "../app/app";
import { toSingleLine } from "../base/text";
import type { CommandDefinition, SlashCommandResult } from "../hosts/plugin";
import type { Caller } from "../jobs/caller";
import { getAllEntries, type Library } from "../library/library";

/**
 * The commands of the hosts and of the TUI view. `/review` is also a host command, but a library item with that name is
 * meant to replace it.
 */
const RESERVED_COMMAND_NAMES = new Set(
  `agents clear compact connect continue details editor exit export fork goal help init mcps models new opun quit redo
  rename resume sessions share skills status summarize tasks themes thinking timeline undo unshare`.split(/\s+/),
);

interface CommandTarget {
  name: string;
  description: string;
  kind: "workflow" | "prompt";
  /** The name of the workflow or prompt that the command runs. */
  target: string;
}

/** Returns the definitions of `/opun` and of one slash command for each workflow and prompt in `library`. */
export function createSlashCommands(app: App, library: Library = app.initialSettings.library): CommandDefinition[] {
  const defineCommand = (
    name: string,
    description: string,
    run: (
      handlers: typeof import("./slash-command-handlers"),
      text: string,
      caller: Caller,
    ) => Promise<SlashCommandResult>,
  ): CommandDefinition => ({
    name,
    description: toSingleLine(description),
    execute: (text, call) =>
      app.handleCall(call, async (caller) => run(await import("./slash-command-handlers"), text, caller)),
  });
  return [
    defineCommand(
      "opun",
      "run, prompt, list, status, cancel, resume, approve, reject, diff, apply, discard, revert, preset",
      (handlers, text, caller) => handlers.handleOpunCommand(app, caller, text),
    ),
    ...resolveCommandTargets(library).map(({ name, description, kind, target }) =>
      defineCommand(name, description || `The ${kind} ${target}`, (handlers, text, caller) =>
        (kind === "workflow" ? handlers.handleWorkflowCommand : handlers.handlePromptCommand)(
          app,
          caller,
          target,
          text,
        ),
      ),
    ),
  ];
}

/**
 * Assigns a unique command name to each target. Precedence on a conflict: declared commands, workflows, prompts, then
 * built-in workflows.
 */
function resolveCommandTargets(library: Library): CommandTarget[] {
  const entries = getAllEntries(library);
  const declaredCommands = library.slashCommands;
  const getLibraryTargets = (kind: CommandTarget["kind"], isBuiltIn?: true): CommandTarget[] =>
    entries
      .filter((entry) => entry.kind === kind && entry.isBuiltIn === isBuiltIn)
      .map(({ name, command, description }) => ({ name: command || name, description, kind, target: name }));
  const declaredTargets = declaredCommands.flatMap((declaration) =>
    declaration.hidden ? [] : [declaration.name, ...declaration.aliases].map((name) => ({ ...declaration, name })),
  );
  const hasLibraryEntry = ({ kind, target }: CommandTarget): boolean =>
    entries.some((entry) => entry.kind === kind && [entry.name, ...entry.aliases].includes(target));
  const targetsByName = new Map<string, CommandTarget>();
  for (const target of [
    ...declaredTargets.filter(hasLibraryEntry),
    ...getLibraryTargets("workflow"),
    ...getLibraryTargets("prompt"),
    ...getLibraryTargets("workflow", true),
  ]) {
    const preferredName = target.name.replace(/^\//, "").replace(/[^\p{L}\p{N}_.-]+/gu, "-");
    const name = [preferredName, `${target.kind}-${preferredName}`].find(
      (candidate) => !RESERVED_COMMAND_NAMES.has(candidate) && !targetsByName.has(candidate),
    );
    if (name) targetsByName.set(name, { ...target, name });
  }
  return [...targetsByName.values()];
}
