// A simulation of Anthropic's prompt cache, for requests of its Messages API. An entry is a prefix (tools, system,
// messages) that ends at a `cache_control` breakpoint.
import { createHash } from "node:crypto";

const MIN_ENTRY_TOKENS = 1024;
/** How many blocks before a breakpoint are searched for an entry. */
const LOOKBACK_BLOCKS = 20;

/** A request's input tokens: `read` from the cache, `written` to it, and `plain` (uncached). */
export interface CacheLookup {
  read: number;
  written: number;
  plain: number;
  /** Makes this request's entries readable by later requests. The provider does so once the reply has begun. */
  commit(): void;
}

const toBlocks = (content) => (typeof content === "string" ? [{ type: "text", text: content }] : (content ?? []));

function getBlockText(block): string {
  return block.text ?? (block.content ? toBlocks(block.content).map(getBlockText).join("\n") : JSON.stringify(block));
}

export class PromptCache {
  private readonly entries = new Set<string>();

  constructor(private readonly countTokens: (text: string) => number) {}

  lookUp(body): CacheLookup {
    const prefixes = this.listPrefixes(body);
    const breakpoints = prefixes.filter(({ isMarked, tokens }) => isMarked && tokens >= MIN_ENTRY_TOKENS);
    const searchedPrefixes = prefixes.filter(({ index }) =>
      breakpoints.some((breakpoint) => index <= breakpoint.index && index >= breakpoint.index - LOOKBACK_BLOCKS),
    );
    const readTokens = searchedPrefixes.findLast(({ key }) => this.entries.has(key))?.tokens ?? 0;
    const cachedTokens = breakpoints.at(-1)?.tokens ?? 0;
    return {
      read: readTokens,
      written: cachedTokens - readTokens,
      plain: prefixes.at(-1).tokens - cachedTokens,
      commit: () => {
        for (const { key } of breakpoints) this.entries.add(key);
      },
    };
  }

  private listPrefixes({ model, tools = [], system, messages }) {
    const blocks = [...tools, ...toBlocks(system), ...messages.flatMap(({ content }) => toBlocks(content))];
    const hash = createHash("sha256").update(model);
    let tokens = 0;
    return blocks.map(({ cache_control, ...block }, index) => {
      tokens += this.countTokens(getBlockText(block));
      const key = hash.update(JSON.stringify(block)).copy().digest("hex");
      return { key, index, tokens, isMarked: cache_control !== undefined };
    });
  }
}
