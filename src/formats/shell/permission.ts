// Applies `bash` permission rules to each command in a command line, as the hosts do.

import { findMatchingRule, matchesRulePattern, type PermissionEffect, type PermissionRule } from "../permissions/rules";
import { findShellInput } from "./embedded-code";
import { findCodeWriters } from "./indirect-code";
import { getScriptWords, isCommandWrapper, isShell, parseShell, type ShellWord, type SimpleCommand } from "./syntax";

const MAX_NESTED_SHELL_DEPTH = 4;
/** The number of words after `sudo`, `xargs` or a similar wrapper to search for the wrapped command. */
const MAX_WRAPPER_WORDS = 8;
const EFFECTS_BY_STRICTNESS: PermissionEffect[] = ["allow", "ask", "deny"];

export interface PermissionDecision {
  effect: PermissionEffect;
  /** Absent if no rule matched, which means `ask`. */
  rule?: PermissionRule;
  /** The text that the rule was matched against. Absent if the command could not be analyzed. */
  resource?: string;
}

/** Returns the effect of `rules` on `action` and `resource`, with the rule that matched. */
export function decidePermission(rules: PermissionRule[], action: string, resource: string): PermissionDecision {
  const rule = findMatchingRule(rules, action, resource);
  return { effect: rule?.effect ?? "ask", rule, resource };
}

/** Returns the first decision with the strictest effect, or `allow` if `decisions` is empty. */
export function getStrictestDecision(decisions: PermissionDecision[]): PermissionDecision {
  return decisions.reduce(
    (strictest, next) =>
      EFFECTS_BY_STRICTNESS.indexOf(next.effect) > EFFECTS_BY_STRICTNESS.indexOf(strictest.effect) ? next : strictest,
    { effect: "allow" },
  );
}

/** Returns the strictest effect of the `bash` rules on any command in `commandLine`. */
export function evaluateShellPermission(rules: PermissionRule[], commandLine: string): PermissionEffect {
  return getStrictestDecision(decideShellPermissions(rules, listShellCommands(commandLine))).effect;
}

/**
 * Lists every simple command that `commandLine` runs, including those in substitutions and `sh -c`. An `undefined`
 * element represents a command that cannot be determined statically.
 */
export function listShellCommands(commandLine: string, depth = 0): (SimpleCommand | undefined)[] {
  const { commands, isFullyParsed } = parseShell(commandLine);
  const allCommands = commands.flatMap((command) => {
    const script = getScriptWords(command);
    if (hasDynamicProgram(command) || runsUnknownSource(command, commands) || script.some(({ isDynamic }) => isDynamic))
      return [command, undefined];
    if (script.length === 0) return [command];
    if (depth === MAX_NESTED_SHELL_DEPTH) return [command, undefined];
    return [command, ...listShellCommands(script.map(({ text }) => text).join(" "), depth + 1)];
  });
  return isFullyParsed ? allCommands : [...allCommands, undefined];
}

/**
 * Applies the `bash` rules to each of `commands`, as returned by `listShellCommands`, and returns the decisions. A
 * plain `cd` is skipped.
 */
export function decideShellPermissions(
  rules: PermissionRule[],
  commands: (SimpleCommand | undefined)[],
): PermissionDecision[] {
  const decisions = commands.flatMap((command): PermissionDecision[] => {
    if (!command) return [decideUnknownCommand(rules)];
    if (command.words[0]?.text === "cd" && !/[<>]/.test(command.source)) return [];
    // Normalized variants count only against rules that name a command. Both `"rm" x` and `sudo /bin/rm x` match
    // `rm x`.
    const variantDecisions = getCommandVariants(command).map((variant) => decidePermission(rules, "bash", variant));
    return [
      getStrictestDecision([
        decidePermission(rules, "bash", command.source),
        ...variantDecisions.filter(({ rule }) => rule && rule.resource !== "*"),
      ]),
    ];
  });
  // A command line without commands still needs permission to use the shell.
  return decisions.length > 0 ? decisions : [decidePermission(rules, "bash", commands[0]?.source ?? "")];
}

/** Whether `command` is a shell that runs its standard input, or a file that another of `commands` writes. */
function runsUnknownSource(command: SimpleCommand, commands: SimpleCommand[]): boolean {
  const { words, pipedFrom, source } = command;
  // Without a pipe or a redirection, the shell may be only an argument, as in `sudo which bash`.
  const mayHaveInput =
    pipedFrom !== undefined || source.includes("<") || (isShell(words[0]?.text ?? "") && !/ --\w/.test(source));
  return findShellInput(words).some((input) =>
    input.evaluatesStdin ? mayHaveInput : findCodeWriters(command, input, commands).length > 0,
  );
}

/** Whether an expansion decides which program runs, as in `$tool x` or `timeout 5 $tool x`. */
function hasDynamicProgram({ words }: SimpleCommand): boolean {
  if (!isCommandWrapper(words[0]?.text ?? "")) return words[0]?.isDynamic === true;
  const isWrapperArgument = ({ text }: ShellWord): boolean => isCommandWrapper(text) || /^(-|\d|\w+=)/.test(text);
  return words[0]?.isDynamic || words.find((word) => !isWrapperArgument(word))?.isDynamic === true;
}

function getCommandVariants({ words }: SimpleCommand): string[] {
  const texts = words.map(({ text }) => text);
  const programs = texts.slice(0, isCommandWrapper(texts[0] ?? "") ? MAX_WRAPPER_WORDS : 1);
  return programs.map((program, index) => [getProgramName(program), ...texts.slice(index + 1)].join(" "));
}

/** Strips the directory and a Windows extension, so that `C:\Git\rm.exe` becomes `rm`. */
function getProgramName(program: string): string {
  return program.replace(/^.*[\\/]/s, "").replace(/\.(exe|cmd|bat)$/i, "");
}

/** The last catch-all rule or any later rule could match an unknown command, so the strictest of them applies. */
function decideUnknownCommand(rules: PermissionRule[]): PermissionDecision {
  const bashRules = rules.filter(({ action }) => matchesRulePattern(action, "bash"));
  const catchAllIndex = bashRules.findLastIndex(({ resource }) => resource === "*");
  const possibleDecisions = bashRules
    .slice(Math.max(0, catchAllIndex))
    .map((rule): PermissionDecision => ({ effect: rule.effect, rule }));
  return getStrictestDecision(catchAllIndex < 0 ? [...possibleDecisions, { effect: "ask" }] : possibleDecisions);
}
