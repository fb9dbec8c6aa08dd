// A real OpenCode in a sandbox, with only the model scripted.
import type { Driver } from "./driver";
import { createOpenCode1Driver } from "./driver-1";
import { type ModelScript, type ScriptedModel, startModel } from "./model";
import { createSandbox, type Sandbox, type SandboxOptions } from "./sandbox";
import { IS_FULL_SCALE } from "./test-scale";

export type HostVersion = 1 | 2;

/** The OpenCode versions to test. `OPUN_TEST_HOST=1` or `2` selects one. */
export const HOSTS = ([1, 2] as HostVersion[]).filter((version) =>
  [`${version}`, undefined].includes(process.env.OPUN_TEST_HOST),
);

/**
 * Returns the versions for a test of code that does not differ by host: only `preferredVersion`, unless the scale is
 * full or `OPUN_TEST_HOST` selects a version.
 */
export function selectHosts(preferredVersion: HostVersion): HostVersion[] {
  return IS_FULL_SCALE || HOSTS.length === 1 ? HOSTS : [preferredVersion];
}

export interface HostOptions extends SandboxOptions {
  script?: ModelScript;
  /** If false, no server is started, for tests that use only `run`. */
  serve?: boolean;
}

export interface TestHost extends Driver {
  version: HostVersion;
  model: ScriptedModel;
  sandbox: Sandbox;
  /** Stops the host and the model, and removes the sandbox. */
  close(): Promise<void>;
}

/** Returns a driver for another host in an existing `sandbox`. The host is not started. */
export async function createDriver(version: HostVersion, sandbox: Sandbox): Promise<Driver> {
  return version === 1 ? createOpenCode1Driver(sandbox) : (await import("./driver-2")).createOpenCode2Driver(sandbox);
}

export async function startHost(version: HostVersion, options: HostOptions = {}): Promise<TestHost> {
  const model = await startModel(options.script);
  let sandbox: Sandbox | undefined;
  let driver: Driver | undefined;
  async function closeHost() {
    await driver?.stop();
    await model.stop();
    sandbox?.remove();
  }
  try {
    sandbox = createSandbox(model.url, options);
    driver = await createDriver(version, sandbox);
    if (options.serve !== false) await driver.start();
    return { ...driver, version, model, sandbox, close: closeHost };
  } catch (error) {
    await closeHost();
    throw error;
  }
}
