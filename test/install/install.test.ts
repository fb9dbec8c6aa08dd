// The package as a user gets it: installed by npm outside the checkout, from a tarball and from a git URL.
import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createDemoScript, DEMO_REQUEST, readSampleRepository } from "../../scripts/demo/scenario";
import { HOSTS, selectHosts, startHost } from "../support/harness";
import { REPOSITORY_ROOT } from "../support/sandbox";

const INSTALL_TIMEOUT_MS = 900_000;
const scratchDirectory = mkdtempSync(join(tmpdir(), "opun-install-"));
const runNpm = (...args) => execFileSync("npm", args, { cwd: REPOSITORY_ROOT, encoding: "utf8", stdio: "pipe" });
afterAll(() => rmSync(scratchDirectory, { recursive: true, force: true }), INSTALL_TIMEOUT_MS);

const SOURCES = {
  tarball() {
    runNpm("pack", "--pack-destination", scratchDirectory);
    return join(
      scratchDirectory,
      readdirSync(scratchDirectory).find((name) => name.endsWith(".tgz")),
    );
  },
  git: () => `git+file://${REPOSITORY_ROOT}`,
};

describe.each(Object.keys(SOURCES))("installed from a %s", (source) => {
  const prefix = join(scratchDirectory, source);
  const plugin = join(prefix, "node_modules/opencode-opun");
  beforeAll(
    () => void runNpm("install", "--prefix", prefix, "--prefer-offline", "--no-audit", SOURCES[source]()),
    INSTALL_TIMEOUT_MS,
  );

  test("it installs no other package, and includes the licences of those that it bundles", () => {
    const installed = readdirSync(join(prefix, "node_modules")).filter((name) => !name.startsWith("."));
    expect(installed).toEqual(["opencode-opun"]);
    const notices = readFileSync(join(plugin, "dist/THIRD-PARTY-NOTICES.txt"), "utf8");
    for (const name of ["zod", "yaml", "handlebars", "@cfworker/json-schema", "ajv"])
      expect(notices).toMatch(new RegExp(`^${name} \\S+ \\(\\w+\\)\\n[^-]*Copyright`, "m"));
  });

  test("its built-in jobs can be read", () => {
    const env = { PATH: process.env.PATH, HOME: prefix };
    const stdout = execFileSync(join(prefix, "node_modules/.bin/opun"), ["show", "ship"], {
      cwd: prefix,
      env,
      stdio: "pipe",
    });
    expect(String(stdout)).toStartWith("name: ship\n");
  });

  test("its types need nothing else installed", () => {
    const consumer = `import plugin from "opencode-opun";
      export const id: string = plugin.id;
      // @ts-expect-error
      export const wrong: number = plugin.id;`;
    writeFileSync(join(prefix, "consumer.mts"), consumer);
    const tsc = [
      join(REPOSITORY_ROOT, "node_modules/typescript/bin/tsc"),
      "--noEmit",
      "--strict",
      "--module",
      "nodenext",
    ];
    const { status, stdout } = spawnSync("node", [...tsc, "consumer.mts"], { cwd: prefix, encoding: "utf8" });
    expect([status, stdout]).toEqual([0, ""]);
  });

  // Both sources install the same build, so one source covers the differences between the hosts.
  const versions = source === "tarball" ? HOSTS : selectHosts(2);
  test.each(versions)("opun setup registers it, and the main job runs on OpenCode %d.x", async (version) => {
    const host = await startHost(version, {
      plugin: false,
      serve: false,
      files: readSampleRepository(),
      script: createDemoScript(version),
    });
    try {
      const { env, project } = host.sandbox;
      execFileSync(join(prefix, "node_modules/.bin/opun"), ["setup"], {
        cwd: project,
        env: { ...env, OPUN_OPENCODE: host.binary },
      });
      const { code, stdout } = await host.run(DEMO_REQUEST);
      expect([code, stdout.includes("Done:")]).toEqual([0, true]);
      expect(host.sandbox.git("diff", "--name-only")).toBe("README.md\nsrc/middleware.js");
    } finally {
      await host.close();
    }
  });
});
