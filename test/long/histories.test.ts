// A few seeds of `npm run test:histories`. A change to the generator changes what each seed does, so choose them again.
import { expect, test } from "bun:test";
import { runSeed } from "../histories/run-seed";

const TIMEOUT_MS = 300_000;

const SEEDS: [seed: number, title: string][] = [
  [4, "a pick, a retry and held work survive a commit, a prune and an amend"],
  [186, "a held workflow lands once although apply is killed, and can be reverted after a commit"],
  [195, "a killed run resumes onto its branch and the checkout after an amend"],
  [294, "a retry in a shared worktree lands its edit once"],
  [116, "a merged and committed step that runs again lands its edit once"],
  [25528, "a step that failed verify under continue_on_error does not land from a shared worktree"],
  [2439, "an item that failed and was removed does not land from a shared worktree"],
  [12909, "a resume in a shared worktree sees the user's fix"],
  [135, "a finished step that is removed from a held workflow does not land"],
  [1, "a workflow that has landed twice and was reverted runs again"],
];

for (const [seed, title] of SEEDS) {
  test(`seed ${seed}: ${title}`, async () => expect((await runSeed(seed))?.report).toBeUndefined(), TIMEOUT_MS);
}
