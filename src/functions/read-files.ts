import * as z from "zod";
import { getCallerAccess } from "../actions/permissions/access";
import { attachExpectedFiles } from "../tasks/expected-files";
import { defineStepFunction } from "./step-function";

export const readFiles = defineStepFunction({
  name: "read-files",
  description:
    "Returns the small text files among `paths` as numbered `text`. At the start of a prompt, all items read that from the provider's cache, whereas each pays for its attachments. `unread` has the other paths.",
  input: z.object({ paths: z.array(z.string()).default([]) }),
  result: z.object({ text: z.string(), unread: z.array(z.string()) }),
  access: "read",
  async run(input, context) {
    const { directory, task } = context;
    const paths = new Set(input.paths);
    const getReaders = () => [getCallerAccess(context, task.job.origin.caller, directory)];
    const files = await attachExpectedFiles([...paths], { directory, attached: [], getReaders });
    const elements = files.map(({ name, url }) => {
      // Each line has a number, so none can pose as the closing tag.
      const content = Buffer.from(url.slice(url.indexOf(",") + 1), "base64").toString();
      return `<file path=${JSON.stringify(name)}>\n${content}\n</file>`;
    });
    const names = files.map(({ name }) => name);
    return {
      data: { text: elements.join("\n"), unread: [...paths.difference(new Set(names))] },
      text: names.join("\n"),
    };
  },
});
