import { existsSync, readFileSync, rmSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { waitUntil } from "../test/support/driver";
import type { HostOptions, TestHost } from "../test/support/harness";
import { getBuiltPlugin } from "../test/support/sandbox";
import type { ProbeReading } from "./probe";

/** Returns the options of a host that loads the probe plugin and is not started yet. */
export function getProbeHostOptions(): HostOptions {
  return { plugin: getBuiltPlugin(join(import.meta.dirname, "probe.ts")), serve: false };
}

/**
 * Starts `host` with the package in `directory` loaded by the probe. Returns a function that takes a `ProbeReading`.
 */
export async function startProbedHost(
  host: TestHost,
  directory: string = getBuiltPlugin(),
): Promise<() => Promise<ProbeReading>> {
  const socket = join(host.sandbox.root, "probe.sock");
  rmSync(socket, { force: true });
  Object.assign(host.sandbox.env, { BENCH_ENTRY: getServerEntry(directory), BENCH_SOCKET: socket });
  await host.start();
  await waitUntil(() => existsSync(socket), 20_000);
  return () => json(connect(socket)) as Promise<ProbeReading>;
}

function getServerEntry(directory: string): string {
  const server = JSON.parse(readFileSync(join(directory, "package.json"), "utf8")).exports["./server"];
  return join(directory, server.import ?? server);
}
