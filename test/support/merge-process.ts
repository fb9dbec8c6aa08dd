// Merges tasks in a separate process, which kills itself just before rename number `CRASH_AT` if that variable is set.
import { spyOn } from "bun:test";
import * as fs from "node:fs";
import { Worktrees } from "../../src/changes/worktrees";
import { mergeWithoutChecks } from "./merge";

const originalRename = fs.renameSync;
let renameCount = 0;
spyOn(fs, "renameSync").mockImplementation((from, to) => {
  if (++renameCount === Number(process.env.CRASH_AT)) process.kill(process.pid, "SIGKILL");
  originalRename(from, to);
});

const [directoriesJson, ...keys] = process.argv.slice(2);
const worktrees = new Worktrees(JSON.parse(directoriesJson));
await Promise.all(keys.map((key) => mergeWithoutChecks(worktrees, key, { branch: process.env.BRANCH })));
