const STATUS_BY_PREFIX = { "!": "failed", "?": "failed", "~": "skipped" };

/** Each entry is a label. A prefix marks a test that fails (!), is skipped (~), or stands for a file that does not load (?). */
export function createReport(...entries: string[]) {
  const tests = entries.map((entry) => {
    const label = entry.replace(/^[!?~]/, "");
    const parts = label.split(" > ");
    const status = STATUS_BY_PREFIX[entry[0]] ?? "passed";
    return { id: label, label, name: parts.at(-1), file: parts[0], status, isLoadFailure: entry.startsWith("?") };
  });
  return { tests, problems: [] };
}
