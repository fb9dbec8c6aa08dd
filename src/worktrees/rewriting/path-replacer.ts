// Replaces the checkout's path with the worktree's path. Text is a byte string (see byte-paths.ts).
import { existsSync } from "node:fs";
import { join, relative, sep } from "node:path";
import type { Environment } from "../../base/environment";
import { isAtOrInside } from "../../base/paths";
import { resolveSymlinks } from "../../base/symlinks";
import { decodeByteString, toByteString } from "../filesystem/byte-paths";

/** The longest text before a path that the pattern examines. */
const LOOKBEHIND_LENGTH = 2;

export class PathReplacer {
  /** Longest first, since a worktree can be inside the checkout. */
  readonly sources: string[];
  /** Maps each notation of a source path to the worktree's path in the same notation. */
  private readonly replacements: Map<string, string>;
  private readonly pattern: RegExp;
  private readonly maxSourceLength: number;

  constructor(
    sources: string[],
    private readonly worktree: string,
    /** Additional pairs of a directory and its replacement. Only `replaceInText` applies them. */
    extraMappings: [string, string][] = [],
  ) {
    const uniqueSources = new Set(sources.flatMap((source) => [source, resolveSymlinks(source)]));
    this.sources = [...uniqueSources].sort((first, second) => second.length - first.length);
    const separators = sep === "/" ? ["/"] : ["\\\\", "\\", "/"];
    const formatPath = (path: string, separator: string): string => toByteString(path.replaceAll(sep, separator));
    const pairs = [...this.sources.map((source) => [source, worktree] as const), ...extraMappings];
    pairs.sort(([first], [second]) => second.length - first.length);
    this.replacements = new Map(
      pairs.flatMap(([from, to]) =>
        separators.map((separator) => [formatPath(from, separator), formatPath(to, separator)] as const),
      ),
    );
    this.maxSourceLength = Math.max(...this.replacements.keys().map((source) => source.length));
    const sourceAlternatives = [...this.replacements.keys()].map(RegExp.escape).join("|");
    // Compilers accept a directory directly after -I and -L.
    this.pattern = new RegExp(`(?<=^|[^\\w.})-]|-[IL])(${sourceAlternatives})(?![\\w.-])(?=(/[\\w.@-]+)?)`, "g");
  }

  /** Returns the worktree's equivalent of `path`, or undefined if `path` is outside every source. */
  mapPath(path: string): string | undefined {
    const source = this.sources.find((candidate) => isAtOrInside(candidate, path));
    return source && join(this.worktree, relative(source, path));
  }

  /** Replaces every source path in `text`. Set `containsOnlyPaths` for a file that a package manager wrote. */
  replaceInText(text: string, containsOnlyPaths = false): string {
    if (!this.mayContainSource(text)) return text;
    return text.replace(this.pattern, (_, source: string, nextSegment: string | undefined) => {
      // A checkout at `/app` is indistinguishable from a URL path, so it is replaced only if the next segment exists on
      // disk.
      const isAmbiguous = !containsOnlyPaths && source.lastIndexOf("/") === 0;
      if (isAmbiguous && !(nextSegment && existsSync(decodeByteString(source + nextSegment)))) return source;
      return this.replacements.get(source) ?? source;
    });
  }

  /** Returns the variables of `env` whose values contain a source path, with that path replaced. */
  replaceInVariables(env: Environment, containsOnlyPaths = false): Record<string, string> {
    const changedVariables = Object.entries(env).flatMap(([name, value = ""]) => {
      const rewrittenValue = decodeByteString(this.replaceInText(toByteString(value), containsOnlyPaths));
      return rewrittenValue === value ? [] : [[name, rewrittenValue]];
    });
    return Object.fromEntries(changedVariables);
  }

  /** Returns whether the concatenation of `chunks` is text (it has no NUL) and may contain a source path. */
  isTextWithSource(chunks: Iterable<string>): boolean {
    let [hasSource, previousTail] = [false, ""];
    for (const chunk of chunks) {
      if (chunk.includes("\0")) return false;
      const text = previousTail + chunk;
      hasSource ||= this.mayContainSource(text);
      previousTail = text.slice(-this.maxSourceLength);
    }
    return hasSource;
  }

  /** Like `replaceInText` with `containsOnlyPaths`, for text of any size. */
  *replaceInChunks(chunks: Iterable<string>): Generator<string> {
    // `text` starts with `offset` characters that have been yielded, as context for the pattern.
    let [text, offset] = ["", 0];
    const consumeUpTo = (limit: number): string => {
      let output = "";
      const pattern = new RegExp(this.pattern);
      pattern.lastIndex = offset;
      for (const { 0: source, index } of this.mayContainSource(text) ? text.matchAll(pattern) : []) {
        if (index >= limit) break;
        output += text.slice(offset, index) + this.replacements.get(source);
        offset = index + source.length;
      }
      const end = Math.max(offset, limit);
      output += text.slice(offset, end);
      offset = Math.min(end, LOOKBEHIND_LENGTH);
      text = text.slice(end - offset);
      return output;
    };
    for (const chunk of chunks) {
      text += chunk;
      // A path that starts later may continue in the next chunk.
      yield consumeUpTo(text.length - this.maxSourceLength);
    }
    yield consumeUpTo(text.length);
  }

  private mayContainSource(text: string): boolean {
    return this.replacements.keys().some((source) => text.includes(source));
  }
}
