import * as z from "zod";
import { truncateLines } from "../../base/text";
import { defineStepFunction } from "../step-function";

const MAX_LISTED_CHANGES = 50;

const filesSchema = z.array(z.string()).nullish();

export const reportMigration = defineStepFunction({
  name: "report-migration",
  description:
    "Reports a migration from its `stages`, in order. Each has the `files` that it was given, its items' `results`, and the files that it `changed` or has `undone`.",
  input: z.object({
    stages: z.array(
      z.object({
        files: filesSchema,
        results: z.array(z.unknown()).nullish(),
        changed: filesSchema,
        undone: filesSchema,
      }),
    ),
    notes: z.array(z.string().nullable()).default([]),
    run: z.string(),
  }),
  result: z.object({ changed: z.array(z.string()), unchanged: z.array(z.string()), failed: z.array(z.string()) }),
  access: "none",
  async run({ stages, notes, run }) {
    const states = new Map<string, "changed" | "unchanged" | "failed">();
    for (const { files, results, changed, undone } of stages) {
      for (const [index, file] of (files ?? []).entries()) {
        if (results?.[index] === null) states.set(file, "failed");
        else states.getOrInsert(file, "unchanged");
      }
      for (const file of changed ?? []) if (states.get(file) !== "failed") states.set(file, "changed");
      for (const file of undone ?? []) states.delete(file);
    }
    const listFiles = (state: string): string[] => [...states.keys()].filter((file) => states.get(file) === state);
    const data = { changed: listFiles("changed"), unchanged: listFiles("unchanged"), failed: listFiles("failed") };
    const { changed, unchanged, failed } = data;
    const lines = [
      `Changed ${changed.length} file(s), not committed: ${truncateLines(changed, MAX_LISTED_CHANGES).join(", ")}`,
      ...notes,
      unchanged.length > 0 && `Left as they were: ${unchanged.join(", ")}`,
      failed.length > 0 && `NOT DONE: ${failed.join(", ")}\nTo try those again: opun run --resume ${run}`,
    ];
    const text = states.size > 0 ? lines.filter(Boolean).join("\n") : "Nothing to do: no file needs this change.";
    return { data, text: `${text}\n` };
  },
});
