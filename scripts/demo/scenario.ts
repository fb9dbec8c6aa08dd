// "Refactor the auth logic and update the docs", as a script for the model. The tools that it calls are real, and each
// subagent's answer is made from what its tools returned.
import { readdirSync, readFileSync } from "node:fs";
import { join, relative } from "node:path";
import { createHostToolCalls, createTaskCall, getBriefName, isChildRequest } from "../../test/support/delegation";
import type { HostVersion } from "../../test/support/harness";
import {
  combineToolCalls,
  createToolCall,
  type ModelAnswer,
  type ModelRequest,
  type ModelScript,
} from "../../test/support/model";

export const DEMO_REQUEST = "Refactor the auth logic and update the docs.";

export function readSampleRepository(): Record<string, string> {
  const root = join(import.meta.dirname, "repository");
  const files = readdirSync(root, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  const paths = files.map((file) => join(file.parentPath, file.name));
  return Object.fromEntries(paths.map((path) => [relative(root, path), readFileSync(path, "utf8")]));
}

export function createDemoScript(version: HostVersion): ModelScript {
  const { read, edit } = createHostToolCalls({ version });
  const getMatchingLines = (request: ModelRequest, pattern: RegExp): string =>
    (request.toolResults[0]?.text ?? "")
      .split("\n")
      .filter((line) => pattern.test(line))
      .join("\n");

  const subagents: Record<string, (request: ModelRequest) => ModelAnswer | string> = {
    find: (request) =>
      request.step === 0
        ? createToolCall("grep", { pattern: "sign\\(", path: "src" })
        : `Signatures are handled here:\n${getMatchingLines(request, /\.js|sign\(/)}`,
    docs: (request) =>
      request.step === 0
        ? read("vendor/tinysign/README.md")
        : `tinysign's manual says:\n${getMatchingLines(request, /verify/)}`,
    readme: (request) =>
      [
        read("README.md"),
        edit(
          "README.md",
          "`login` and `requireUser` each work out the token's signature themselves.",
          "`login` signs a token, and `requireUser` checks it in constant time with tinysign's `verify`.",
        ),
      ][request.step] ?? "README.md:7 now describes the constant-time check.",
  };

  function answerOrchestrator({ transcript, toolResults, tools }: ModelRequest): ModelAnswer | string {
    const countToolResults = (name: string): number => toolResults.filter((result) => result.name === name).length;
    if (countToolResults("background_task") === 0) {
      const steps = ["Find the auth code", "Read the library's manual", "Refactor", "Update the README"];
      const todos = steps.map((content, id) => ({ id: `${id}`, content, status: "pending", priority: "high" }));
      return combineToolCalls(
        ...(tools.includes("todowrite") ? [createToolCall("todowrite", { todos })] : []),
        createTaskCall("find", {
          description: "Find the auth code",
          prompt: "brief:find Where are tokens signed and checked?",
        }),
        createTaskCall("docs", {
          description: "Read tinysign's manual",
          agent: "librarian",
          prompt: "brief:docs How should tinysign signatures be checked?",
        }),
      );
    }
    if (!transcript.includes("handled here") || !transcript.includes("manual says")) {
      return "explore and librarian are working in the background.";
    }
    if (countToolResults("read") === 0) return read("src/middleware.js");
    if (countToolResults("edit") === 0) return edit("src/middleware.js", "import { sign }", "import { verify }");
    if (countToolResults("edit") === 1)
      return edit("src/middleware.js", "signature !== sign(user, secret)", "!verify(user, signature, secret)");
    if (countToolResults("background_task") === 2) {
      const prompt = "brief:readme requireUser now uses verify. Update the Authentication section.";
      return createTaskCall("readme", {
        description: "Update the README",
        agent: "document-writer",
        prompt,
        sync: true,
      });
    }
    return "Done: src/middleware.js checks tokens with tinysign's constant-time verify, and the README says so.";
  }

  return (request) =>
    isChildRequest(request) ? subagents[getBriefName(request)](request) : answerOrchestrator(request);
}
