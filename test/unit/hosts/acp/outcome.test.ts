import { expect, test } from "bun:test";
import { appendFileSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { RequestError } from "@agentclientprotocol/sdk";
import { classifyAcpError, detectQuotaError } from "../../../../src/hosts/acp/outcome";
import {
  takeGeminiReplyFailure,
  takeGeminiTelemetryFailure,
  takeQwenReplyFailure,
} from "../../../../src/hosts/acp/response-log";
import { getTurnResult } from "../../../../src/hosts/opencode-2/outcome";
import { useScratchProjects } from "../../../support/repository";

const createScratchProject = useScratchProjects();
const RESET_TIME = Date.UTC(2100, 0);

test.each([{ resetsAt: new Date(RESET_TIME).toISOString() }, { rateLimit: { resetsAt: RESET_TIME / 1000 } }])(
  "Claude Code's subscription limit is a quota that resets at %j",
  (data) => {
    const error = new RequestError(-32003, "You've hit your session limit", data);
    expect(detectQuotaError(error)).toEqual({ overQuota: true, resetAt: RESET_TIME });
    expect(classifyAcpError(error)).toBe("unavailable");
  },
);

test.each(["free-limit", "go-limit", "chatgpt-limit"])("OpenCode 2.x's %s is a quota with a reset time", (name) => {
  const error = { type: `provider.${name}`, message: "Limit reached", retryAfterMs: RESET_TIME };
  const result = getTurnResult([{ type: "idle", error }]);
  expect(result).toMatchObject({ reason: "unavailable", overQuota: true });
  expect(result.resetAt).toBeGreaterThan(RESET_TIME);
});

test.each([
  ["STOP", undefined],
  ["MAX_TOKENS", "cut-off"],
  ["SAFETY", "filtered"],
  [undefined, "unavailable"],
])("Gemini CLI's finish reason %s gives the failure %s, once", async (finishReason, reason) => {
  const file = join(createScratchProject({}, "plain").home, "responses.jsonl");
  const reply = { method: "generateContentStream", response: [{ candidates: [{ finishReason }] }, {}] };
  writeFileSync(file, `${JSON.stringify(reply)}\n{"method":"countTokens"}\n`);
  expect((await takeGeminiReplyFailure(file))?.reason).toBe(reason);
  expect(await takeGeminiReplyFailure(file)).toBeUndefined();
});

test("Gemini CLI's telemetry is awaited until it has the prompt's last reply, which decides", async () => {
  const file = join(createScratchProject({}, "plain").home, "telemetry.log");
  const appendReply = (role, finish_reasons) => {
    const attributes = { "event.name": "gemini_cli.api_response", role, finish_reasons, output_token_count: 5 };
    appendFileSync(file, `${JSON.stringify({ attributes }, null, 2)}\n`);
  };
  appendReply("main", ["stop"]);
  const failure = takeGeminiTelemetryFailure(file, 10);
  setTimeout(() => {
    appendReply("main", ["stop", "length"]);
    appendReply("utility_next_speaker", ["stop"]);
  }, 20);
  expect((await failure)?.reason).toBe("cut-off");
  expect(await takeGeminiTelemetryFailure(file, 0)).toBeUndefined();
});

test("Qwen Code's last reply decides, and not a later auxiliary call", async () => {
  const directory = join(createScratchProject({}, "plain").home, "responses");
  mkdirSync(directory);
  for (const [name, promptId, finish_reason] of [
    ["1", "s########1", "length"],
    ["2", "title", "stop"],
  ])
    writeFileSync(
      join(directory, name),
      JSON.stringify({ context: { promptId }, response: { choices: [{ finish_reason }] } }),
    );
  expect(await takeQwenReplyFailure(directory)).toMatchObject({ reason: "cut-off" });
  expect(await takeQwenReplyFailure(directory)).toBeUndefined();
});
