import * as z from "zod";
import type { Operation } from "../app/operation";
import { optionalNameSchema } from "../app/tool-arguments";
import { handleBackgroundTask } from "../tasks/background-task";
import { runCancelTool } from "./cancel";
import { defineTool } from "./define-tool";
import cancelDescription from "./descriptions/background_cancel.md" with { type: "text" };
import outputDescription from "./descriptions/background_output.md" with { type: "text" };
import taskDescription from "./descriptions/background_task.md" with { type: "text" };
import { runOutputTool } from "./output";
import { advertisedLandSchema, resolveLandArgument } from "./steps";

const MAX_PROMPT_LENGTH = 1_000_000;
const MAX_FILE_COUNT = 100;

export const backgroundTools: Operation[] = [
  defineTool({
    name: "background_task",
    markdown: taskDescription,
    input: {
      description: z.string().optional(),
      prompt: z
        .string()
        .refine(
          (text) => text.trim() && text.length <= MAX_PROMPT_LENGTH,
          `Write 1 to ${MAX_PROMPT_LENGTH} characters`,
        ),
      agent: z.string().optional(),
      sync: z.boolean().optional(),
      session_id: optionalNameSchema,
      model: optionalNameSchema,
      files: z
        .array(z.string())
        .refine((files) => files.length <= MAX_FILE_COUNT, `At most ${MAX_FILE_COUNT} files`)
        .optional(),
      isolate: z.boolean().optional(),
      land: advertisedLandSchema.optional(),
      branch: optionalNameSchema,
      verify: optionalNameSchema,
      onto: optionalNameSchema,
    },
    run: (app, input, caller) => handleBackgroundTask(app, caller, { ...input, land: resolveLandArgument(input) }),
  }),
  defineTool({
    name: "background_output",
    markdown: outputDescription,
    input: {
      task_id: optionalNameSchema,
      block: z.boolean().optional(),
      timeout: z
        .number()
        .refine((timeoutMs) => timeoutMs >= 0, "Use 0 or more milliseconds")
        .optional(),
      offset: z
        .number()
        .refine((offset) => Number.isInteger(offset) && offset >= 0, "Use a whole number from 0")
        .optional(),
      diff: z.boolean().optional(),
      apply: z.boolean().optional(),
    },
    run: (app, input, caller) => runOutputTool(app, caller, input),
  }),
  defineTool({
    name: "background_cancel",
    markdown: cancelDescription,
    input: {
      task_id: optionalNameSchema,
      all: z.boolean().optional(),
      revert: z.boolean().optional(),
      discard: z.boolean().optional(),
    },
    run: (app, input, caller) => runCancelTool(app, caller, input),
  }),
];
