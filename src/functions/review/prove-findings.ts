import { copyFileSync, existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import * as z from "zod";
import { getCheckoutRoot } from "../../actions/permissions/access";
import { summarizeFailures } from "../../base/failure-output";
import { toSingleLine } from "../../base/text";
import { getErrorMessage, UserError } from "../../base/user-error";
import { secondsSchema } from "../../formats/schemas/fields";
import { runGit } from "../../worktrees/git/git";
import { defineStepFunction, type FunctionContext } from "../step-function";
import { FAULT_MARKER, type Proof, proofSchema, reviewsSchema } from "./schemas";

const DEFAULT_TIMEOUT_SECONDS = 60;
const MAX_DETAIL_LENGTH = 300;

interface Observation {
  /** What the command printed after `FAULT_MARKER`. */
  fault?: string;
  /** Why the command did not end normally. */
  failure?: string;
}

export const proveFindings = defineStepFunction({
  name: "prove-findings",
  description: `Runs each finding's \`command\` on the present files and on those of \`base\`. A fault is proved if only the former prints a line that starts with \`${FAULT_MARKER}\`. Needs \`land: discard\`.`,
  input: z.object({ base: z.string().regex(/^[0-9a-f]+$/), reviews: reviewsSchema, timeout: secondsSchema.optional() }),
  result: z.object({ proofs: z.array(proofSchema) }),
  access: "write",
  async run({ base, reviews, timeout = DEFAULT_TIMEOUT_SECONDS }, context) {
    if (context.task.state?.worktree?.land !== "discard")
      throw new UserError('prove-findings replaces the files in its directory, so its step needs "land: discard".');
    const findings = reviews.flatMap((review) => review?.findings ?? []);
    const commands = new Set(findings.flatMap(({ command }) => (command?.trim() ? command : [])));
    using files = await createTreeSwitcher(getCheckoutRoot(context.directories, context.directory));
    const observe = async (command: string, tree: string): Promise<Observation> => {
      context.setActivity(`on the ${tree === base ? "old" : "new"} code: ${command}`);
      await files.checkout(tree);
      return observeCommand(context, command, timeout * 1000);
    };
    const proofs: Proof[] = [];
    for (const command of commands) {
      const onNew = await observe(command, files.initialTree);
      const onOld = onNew.fault === undefined ? undefined : await observe(command, base);
      proofs.push({ command, ...judgeObservations(onNew, onOld) });
    }
    await files.checkout(files.initialTree);
    return { data: { proofs }, text: proofs.map(({ outcome, detail }) => `${outcome}: ${detail}`).join("\n") };
  },
});

/** Sets the files of the worktree `root` to a tree, which also removes what an earlier command wrote. */
async function createTreeSwitcher(
  root: string,
): Promise<Disposable & { initialTree: string; checkout(tree: string): Promise<void> }> {
  const [ownIndex, temporaryIndex] = [join(root, ".git", "index"), join(root, ".git", "index.proofs")];
  // The copy lists the tracked files that an ignore rule matches, and saves hashing the unchanged ones.
  if (existsSync(ownIndex)) copyFileSync(ownIndex, temporaryIndex);
  const env = { GIT_DIR: join(root, ".git"), GIT_WORK_TREE: root, GIT_INDEX_FILE: temporaryIndex };
  const git = (...args: string[]): Promise<string> => runGit(root, args, { env });
  await git("add", "--all");
  const initialTree = (await git("write-tree")).trim();
  return {
    initialTree,
    async checkout(tree) {
      // New files are judged by the present ignore rules, because older ones may not cover the installed packages.
      await git("read-tree", "--reset", "-u", initialTree);
      await git("add", "--all");
      await git("read-tree", "--reset", "-u", tree);
    },
    [Symbol.dispose]: () => rmSync(temporaryIndex, { force: true }),
  };
}

/** A broken command also exits with an error, so only `FAULT_MARKER` counts as evidence. */
async function observeCommand(context: FunctionContext, command: string, timeoutMs: number): Promise<Observation> {
  const toDetail = (text: string): string => toSingleLine(context.task.job.secrets.mask(text), MAX_DETAIL_LENGTH);
  try {
    const { stdout, output, failure } = await context.runCommand(command, { timeoutMs });
    const faultLine = stdout.split("\n").find((line) => line.trimStart().startsWith(FAULT_MARKER));
    return {
      fault: faultLine && toDetail(faultLine.replace(FAULT_MARKER, "")),
      failure: failure && toDetail(`${failure}: ${summarizeFailures(output)}`),
    };
  } catch (error) {
    if (context.signal.aborted) throw error;
    return { failure: toDetail(`was not run: ${getErrorMessage(error)}`) };
  }
}

function judgeObservations(onNew: Observation, onOld?: Observation): Omit<Proof, "command"> {
  if (!onOld)
    return onNew.failure
      ? { outcome: "inconclusive", detail: `Its command ${onNew.failure}` }
      : { outcome: "not-shown", detail: "Its command ran, and did not show the fault." };
  // The fault may be older than the change, or the command may print it whatever happens.
  if (onOld.fault === onNew.fault)
    return { outcome: "inconclusive", detail: `Its command prints the same on the old code: ${onNew.fault}` };
  if (onOld.fault !== undefined)
    return { outcome: "inconclusive", detail: `New code: ${onNew.fault}. Old code, also faulty: ${onOld.fault}` };
  const oldResult = onOld.failure ? `the command ${toSingleLine(onOld.failure, 120)}` : "no fault";
  return { outcome: "proved", detail: `New code: ${onNew.fault}\nOld code: ${oldResult}` };
}
