// Applies an agent's temperature and output token limit, where the provider supports them.
import type { SessionContext } from "@opencode/plugin/promise/session";
import type { OpenCode2Context, OpenCode2ModelInfo } from "./api";
import { getChildSessions } from "./process-state";
import type { OpenCode2Project } from "./project";

/** Anthropic's minimum thinking budget is 1,024 tokens, and the host allots at most half of `maxTokens` to thinking. */
const MIN_MAX_TOKENS_WITH_THINKING = 2048;

/**
 * Sets `temperature` and `maxTokens` in `request.options` from the turn's or agent's settings, where the model supports
 * them. The host does not send an agent's temperature itself, not even one from the user's config.
 */
export async function applySamplingOptions(
  request: SessionContext,
  context: OpenCode2Context,
  project: OpenCode2Project,
): Promise<void> {
  const { options } = request;
  const turn = getChildSessions().get(request.sessionID)?.turn?.turn;
  const agentDefinition = project.plugin.agents.find(({ name }) => name === request.agent);
  const configuredTemperature =
    agentDefinition && (await context.agent.get({ agentID: agentDefinition.name })).data.request.body.temperature;
  const temperature =
    turn?.temperature ??
    (typeof configuredTemperature === "number" ? configuredTemperature : agentDefinition?.temperature);
  if (temperature === undefined && turn?.maxTokens === undefined) return;

  const model = await project.getModelInfo(request.model);
  if (!model) return;
  const { variant } = request.model;
  if (temperature !== undefined && supportsTemperature(model, variant))
    options.temperature = isClaude(model) ? Math.min(temperature, 1) : temperature;
  // The host removes `maxTokens` for providers that reject it, such as a ChatGPT login.
  if (turn?.maxTokens === undefined || options.maxTokens === undefined) return;
  const minTokens = isClaude(model) && isReasoningEnabled(model, variant) ? MIN_MAX_TOKENS_WITH_THINKING : 0;
  options.maxTokens = Math.min(options.maxTokens, Math.max(turn.maxTokens, minTokens));
}

/**
 * Anthropic and OpenAI reject a temperature while reasoning is enabled, although the host lists their models as
 * supporting one.
 */
function supportsTemperature(model: OpenCode2ModelInfo, variant: string | undefined): boolean {
  if (model.capabilities.temperature === false) return false;
  if (isClaude(model)) return !isReasoningEnabled(model, variant);
  const isOpenAi = /\/(openai|azure)(\/|$)/.test(model.package ?? "");
  // OpenAI's reasoning models are those with variants, and they reason by default.
  return !isOpenAi || !(isReasoningEnabled(model, variant) ?? model.variants.length > 0);
}

/** Returns undefined if no setting specifies it. A variant's setting overrides the model's. */
function isReasoningEnabled(model: OpenCode2ModelInfo, variant: string | undefined): boolean | undefined {
  const selectedVariant = model.variants.find(({ id }) => id === variant);
  for (const settings of [selectedVariant?.body, selectedVariant?.settings, model.body, model.settings]) {
    const thinking = (settings?.thinking ?? settings?.reasoningConfig) as { type?: string } | undefined;
    if (thinking) return thinking.type !== "disabled";
    if (settings?.reasoningEffort) return settings.reasoningEffort !== "none";
  }
  return undefined;
}

function isClaude({ modelID, package: packageName = "" }: OpenCode2ModelInfo): boolean {
  return /claude|anthropic/i.test(`${modelID} ${packageName}`);
}
