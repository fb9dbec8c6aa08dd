// The dialogs that start a workflow.

import { detectVariableValues } from "../actions/test-command";
import { toSingleLine } from "../base/text";
import type { Variable } from "../formats/schemas/fields";
import { toText } from "../formats/value";
import { bindVariables, excludeInternalVariables, getVariableChoices } from "../formats/variables/binding";
import type { Screen } from "../hosts/screen";
import { getEntriesByKind } from "../library/library";
import { loadLibrary } from "../library/load";
import { planWorkflow } from "../workflow/planning/plan";
import { formatVariableAssignment, sendOpunCommand } from "./send";
import { getSessionDirectories } from "./settings";

/**
 * Prompts the user to select a workflow, enter its required variables and review all values, then starts it with `/opun
 * run`.
 */
export async function showStartWorkflowDialog(screen: Screen): Promise<void> {
  const directories = getSessionDirectories(screen);
  const library = await loadLibrary(directories);
  const choices = getEntriesByKind(library, "workflow").map((entry) => ({
    title: toSingleLine(entry.name, 40),
    description: toSingleLine(entry.description, 60),
    value: entry,
  }));
  const entry = await screen.choose("Start a workflow", choices);
  if (!entry) return;
  const variables = excludeInternalVariables(planWorkflow(entry.value, library).variables);
  const values = new Map(Object.entries(detectVariableValues(variables, directories)));
  for (const variable of bindVariables(variables, (name) => values.get(name)).missing) {
    const value = await promptForVariable(screen, variable);
    if (value === undefined) return;
    values.set(variable.name, value);
  }
  if (!(await reviewVariables(screen, entry.name, variables, values))) return;
  await sendOpunCommand(
    screen,
    "run",
    entry.name,
    [...values].map(([name, value]) => formatVariableAssignment(name, value)).join(" "),
  );
}

/** Lets the user edit `values` in place. Returns whether the user chose to start the workflow. */
async function reviewVariables(
  screen: Screen,
  name: string,
  variables: Variable[],
  values: Map<string, string>,
): Promise<boolean> {
  const model = screen.getDefaultModel(screen.getSessionLocation(screen.getCurrentSession()).session);
  for (;;) {
    const selection = await screen.choose<Variable | "start">(toSingleLine(name, 50), [
      {
        title: "Start",
        description: model && toSingleLine(`with ${model}, where a step names no model`),
        value: "start",
      },
      ...variables.map((variable) => ({
        title: toSingleLine(variable.name, 30),
        description: toSingleLine(toText(values.get(variable.name) ?? variable.default ?? "(not set)"), 50),
        category: "Variables",
        value: variable,
      })),
    ]);
    if (selection === undefined || selection === "start") return selection === "start";
    const value = await promptForVariable(screen, selection, values.get(selection.name));
    if (value === "") values.delete(selection.name);
    else if (value !== undefined) values.set(selection.name, value);
  }
}

/**
 * Prompts until the value is valid for `variable`. An empty string selects its default, and undefined means that the
 * user cancelled.
 */
async function promptForVariable(
  screen: Screen,
  variable: Variable,
  initialValue?: string,
): Promise<string | undefined> {
  const title = toSingleLine(variable.name, 50);
  const allowedValues = getVariableChoices(variable);
  if (allowedValues) {
    const choices = allowedValues.map((value) => ({ title: toSingleLine(value), value }));
    return screen.choose(toSingleLine([title, variable.description].filter(Boolean).join(": "), 70), choices);
  }
  const placeholder = toSingleLine(toText(variable.default ?? variable.type ?? "text"));
  let [value, errorMessage] = [initialValue, ""];
  for (;;) {
    const text = [toSingleLine(variable.description, 400), errorMessage].filter(Boolean).join("\n");
    value = await screen.ask({ title, text, placeholder, value });
    if (value === undefined) return undefined;
    const { missing, problems } = bindVariables([variable], () => value || undefined);
    errorMessage = missing.length > 0 ? "A value is required." : toSingleLine(problems.join(" "), 400);
    if (!errorMessage) return value;
  }
}
