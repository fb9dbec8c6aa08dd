// Opens OpenCode 2.x in this checkout, whose .opencode/ loads the plugin. `npm run dev -- 1` opens 1.x.
import { spawnSync } from "node:child_process";
import { join } from "node:path";

const root: string = join(import.meta.dirname, "..");
const args: string[] = process.argv.slice(2);
const version: string | undefined = /^[12]$/.test(args[0] ?? "") ? args.shift() : "2";
// Without --standalone, 2.x would use a shared background service that may hold an older build.
const [host, flags] = version === "1" ? ["opencode-ai", []] : ["@opencode/cli", ["--standalone"]];
const binary: string = join(root, "node_modules", host, "bin", "opencode.exe");
// 1.x does not start on a database that 2.x created, so it gets a separate one. Its logins are stored elsewhere.
const env = { ...(version === "1" && { OPENCODE_DB: "opun-dev-1.db" }), ...process.env };

process.exitCode = spawnSync(binary, [...args, ...flags], { cwd: root, env, stdio: "inherit" }).status ?? 1;
