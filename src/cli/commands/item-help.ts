// `opun run NAME --help` and `opun prompt NAME --help`
import type { Command } from "commander";
import { prepareGardenPrompt } from "../../actions/prompts";
import { detectVariableValues } from "../../actions/test-command";
import type { Variable } from "../../formats/schemas/fields";
import { toText } from "../../formats/value";
import { excludeInternalVariables, getVariableChoices, isInputRequired } from "../../formats/variables/binding";
import { requireLibraryEntry } from "../../library/library";
import { loadLibrary } from "../../library/load";
import { planWorkflow } from "../../workflow/planning/plan";
import { selectWorkflow } from "../arguments/select-item";
import { getCurrentDirectories, printStdout } from "../terminal/terminal";

/** Prints the description and the variables of the workflow or prompt `name`, and then the options of `command`. */
export async function printItemHelp(command: Command, name: string): Promise<void> {
  const directories = getCurrentDirectories();
  const library = await loadLibrary(directories);
  const workflow = command.name() === "run" ? (await selectWorkflow(library, name)).workflow : undefined;
  const { description } = workflow ?? requireLibraryEntry(library, "prompt", name);
  const variables = excludeInternalVariables(
    (workflow ? planWorkflow(workflow, library) : prepareGardenPrompt(library, name)).variables,
  );
  const detectedValues = workflow ? detectVariableValues(variables, directories) : {};
  const help = command.createHelp();
  help.prepareContext({ helpWidth: process.stdout.columns });
  const variableRows = variables.map((variable) => describeVariable(variable, detectedValues[variable.name]));
  const optionRows = help.visibleOptions(command).map((option) => [option.flags, option.description]);
  const termWidth = Math.max(...[...variableRows, ...optionRows].map(([term = ""]) => term.length));
  const formatRows = (rows: string[][]): string =>
    rows.map(([term = "", text = ""]) => help.formatItem(term, termWidth, text, help)).join("\n");
  const positionalNames = variables
    .filter((variable) => variable.rest || isInputRequired(variable))
    .map((variable) => (variable.required ? `<${variable.name}>` : `[${variable.name}]`));
  const sections = [
    ["Usage: opun", command.name(), name, ...positionalNames, "[options]"].join(" "),
    description,
    variables.length > 0 ? `Variables:\n${formatRows(variableRows)}` : "It has no variables.",
    `Options:\n${formatRows(optionRows)}`,
  ];
  printStdout(sections.filter(Boolean).join("\n\n"));
}

function describeVariable(variable: Variable, detectedValue: string | undefined): string[] {
  const { name, description, type = "text", required } = variable;
  const defaultValue = toText(detectedValue ?? variable.default);
  const note = defaultValue ? `(default: ${defaultValue})` : required && variable.default === undefined && "(required)";
  return [
    `--${name} <${getVariableChoices(variable)?.join("|") ?? type}>`,
    [description.trim(), note].filter(Boolean).join(" "),
  ];
}
