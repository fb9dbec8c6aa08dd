import { expect, test } from "bun:test";
import { getModelFamily } from "../../../src/agents/model-names";
import { resolveModels } from "../../../src/agents/model-resolution";
import { formatModelRef } from "../../../src/formats/model";

const LOCAL_MODELS = ["local/small", "local/big"];
const ALL_MODELS = [
  ...LOCAL_MODELS,
  ...["anthropic/claude-sonnet-4-20250514", "anthropic/claude-sonnet-4-5", "anthropic/claude-haiku-4-5"],
  ...["google/gemini-2.5-pro", "google/gemini-2.5-flash", "google/gemini-2.5-flash-lite", "google/gemini-3-pro-image"],
  ...["router/anthropic/claude-sonnet-4.5", "ollama/qwen3-coder:30b", "ollama/qwen3:8b", "openai/gpt-5"],
];

function resolveModelLabels(specifier, { labels = ALL_MODELS, clis = [], ...context } = {}) {
  const models = labels.map((label) => {
    const [provider, ...id] = label.split("/");
    return { provider, id: id.join("/"), variants: label === "local/big" ? ["high"] : [] };
  });
  return resolveModels(specifier, {
    ...{ catalog: { agents: [], mcpServers: [], models }, providers: {}, env: {} },
    ...{
      callerModel: { provider: "local", id: "big", variant: "high" },
      describeMissingCli: (name) => (clis.includes(name) ? undefined : `${name} is not on PATH.`),
    },
    ...context,
  })
    .map(formatModelRef)
    .join(", ");
}

test.each([
  [{}, "local/big (high)"],
  [{ model: "Local/Small" }, "local/small"],
  [{ model: "small" }, "local/small"],
  [{ model: "sonnet" }, "anthropic/claude-sonnet-4-5"],
  [{ model: "claude-3-5-sonnet" }, "anthropic/claude-sonnet-4-5"],
  [{ model: "claude-3-haiku-20240307" }, "anthropic/claude-haiku-4-5"],
  [{ model: "claude-sonnet-4" }, "anthropic/claude-sonnet-4-20250514"],
  [{ model: "pro" }, "google/gemini-2.5-pro"],
  [{ provider: "gemini", model: "gemini-1.5-flash" }, "google/gemini-2.5-flash"],
  [{ provider: "qwen", model: "code" }, "ollama/qwen3-coder:30b"],
  [{ provider: "claude" }, "anthropic/claude-sonnet-4-5"],
  [{ provider: "router", model: "anthropic/claude-sonnet-4.5" }, "router/anthropic/claude-sonnet-4.5"],
  [{ provider: "local" }, "local/big"],
  [{ model: "big", variant: "high", fallback: ["small", "local/big"] }, "local/big (high), local/small"],
])("%j resolves to %s", (specifier, expected) => {
  expect(resolveModelLabels(specifier)).toBe(expected);
});

test("the providers setting maps an opun provider to a host provider, a model or the CLI", () => {
  const resolveWithMapping = (claude) =>
    resolveModelLabels({ provider: "claude", model: "sonnet" }, { providers: { claude }, clis: ["claude"] });
  expect(resolveWithMapping("router")).toBe("router/anthropic/claude-sonnet-4.5");
  expect(resolveWithMapping("local/small")).toBe("local/small");
  expect(resolveWithMapping("cli")).toBe("claude CLI/sonnet");
  expect(() => resolveWithMapping("local")).toThrow('"providers": {"claude": "local/big"}');
});

test("CLAUDE_MODEL sets the model when only the provider is specified", () => {
  const env = { CLAUDE_MODEL: "haiku" };
  expect(resolveModelLabels({ provider: "claude" }, { env })).toBe("anthropic/claude-haiku-4-5");
  expect(resolveModelLabels({ provider: "claude", model: "sonnet" }, { env })).toBe("anthropic/claude-sonnet-4-5");
  expect(resolveModelLabels({}, { env })).toBe("local/big (high)");
});

test("an opun provider falls back to its CLI, but a bare model name does not", () => {
  const context = { labels: LOCAL_MODELS, clis: ["gemini"] };
  expect(resolveModelLabels({ provider: "gemini" }, context)).toBe("gemini CLI");
  expect(() => resolveModelLabels({ model: "flash" }, context)).toThrow('"providers": {"gemini": "local/big"}');
  expect(() => resolveModelLabels({ provider: "qwen" }, context)).toThrow('"providers": {"qwen": "local/big"}');
});

test.each([
  [{ model: "local/huge" }, "local/small, local/big."],
  [{ model: "anthropic/claude-3-5-sonnet" }, "anthropic/claude-sonnet-4-5"],
  [{ model: "acme/x" }, "not connected"],
  [{ model: "opus" }, "No connected provider"],
  [{ model: "claude-sonnet-9" }, "No connected provider"],
  [{ model: "gpt-4" }, "openai/gpt-5"],
  [{ model: "big", variant: "max" }, "Use one of: high."],
  [{ fallback: ["local/hueg"] }, "local/hueg"],
])("%j is rejected, not replaced by another model", (specifier, message) => {
  expect(() => resolveModelLabels(specifier)).toThrow(message);
});

test("a model's family does not depend on its provider", () => {
  expect(getModelFamily({ provider: "bedrock", id: "us.anthropic.claude-opus-4-v1:0" })).toBe("claude");
  expect(getModelFamily({ provider: "qwen", id: "", cli: true })).toBe("qwen");
  expect(getModelFamily({ provider: "google", id: "gemma-3" })).toBeUndefined();
});
