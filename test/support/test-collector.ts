// Runs real commands under a test collector.
import { spawnSync } from "node:child_process";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { findOnPath } from "../../src/base/process/executables";
import { openTestCollector } from "../../src/checks/reports/collector";

/** The toolchains keep their caches in the real home directory. None of them may download anything. */
const RUNNER_ENV = {
  PATH: [join(import.meta.dirname, "../../node_modules/.bin"), process.env.PATH].join(delimiter),
  HOME: homedir(),
  CARGO_NET_OFFLINE: "true",
  GOPROXY: "off",
  GOTOOLCHAIN: "local",
  PYTEST_DISABLE_PLUGIN_AUTOLOAD: "1",
  PYTHONDONTWRITEBYTECODE: "1",
  npm_config_update_notifier: "false",
};

export const findInstalledProgram = (program) => findOnPath(program, RUNNER_ENV);

/** Returns the report of `command` in `root`, with its `output`, its `exitCode`, and each test's status by id. */
export function collectReport(root, command, env = {}) {
  using collector = openTestCollector({ root, cwd: root, env: { ...RUNNER_ENV, ...env } });
  const options = { cwd: root, env: collector.env, encoding: "utf8", timeout: 110_000 } as const;
  const { stdout: output, status: exitCode } = spawnSync("sh", ["-c", `exec 2>&1; ${command}`], options);
  const report = collector.readReport({ output, exitCode, command });
  const statuses = Object.fromEntries(
    report.tests.map(({ id, status, isLoadFailure }) => [id, isLoadFailure ? "load failure" : status]),
  );
  return { ...report, statuses, output, exitCode };
}
