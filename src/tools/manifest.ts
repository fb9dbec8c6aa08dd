import * as z from "zod";
import type { Operation } from "../app/operation";
import { defineTool } from "./define-tool";
import markdown from "./descriptions/manifest_install.md" with { type: "text" };

export const manifestInstallTool: Operation = defineTool({
  name: "manifest_install",
  markdown,
  input: { source: z.string() },
  async run(app, { source }, caller) {
    const { runManifestInstallTool } = await import("../manifests/install-tool");
    return runManifestInstallTool(app, caller, source.trim());
  },
});
