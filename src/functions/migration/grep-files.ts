import { statSync } from "node:fs";
import { join } from "node:path";
import * as z from "zod";
import { toSingleLine, truncateLines } from "../../base/text";
import { UserError } from "../../base/user-error";
import { defineStepFunction, type FunctionContext } from "../step-function";

const MAX_SHOWN_LINES = 30;
const MAX_LINE_LENGTH = 160;
const MAX_EXAMPLE_BYTES = 12_000;

export const grepFiles = defineStepFunction({
  name: "grep-files",
  description:
    "Lists the text files that match the extended regular expression `pattern`. `examples` are the two smallest, and `lines` has one matching line of each form.",
  input: z.object({ pattern: z.string().min(1), paths: z.string().default(".") }),
  result: z.object({ files: z.array(z.string()), examples: z.array(z.string()), lines: z.string() }),
  access: "read",
  async run({ pattern, paths }, context) {
    const matches = await findMatches(context, pattern, [paths || ".", ":!.opencode"]);
    const files = [...new Set(matches.map(({ file }) => file))];
    const examples = files
      .map((file) => ({ file, size: statSync(join(context.directory, file)).size }))
      .filter(({ size }) => size <= MAX_EXAMPLE_BYTES)
      .sort((left, right) => left.size - right.size)
      .slice(0, 2);
    const matchesByForm = Map.groupBy(matches, ({ line }) => line.replace(/[\p{L}\p{N}_\s]+/gu, "x"));
    const lines = [...matchesByForm.values()]
      .sort((left, right) => right.length - left.length)
      .flatMap(([match]) => (match ? `${match.file}: ${toSingleLine(match.line, MAX_LINE_LENGTH)}` : []));
    const data = {
      files,
      examples: examples.map(({ file }) => file),
      lines: truncateLines(lines, MAX_SHOWN_LINES).join("\n"),
    };
    return { data, text: files.join("\n") };
  },
});

/** Returns the lines that match `pattern` in the files that `pathspecs` select. */
export async function findMatches(
  context: FunctionContext,
  pattern: string,
  pathspecs: string[],
): Promise<{ file: string; line: string }[]> {
  const flags = ["-zIE", "--untracked", "--no-color", "--no-line-number", "--no-column", "--no-full-name"];
  const { exitCode, stdout, stderr } = await context.runCommand([
    "git",
    "grep",
    ...flags,
    "-e",
    pattern,
    "--",
    ...pathspecs,
  ]);
  // git grep exits with 1 when it finds nothing.
  if (exitCode > 1)
    throw new UserError(`The search for "${toSingleLine(pattern)}" failed: ${toSingleLine(stderr, 500)}`);
  return [...stdout.matchAll(/([^\0]+)\0([^\n]*)\n/g)].map(([, file = "", line = ""]) => ({ file, line }));
}
