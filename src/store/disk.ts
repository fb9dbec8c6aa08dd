import * as fs from "node:fs";
import { CURRENT_PROCESS_IDENTITY, isProcessAlive } from "../base/process/identity";
import { ignoreErrorCode } from "../base/system-error";

/** File helpers. What they create is readable only by the user. */
export interface Disk {
  /** Reads from byte `offset` to the end. Returns undefined if the file does not exist. */
  read(path: string, offset?: number): Buffer | undefined;
  append(path: string, text: string): void;
  /** Creates the file atomically with its full content. Returns false if it already exists. */
  create(path: string, text: string): boolean;
  remove(path: string): void;
  makeDirectory(path: string): void;
  list(directory: string): string[];
  watch(directory: string, onChange: () => void): () => void;
  /** Identifies this process, in a form that `isAlive` accepts in any other process. */
  identity: string;
  isAlive(identity: string): boolean;
}

export const localDisk: Disk = {
  read(path, offset = 0) {
    const descriptor = ignoreErrorCode("ENOENT", () => fs.openSync(path, "r"));
    if (descriptor === undefined) return undefined;
    try {
      const bytes = Buffer.allocUnsafe(Math.max(0, fs.fstatSync(descriptor).size - offset));
      return bytes.subarray(0, fs.readSync(descriptor, bytes, 0, bytes.length, offset));
    } finally {
      fs.closeSync(descriptor);
    }
  },
  append: (path, text) => fs.appendFileSync(path, text, { mode: 0o600 }),
  create(path, text) {
    const tempPath = `${path}.${process.pid}.draft`;
    try {
      fs.writeFileSync(tempPath, text, { mode: 0o600 });
      return ignoreErrorCode("EEXIST", () => fs.linkSync(tempPath, path) ?? true) ?? false;
    } finally {
      fs.rmSync(tempPath, { force: true });
    }
  },
  remove: (path) => fs.rmSync(path, { recursive: true, force: true, maxRetries: 3 }),
  makeDirectory: (path) => fs.mkdirSync(path, { recursive: true, mode: 0o700 }),
  list: (directory) => ignoreErrorCode("ENOENT", () => fs.readdirSync(directory)) ?? [],
  watch(directory, onChange) {
    try {
      localDisk.makeDirectory(directory);
      const watcher = fs.watch(directory, onChange).on("error", onChange);
      return () => watcher.close();
    } catch {
      // Fall back to polling: a large repository can exhaust the system's file watches, and cancel requests must still
      // arrive.
      const timer = setInterval(onChange, 500);
      return () => clearInterval(timer);
    }
  },
  identity: CURRENT_PROCESS_IDENTITY,
  isAlive: isProcessAlive,
};
