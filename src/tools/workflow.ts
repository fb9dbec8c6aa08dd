import * as z from "zod";
import type { Operation } from "../app/operation";
import { namedValuesSchema, optionalNameSchema } from "../app/tool-arguments";
import { defineTool } from "./define-tool";
import markdown from "./descriptions/workflow_run.md" with { type: "text" };
import { stepsSchema } from "./steps";

export const workflowRunTool: Operation = defineTool({
  name: "workflow_run",
  markdown,
  input: {
    name: z.string().optional(),
    steps: stepsSchema.optional(),
    variables: namedValuesSchema.optional(),
    sync: z.boolean().optional(),
    dry_run: z.boolean().optional(),
    resume: optionalNameSchema,
    from_step: optionalNameSchema,
    model: optionalNameSchema,
    save: optionalNameSchema,
    also_run: z.boolean().optional(),
  },
  run: async (app, input, caller) => (await import("../operations/run-workflow")).runWorkflow(app, caller, input),
});
