// A dependent job: a search, then three reviews of what it found, then a summary of those.
import { setTimeout as sleep } from "node:timers/promises";
import { getBriefName, isChildRequest } from "../../test/support/delegation";
import type { TestHost } from "../../test/support/harness";
import { createToolCall, type ModelAnswer, type ModelRequest } from "../../test/support/model";
import { type BenchmarkSelection, compareContenders, type Metrics } from "../comparison";
import type { Contender } from "../contenders";
import { countInputTokens, countTextTokens, measureMs, runRounds } from "../measure";
import { computeMedian, createUpperBoundTarget, type SectionResult } from "../table";

/** The duration of the search, of a review and of the summary, for any agent. */
const STAGE_MS = 1000;
const OTHER_CALL_MS = 300;
const ROUNDS = 3;
const ANGLES = ["security", "performance", "correctness"];

const generateLines = (count: number, formatLine: (index: number) => string): string =>
  Array.from({ length: count }, (_, index) => formatLine(index)).join("\n");
const SEARCH_RESULT = generateLines(
  15,
  (i) => `src/auth/part${i}.ts:${12 + 7 * i} - reads the session cookie and checks its signature`,
);
const SUMMARY = generateLines(
  10,
  (i) => `${i + 1}. Fix src/auth/part${i}.ts first: all three reviews point at its cookie check.`,
);
const generateReview = (angle: string): string =>
  generateLines(
    12,
    (i) => `src/auth/part${i}.ts:${20 + i} - a ${angle} fault: the cookie is used before it has been checked`,
  );

const SEARCH_PROMPT = "brief:search List the code that handles login sessions.";
const formatReviewPrompt = (angle: string, searchResult: string): string =>
  `brief:${angle} Review this code for ${angle}:\n${searchResult}`;
const STEPS = [
  { id: "search", subagent: "explore", prompt: SEARCH_PROMPT },
  ...ANGLES.map((id) => ({
    id,
    subagent: "oracle",
    depends_on: ["search"],
    prompt: formatReviewPrompt(id, "{{search.output}}"),
  })),
  { id: "summary", prompt: `brief:summary Sum up these reviews: ${ANGLES.map((id) => `{{${id}.output}}`).join(" ")}` },
];

/** Returns the parent's answer, and its duration in milliseconds. */
type ParentScript = (request: ModelRequest) => [ModelAnswer, number];

export async function benchmarkJob(selection: BenchmarkSelection): Promise<SectionResult> {
  const files = { ".opencode/opun/workflows/audit.yaml": JSON.stringify({ name: "audit", agents: STEPS }) };
  const results = await compareContenders(
    "job",
    selection,
    async (host, contender) => {
      if (contender.id !== "opun") return measureJob(host, createManualParent(host, contender));
      const saved = await measureJob(host, createWorkflowParent({ name: "audit" }));
      return {
        ...(await measureJob(host, createWorkflowParent({ steps: STEPS }))),
        savedTokens: saved.tokens,
        savedMs: saved.ms,
      };
    },
    { files },
  );
  const labels = {
    calls: "Parent calls",
    tokens: "All tokens (ours: inline steps)",
    savedTokens: "All tokens, as a saved workflow",
    ms: "Wall time, ms (ours: inline steps)",
    savedMs: "Wall time, ms, as a saved workflow",
  };
  const targets = selection.hosts.flatMap((host) => {
    const getOpunMetric = (key: string): number => results.get(host, "opun", key);
    const getBestPeerMetric = (key: string): number => results.getMinimum(host, key, ({ peer }) => peer);
    return [
      createUpperBoundTarget(
        `Dependent job, inline: tokens, ${host}.x`,
        getOpunMetric("tokens"),
        getBestPeerMetric("tokens") / 2,
        "",
        "½ of the best peer",
      ),
      createUpperBoundTarget(
        `Dependent job, inline: wall time, ${host}.x`,
        getOpunMetric("ms"),
        getBestPeerMetric("ms"),
        "ms",
        "the best peer",
      ),
    ];
  });
  return { tables: [results.toTable("Search, three reviews, summary", labels)], targets };
}

/** Returns a parent that starts the workflow with one call, and then repeats the summary in full. */
function createWorkflowParent(workflowArguments: object): ParentScript {
  return ({ step, transcript }) => {
    if (step === 0) return [createToolCall("workflow_run", { ...workflowArguments, sync: true }), OTHER_CALL_MS];
    return [{ text: requireInputs(transcript, [SUMMARY], SUMMARY) }, OTHER_CALL_MS];
  };
}

/** Returns a parent that delegates each stage with the fewest possible calls, and writes the summary itself. */
function createManualParent({ version }: TestHost, { delegate }: Contender): ParentScript {
  return ({ step, transcript }) => {
    if (step === 0) return [{ tools: [delegate(version, "search", SEARCH_PROMPT, false)] }, OTHER_CALL_MS];
    if (step > 1) return [{ text: requireInputs(transcript, ANGLES.map(generateReview), SUMMARY) }, STAGE_MS];
    const searchResult = requireInputs(transcript, [SEARCH_RESULT], SEARCH_RESULT);
    return [
      { tools: ANGLES.map((id) => delegate(version, "review", formatReviewPrompt(id, searchResult), false)) },
      OTHER_CALL_MS,
    ];
  };
}

function answerChild(request: ModelRequest): [ModelAnswer, number] {
  const stage = getBriefName(request);
  if (stage === "search") return [{ text: SEARCH_RESULT }, STAGE_MS];
  if (stage === "summary")
    return [{ text: requireInputs(request.transcript, ANGLES.map(generateReview), SUMMARY) }, STAGE_MS];
  return [{ text: requireInputs(request.transcript, [SEARCH_RESULT], generateReview(stage)) }, STAGE_MS];
}

/** Returns `answer` if `transcript` contains every line of `inputs`. Throws otherwise. */
function requireInputs(transcript: string, inputs: string[], answer: string): string {
  if (inputs.flatMap((text) => text.split("\n")).every((formatLine) => transcript.includes(formatLine))) return answer;
  throw new Error("A stage did not get its input.");
}

async function measureJob(host: TestHost, answerParent: ParentScript): Promise<Metrics> {
  const rounds = await runRounds(ROUNDS, async () => {
    const answers: ModelAnswer[] = [];
    host.model.script(async (request) => {
      const [answer, ms] = isChildRequest(request) ? answerChild(request) : answerParent(request);
      answers.push(answer);
      return sleep(ms, answer);
    });
    const session = await host.createSession();
    const ms = await measureMs(async () => {
      const finalText = await host.prompt(session, "Audit the login sessions.");
      if (finalText !== SUMMARY) throw new Error(`The job ended with: ${finalText}`);
    });
    const { requests } = host.model;
    const history = requests.flatMap(({ messages }) => messages.filter(({ role }) => role === "assistant"));
    const assistantMessages = [...answers, ...history.map(({ text, calls }) => ({ text, tools: calls }))];
    const counts = [
      ...requests.map(countInputTokens),
      ...assistantMessages.map(({ text = "", tools = [] }) =>
        countTextTokens(text + tools.map((toolCall) => JSON.stringify(toolCall)).join("")),
      ),
    ];
    const calls = requests.filter((request) => !isChildRequest(request)).length;
    return { ms, calls, tokens: counts.reduce((sum, count) => sum + count) };
  });
  return Object.fromEntries(
    ["ms", "calls", "tokens"].map((key) => [key, computeMedian(rounds.map((round) => round[key]))]),
  );
}
