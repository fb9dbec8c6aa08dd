import { lstatSync } from "node:fs";
import { join } from "node:path";
import * as z from "zod";
import { splitNulTerminated } from "../worktrees/git/git";
import { runGit } from "./git";
import { defineStepFunction } from "./step-function";

export const listFiles = defineStepFunction({
  name: "list-files",
  description: "Lists the files that git does not ignore, and that match the pathspecs in `paths`.",
  input: z.object({ paths: z.array(z.string().min(1)).default([]) }),
  result: z.object({ files: z.array(z.string()) }),
  access: "read",
  async run({ paths }, context) {
    const args = ["ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", ...paths];
    const files = [...new Set(splitNulTerminated(await runGit(context, args)))]
      .filter((file) => lstatSync(join(context.directory, file), { throwIfNoEntry: false })?.isDirectory() === false)
      .sort();
    return { data: { files }, text: files.join("\n") };
  },
});
