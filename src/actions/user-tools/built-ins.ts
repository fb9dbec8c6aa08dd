import type { Tool } from "../../formats/items/tool";
import type { Library } from "../../library/library";

const LIST_FILES_TOOL: Tool = createBuiltInTool("list-files", "List the files in a folder.", "ls -la");
const SEARCH_CODE_TOOL: Tool = createBuiltInTool(
  "search-code",
  "Search files. Give a pattern, then any paths.",
  "grep -rnIE --exclude-dir=.git --exclude-dir=node_modules",
);
export const RUN_TESTS_TOOL: Tool = createBuiltInTool("run-tests", "Run the project's tests.", "make test");

/**
 * Returns the built-in tools to offer: all of them if `isStandalone`, otherwise only `run-tests`, and only if `library`
 * has a workflow or subagent. Each tool costs tokens in every request; a host has its own listing and search tools, and
 * only opun's files use `run-tests`.
 */
export function getBuiltInTools(library: Library, isStandalone: boolean): Tool[] {
  if (isStandalone) return [LIST_FILES_TOOL, SEARCH_CODE_TOOL, RUN_TESTS_TOOL];
  return library.entries.some(({ kind }) => kind === "workflow" || kind === "subagent") ? [RUN_TESTS_TOOL] : [];
}

function createBuiltInTool(id: string, description: string, command: string): Tool {
  const emptyFields = { tags: [], providers: [], arguments: [], config: {}, context: {} };
  const position = { file: "(built in)", line: 1, column: 1, keys: {} };
  return {
    type: "command",
    id,
    name: id,
    description,
    category: "general",
    command,
    timeout: 600,
    at: position,
    ...emptyFields,
  };
}
