// Divides a step's items among sessions.

/** The tokens of a typical system prompt with its tools. */
const SYSTEM_PROMPT_TOKENS = 5000;
/** The cost of a batch's instructions and last message, in input tokens. */
const BATCH_TEXT_COST = 250;
/** A session reads its shared prefix from the cache at least twice, at a tenth of the price. */
const CACHED_READ_FACTOR = 0.2;
/** An item's text is written to the cache, and read once. */
const ITEM_INPUT_FACTOR = 1.35;
/** The cost of a small edit and a short answer, in input tokens. */
const ITEM_OUTPUT_COST = 400;
/** The part of the bill that `auto` spends on additional sessions, so that they run in parallel. */
const PARALLELISM_COST_RATIO = 0.1;
/** Every further turn rereads the batch's text. */
const MAX_BATCH_TOKENS = 24_000;
/**
 * Anthropic looks for a cache entry only 20 blocks back from a breakpoint, and a turn with more pays for its context
 * again. A tool call is one block, and its result another.
 */
const MAX_TURN_BLOCKS = 18;

export interface BatchLimits {
  concurrency: number;
  /** See `HostCatalog`. */
  marksLastReply?: boolean;
}

export interface BatchSizing extends BatchLimits {
  /** The value of `batch`. */
  size: "auto" | number;
  /** The tokens of the text and attachments that all items have in common. */
  sharedTokens: number;
}

/** Divides `items` into consecutive batches. `tokens` is the size of an item's own text and attachments. */
export function planBatches<Item extends { tokens: number }>(items: Item[], sizing: BatchSizing): Item[][] {
  const { size, sharedTokens, concurrency, marksLastReply } = sizing;
  if (size !== "auto") return [...Map.groupBy(items, (_, index) => Math.floor(index / size)).values()];
  const maxItems = marksLastReply ? MAX_TURN_BLOCKS : MAX_TURN_BLOCKS / 2;
  const estimateCost = ({ tokens }: Item): number => tokens * ITEM_INPUT_FACTOR + ITEM_OUTPUT_COST;
  const totalCost = items.reduce((sum, item) => sum + estimateCost(item), 0);
  const totalTokens = items.reduce((sum, { tokens }) => sum + tokens, 0);
  const sessionCost = (SYSTEM_PROMPT_TOKENS + sharedTokens) * CACHED_READ_FACTOR + BATCH_TEXT_COST;
  const batchCount = Math.max(
    Math.min(concurrency, Math.floor((totalCost * PARALLELISM_COST_RATIO) / sessionCost)),
    Math.ceil(totalTokens / MAX_BATCH_TOKENS),
    Math.ceil(items.length / maxItems),
  );
  const batches: Item[][] = [];
  let [plannedCost, batchTokens] = [0, 0];
  for (const item of items) {
    const batch = batches.at(-1);
    const hasRoom = batch && batch.length < maxItems && batchTokens + item.tokens <= MAX_BATCH_TOKENS;
    const isBalanced = plannedCost + estimateCost(item) / 2 <= (totalCost * batches.length) / batchCount;
    if (hasRoom && isBalanced) batch.push(item);
    else batches.push([item]);
    batchTokens = (hasRoom && isBalanced ? batchTokens : 0) + item.tokens;
    plannedCost += estimateCost(item);
  }
  return batches;
}
