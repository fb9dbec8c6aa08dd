// Entry point of the subprocess that compares a large worktree, or its source checkout, with the stored file record.
// The parent process writes the request to stdin as JSON and reads the result from stdout.
import { readFileSync } from "node:fs";
import { compareRecordWithDisk, type RecordComparison } from "./worktrees/sync/record-comparison";

const comparison: RecordComparison = JSON.parse(readFileSync(0, "utf8"));
process.chdir(comparison.rootDirectory);
process.stdout.write(JSON.stringify(compareRecordWithDisk({ ...comparison, rootDirectory: "." })));
