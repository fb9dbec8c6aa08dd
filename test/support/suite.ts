import { afterAll, beforeAll, describe, test } from "bun:test";
import { HOSTS, type HostOptions, type HostVersion, selectHosts, startHost, type TestHost } from "./harness";

const HOST_START_TIMEOUT_MS = 120_000;

/**
 * Declares the same tests for each of the OpenCode `versions`. They share one host, which is assigned to `host` before the first
 * test runs; until then `host` has only its `version`.
 */
export function describeEachHost(
  title: string,
  options: HostOptions | (() => HostOptions),
  defineTests: (host: TestHost) => void,
  versions = HOSTS,
): void {
  for (const version of versions) {
    describe(`${title} on OpenCode ${version}.x`, () => {
      const host = { version } as TestHost;
      beforeAll(async () => {
        Object.assign(host, await startHost(version, typeof options === "function" ? options() : options));
      }, HOST_START_TIMEOUT_MS);
      afterAll(() => host.close?.(), HOST_START_TIMEOUT_MS);
      defineTests(host);
    });
  }
}

/** Like `describeEachHost`, for code that does not differ by host: it uses `selectHosts(preferredVersion)`. */
export function describeOneHost(
  preferredVersion: HostVersion,
  title: string,
  options: HostOptions,
  defineTests: (host: TestHost) => void,
): void {
  describeEachHost(title, options, defineTests, selectHosts(preferredVersion));
}

const omitTest = Object.assign(() => {}, { skipIf: () => omitTest });

/**
 * Returns a `test` for use in `describeEachHost`, for code that does not differ by host. It declares the test only if
 * `host` is among `selectHosts(preferredVersion)`.
 */
export function selectTestForHost(host: TestHost, preferredVersion: HostVersion): typeof test {
  return selectHosts(preferredVersion).includes(host.version) ? test : omitTest;
}
