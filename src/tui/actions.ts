// The actions that the user can perform on one row of the job tree.

import { toSingleLine } from "../base/text";
import type { DialogChoice, Screen } from "../hosts/screen";
import { submitAnswer } from "../operations/answer";
import { cancelTargets, USER_ACTOR } from "../operations/cancel";
import { describeJobOrTask } from "../operations/describe";
import { sendTaskMessage } from "../operations/task-message";
import { flattenRows, isRowActive, type TreeRow } from "../views/job-tree";
import { joinWithDots, STATE_STYLES } from "../views/labels";
import { getChangeChoices } from "./changes";
import { showPagedText, truncateForPromptDialog } from "./pager";
import { sendOpunCommand } from "./send";
import type { SessionTree } from "./sessions";

export type MenuAction = () => unknown;

interface ReplyOption {
  title: string;
  allow: boolean;
  placeholder: string;
  /** Whether text from the user is required, optional or ignored. */
  textInput: "needed" | "optional" | "unused";
}

function createRejectOption(title: string): ReplyOption {
  return { title, allow: false, textInput: "optional", placeholder: "Why, or what to change (optional)" };
}

const REPLY_OPTIONS: Record<Exclude<TreeRow["waitsFor"], "approval" | undefined>, ReplyOption[]> = {
  permission: [
    { title: "Allow once", allow: true, textInput: "unused", placeholder: "Enter allows it" },
    createRejectOption("Reject"),
  ],
  question: [
    { title: "Answer", allow: true, textInput: "needed", placeholder: "Your answer" },
    createRejectOption("Decline"),
  ],
  conversation: [
    { title: "Reply", allow: true, textInput: "needed", placeholder: "Your message" },
    { title: "Accept and go on", allow: true, textInput: "unused", placeholder: "Enter ends the conversation" },
    createRejectOption("Stop the step"),
  ],
};

/**
 * Returns the menu choices that apply to `row` in its current state: answer, review changes, send a message, open the
 * session, resume, show details and cancel.
 */
export function getRowActions(screen: Screen, tree: SessionTree, row: TreeRow): DialogChoice<MenuAction>[] {
  const { id, session, waitsFor } = row;
  const choices: DialogChoice<MenuAction>[] = (waitsFor && waitsFor !== "approval" ? REPLY_OPTIONS[waitsFor] : []).map(
    (option) => ({
      title: option.title,
      value: () => promptAndSubmitReply(screen, tree, row, option),
    }),
  );
  choices.push(...getChangeChoices(screen, tree, row));
  const acceptsMessage =
    id && isRowActive(row) && !waitsFor && (session || (row.kind === "task" && row.state === "queued"));
  if (acceptsMessage) choices.push({ title: "Send it a message", value: () => sendMessage(screen, tree, row) });
  if (session) choices.push({ title: "Open its session", value: () => screen.openSession(session) });
  const hasFailure = flattenRows([row]).some(({ state }) => state === "failed" || state === "tolerated");
  if (row.kind === "run" && !isRowActive(row) && (row.state !== "completed" || hasFailure))
    choices.push({
      title: "Resume",
      description: "finished steps are kept",
      value: () => sendOpunCommand(screen, "resume", row.job),
    });
  choices.push({
    title: "Show details",
    value: () => showPagedText(screen, toSingleLine(row.title, 60), formatRowDetails(tree, row)),
  });
  const isCancellable = isRowActive(row) && (row.kind !== "step" || !row.children.some(({ kind }) => kind === "step"));
  if (id && isCancellable) choices.push({ title: `Cancel this ${row.kind}`, value: () => cancelRows(tree, [row]) });
  return choices;
}

/** Returns a "Cancel all" menu choice if more than one job of `tree` is active, and otherwise an empty list. */
export function getCancelAllChoices(tree: SessionTree): DialogChoice<MenuAction>[] {
  const activeRows = tree.rows.filter(isRowActive);
  return activeRows.length > 1
    ? [{ title: `Cancel all ${activeRows.length}`, value: () => cancelRows(tree, activeRows) }]
    : [];
}

async function cancelRows(tree: SessionTree, rows: TreeRow[]): Promise<void> {
  const targets = rows.map((row) => tree.findTarget(row));
  await cancelTargets(await tree.getApp(), targets, { by: USER_ACTOR });
}

async function promptAndSubmitReply(
  screen: Screen,
  tree: SessionTree,
  row: TreeRow,
  option: ReplyOption,
): Promise<void> {
  const { allow, placeholder } = option;
  const title = `${option.title}: ${toSingleLine(row.title, 40)}`;
  const enteredText = await screen.ask({
    title,
    placeholder,
    text: truncateForPromptDialog(screen, row.detail ?? ""),
  });
  if (enteredText === undefined || (option.textInput === "needed" && !enteredText.trim())) return;
  const text = option.textInput === "unused" ? undefined : enteredText.trim() || undefined;
  await submitAnswer(await tree.getApp(), tree.findTarget(row), { allow, text, displayedQuestion: row.detail });
}

async function sendMessage(screen: Screen, tree: SessionTree, row: TreeRow): Promise<void> {
  const title = toSingleLine(row.title, 40);
  const text = "It reads this before its next step, and goes on with its work.";
  const enteredText = (await screen.ask({ title: `Message: ${title}`, text, placeholder: "Your message" }))?.trim();
  if (!enteredText) return;
  await sendTaskMessage(await tree.getApp(), tree.findTarget(row), enteredText);
  screen.showToast({ title, message: "It has your message.", variant: "success" });
}

function formatRowDetails(tree: SessionTree, row: TreeRow): string {
  const hasOwnJobOrTask = row.kind !== "step" || row.id !== undefined;
  return hasOwnJobOrTask
    ? describeJobOrTask(tree.findTarget(row))
    : joinWithDots([row.job, STATE_STYLES[row.state].label, row.detail]);
}
