// What the user's own sessions have spent. Each row holds a session's cumulative usage at the end of a turn.
import { type Usage, ZERO_USAGE } from "../engine/usage";
import type { ProjectDatabase } from "./database";

export interface ChatUsage {
  timestamp: number;
  model: string;
  usage: Usage;
}

interface ChatUsageRow {
  session: string;
  at: number;
  model: string;
  total: string;
}

/** Records that `session` has spent `total` so far. The table is created here, because older databases lack it. */
export async function recordChatUsage(
  database: ProjectDatabase,
  session: string,
  model: string,
  total: Usage,
  timestamp: number,
): Promise<void> {
  const insertRow = (): void => {
    database.run(
      "CREATE TABLE IF NOT EXISTS chat_usage (session TEXT, at REAL, model TEXT, total TEXT, UNIQUE (session, total))",
    );
    database.run(
      "INSERT OR IGNORE INTO chat_usage VALUES (?, ?, ?, ?)",
      session,
      timestamp,
      model,
      JSON.stringify(total),
    );
  };
  await database.write(insertRow, { isDurable: false });
}

/** Returns the usage of each turn of the sessions that have a stored job. */
export function listChatUsage(database: ProjectDatabase): ChatUsage[] {
  if (database.query("SELECT 1 FROM sqlite_master WHERE name = 'chat_usage'").length === 0) return [];
  const rows = database.query<ChatUsageRow>(
    "SELECT * FROM chat_usage WHERE session IN (SELECT session FROM session_jobs) ORDER BY rowid",
  );
  const previousTotals = new Map<string, Usage>();
  return rows.flatMap(({ session, at: timestamp, model, total: totalJson }) => {
    const total: Usage = JSON.parse(totalJson);
    const previous = previousTotals.get(session) ?? ZERO_USAGE;
    previousTotals.set(session, total);
    // A host may subtract the usage of undone messages, which was spent nonetheless.
    const getIncrease = (field: "input" | "cached" | "output" | "cost"): number =>
      Math.max(0, (total[field] ?? 0) - (previous[field] ?? 0));
    const usage = {
      input: getIncrease("input"),
      cached: getIncrease("cached"),
      output: getIncrease("output"),
      cost: getIncrease("cost"),
    };
    return usage.input + usage.output > 0 ? { timestamp, model, usage } : [];
  });
}
