import { join } from "node:path";
import type { Environment } from "../base/environment";
import { findOnPath, isPlainNode } from "../base/process/executables";
import { getOwnPackage } from "./host-config";

/** Returns the argv with which another program starts this copy of `opun`. */
export function getOpunCliCommand(env: Environment): string[] {
  const { directory } = getOwnPackage();
  if (import.meta.url.endsWith(".ts")) return [process.execPath, join(directory, "src", "cli.ts")];
  // Inside OpenCode, `execPath` is OpenCode itself, or its desktop app.
  const runtime = isPlainNode() ? process.execPath : (findOnPath("node", env) ?? findOnPath("bun", env) ?? "node");
  return [runtime, join(directory, "dist", "cli.js")];
}
