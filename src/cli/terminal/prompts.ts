// Interactive terminal prompts. Without a terminal, each throws a `UsageError` with the question's
// `nonInteractiveError`.
import type { CANCEL_SYMBOL } from "@clack/prompts";
import { stripControlCharacters, toSingleLine } from "../../base/text";
import { InterruptedError, isInteractive, UsageError } from "./terminal";

type ClackPrompts = typeof import("@clack/prompts");

export interface PromptOptions {
  message: string;
  /** The error message when there is no terminal. It explains how to pass the value in a script. */
  nonInteractiveError: string;
  /** Dismisses the prompt, with the same effect as the user cancelling it. */
  signal?: AbortSignal;
}

export interface PromptChoice {
  value: string;
  label?: string;
  hint?: string;
}

/** With more choices than this, the user can type to filter them. */
const MAX_UNFILTERED_CHOICES = 10;

/**
 * Prompts for a line of text. `validate` returns an error message for invalid input. Blank input is accepted only if
 * `optional` is set.
 */
export function promptText(
  question: PromptOptions & { optional?: boolean; validate?(text: string): string | undefined },
): Promise<string> {
  const validateInput = (text = ""): string | undefined => {
    if (text.trim()) return question.validate?.(text);
    return question.optional ? undefined : "A value is required.";
  };
  return showPrompt(question, ({ text }, commonOptions) =>
    text({ ...commonOptions, validate: validateInput, defaultValue: "" }),
  );
}

/** Prompts the user to select one of `choices` and returns its `value`. */
export function promptSelect(question: PromptOptions, choices: PromptChoice[], initialValue?: string): Promise<string> {
  const listOptions = { options: choices.map(sanitizeChoice), initialValue, maxItems: MAX_UNFILTERED_CHOICES };
  return showPrompt(question, ({ select, autocomplete }, commonOptions) =>
    choices.length > MAX_UNFILTERED_CHOICES
      ? autocomplete({
          ...commonOptions,
          ...listOptions,
          validate: (value) => (value === undefined ? "Nothing matches." : undefined),
        })
      : select({ ...commonOptions, ...listOptions }),
  );
}

/** Prompts the user to select any number of `choices` and returns their values. */
export function promptMultiselect(question: PromptOptions, choices: PromptChoice[]): Promise<string[]> {
  return showPrompt(question, ({ multiselect }, commonOptions) =>
    multiselect({ ...commonOptions, options: choices.map(sanitizeChoice), required: false }),
  );
}

/** Prompts for yes or no. The default is no. */
export function promptConfirm(question: PromptOptions): Promise<boolean> {
  return showPrompt(question, (prompts, commonOptions) => prompts.confirm({ ...commonOptions, initialValue: false }));
}

async function showPrompt<T>(
  { message, nonInteractiveError, signal }: PromptOptions,
  renderPrompt: (
    prompts: ClackPrompts,
    commonOptions: { message: string; output: NodeJS.WriteStream; signal?: AbortSignal },
  ) => Promise<T | typeof CANCEL_SYMBOL>,
): Promise<T> {
  if (!isInteractive()) throw new UsageError(nonInteractiveError);
  const answer = await renderPrompt(await import("@clack/prompts"), {
    message: stripControlCharacters(message),
    output: process.stderr,
    signal,
  });
  if (typeof answer === "symbol") throw new InterruptedError();
  return answer;
}

function sanitizeChoice({ value, label = value, hint }: PromptChoice): PromptChoice {
  return { value, label: toSingleLine(label), hint: hint ? toSingleLine(hint, 60) : undefined };
}
