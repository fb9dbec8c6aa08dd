import { existsSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const INSTALL_FILES = ["node_modules", "package-lock.json", "package.json"];
const STUB_LOCKFILE = JSON.stringify({ packages: { "": { dependencies: { "@opencode-ai/plugin": "*" } } } });

/**
 * Calls `startInstance` with temporary stub files in `configDirectories` that make the host skip installing its plugin
 * SDK. A starting host instance installs the SDK into each `.opencode` directory that lacks it, which takes over a
 * minute offline. A worktree lacks the SDK only if the project does not need it.
 */
export async function withSdkInstallSkipped(
  configDirectories: string[],
  startInstance: () => Promise<void>,
): Promise<void> {
  const uninstalledDirectories = configDirectories.filter(
    (directory) => existsSync(directory) && !INSTALL_FILES.some((name) => existsSync(join(directory, name))),
  );
  try {
    for (const directory of uninstalledDirectories) {
      mkdirSync(join(directory, "node_modules"));
      writeFileSync(join(directory, "package-lock.json"), STUB_LOCKFILE);
    }
    await startInstance();
  } finally {
    for (const directory of uninstalledDirectories)
      for (const name of INSTALL_FILES) rmSync(join(directory, name), { recursive: true, force: true });
  }
}
