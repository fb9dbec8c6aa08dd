// Recognizes other tools' workflow files, which resemble ours but cannot be converted.

const SIGNATURES: [description: string, ...patterns: RegExp[]][] = [
  ["a GitHub Agentic Workflow (gh-aw)", /^\uFEFF?---\r?\n(?:(?!---).*\r?\n)*?["']?(on|safe-outputs)["']?:/],
  ["a GitHub Actions workflow", /^["']?on["']?:/m, /^jobs:/m, /^\s+(runs-on|uses):/m],
  ["a Spec Kit workflow", /^(schema_version:|\s+speckit_version:)/m, /^workflow:\s*$|speckit/m, /^steps:/m],
];

/** Returns what `text` is, such as "a Spec Kit workflow", if it is another tool's workflow file. */
export function identifyOtherToolFile(text: string): string | undefined {
  return SIGNATURES.find(([, ...patterns]) => patterns.every((pattern) => pattern.test(text)))?.[0];
}
