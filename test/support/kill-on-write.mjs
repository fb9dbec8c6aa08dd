// Preloaded into an `opun` command. Writes its process ID to `$HOME/pid`, and kills it just before it renames a file to
// a path that matches `KILL_BEFORE`, or just after for `KILL_AFTER`. `KILL_ARMED_BY` is a path that must match first.
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";

const { HOME, KILL_BEFORE = "$.", KILL_AFTER = "$.", KILL_ARMED_BY } = process.env;
const { renameSync } = fs;
let isArmed = !KILL_ARMED_BY;
const killIfMatching = (pattern, path) => isArmed && new RegExp(pattern).test(path) && process.kill(process.pid, 9);

fs.writeFileSync(`${HOME}/pid`, `${process.pid}`);
fs.renameSync = (from, to) => {
  killIfMatching(KILL_BEFORE, `${to}`);
  renameSync(from, to);
  killIfMatching(KILL_AFTER, `${to}`);
  isArmed ||= new RegExp(KILL_ARMED_BY).test(`${to}`);
};
syncBuiltinESMExports();
