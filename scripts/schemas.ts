// Writes the JSON Schemas that editors use to complete and check the config and workflow files, and the
// reference tables of docs/.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import * as z from "zod";
import { configFileSchema } from "../src/config/schema";
import { workflowSchema } from "../src/formats/items/workflow";
import { DOCS_DIRECTORY, renderReferencePages } from "./reference-tables";

export const SCHEMA_DIRECTORY: string = join(import.meta.dirname, "..", "schemas");

/** Returns the text of each JSON Schema file, by file name. */
export function renderSchemaFiles(): Record<string, string> {
  return {
    "config.json": renderSchema("oh-my-opencode-lite.json", configFileSchema, {
      allowComments: true,
      allowTrailingCommas: true,
    }),
    "workflow.json": renderSchema("opun workflow", workflowSchema),
  };
}

function renderSchema(title: string, schema: z.ZodType, editorHints: object = {}): string {
  const json = z.toJSONSchema(schema, {
    io: "input",
    target: "draft-7",
    override({ zodSchema, jsonSchema }) {
      // The parser only warns about an unknown key, but an editor should underline it.
      if (zodSchema instanceof z.ZodObject && !zodSchema.def.catchall) {
        jsonSchema.additionalProperties = false;
        jsonSchema.patternProperties = { "^(x-|\\$schema$)": {} };
      }
      if (jsonSchema.maximum === Number.MAX_SAFE_INTEGER) delete jsonSchema.maximum;
    },
  });
  return `${JSON.stringify({ title, ...editorHints, ...json }, null, 2)}\n`;
}

if (import.meta.main) {
  for (const [name, text] of Object.entries(renderReferencePages())) writeFileSync(join(DOCS_DIRECTORY, name), text);
  for (const [name, text] of Object.entries(renderSchemaFiles())) writeFileSync(join(SCHEMA_DIRECTORY, name), text);
}
