// Selects the messages of a model's turn that form the turn's answer.

/** A final message with more characters than this is a complete answer. */
const MAX_CLOSING_MESSAGE_LENGTH = 400;
/** An earlier message with fewer characters than this is only an announcement of the model's next action. */
const MIN_REPORT_LENGTH = 200;
/** How many preceding model calls are searched for a report when the final message does not refer back to one. */
const REPORT_LOOKBACK_CALL_COUNT = 3;
const BACK_REFERENCE_PATTERN = /\b(above|(previous|earlier|last) (message|reply|response))\b/i;

export const STEP_LIMIT_REACHED =
  "The model used all the steps that OpenCode allows its agent (`steps`) before it was done.";

export interface TurnAnswer {
  text: string;
  /** The report that preceded `text`, if `text` is a bare value that a program may parse. */
  report?: string;
}

/**
 * Returns a turn's answer: `lastText`, with an earlier report if `lastText` is only a short closing message. Models
 * often write their report, make one more tool call, and end with a single line. `earlierTexts` holds the text of each
 * model call before the last, with "" for a call without text.
 */
export function assembleTurnAnswer(earlierTexts: string[], lastText: string): TurnAnswer {
  const report = lastText.length > MAX_CLOSING_MESSAGE_LENGTH ? "" : findEarlierReport(earlierTexts, lastText);
  if (!report) return { text: lastText };
  return isMachineReadable(lastText) ? { text: lastText, report } : { text: `${report}\n\n${lastText}` };
}

function findEarlierReport(earlierTexts: string[], lastText: string): string {
  const recentTexts = earlierTexts.slice(-REPORT_LOOKBACK_CALL_COUNT);
  const reports = recentTexts.filter((text) => text.length >= Math.max(MIN_REPORT_LENGTH, 2 * lastText.length));
  if (reports.length > 0 || !BACK_REFERENCE_PATTERN.test(lastText)) return reports.join("\n\n");
  return earlierTexts.reduce((longestText, text) => (text.length >= longestText.length ? text : longestText), "");
}

/** Whether `text` is JSON, a verdict or a list of names. */
function isMachineReadable(text: string): boolean {
  if (/^(```|[[{].*[\]}]$)/s.test(text)) return true;
  const isSingleToken = (line: string): boolean => /^([-*] )?\S*$/.test(line) && !/[.!。]$|^Done$/.test(line);
  return text.split("\n").every((line) => isSingleToken(line.trim()));
}
