// Reads a checkout's git settings in a form that is valid for a git directory at another path. Values are byte strings.
import { resolve } from "node:path";
import { decodeByteString, toByteString } from "../filesystem/byte-paths";
import { disableConfigHook, runGit } from "./git";

export type GitSetting = [key: string, value: string];

/** These keys describe the layout of the user's git directory, or start a process that would outlive this one. */
const EXCLUDED_KEY_PATTERN =
  /^(include\.|includeif\.|maintenance\.|core\.(worktree|bare|fsmonitor|splitindex)$|extensions\.(worktreeconfig|refstorage|relativeworktrees)$)/;
const GLOBAL_CONFIG_PATH_PATTERN = /([/\\]\.?gitconfig|[/\\]git[/\\]config)$/;
const REMOTE_URL_KEY_PATTERN = /^remote\..*\.(push)?url$/;

const FORCED_SETTINGS: GitSetting[] = [
  ["core.bare", "false"],
  ["gc.auto", "0"],
  ["maintenance.auto", "false"],
];

/**
 * Returns the repository-specific git settings of the checkout `root`, followed by `FORCED_SETTINGS`. Included files
 * count as repository-specific, since `includeIf "gitdir:…"` would not match another directory. Also disables
 * the hooks that the config defines, for opun's own git commands.
 */
export async function readGitSettings(root: string): Promise<GitSetting[]> {
  const output = await runGit(root, ["config", "--list", "-z", "--show-scope", "--show-origin"]);
  const settings: GitSetting[] = [];
  for (const [, scope, origin = "", key = "", value = "true"] of output.matchAll(
    /([^\0]*)\0([^\0]*)\0([^\0\n]*)(?:\n([^\0]*))?\0/g,
  )) {
    const hookName = /^hook\.(.+)\.event$/.exec(key)?.[1];
    if (hookName) disableConfigHook(decodeByteString(hookName));
    const isRepositorySpecific =
      scope === "local" || scope === "worktree" || (scope === "global" && !GLOBAL_CONFIG_PATH_PATTERN.test(origin));
    if (!isRepositorySpecific || EXCLUDED_KEY_PATTERN.test(key)) continue;
    const isRelativeRemote = REMOTE_URL_KEY_PATTERN.test(key) && /^\.\.?\//.test(value);
    settings.push([key, isRelativeRemote ? toByteString(resolve(root, decodeByteString(value))) : value]);
  }
  return [...settings, ...FORCED_SETTINGS];
}

/** Serializes `settings` as the text of a git config file. */
export function formatGitConfig(settings: GitSetting[]): string {
  return settings
    .map(([key, value]) => {
      const [firstDotIndex, lastDotIndex] = [key.indexOf("."), key.lastIndexOf(".")];
      const subsection =
        firstDotIndex === lastDotIndex ? "" : ` ${quoteConfigValue(key.slice(firstDotIndex + 1, lastDotIndex))}`;
      return `[${key.slice(0, firstDotIndex)}${subsection}]\n\t${key.slice(lastDotIndex + 1)} = ${quoteConfigValue(value)}\n`;
    })
    .join("");
}

function quoteConfigValue(text: string): string {
  return `"${text.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n")}"`;
}
