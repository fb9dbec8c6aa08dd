// Runs one scenario with every contender on every host, and tabulates the results.
import { type HostOptions, type HostVersion, startHost, type TestHost } from "../test/support/harness";
import { CONTENDERS, type Contender } from "./contenders";
import { logProgress } from "./measure";
import { formatNumber, type Table } from "./table";

export interface BenchmarkSelection {
  hosts: HostVersion[];
  contenders: Contender[];
  sizes: InputSizes;
}

/**
 * The input sizes of the cost benchmark: the number of files (`items`), and the tokens in each `file`, in the `spec`
 * and in AGENTS.md (`rules`).
 */
export type InputSizes = Record<"items" | "file" | "spec" | "rules", number>;

export type Metrics = Record<string, number>;

/** Metrics by host and contender, or the reason why there are none. */
export class ComparisonResults {
  private readonly cells = new Map<string, Metrics | string>();

  constructor(private readonly selection: BenchmarkSelection) {}

  set(host: HostVersion, contender: Contender, result: Metrics | string): void {
    this.cells.set(`${host} ${contender.id}`, result);
  }

  /** Returns the metric `key` of contender `id` on `host`, or NaN if it was not measured. */
  get(host: HostVersion, id: string, key: string): number {
    const metrics = this.cells.get(`${host} ${id}`);
    return (typeof metrics === "object" ? metrics[key] : undefined) ?? Number.NaN;
  }

  /** Returns the smallest value of `key` among the contenders that `predicate` accepts. */
  getMinimum(host: HostVersion, key: string, predicate: (contender: Contender) => unknown): number {
    const values = CONTENDERS.filter(predicate).map(({ id }) => this.get(host, id, key));
    return Math.min(...values.filter(Number.isFinite));
  }

  /** Returns a table of the metrics in `labels`. Every other contender's value is followed by its ratio to opun's. */
  toTable(title: string, labels: Record<string, string>): Table {
    const { hosts, contenders } = this.selection;
    const formatCell = (host: HostVersion, { id }: Contender, key: string): string => {
      const result = this.cells.get(`${host} ${id}`);
      if (typeof result === "string") return result;
      const value = this.get(host, id, key);
      const ratio = value / this.get(host, "opun", key);
      return id !== "opun" && ratio > 0 && ratio < Infinity
        ? `${formatNumber(value)} (${formatNumber(ratio)} ×)`
        : formatNumber(value);
    };
    const rows = hosts.flatMap((host) =>
      Object.entries(labels).map(([key, label]) => [
        label,
        `${host}.x`,
        ...contenders.map((contender) => formatCell(host, contender, key)),
      ]),
    );
    return { title, head: ["", "Host", ...contenders.map(({ label }) => label)], rows };
  }
}

export async function withHost<T>(
  version: HostVersion,
  options: HostOptions,
  callback: (host: TestHost) => Promise<T>,
): Promise<T> {
  const host = await startHost(version, options);
  try {
    return await callback(host);
  } finally {
    await host.close();
  }
}

/**
 * Runs `runScenario` in a new host for each selected version and contender. A peer's failure is recorded; any other is
 * thrown.
 */
export async function compareContenders(
  name: string,
  selection: BenchmarkSelection,
  runScenario: (host: TestHost, contender: Contender) => Promise<Metrics>,
  extraOptions: HostOptions = {},
): Promise<ComparisonResults> {
  const results = new ComparisonResults(selection);
  for (const version of selection.hosts) {
    for (const contender of selection.contenders) {
      logProgress(`${name}: ${contender.label} on ${version}.x`);
      const options = { ...contender.options(getFirstModel(extraOptions)), ...extraOptions };
      const result = await withHost(version, options, async (host) =>
        contender.peer && !(await hasPeerLoaded(host)) ? "does not load" : runScenario(host, contender),
      ).catch((error) => {
        if (!contender.peer) throw error;
        logProgress(String(error));
        return "failed";
      });
      results.set(version, contender, result);
    }
  }
  return results;
}

/** Whether the host lists the agent "oracle", which both peers define and neither host has. */
async function hasPeerLoaded(host: TestHost): Promise<boolean> {
  await host.prompt(await host.createSession(), "Hello.");
  return JSON.stringify(await host.api("GET", host.version === 1 ? "/agent" : "/api/agent")).includes('"oracle"');
}

function getFirstModel({ providers }: HostOptions): string {
  return `mock/${Object.keys(providers?.mock ?? { m1: {} })[0]}`;
}
