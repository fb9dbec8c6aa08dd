export interface Usage {
  /** Prompt tokens, cached ones included. */
  input: number;
  /** The part of `input` that was read from the provider's prompt cache. */
  cached?: number;
  /** Reply tokens, reasoning included. */
  output: number;
  /** Dollars for the calls whose price is known. */
  cost: number;
  /** At least one call had no known price, so `cost` is only a lower bound. */
  unpriced?: true;
}

const MAX_DECIMALS = 10;

export const ZERO_USAGE: Usage = { input: 0, output: 0, cost: 0 };

export function addUsage(a: Usage, b: Usage): Usage {
  const sum: Usage = { input: a.input + b.input, output: a.output + b.output, cost: a.cost + b.cost };
  if (a.cached || b.cached) sum.cached = (a.cached ?? 0) + (b.cached ?? 0);
  if (a.unpriced || b.unpriced) sum.unpriced = true;
  return sum;
}

/** Divides `usage` in proportion to `weights`. The token counts of the shares are integers that add up exactly. */
export function divideUsage<Key>(usage: Usage, weights: Map<Key, number>): Map<Key, Usage> {
  const totalWeight = weights.values().reduce((sum, weight) => sum + weight, 0);
  let dividedWeight = 0;
  return new Map(
    weights.entries().map(([key, weight]) => {
      const startWeight = dividedWeight;
      dividedWeight += weight;
      const getShare = (count: number): number =>
        Math.round((count * dividedWeight) / totalWeight) - Math.round((count * startWeight) / totalWeight);
      const { input, output, cached = 0, cost } = usage;
      const inputShare = getShare(input - cached) + getShare(cached);
      const costShare = (cost * weight) / totalWeight;
      return [
        key,
        { ...usage, input: inputShare, cached: getShare(cached), output: getShare(output), cost: costShare },
      ];
    }),
  );
}

/**
 * Formats the share of input tokens that were read from the prompt cache, such as "82%". Returns "" if there were none.
 */
export function formatCachedPercent({ input, cached }: Usage): string {
  if (!cached || !input) return "";
  const percent = Math.floor((100 * cached) / input);
  return percent < 1 ? "<1%" : `${percent}%`;
}

/** Formats the cached share of input tokens as, for example, "82% cached". Returns "" if nothing was cached. */
export function formatCacheLabel(usage: Usage): string {
  const cachedPercent = formatCachedPercent(usage);
  return cachedPercent && `${cachedPercent} cached`;
}

/** Formats the cost in dollars, such as "$0.25". Calls without a known price show as "unknown". */
export function formatCost({ cost, unpriced }: Pick<Usage, "cost" | "unpriced">): string {
  const dollars = `$${cost.toFixed(getCostDecimalCount(cost))}`;
  if (!unpriced) return dollars;
  return cost > 0 ? `${dollars} + unknown` : "unknown";
}

/** Returns enough decimal places that a non-zero `cost` does not display as zero. */
function getCostDecimalCount(cost: number): number {
  if (cost <= 0 || cost >= 0.1) return 2;
  return cost < 0.00005 ? Math.min(Math.ceil(-Math.log10(cost)), MAX_DECIMALS) : 4;
}

export interface Budget {
  cost?: number;
  tokens?: number;
}

/**
 * Returns a message that names the token or cost limit of `budget` that `usage` has reached, or undefined if it has
 * reached neither.
 */
export function describeExceededBudget(budget: Budget, usage: Usage): string | undefined {
  const tokens = usage.input + usage.output;
  if (budget.tokens !== undefined && tokens >= budget.tokens) return `${tokens} of ${budget.tokens} tokens are used`;
  if (budget.cost !== undefined && usage.cost >= budget.cost) return `${formatCost(usage)} of $${budget.cost} is spent`;
  return undefined;
}
