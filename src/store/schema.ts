/** The format of the stored data, kept in `PRAGMA user_version`. Formats 1 and 2 were journal files. */
export const DATABASE_FORMAT = 3;

// `jobs.summary` caches the fold of an ended job's events. `events.sequence` is negative for an imported event.
// `events.job` has no foreign key, because a job can get events before it is imported.
export const SCHEMA = `
CREATE TABLE jobs (
  number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, opened_at REAL NOT NULL, started_at REAL NOT NULL, summary TEXT
);
CREATE TABLE events (
  job TEXT NOT NULL, sequence INTEGER NOT NULL, at REAL NOT NULL, event TEXT NOT NULL, PRIMARY KEY (job, sequence)
) WITHOUT ROWID;
CREATE TABLE session_jobs (number INTEGER PRIMARY KEY, session TEXT NOT NULL, job TEXT NOT NULL);
CREATE INDEX session_jobs_by_session ON session_jobs (session);
CREATE INDEX session_jobs_by_job ON session_jobs (job);
CREATE TABLE session_tasks (
  session TEXT NOT NULL, task TEXT NOT NULL, job TEXT NOT NULL, at REAL NOT NULL, PRIMARY KEY (session, task)
);
CREATE INDEX session_tasks_by_job ON session_tasks (job);
CREATE TABLE requests (number INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT NOT NULL, request TEXT NOT NULL);
CREATE TABLE messages (channel TEXT NOT NULL, name TEXT NOT NULL, message TEXT NOT NULL, PRIMARY KEY (channel, name));
CREATE TABLE leases (name TEXT PRIMARY KEY, owner TEXT NOT NULL, token TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE changes (
  id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL, attempt TEXT NOT NULL, status TEXT NOT NULL,
  target TEXT, merged_at REAL, record TEXT NOT NULL
);
CREATE INDEX changes_by_key ON changes (key);
CREATE INDEX changes_by_attempt ON changes (attempt);
CREATE INDEX changes_by_status ON changes (target, status);
CREATE INDEX changes_by_merge ON changes (target, merged_at);
CREATE TABLE worktrees (key TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE INDEX worktrees_with_dependencies ON worktrees (key) WHERE record ->> 'hasDependencies';
CREATE TABLE last_writes (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
`;
