import type { Diagnostic } from "../diagnostic";
import type { Prompt } from "./prompt";
import type { Subagent } from "./subagent";
import type { Tool } from "./tool";
import type { Workflow } from "./workflow";

export interface ItemValueByKind {
  workflow: Workflow;
  prompt: Prompt;
  subagent: Subagent;
  tool: Tool;
}

export type ItemKind = keyof ItemValueByKind;

/** A workflow, prompt, subagent or tool. A tool's `name` is its id. */
export type LibraryItem<K extends ItemKind = ItemKind> = {
  [P in K]: { kind: P; name: string; value: ItemValueByKind[P] };
}[K];

/**
 * An item with the text of a file that contains only that item. `notes` are warnings about what was lost in converting
 * another tool's file.
 */
export type ItemDraft = LibraryItem & { text: string; notes?: Diagnostic[] };
