// The view in which the user reads and answers an approval. It replaces the host's permission prompt.
import { toSingleLine } from "../base/text";
import type { Screen } from "../hosts/screen";
import { listApprovalOptions, submitAnswer } from "../operations/answer";
import type { TreeRow } from "../views/job-tree";
import { showPagedText } from "./pager";
import { sendOpunCommand } from "./send";
import type { SessionTree } from "./sessions";

/** Shows the whole question of the approval `row`, and submits the user's answer. Escape leaves it pending. */
export async function showApproval(screen: Screen, tree: SessionTree, row: TreeRow): Promise<void> {
  const question = row.unansweredQuestion ?? row.detail ?? "";
  const options = listApprovalOptions(row.canRevise);
  const title = `${toSingleLine(tree.jobs.find(({ id }) => id === row.job)?.title ?? "", 40)} › ${toSingleLine(row.title, 30)}`;
  for (;;) {
    const option = await showPagedText(screen, title, question, options);
    if (!option) return;
    const { allow, notePrompt } = option;
    const text =
      notePrompt && (await screen.ask({ title: option.title, text: notePrompt, placeholder: "Your note" }))?.trim();
    if (notePrompt && !text) continue;
    const result = await submitAnswer(await tree.getApp(), tree.findTarget(row), {
      allow,
      text,
      displayedQuestion: question,
    });
    if ("resume" in result) await sendOpunCommand(screen, allow ? "approve" : "reject", row.id ?? row.job, text);
    return;
  }
}
