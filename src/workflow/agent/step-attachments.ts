// A step's `files`: the attachments that its agent receives with the prompt.
import { type AttachmentContext, resolveAttachments } from "../../actions/attachments";
import { getUserErrorCode } from "../../base/user-error";
import { renderValue } from "../../formats/templates/template";
import { getValueAtPath, toText, unwrapSecret } from "../../formats/value";
import type { Attachment } from "../../hosts/host";
import type { StepInstance, TemplateValues } from "../context";
import { createTemplateSources } from "../outputs/template-values";

/**
 * Loads the files that a step's `files` key names, as attachments. An entry may evaluate to a list. A missing file is
 * skipped if its name comes from a template value, since it may have been deleted or not yet written.
 */
export async function loadStepAttachments(
  instance: StepInstance<TemplateValues>,
  context: AttachmentContext,
): Promise<Attachment[]> {
  const attachmentsByName = new Map<string, Attachment[]>();
  for (const template of instance.step.files) {
    const value = unwrapSecret(renderValue(template, createTemplateSources(instance, "files")));
    const names = [value].flat().map((name) => toText(name ?? "").trim());
    const isLiteral = template.names.length === 0;
    for (const name of names) {
      if (name === "" || attachmentsByName.has(name)) continue;
      const attachments = await resolveAttachments([name], context).catch((error) => {
        if (isLiteral || getUserErrorCode(error) !== "not-found") throw error;
        return [];
      });
      attachmentsByName.set(name, attachments);
    }
  }
  return [...attachmentsByName.values()].flat();
}

/**
 * Returns the possible file names in `item` (the item itself, or its `file` or `path`) that occur in
 * `prompt`.
 */
export function getItemFileNames(item: unknown, prompt: string): string[] {
  const names = [item, getValueAtPath(item, ["file"]), getValueAtPath(item, ["path"])].filter(
    (name) => typeof name === "string",
  );
  return [...new Set(names)].filter((name) => prompt.includes(name));
}
