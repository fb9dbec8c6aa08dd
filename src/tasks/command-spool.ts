import type { CommandOutcome } from "../actions/shell";
import type { Output } from "../engine/output";
import type { OutputWriter } from "../store/output-writer";

/** Less than half of the shortest `maxOutputLength`, so that neither end includes the cut in the middle. */
const EXCERPT_LENGTH = 3900;

/** Returns the whole output that `spool` has stored, or only its ends if the command exceeded the output limit. */
export function finishCommandOutput(
  outputs: OutputWriter,
  { ended, output }: CommandOutcome,
  spool: ReturnType<OutputWriter["createSpool"]>,
): Output {
  if (ended !== "output-limit") return spool.finish();
  // A credential that is cut could not be masked, so only whole lines are kept.
  const head = output.slice(0, output.lastIndexOf("\n", EXCERPT_LENGTH) + 1);
  const tail = output.slice(-EXCERPT_LENGTH).replace(/^.*\n?/, "");
  return outputs.toJournalOutput({ text: `${head}[…]\n${tail}` });
}
