// The disk usage of each package, with its dependencies, after npm has installed it.
import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { files } from "../../package.json" with { type: "json" };
import { getBuiltPlugin, REPOSITORY_ROOT } from "../../test/support/sandbox";
import type { BenchmarkSelection } from "../comparison";
import { getInstallDirectory } from "../contenders";
import { createUpperBoundTarget, formatNumber, type SectionResult } from "../table";

export async function benchmarkSize({ contenders }: BenchmarkSelection): Promise<SectionResult> {
  const opunMb = measureInstalledSize();
  const peers = contenders
    .filter(({ peer }) => peer)
    .map(({ label, peer }) => [
      label,
      existsSync(getInstallDirectory(peer)) ? measureMegabytes(getInstallDirectory(peer)) : Number.NaN,
    ]);
  const rows = [["opencode-opun", opunMb], ...peers].map(([label, mb]) => [
    label,
    formatNumber(mb),
    formatNumber(mb / opunMb, "×"),
  ]);
  return {
    tables: [{ title: "Installed size", head: ["", "MB", "Against ours"], rows }],
    targets: [createUpperBoundTarget("Installed size", opunMb, 10, "MB")],
  };
}

/** Packs and installs a copy of the package, so that the checkout's `dist` is unchanged. Returns the size in MB. */
function measureInstalledSize(): number {
  const directory = mkdtempSync(join(tmpdir(), "opun-size-"));
  const [packageCopy, installPrefix] = [join(directory, "package"), join(directory, "user")];
  const runCommand = (command: string, ...args: string[]): string =>
    execFileSync(command, args, { cwd: directory, encoding: "utf8", stdio: "pipe" }).trim();
  try {
    cpSync(join(getBuiltPlugin(), "dist"), join(packageCopy, "dist"), { recursive: true });
    for (const name of [...files, "package.json", "README.md", "LICENSE"])
      if (name !== "dist" && existsSync(join(REPOSITORY_ROOT, name)))
        cpSync(join(REPOSITORY_ROOT, name), join(packageCopy, name), { recursive: true });
    const declarationFlags = [
      "--declaration",
      "--emitDeclarationOnly",
      "--noCheck",
      "--outDir",
      join(packageCopy, "dist/types"),
    ];
    runCommand(join(REPOSITORY_ROOT, "node_modules/.bin/tsc"), "--project", REPOSITORY_ROOT, ...declarationFlags);
    const tarball = runCommand("npm", "pack", "--ignore-scripts", "--silent", packageCopy);
    runCommand(
      "npm",
      "install",
      "--prefix",
      installPrefix,
      "--offline",
      "--no-audit",
      "--no-fund",
      join(directory, tarball),
    );
    return measureMegabytes(installPrefix);
  } finally {
    rmSync(directory, { recursive: true, force: true });
  }
}

function measureMegabytes(directory: string): number {
  return Number.parseInt(execFileSync("du", ["-sk", directory], { encoding: "utf8" }), 10) / 1024;
}
