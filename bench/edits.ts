// A job with one small edit in each of many files, as each contender would run it.
import { acceptsAnswersWithEdits, listBatchItems } from "../test/support/batches";
import { createHostToolCalls, getBriefName, isChildRequest } from "../test/support/delegation";
import type { TestHost } from "../test/support/harness";
import { combineToolCalls, createToolCall, type ModelAnswer, type ModelRequest } from "../test/support/model";
import { type Charge, createBilledScript } from "./billed-model";
import type { InputSizes } from "./comparison";
import type { Contender } from "./contenders";
import { countTextTokens, measureMs } from "./measure";

const SPEC = "docs/spec.md";
export const [OLD_LINE, NEW_LINE] = ["const VERSION = 1;", "const VERSION = 2;"];
const SPEC_END = "That is the whole specification.";
const RULES_END = "Those are all of the project's rules.";

export type EditJob = "edits" | "spec";

export function listPathsToEdit(items: number): string[] {
  return Array.from({ length: items }, (_, index) => `src/part${index}.js`);
}

export function createProjectFiles(paths: string[], sizes: InputSizes): Record<string, string> {
  const formatRule = (index: number): string =>
    `- Rule ${index}: keep each module of area ${index} small, name what it exports, and test what a caller sees.`;
  const formatClause = (index: number): string =>
    `${index}. A module of kind ${index} states its version at the top. It refuses a record of a later version, ` +
    "and says which version it found and which one it can read.";
  const formatCodeLine = (index: number): string =>
    `export function total${index}(order) { return order.lines.reduce((sum, line) => sum + line.price, ${index}); }`;
  return {
    "AGENTS.md": `${generateLines(sizes.rules, formatRule)}${RULES_END}\n`,
    [SPEC]: `${generateLines(sizes.spec, formatClause)}${SPEC_END}\n`,
    ...Object.fromEntries(
      paths.map((path) => [path, `// ${path}\n${OLD_LINE}\n${generateLines(sizes.file, formatCodeLine)}`]),
    ),
  };
}

function generateLines(tokens: number, formatLine: (index: number) => string): string {
  const count = Math.round(tokens / countTextTokens(`${formatLine(1)}\n`));
  return Array.from({ length: count }, (_, index) => `${formatLine(index)}\n`).join("");
}

interface EditJobOptions {
  job: EditJob;
  paths: string[];
  isolate?: boolean;
  /** If set, the parent does the job itself, with this many calls in a turn. */
  callsPerTurn?: { reads: number; edits: number };
}

/**
 * Runs the edit job with `contender`, restores the checkout, and returns the charges and the wall time. Throws if a
 * file was not edited.
 */
export async function runEditJob(
  host: TestHost,
  contender: Contender,
  options: EditJobOptions,
): Promise<{ charges: Charge[]; ms: number }> {
  const launchAnswer = createLaunchAnswer(host, contender, options);
  const { script, charges } = createBilledScript((request) => {
    if (isChildRequest(request)) return answerChild(host, request, options.job);
    if (options.callsPerTurn) return answerAlone(host, request, options);
    return request.step === 0 ? launchAnswer : { text: "Every file is at version 2." };
  });
  host.model.script(script);
  const session = await host.createSession();
  const ms = await measureMs(() => host.prompt(session, "Bring every module to version 2."));
  const uneditedPaths = options.paths.filter((path) => !host.sandbox.read(path).includes(NEW_LINE));
  if (uneditedPaths.length > 0)
    throw new Error(`Not edited: ${uneditedPaths.join(", ")}\n${host.model.requests.at(-1).transcript}`);
  host.sandbox.git("checkout", "--", ".");
  return { charges, ms };
}

/**
 * Returns the parent's answer that starts the job. Other contenders cannot include a file in a prompt, and copying the
 * spec into each prompt would cost more than reading it.
 */
function createLaunchAnswer(
  { version }: TestHost,
  { id, delegate }: Contender,
  { job, paths, isolate }: EditJobOptions,
): ModelAnswer {
  const formatBrief = (path: string): string => `Bring this module to version 2. brief:${path}`;
  if (id === "opun") {
    const prompt = job === "spec" ? `{{file:${SPEC}}}\n\n${formatBrief("{{item}}")}` : formatBrief("{{item}}");
    return createToolCall("workflow_run", {
      steps: [{ id: "edit", for_each: paths, batch: "auto", prompt, isolate }],
      sync: true,
    });
  }
  const promptPrefix = job === "spec" ? `Follow ${SPEC}. ` : "";
  return { tools: paths.map((path) => delegate(version, "edit", promptPrefix + formatBrief(path), false)) };
}

/** Scripts a session that reads some files in one turn and edits them in the next ones, until all are done. */
function answerAlone(
  host: TestHost,
  { step }: ModelRequest,
  { job, paths, callsPerTurn }: EditJobOptions,
): ModelAnswer {
  const { read, edit } = createHostToolCalls(host);
  const toChunks = (list: string[], size: number): string[][] => [
    ...Map.groupBy(list, (_, index) => Math.floor(index / size)).values(),
  ];
  const turns = toChunks(paths, callsPerTurn.reads).flatMap((readPaths, index) => [
    [...(job === "spec" && index === 0 ? [SPEC] : []), ...readPaths].map(read),
    ...toChunks(readPaths, callsPerTurn.edits).map((chunk) => chunk.map((path) => edit(path, OLD_LINE, NEW_LINE))),
  ]);
  return turns[step] ? combineToolCalls(...turns[step]) : { text: "Every file is at version 2." };
}

/**
 * Scripts a child: it reads the files that are not in its context in one reply, then edits, then answers. It answers
 * together with its edits only if its prompt asks for that.
 */
function answerChild(host: TestHost, request: ModelRequest, job: EditJob): ModelAnswer {
  const { read, edit } = createHostToolCalls(host);
  const contextText = `${request.system}\n${request.transcript}`;
  const batchPaths = listBatchItems(request.transcript);
  const paths = batchPaths.length > 0 ? batchPaths : [getBriefName(request)];
  if (!contextText.includes(RULES_END)) throw new Error("A child's request does not contain AGENTS.md.");
  const text = batchPaths.length > 0 ? `<answer n="1-${paths.length}">At version 2.</answer>` : "At version 2.";
  if (request.toolResults.some(({ name }) => name === "edit")) return { text };
  const unreadPaths = [
    ...(job === "spec" && !contextText.includes(SPEC_END) ? [SPEC] : []),
    ...paths.filter((path) => !contextText.includes(`// ${path}`)),
  ];
  if (unreadPaths.length === 0) {
    const edits = combineToolCalls(...paths.map((path) => edit(path, OLD_LINE, NEW_LINE)));
    return acceptsAnswersWithEdits(request.transcript) ? { ...edits, text } : edits;
  }
  if (request.step > 0) throw new Error(`A child could not read all of ${unreadPaths.join(" and ")}.`);
  return combineToolCalls(...unreadPaths.map(read));
}
