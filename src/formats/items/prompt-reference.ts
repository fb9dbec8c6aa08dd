/** Returns the library prompt's name if all of `text` is `@name` or `promptgarden://name`, otherwise undefined. */
export function parsePromptReference(text: string): string | undefined {
  return /^(?:@|promptgarden:\/\/)([\p{L}\p{N}_][\p{L}\p{N}_.-]*)$/u.exec(text.trim())?.[1];
}
