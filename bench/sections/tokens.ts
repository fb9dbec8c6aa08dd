// The input tokens of the first request of the main agent, and of a search subagent.
import { isChildRequest } from "../../test/support/delegation";
import { type BenchmarkSelection, compareContenders } from "../comparison";
import { countInputTokens } from "../measure";
import { createUpperBoundTarget, type SectionResult } from "../table";

const QUESTION = "Where is the session cookie set?";
const MAIN_LIMIT_RATIO = { 1: 0.85, 2: 1.15 };

export async function benchmarkTokens(selection: BenchmarkSelection): Promise<SectionResult> {
  const results = await compareContenders("tokens", selection, async (host, contender) => {
    const search = contender.delegate(host.version, "search", `brief: ${QUESTION}`, false);
    host.model.script((request) =>
      isChildRequest(request) || request.step > 0 ? "In login.ts." : { tools: [search] },
    );
    if (host.version === 1) await host.prompt(await host.createSession(), QUESTION);
    else await host.run(QUESTION);
    const { requests } = host.model;
    return { main: countInputTokens(requests[0]), search: countInputTokens(requests.find(isChildRequest)) };
  });
  const labels = { main: "Main agent's first request", search: "Search subagent's first request" };
  const targets = selection.hosts.flatMap((host) =>
    (["main", "search"] as const).map((key) => {
      const [ratio, limitLabel] =
        key === "main" ? [MAIN_LIMIT_RATIO[host], `${MAIN_LIMIT_RATIO[host]} × host alone`] : [1, "host alone"];
      const limit = ratio * results.get(host, "host", key);
      return createUpperBoundTarget(
        `${labels[key]}, ${host}.x`,
        results.get(host, "opun", key),
        limit,
        "tokens",
        limitLabel,
      );
    }),
  );
  return { tables: [results.toTable("Tokens in a request", labels)], targets };
}
