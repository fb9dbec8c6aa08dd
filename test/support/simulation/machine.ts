// An in-memory clock and database, shared by the processes of one simulated history.
import type { Clock } from "../../../src/base/clock";
import { Connection } from "../../../src/store/connection";
import { ProjectDatabase } from "../../../src/store/database";
import { JobStore } from "../../../src/store/job-store";
import { SCHEMA } from "../../../src/store/schema";
import type { Storage } from "../../../src/store/storage";

export function createSeededRandom(seed: number) {
  let state = seed;
  const nextFloat = () => {
    state = (state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(state ^ (state >>> 15), 1 | state);
    mixed = (mixed + Math.imul(mixed ^ (mixed >>> 7), 61 | mixed)) ^ mixed;
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  };
  const nextInteger = (bound: number) => Math.floor(nextFloat() * bound);
  return {
    nextInteger,
    chance: (probability: number) => nextFloat() < probability,
    pick: <T>(items: T[]): T => items[nextInteger(items.length)],
  };
}

export type Random = ReturnType<typeof createSeededRandom>;

export const flushMicrotasks = () => new Promise((resolve) => setImmediate(resolve));

export class SimulatedMachine {
  time = 1_000_000;
  connection = new Connection(":memory:");
  /** Until this time, a process outside the simulation holds the database's write lock. */
  lockedUntil = 0;
  timers = new Set<{ dueAt: number; callback: () => void; owner?: SimulatedProcess }>();
  processes: SimulatedProcess[] = [];
  watchers = new Set<() => void>();

  constructor() {
    this.connection.execute(SCHEMA);
  }

  /** Runs every timer that falls due in the next `ms`, in order. */
  async advance(ms: number) {
    const endTime = this.time + ms;
    await flushMicrotasks();
    for (;;) {
      let nextTimer;
      for (const timer of this.timers)
        if (timer.dueAt <= endTime && (!nextTimer || timer.dueAt < nextTimer.dueAt)) nextTimer = timer;
      if (!nextTimer) break;
      this.timers.delete(nextTimer);
      this.time = Math.max(this.time, nextTimer.dueAt);
      nextTimer.callback();
      await flushMicrotasks();
    }
    this.time = endTime;
  }

  start() {
    const simulatedProcess = new SimulatedProcess(this, `${this.processes.length}`);
    this.processes.push(simulatedProcess);
    return simulatedProcess;
  }
}

/**
 * A process on a `SimulatedMachine`. After it is killed its code may keep running, but has no effect on the machine.
 */
export class SimulatedProcess {
  alive = true;
  /** A scheduled crash: it happens just before or just after the commit that follows `writes` more. */
  scheduledCrash?: { writes: number; isCommitted: boolean };
  /** Whether the process's latest transaction took effect, even if the process died right after it. */
  hasJustCommitted = false;
  diskFull = false;
  clock: Clock;
  storage: Storage;

  constructor(
    private machine: SimulatedMachine,
    identity: string,
  ) {
    this.clock = {
      now: () => machine.time,
      schedule: (ms, callback) => {
        const timer = { dueAt: machine.time + ms, callback, owner: this };
        if (this.alive) machine.timers.add(timer);
        return () => machine.timers.delete(timer);
      },
    };
    const { connection } = machine;
    const connectionView = Object.assign(Object.create(connection), {
      prepare: (sql) => {
        if (sql === "BEGIN IMMEDIATE" && machine.time < machine.lockedUntil)
          throw Object.assign(new Error("database is locked"), { errcode: 5 });
        if (sql === "COMMIT") this.hasJustCommitted = this.tryCommit();
        return connection.prepare(sql === "COMMIT" && !this.hasJustCommitted ? "ROLLBACK" : sql);
      },
    });
    this.storage = {
      identity,
      clock: this.clock,
      isAlive: (otherIdentity) => machine.processes[Number(otherIdentity)].alive,
      read: (query) => query(connection),
      connect: () => connectionView,
      close() {},
      makeDirectory() {},
      async sync() {},
      notify: () => {
        if (this.alive) for (const watcher of machine.watchers) queueMicrotask(watcher);
      },
      watch: (onChange) => {
        const watcher = () => this.alive && onChange();
        machine.watchers.add(watcher);
        return () => machine.watchers.delete(watcher);
      },
    };
  }

  /** Returns a store with this process's own view of the machine's database. */
  createStore(directory = "/nonexistent/data") {
    return new JobStore(directory, this.clock.now, new ProjectDatabase(directory, this.storage));
  }

  scheduleCrash(maxWrites: number, random: Random) {
    this.scheduledCrash = {
      writes: random.nextInteger(maxWrites),
      isCommitted: random.chance(0.5),
    };
  }

  kill() {
    this.alive = false;
    for (const timer of this.machine.timers) if (timer.owner === this) this.machine.timers.delete(timer);
  }

  /** Returns whether the transaction takes effect. */
  private tryCommit() {
    if (!this.alive) return false;
    if (this.diskFull) throw Object.assign(new Error("database or disk is full"), { errcode: 13 });
    if (!this.scheduledCrash || this.scheduledCrash.writes-- > 0) return true;
    this.kill();
    return this.scheduledCrash.isCommitted;
  }
}
