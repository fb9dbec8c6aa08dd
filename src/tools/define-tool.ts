// Defines a built-in tool. Its arguments are declared in code, and all text for the model is in descriptions/NAME.md.
// That file has the description, then "## Arguments" and one line per documented argument: "- steps.id: What it is."
import type * as z from "zod";
import type { App } from "../app/app";
import type { Operation, OperationResult } from "../app/operation";
import { type ArgumentSchema, createArgumentParser } from "../app/tool-arguments";
import type { Caller } from "../jobs/caller";

/**
 * Builds an `Operation` from a zod input shape, a Markdown description and a handler. The operation validates its
 * arguments before it calls `run`.
 */
export function defineTool<Shape extends z.ZodRawShape>(definition: {
  name: string;
  markdown: string;
  input: Shape;
  run(app: App, input: z.output<z.ZodObject<Shape>>, caller: Caller): Promise<OperationResult>;
}): Operation {
  const { name, markdown, input, run } = definition;
  const { schema, parse } = createArgumentParser(name, input);
  const [description = "", argumentsSection = ""] = markdown.replaceAll("\r\n", "\n").split("\n## Arguments\n");
  const documentedSchema = structuredClone(schema);
  for (const [, path = "", text = ""] of argumentsSection.matchAll(/^- ([\w.]+): (.*(?:\n {2}.*)*)/gm)) {
    getArgumentSchema(documentedSchema, path, name).description = text.replace(/\n +/g, " ");
  }
  return {
    name,
    description: description.trim(),
    input: documentedSchema,
    run: async (app, rawArguments, caller) => run(app, parse(rawArguments), caller),
  };
}

function getArgumentSchema(root: ArgumentSchema, path: string, toolName: string): ArgumentSchema {
  return path.split(".").reduce((parentSchema, key) => {
    const childSchema = (parentSchema.items ?? parentSchema).properties?.[key];
    if (!childSchema)
      throw new Error(`The description of ${toolName} names "${path}", which is not an argument of that tool.`);
    return childSchema;
  }, root);
}
