import * as z from "zod";
import { truncateMiddle } from "../../base/text";
import { UserError } from "../../base/user-error";
import { decodeByteString } from "../../worktrees/filesystem/byte-paths";
import { getBranchTip } from "../../worktrees/git/branches";
import { runGit } from "../../worktrees/git/git";
import { defineStepFunction } from "../step-function";

const MAX_PATCH_LENGTH = 200_000;

export const readCommits = defineStepFunction({
  name: "read-commits",
  description:
    "Returns the patches of the commits on `branch` after the commit `since`. Of a merge, it has only how the conflicts were resolved.",
  input: z.object({ branch: z.string().min(1), since: z.string().regex(/^[0-9a-f]+$/) }),
  result: z.object({ tip: z.string(), hasEdits: z.boolean() }),
  access: "read",
  async run({ branch, since }, { directory }) {
    const tip = await getBranchTip(directory, branch);
    if (!tip) throw new UserError(`There is no branch ${branch}.`);
    const options = ["--reverse", "--first-parent", "--patch", "--diff-merges=remerge", "--format=", "--no-color"];
    const args = ["log", ...options, "--no-show-signature", "--no-ext-diff", "--no-relative", `${since}..${tip}`, "--"];
    const patch = decodeByteString(await runGit(directory, args)).trim();
    return { data: { tip, hasEdits: patch !== "" }, text: truncateMiddle(patch, MAX_PATCH_LENGTH) };
  },
});
