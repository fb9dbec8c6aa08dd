import * as z from "zod";
import type { Operation } from "../app/operation";
import { namedValuesSchema } from "../app/tool-arguments";
import { ITEM_KINDS } from "../library/kinds";
import { defineTool } from "./define-tool";
import markdown from "./descriptions/opun_library.md" with { type: "text" };
import stepGuide from "./descriptions/step-guide.md" with { type: "text" };

/**
 * The name of the guide to the step keys that do not fit in the description of `workflow_run`, which refers to this
 * name.
 */
const STEP_GUIDE_NAME = "step-guide";

export const opunLibraryTool: Operation = defineTool({
  name: "opun_library",
  markdown,
  input: {
    kind: z.enum(ITEM_KINDS).optional(),
    query: z.string().optional(),
    name: z.string().optional(),
    variables: namedValuesSchema.optional(),
  },
  async run(app, input, caller) {
    if (input.name === STEP_GUIDE_NAME) return { title: "Step guide", text: stepGuide.trim() };
    return (await import("../operations/browse")).browseLibrary(app, caller, input);
  },
});
