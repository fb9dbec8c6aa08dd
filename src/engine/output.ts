/** The output of a task or a step, of any size. Read it with store/outputs.ts. */
export interface Output {
  /** The complete raw text or, if `stored` is set, a short excerpt with credentials masked. */
  text: string;
  stored?: StoredOutput;
}

/** A reference to raw bytes in a file next to the journal. */
export interface StoredOutput {
  sha256: string;
  size: number;
  /** The journal holds only the file name. The store resolves it to an absolute path when reading. */
  file: string;
  /** The bytes contain a credential, so a masked copy is stored next to the file. */
  masked?: true;
  /** The file lists other outputs, whose concatenation is this output. */
  joined?: true;
}

export const EMPTY_OUTPUT: Output = { text: "" };

/**
 * Returns only the `text` and `stored` fields, for a result that forwards another result's output. Both keys are always
 * present, so spreading them last fully replaces an earlier output.
 */
export function pickOutputFields({ text, stored }: Output): Output {
  return { text, stored };
}
