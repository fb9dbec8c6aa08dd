// Eight background tasks launched in one turn, and how soon a result reaches an idle parent.
import { setTimeout as sleep } from "node:timers/promises";
import { getBriefName, isChildRequest, waitForSessionIdle } from "../../test/support/delegation";
import { waitUntil } from "../../test/support/driver";
import type { TestHost } from "../../test/support/harness";
import type { ModelRequest } from "../../test/support/model";
import { type BenchmarkSelection, compareContenders } from "../comparison";
import type { Contender } from "../contenders";
import { countInputTokens } from "../measure";
import { computeMedian, createUpperBoundTarget, type SectionResult } from "../table";

const TASK_DELAYS_MS = Array.from({ length: 8 }, (_, index) => 1000 + 700 * index);
const PARENT_MS = 300;
const WAKE_ROUNDS = { max: 9, min: 2, budgetMs: 4500 };

export async function benchmarkTasks(selection: BenchmarkSelection): Promise<SectionResult> {
  const results = await compareContenders("tasks", selection, async (host, contender) => {
    const { requests } = await runFanOut(host, contender, TASK_DELAYS_MS, PARENT_MS);
    const wakeTimes: number[] = [];
    const deadline = Date.now() + WAKE_ROUNDS.budgetMs;
    while (wakeTimes.length < WAKE_ROUNDS.min || (wakeTimes.length < WAKE_ROUNDS.max && Date.now() < deadline))
      wakeTimes.push((await runFanOut(host, contender, [500], 0)).wakeMs);
    const input = requests.reduce((sum, request) => sum + countInputTokens(request), 0);
    return { calls: requests.length, input, wake: computeMedian(wakeTimes) };
  });
  const labels = {
    calls: "8 tasks: parent calls",
    input: "8 tasks: parent input tokens",
    wake: "Child's last byte to parent's request, ms",
  };
  const targets = selection.hosts.flatMap((host) => {
    const getOpunMetric = (key: string): number => results.get(host, "opun", key);
    const wakeLimitMs = results.get(host, "host", "wake") + 25;
    return [
      createUpperBoundTarget(`${labels.calls}, ${host}.x`, getOpunMetric("calls"), 3, ""),
      createUpperBoundTarget(
        `Child's last byte to parent's request, ${host}.x`,
        getOpunMetric("wake"),
        wakeLimitMs,
        "ms",
        "host alone + 25",
      ),
    ];
  });
  return { tables: [results.toTable("Background tasks", labels)], targets };
}

/**
 * Runs one background task for each of `delays`. Returns the parent's requests up to the first that has every result,
 * and the time from the last child's answer to the parent's next request.
 */
async function runFanOut(
  host: TestHost,
  contender: Contender,
  delays: number[],
  parentMs: number,
): Promise<{ requests: ModelRequest[]; wakeMs: number }> {
  const formatAnswer = (index: number | string): string =>
    `Finding ${index}: the handler is in src/part${index}.ts:42.`;
  const hasAllResults = ({ transcript }: ModelRequest): boolean =>
    delays.every((_, i) => transcript.includes(formatAnswer(i)));
  const session = await host.createSession();
  const requests: ModelRequest[] = [];
  let answeredAt = 0;
  host.model.script(async (request) => {
    if (isChildRequest(request)) {
      await sleep(delays[Number(getBriefName(request))]);
      answeredAt = Date.now();
      return formatAnswer(getBriefName(request));
    }
    if (request.session !== session) return "Done.";
    requests.push(request);
    await sleep(parentMs);
    if (request.step === 0)
      return { tools: delays.map((_, i) => contender.delegate(host.version, "search", `brief:${i} Find it.`, true)) };
    if (hasAllResults(request)) return "Done.";
    const collectCalls = request.newResults.length === 0 ? (contender.collect?.(request.lastUser) ?? []) : [];
    return collectCalls.length > 0 ? { tools: collectCalls } : "Waiting.";
  });
  await host.send(session, "Find the handlers.");
  const finalRequest = await waitUntil(() => requests.find(hasAllResults));
  await waitForSessionIdle(host, session);
  const wakeRequest = requests.find(({ receivedAt }) => receivedAt >= answeredAt) ?? finalRequest;
  return {
    requests: requests.slice(0, requests.indexOf(finalRequest) + 1),
    wakeMs: wakeRequest.receivedAt - answeredAt,
  };
}
