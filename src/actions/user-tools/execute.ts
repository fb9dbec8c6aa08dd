import { getModelFamily } from "../../agents/model-names";
import type { OperationResult } from "../../app/operation";
import { UserError } from "../../base/user-error";
import type { Tool } from "../../formats/items/tool";
import { isMap } from "../../formats/source";
import { getValueAtPath, toText } from "../../formats/value";
import {
  bindVariables,
  excludeInternalVariables,
  formatBindingProblems,
  getNonEmptyEntries,
} from "../../formats/variables/binding";
import { maskEnvironment } from "../../jobs/secret-masker";
import { authorizeAccess } from "../permissions/authorize";
import { prepareGardenPrompt, renderPrompt } from "../prompts";
import { getToolArguments, getToolPresets } from "./catalog";
import { runCommandTool } from "./command-tool";
import type { UserToolContext } from "./context";
import { runMcpTool } from "./mcp-tool";

const OPUN_PROVIDERS: string[] = ["claude", "gemini", "qwen"];

/**
 * Checks the calling model, the permission and the arguments, then runs a user-defined tool of any type. `name` is the
 * name under which models see the tool.
 */
export async function executeUserTool(
  { name, tool }: { name: string; tool: Tool },
  input: unknown,
  context: UserToolContext,
): Promise<OperationResult> {
  const rawArguments = input ?? {};
  if (!isMap(rawArguments)) throw new UserError(`${name} takes an object of arguments.`);
  if (!isToolAvailableToModel(tool, context)) {
    throw new UserError(`${name} is only for ${tool.providers.join(", ")} models. Use another tool.`);
  }
  await authorizeAccess(context.access, { tool: name });
  if (tool.type === "mcp") return { title: tool.name, text: await runMcpTool(tool, rawArguments, context) };

  const values = bindArguments(tool, rawArguments, context);
  if (tool.type === "command" || tool.type === "script") return runCommandTool(tool, values, context);
  const variables = {
    ...getToolPresets(tool),
    ...Object.fromEntries(Object.entries(values).filter(([, value]) => value !== null)),
  };
  if (tool.type === "workflow") return context.runWorkflow(tool.workflow, variables);

  const prompt = prepareGardenPrompt(context.library, tool.prompt);
  const templateValues = { config: tool.config, context: tool.context, ...values, ...variables };
  const env = maskEnvironment(context.env);
  const { text } = await renderPrompt(prompt, {
    ...context,
    env,
    lookup: (path) => getValueAtPath(templateValues, path),
  });
  const referencedNames = new Set(
    prompt.names.flatMap(({ name, path }) => (name === "config" || name === "context" ? path : name)),
  );
  const unreferencedEntries = Object.entries(variables).filter(([key]) => !referencedNames.has(key));
  return {
    title: tool.name,
    text: [text, unreferencedEntries.map(([key, value]) => `${key}: ${toText(value)}`).join("\n")].join("\n\n").trim(),
  };
}

/** Whether the tool's `providers` list allows `model`. True if the list is empty or the model is unknown. */
export function isToolAvailableToModel(
  { providers: allowedProviders }: Tool,
  { model, providers }: Pick<UserToolContext, "model" | "providers">,
): boolean {
  // A list of all of opun's providers means no restriction.
  if (!model || allowedProviders.length === 0 || OPUN_PROVIDERS.every((name) => allowedProviders.includes(name)))
    return true;
  const modelNames: unknown[] = [getModelFamily(model), model.provider, `${model.provider}/${model.id}`];
  return allowedProviders.some(
    (name) => modelNames.includes(name) || modelNames.includes(getValueAtPath(providers, [name]) ?? null),
  );
}

function bindArguments(
  tool: Tool,
  input: Record<string, unknown>,
  { library }: UserToolContext,
): Record<string, unknown> {
  const variables = getToolArguments(tool, library);
  const presets = getToolPresets(tool);
  const acceptedNames = new Set(["args", ...excludeInternalVariables(variables).map(({ name }) => name)]);
  // opun accepts "arguments" as an alias of `args`.
  const suppliedArguments = new Map(
    getNonEmptyEntries(input).map(([key, value]) => [
      key === "arguments" && !acceptedNames.has(key) ? "args" : key,
      value,
    ]),
  );
  // A workflow may use variables that it does not declare, and validates them itself.
  const isValidatedHere = (key: string): boolean =>
    tool.type !== "workflow" || Object.hasOwn(presets, key) || variables.some(({ name }) => name === key);
  const unknownNames = [...suppliedArguments.keys()].filter((key) => !acceptedNames.has(key) && isValidatedHere(key));
  const binding = bindVariables(variables, (name) => suppliedArguments.get(name) ?? getValueAtPath(presets, [name]));
  const problems = [
    ...unknownNames.map((key) => `There is no argument ${JSON.stringify(key)}.`),
    ...formatBindingProblems(binding),
  ];
  if (problems.length > 0)
    throw new UserError([...problems, `${tool.id} takes: ${[...acceptedNames].join(", ")}.`].join("\n"));
  return { ...Object.fromEntries(suppliedArguments), ...binding.values };
}
