/** The two model tiers under `models` in the config. Each defaults to the session's model. */
export const TIERS = ["fast", "strong"] as const;

export type Tier = (typeof TIERS)[number];
export type TierModels = Partial<Record<Tier, string>>;

/** Returns the model tier (`fast` or `strong`) that `name` denotes, ignoring case, or undefined. */
export function parseTier(name: string | undefined): Tier | undefined {
  return TIERS.find((tier) => tier === name?.trim().toLowerCase());
}

export interface ModelRef {
  /** An OpenCode provider id or, with `cli`, one of claude, gemini and qwen. */
  provider: string;
  /** Empty for a CLI's own default model. */
  id: string;
  variant?: string;
  /** Runs in the provider's own agent CLI, not in OpenCode. */
  cli?: true;
}

/** Formats a model for display, such as `anthropic/claude-sonnet (high)` or `gemini CLI`. */
export function formatModelRef({ provider, id, variant, cli }: ModelRef): string {
  return `${provider}${cli ? " CLI" : ""}${id ? `/${id}` : ""}${variant ? ` (${variant})` : ""}`;
}
