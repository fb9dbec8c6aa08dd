// Gemini CLI and Qwen Code report `end_turn` for a reply that the provider cut off or filtered. Both can log the
// provider's responses, which have the real finish reason.
import { readFile, rm, truncate } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { getValueAtPath, tryParseJson } from "../../formats/value";
import { type AcpFailure, FAILURES_BY_STOP_REASON } from "./outcome";
import { listDirectoryIfExists } from "./settings";

const FILTERED_FINISH_REASON = /^(content_filter|SAFETY|RECITATION|BLOCKLIST|PROHIBITED_CONTENT|SPII)$/;
/** Gemini CLI exports its telemetry in batches, a second after the first event. */
const TELEMETRY_TIMEOUT_MS = 10_000;
const TELEMETRY_POLL_INTERVAL_MS = 50;

/** Reads and deletes the file of Gemini CLI's `--record-responses`. Returns the failure of its last reply, if any. */
export async function takeGeminiReplyFailure(file: string): Promise<AcpFailure | undefined> {
  const lines = (await readFile(file, "utf8").catch(() => "")).split("\n");
  await rm(file, { force: true });
  // Auxiliary calls, such as for routing, are not streamed.
  const lastReply = lines.findLast((line) => line.startsWith('{"method":"generateContentStream"'));
  const chunks = getValueAtPath(tryParseJson(lastReply ?? ""), ["response"]);
  if (!Array.isArray(chunks)) return undefined;
  const finishReason = chunks
    .map((chunk) => getValueAtPath(chunk, ["candidates", "0", "finishReason"]))
    .findLast(Boolean);
  return finishReason
    ? toFailure(finishReason)
    : { reason: "unavailable", cause: "The provider's reply ended without a finish reason." };
}

/**
 * Waits until Gemini CLI's telemetry `file` accounts for the `outputTokenCount` of a prompt, and empties it. Returns the
 * failure of the prompt's last reply, if any.
 */
export async function takeGeminiTelemetryFailure(
  file: string,
  outputTokenCount: number,
): Promise<AcpFailure | undefined> {
  const deadline = Date.now() + TELEMETRY_TIMEOUT_MS;
  for (;;) {
    // The records are indented JSON objects, one after the other.
    const records = (await readFile(file, "utf8").catch(() => "")).split(/(?<=^\})\n/m);
    const replies = records
      .filter((record) => record.includes('"gemini_cli.api_response"'))
      .map((record) => getValueAtPath(tryParseJson(record), ["attributes"]))
      .filter((attributes) => getValueAtPath(attributes, ["role"]) === "main");
    const loggedTokenCount = replies.reduce<number>(
      (sum, reply) => sum + Number(getValueAtPath(reply, ["output_token_count"])),
      0,
    );
    if (loggedTokenCount >= outputTokenCount || Date.now() > deadline) {
      // The CLI keeps the file open for appending.
      await truncate(file).catch(() => {});
      return [getValueAtPath(replies.at(-1), ["finish_reasons"])].flat().map(toFailure).find(Boolean);
    }
    await sleep(TELEMETRY_POLL_INTERVAL_MS);
  }
}

/** Reads and deletes the files of Qwen Code's `--openai-logging`. Returns the failure of its last reply, if any. */
export async function takeQwenReplyFailure(directory: string): Promise<AcpFailure | undefined> {
  // A name starts with the time of the response.
  const files = (await listDirectoryIfExists(directory)).sort().map((name) => join(directory, name));
  try {
    for (const file of files.toReversed()) {
      const entry = tryParseJson(await readFile(file, "utf8"));
      // Only the prompts of the session itself have this separator in their id.
      if (String(getValueAtPath(entry, ["context", "promptId"])).includes("########"))
        return toFailure(getValueAtPath(entry, ["response", "choices", "0", "finish_reason"]));
    }
    return undefined;
  } finally {
    await Promise.all(files.map((file) => rm(file, { force: true })));
  }
}

function toFailure(finishReason: unknown): AcpFailure | undefined {
  if (finishReason === "length" || finishReason === "MAX_TOKENS") return FAILURES_BY_STOP_REASON.max_tokens;
  return FILTERED_FINISH_REASON.test(String(finishReason)) ? FAILURES_BY_STOP_REASON.refusal : undefined;
}
