// The end of `opun setup`: the built-in jobs, and one to try in this project.
import { spawnSync } from "node:child_process";
import { detectVariableValues } from "../../actions/test-command";
import type { AppDirectories } from "../../config/directories";
import { findLibraryEntry, getEntriesByKind, type Library } from "../../library/library";
import { formatTable } from "../terminal/terminal";

export function formatFirstSteps(library: Library, directories: AppDirectories): string {
  const jobs = getEntriesByKind({ ...library, entries: [] }, "workflow").map(({ name, description }) => [
    `/${name}`,
    description,
  ]);
  return [
    "",
    'These jobs are slash commands in OpenCode. In a terminal, start with "opun run JOB --help".',
    formatTable(jobs, "  "),
    "",
    `Next: ${suggestFirstJob(library, directories)}`,
  ].join("\n");
}

function suggestFirstJob(library: Library, directories: AppDirectories): string {
  const { status, stdout } = spawnSync(
    "git",
    ["--no-optional-locks", "status", "--porcelain", "--untracked-files=no"],
    { cwd: directories.directory },
  );
  if (status !== 0) return "start OpenCode in a git repository, and type /ship and a small task.";
  if (stdout.length > 0) return "start OpenCode here and type /review-diff, to review your uncommitted changes.";
  const [testCommand] = Object.values(
    detectVariableValues(findLibraryEntry(library, "workflow", "ship")?.value.variables ?? [], directories),
  );
  return `start OpenCode here, and type /ship and a small task. It builds on a new branch${testCommand ? `, tested with "${testCommand}"` : ""}.`;
}
