// Runs the built CLI on the Windows build of Node, under Wine. docs/platforms.md lists the prerequisites.
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { closeSync, cpSync, mkdirSync, mkdtempSync, openSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { getBuiltPlugin } from "../support/sandbox";

/** A conda environment for win-64, with nodejs and m2-bash. */
const TOOLS_DIRECTORY = process.env.OPUN_TEST_WINDOWS;

export const HAS_WINDOWS = TOOLS_DIRECTORY !== undefined && spawnSync("wine", ["--version"]).status === 0;

/** Wine maps the root directory to drive Z. */
const toWindowsPath = (path: string) => `Z:${path.replaceAll("/", "\\")}`;

export function startWindows() {
  const root = mkdtempSync(join(tmpdir(), "opun-windows-"));
  const baseEnv = {
    PATH: process.env.PATH,
    HOME: root,
    LANG: "C.UTF-8",
    WINEPREFIX: join(root, "wine"),
    WINEDEBUG: "-all",
  };
  spawnSync("wine", ["winecfg", "-v", "win10"], { env: baseEnv, stdio: "ignore" });
  // Git for Windows ships MSYS2's bash, so it is copied to Git's install directory.
  const gitDirectory = join(baseEnv.WINEPREFIX, "drive_c", "Program Files", "Git");
  cpSync(join(TOOLS_DIRECTORY, "Library/usr/bin"), join(gitDirectory, "bin"), { recursive: true });
  let streamCount = 0;

  function createProject(files: Record<string, string | object>, env: Record<string, string> = {}) {
    const directory = mkdtempSync(join(root, "my projéct "));
    for (const [name, content] of Object.entries(files)) {
      mkdirSync(dirname(join(directory, name)), { recursive: true });
      writeFileSync(join(directory, name), typeof content === "string" ? content : JSON.stringify(content));
    }
    const projectEnv = {
      ...baseEnv,
      WINEPATH: `${toWindowsPath(join(directory, "bin"))};${toWindowsPath(TOOLS_DIRECTORY)}`,
      ...env,
    };

    /** Node under Wine cannot use this system's pipes, so its streams are files. */
    async function runNode(...args: string[]) {
      const paths = ["stdout", "stderr"].map((name) => join(root, `${name}-${++streamCount}`));
      const streams = [openSync("/dev/null", "r"), ...paths.map((path) => openSync(path, "w"))];
      const child = spawn("wine", [join(TOOLS_DIRECTORY, "node.exe"), ...args], {
        cwd: directory,
        env: projectEnv,
        stdio: streams,
      });
      const [code] = await once(child, "exit");
      for (const stream of streams) closeSync(stream);
      const [stdout, stderr] = paths.map((path) => readFileSync(path, "utf8"));
      return { code, stdout, stderr };
    }
    const runOpun = (...args: string[]) => runNode(toWindowsPath(join(getBuiltPlugin(), "dist/cli.js")), ...args);
    return {
      directory,
      node: runNode,
      opun: runOpun,
      read: (name: string) => readFileSync(join(directory, name), "utf8"),
    };
  }

  function stopWine() {
    spawnSync("wineserver", ["--kill"], { env: baseEnv });
    spawnSync("wineserver", ["--wait"], { env: baseEnv });
    rmSync(root, { recursive: true, force: true });
  }
  return { project: createProject, stop: stopWine, git: gitDirectory };
}
