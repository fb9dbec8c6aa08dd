// For the CI recipe's `gh issue view` and `gh pr create`, which the stand-in does not serve:
// a bare `origin` repository, and a `gh` stub that records its calls.
import { chmodSync } from "node:fs";
import { delimiter, join } from "node:path";
import type { Sandbox } from "./sandbox";

const PULL_URL = "https://github.invalid/shop/cart/pull/8";

const GH_STUB_SCRIPT = `#!/usr/bin/env node
const args = process.argv.slice(2);
require("node:fs").appendFileSync(__dirname + "/calls.jsonl", JSON.stringify(args) + "\\n");
const command = args.slice(0, 2).join(" ");
if (command === "issue view") console.log(JSON.stringify({ title: "From the issue", body: "Add x." }));
else if (command === "pr create") console.log("${PULL_URL}");
else process.exit(1);
`;

/**
 * Adds the `origin` remote and the `gh` stub to `sandbox`. Call it before a host starts, because it changes the
 * sandbox's PATH.
 */
export function installFakeGitHub(sandbox: Sandbox) {
  const origin = join(sandbox.root, "origin.git");
  sandbox.write({ "../bin/gh": GH_STUB_SCRIPT, "../bin/calls.jsonl": "" });
  chmodSync(join(sandbox.root, "bin/gh"), 0o755);
  sandbox.env.PATH = join(sandbox.root, "bin") + delimiter + sandbox.env.PATH;
  sandbox.git("clone", "--quiet", "--bare", ".", origin);
  sandbox.git("remote", "add", "origin", origin);
  return {
    origin,
    calls: (): string[][] => JSON.parse(`[${sandbox.read("../bin/calls.jsonl").trim().replaceAll("\n", ",")}]`),
  };
}
