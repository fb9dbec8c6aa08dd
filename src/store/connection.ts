// Opens a project's SQLite file, and explains why it cannot be used.
import { mkdirSync, statSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import type { DatabaseSync, StatementSync } from "node:sqlite";
import { pathToFileURL } from "node:url";
import { ignoreErrorCode } from "../base/system-error";
import { getErrorMessage, UserError } from "../base/user-error";
import { DATABASE_FORMAT, SCHEMA } from "./schema";

export const DATABASE_FILE = "opun.db";
/** In WAL mode a reader waits only while another process creates, recovers or closes the database. */
const READ_TIMEOUT_MS = 2000;

const SQLITE_BUSY = 5;
/** PROTOCOL, IOERR_UNLOCK, IOERR_RDLOCK, IOERR_CHECKRESERVEDLOCK, IOERR_LOCK, IOERR_SHMLOCK and IOERR_SHMMAP. */
const LOCK_ERROR_CODES = [15, 2058, 2314, 3594, 3850, 5130, 5386];
/** READONLY, IOERR, FULL and CANTOPEN. */
const DISK_ERROR_CODES = [8, 10, 13, 14];
/** CORRUPT and NOTADB. */
const CORRUPTION_ERROR_CODES = [11, 26];

export class Connection {
  private readonly statements = new Map<string, StatementSync>();
  private readonly sqlite: DatabaseSync;

  constructor(location: string | URL, options: { readOnly?: boolean } = {}) {
    // Not a static import, so that loading the plugin does not load SQLite.
    this.sqlite = new (process.getBuiltinModule("node:sqlite").DatabaseSync)(location, options);
  }

  get isTransaction(): boolean {
    return this.sqlite.isTransaction;
  }

  prepare(sql: string): StatementSync {
    return this.statements.getOrInsertComputed(sql, () => this.sqlite.prepare(sql));
  }

  execute(sql: string): void {
    this.sqlite.exec(sql);
  }

  /** Runs the read `operation`, which may wait for `READ_TIMEOUT_MS`. Any other throws SQLITE_BUSY instead of waiting. */
  read<T>(operation: () => T): T {
    try {
      return operation();
    } catch (error) {
      if (!isBusyError(error)) throw error;
    }
    this.execute(`PRAGMA busy_timeout = ${READ_TIMEOUT_MS}`);
    try {
      return operation();
    } finally {
      this.execute("PRAGMA busy_timeout = 0");
    }
  }

  /** Returns the format, which is 0 until the schema exists. Throws if it is newer than `DATABASE_FORMAT`. */
  readFormat(file: string): number {
    const format = Number(this.prepare("PRAGMA user_version").get()?.user_version);
    if (format > DATABASE_FORMAT) throw createNewerFormatError(file);
    return format;
  }

  close(): void {
    this.sqlite.close();
  }
}

/** Opens `file`, creating it and its schema if necessary. Throws SQLITE_BUSY instead of waiting for a lock. */
export function openForWriting(file: string): Connection {
  mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
  // SQLite gives its side files this mode too. An existing file is not opened here, because closing any descriptor of
  // a file releases all of this process's locks on it.
  ignoreErrorCode("EEXIST", () => writeFileSync(file, "", { flag: "wx", mode: 0o600 }));
  return initializeOrClose(new Connection(file), (connection) => {
    const format = connection.readFormat(file);
    const mode = connection.prepare("PRAGMA journal_mode = WAL").get()?.journal_mode;
    if (mode !== "wal") throw createLockError(file, `journal_mode stays "${mode}"`);
    configureConnection(connection);
    if (format > 0) return;
    connection.execute("BEGIN IMMEDIATE");
    if (connection.readFormat(file) === 0) connection.execute(`${SCHEMA} PRAGMA user_version = ${DATABASE_FORMAT}`);
    connection.execute("COMMIT");
  });
}

/** Opens the existing `file`. Returns undefined if it has no schema yet. */
export function openExisting(file: string): Connection | undefined {
  const connection = new Connection(file);
  let format = 0;
  try {
    format = connection.read(() => {
      configureConnection(connection);
      return connection.readFormat(file);
    });
  } finally {
    if (format === 0) connection.close();
  }
  return format === 0 ? undefined : connection;
}

/**
 * Opens `file` on a full or read-only disk, where SQLite cannot create its side files. The connection may not see later
 * commits, so use it for one query.
 */
export function openSnapshot(file: string): Connection {
  const url = pathToFileURL(file);
  url.search = statSync(`${file}-wal`, { throwIfNoEntry: false })?.size ? "readonly_shm=1" : "immutable=1";
  return initializeOrClose(new Connection(url, { readOnly: true }), (connection) => connection.readFormat(file));
}

export function isBusyError(error: unknown): boolean {
  return getPrimaryCode(error) === SQLITE_BUSY;
}

export function isDiskError(error: unknown): boolean {
  return DISK_ERROR_CODES.includes(getPrimaryCode(error)) && !LOCK_ERROR_CODES.includes(Object(error).errcode);
}

/** Returns a `UserError` with the cause and the fix if the environment caused the SQLite `error`, otherwise `error`. */
export function explainDatabaseError(file: string, error: unknown): unknown {
  const cause = getErrorMessage(error);
  if (isBusyError(error) || LOCK_ERROR_CODES.includes(Object(error).errcode)) return createLockError(file, cause);
  if (isDiskError(error)) return createWriteError(dirname(file), error);
  if (!CORRUPTION_ERROR_CODES.includes(getPrimaryCode(error))) return error;
  return new UserError(
    `${file} is damaged (${cause}). Restore it from a backup, or move it away to start with no runs.`,
  );
}

export function createWriteError(directory: string, error: unknown): UserError {
  if (error instanceof UserError) return error;
  const cause = getErrorMessage(error);
  return new UserError(
    `The journal in ${directory} cannot be written (${cause}). Free some space or make it writable.`,
  );
}

export function createNewerFormatError(file: string): UserError {
  return new UserError(`${file} was written by a newer opencode-opun. Update opencode-opun to read it.`);
}

function createLockError(file: string, cause: string): UserError {
  return new UserError(
    `SQLite cannot lock ${file} or use a write-ahead log for it (${cause}). ` +
      "Close any other program that has it open. If it is on a network or shared file system, set XDG_DATA_HOME to a directory on a local disk.",
  );
}

/** With `synchronous = NORMAL` a commit is not synced: `ProjectDatabase.sync` does that off the event loop. */
function configureConnection(connection: Connection): void {
  connection.execute(
    "PRAGMA synchronous = NORMAL; PRAGMA checkpoint_fullfsync = ON; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 8000000",
  );
}

function initializeOrClose(connection: Connection, initialize: (connection: Connection) => unknown): Connection {
  try {
    initialize(connection);
    return connection;
  } catch (error) {
    connection.close();
    throw error;
  }
}

function getPrimaryCode(error: unknown): number {
  return Object(error).errcode & 0xff;
}
