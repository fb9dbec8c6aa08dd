// The statements about tests that an agent can make in its answer. They cost no further model call.
import type { TestResult } from "../reports/test-report";

export interface TestDeclaration {
  kind: "removed" | "renamed" | "wrong";
  /** A test's label or name, or the label of its suite or file. */
  name: string;
  reason: string;
}

const MAX_DECLARATIONS = 1000;
/** Allows a list marker and emphasis around the prefix, as models write them. */
const DECLARATION_PATTERN = /^[\s>*`-]*(removed|renamed|wrong) tests?[*\s]*:[*\s]*(.{1,2000})$/gim;
const SEPARATOR_PATTERN = /\s+(?:--|->|[—–→])\s+/;

/** Parses the lines `Removed test: NAME -- REASON`, `Renamed test: OLD -> NEW` and `Wrong test: NAME -- REASON`. */
export function parseDeclarations(answer: string): TestDeclaration[] {
  const declarations = answer
    .matchAll(DECLARATION_PATTERN)
    .flatMap(([, keyword = "", text = ""]): TestDeclaration[] => {
      const kind = (["removed", "renamed", "wrong"] as const).find((name) => name === keyword.toLowerCase());
      const [name, ...reasonParts] = text.split(SEPARATOR_PATTERN).map(removeQuotes);
      const reason = reasonParts.join(", ");
      return kind && name && reason ? [{ kind, name, reason }] : [];
    });
  return declarations.take(MAX_DECLARATIONS).toArray();
}

/** Whether `name` is consecutive whole parts of the test's label, such as its file, a suite or its own name. */
export function isTestNamed(test: TestResult, name: string): boolean {
  const label = ` > ${test.label} > `;
  // A declaration ends its name at the first separator, which the test's own name may contain.
  const isPrefixOfName = test.name.split(SEPARATOR_PATTERN)[0] === name.split(" > ").at(-1);
  return label.includes(` > ${name} > `) || test.name === name || (isPrefixOfName && label.includes(` > ${name}`));
}

function removeQuotes(text: string): string {
  return text
    .trim()
    .replace(/^`+|`+$/g, "")
    .replace(/^"(.*)"$/, "$1");
}
