import { readFile, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import type { Environment } from "../../base/environment";
import { expandHome } from "../../base/paths";
import { UserError } from "../../base/user-error";
import type { PermissionRule } from "../../formats/permissions/rules";
import { getGeminiHome, getSystemSettingsDirectory, listDirectoryIfExists, readGeminiSettingsLayers } from "./settings";
import { getDeniedTools } from "./tools";

/**
 * Writes `rules` as Gemini CLI policy files into the directory for `--admin-policy`, the only tier that overrides every
 * approval. That tier also overrides the user's denies, so the user's policies are copied into it, in their original
 * order, with each "allow" changed to "ask_user".
 */
export async function writeGeminiPolicies(directory: string, rules: PermissionRule[], env: Environment): Promise<void> {
  const systemPolicyDirectory = join(getSystemSettingsDirectory("gemini"), "policies");
  if ((await listPolicyFiles(systemPolicyDirectory)).length > 0) {
    throw new UserError(
      `Gemini CLI ignores opun's permission rules while ${systemPolicyDirectory} contains policy files. ` +
        `Run Gemini through an OpenCode provider.`,
    );
  }
  const userPolicyFiles = (await Promise.all((await readPolicyPaths(env)).map(listPolicyFiles))).flat();
  for (const [index, file] of userPolicyFiles.entries()) {
    const entries = (await readFile(file, "utf8")).split(/^(?=[ \t]*\[\[)/m);
    await writeFile(join(directory, `kept-${index}.toml`), entries.map(convertAllowToAsk).join(""));
  }
  const askPolicy = formatPolicy("*", "ask_user", 0);
  const generatedPolicies = [
    ...getDeniedTools("gemini", rules).map((tool) => formatPolicy(tool, "deny", 999)),
    convertAllowToAsk(askPolicy),
    askPolicy,
  ];
  // Among equal priorities the file that sorts first wins.
  await writeFile(join(directory, "opun.toml"), generatedPolicies.join("\n"));
}

/**
 * Also adds an `argsPattern`: without one, Gemini CLI runs commands that it considers harmless, such as `cat`, without
 * asking.
 */
function convertAllowToAsk(entry: string): string {
  const pattern = /^\s*(argsPattern|commandPrefix|commandRegex)\b/m.test(entry) ? "" : 'argsPattern = "."\n';
  const decision = /^[ \t]*decision\s*=\s*["'](allow|ask_user)["']/m;
  return entry.replace(decision, `${pattern}decision = "ask_user"`);
}

async function readPolicyPaths(env: Environment): Promise<string[]> {
  const home = getGeminiHome(env);
  const layers = await readGeminiSettingsLayers(env);
  const userPaths = layers.flatMap((layer) => layer.policyPaths ?? []);
  const adminPaths = layers.flatMap((layer) => layer.adminPolicyPaths ?? []);
  const paths = [...adminPaths, ...(userPaths.length > 0 ? userPaths : ["~/.gemini/policies"])];
  return paths.map((path) => resolve(expandHome(path, home)));
}

async function listPolicyFiles(path: string): Promise<string[]> {
  if (path.endsWith(".toml")) return [path];
  return (await listDirectoryIfExists(path)).filter((name) => name.endsWith(".toml")).map((name) => join(path, name));
}

function formatPolicy(tool: string, decision: string, priority: number): string {
  return `[[rule]]\ntoolName = "${tool}"\ndecision = "${decision}"\npriority = ${priority}\n`;
}
