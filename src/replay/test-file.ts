// The file format of an offline test: each step's answer, and the path and prompts that must result.
import { existsSync, readdirSync } from "node:fs";
import { basename, extname, join, resolve } from "node:path";
import { stringify } from "yaml";
import * as z from "zod";
import { formatSuggestion, normalizeName } from "../base/name-matching";
import { replaceFile } from "../base/replace-file";
import { toSingleLine } from "../base/text";
import { UserError } from "../base/user-error";
import type { AppDirectories } from "../config/directories";
import { promoteToError } from "../formats/diagnostic";
import { findDuplicates } from "../formats/schemas/fields";
import { validateSource } from "../formats/schemas/validate";
import { createErrorAt } from "../formats/source";
import { parseSingleYamlDocument } from "../formats/yaml/parse";
import { requireFileText } from "../library/drafts";
import { getLibraryRoot } from "../library/edit";
import { createDiagnosticsError } from "../library/library";

const HEADER = `# An offline test, run by "opun test".
# What a step gives: answer, exit_code, data, files, diff, branch, approved, reply. To make it fail, add "fail: <cause>".
# What is checked: outcome, and each step's state, agent, prompt, run, uses, text, verify, question and hooks.
`;

const stepSchema = z.object({
  step: z.string(),
  state: z.enum(["completed", "failed", "skipped", "not run", "interrupted"]).optional(),
  agent: z.string().optional(),
  question: z.string().optional(),
  approved: z.boolean().optional(),
  reply: z.string().optional(),
  prompt: z.string().optional(),
  run: z.string().optional(),
  uses: z.string().optional(),
  /** The output of a `text` step, or of a function that only computes. */
  text: z.string().optional(),
  answer: z.string().optional(),
  data: z.unknown().optional(),
  exit_code: z.int().optional(),
  /** The files that an isolated step changed. */
  files: z.array(z.string()).optional(),
  diff: z.string().optional(),
  branch: z.string().optional(),
  fail: z.string().optional(),
  /** Only the first `fail_times` attempts fail. */
  fail_times: z.int().min(1).optional(),
  verify: z.string().optional(),
  hooks: z.array(z.string()).optional(),
});

const testSchema = z.object({
  workflow: z.string(),
  /** From the project's root, for a workflow that is not in the library. */
  file: z.string().optional(),
  variables: z.record(z.string(), z.unknown()).optional(),
  env: z.record(z.string(), z.string()).optional(),
  outcome: z.enum(["completed", "failed", "interrupted"]).optional(),
  steps: z.array(stepSchema),
});

export type TestStep = z.infer<typeof stepSchema>;
export type OfflineTest = z.infer<typeof testSchema>;

/** Returns the directory of the project's offline tests. */
export function getTestsDirectory(directories: AppDirectories): string {
  return join(getLibraryRoot(directories, "project"), "tests");
}

/** Returns the name of the offline test in `file`: its base name without the extension. */
export function getTestName(file: string): string {
  return basename(file, extname(file));
}

/**
 * Returns the paths of the offline tests in `names`, each a test's name or file. Returns all of the project's tests if
 * `names` is empty.
 */
export function findTestFiles(directories: AppDirectories, names: string[]): string[] {
  const directory = getTestsDirectory(directories);
  const files = (existsSync(directory) ? readdirSync(directory).sort() : [])
    .filter((name) => /^[^.].*\.ya?ml$/i.test(name))
    .map((name) => join(directory, name));
  if (names.length === 0) return files;
  return names.map((name) => {
    const path = resolve(directories.directory, name);
    if (/\.ya?ml$/i.test(name) && existsSync(path)) return path;
    const file = [...files.filter((testFile) => getTestName(testFile) === name), ...files].find((testFile) =>
      [getTestName(testFile), basename(testFile)].map(normalizeName).includes(normalizeName(name)),
    );
    if (file) return file;
    throw new UserError(`There is no test "${toSingleLine(name)}". ${formatSuggestion(name, files.map(getTestName))}`);
  });
}

/**
 * Reads and validates an offline test. An unknown key is an error, because a misspelled `fail` or `state` would
 * silently test nothing.
 */
export function readTestFile(file: string): OfflineTest {
  const heading = "The test cannot be read.";
  const { value: source, diagnostics: yamlDiagnostics } = parseSingleYamlDocument(requireFileText(file), file);
  if (!source) throw createDiagnosticsError(heading, yamlDiagnostics);
  const { value, diagnostics } = validateSource(testSchema, source);
  const errors = [
    ...diagnostics.map(promoteToError),
    ...findDuplicates(value?.steps.map(({ step }) => step) ?? []).map(([index, step]) =>
      createErrorAt(source, ["steps", index], `"${toSingleLine(step)}" is listed twice.`, "Keep one."),
    ),
  ];
  if (!value || errors.length > 0) throw createDiagnosticsError(heading, errors);
  return value;
}

/** Writes an offline test to `file` as YAML, under an explanatory header. */
export function writeTestFile(file: string, test: OfflineTest): void {
  // Parsing puts the keys in the schema's order.
  const text = stringify(testSchema.parse(test), { lineWidth: 0, aliasDuplicateObjects: false });
  replaceFile(file, HEADER + text);
}
