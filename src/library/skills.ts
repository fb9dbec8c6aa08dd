// Finds skills in the directories that OpenCode 1.x and 2.x search. They are read directly, so that a step needs no
// tool call to load one.
import { readdirSync, statSync } from "node:fs";
import { basename, dirname, join, relative, resolve, sep } from "node:path";
import type { Environment } from "../base/environment";
import { findMatchingName, formatSuggestion } from "../base/name-matching";
import { expandHome } from "../base/paths";
import { toSingleLine } from "../base/text";
import { UserError } from "../base/user-error";
import { listConfigDirectories } from "../config/defaults";
import type { AppDirectories } from "../config/directories";
import { readHostConfigs } from "../config/host-config";
import { convertDeniedTools } from "../formats/foreign/claude-tools";
import { parseFrontMatterLeniently } from "../formats/foreign/markdown";
import type { PermissionRule } from "../formats/permissions/rules";
import { getChildNode, isMap } from "../formats/source";
import { createDiagnosticsError } from "./library";
import { readTextFile } from "./parse-file";
import { listFilesRecursively } from "./walk";

export interface Skill {
  name: string;
  /** The skill's body, without front matter. */
  text: string;
  /** The denials of its `disallowed-tools`. */
  rules: PermissionRule[];
  /** Set if the skill has other files, which its text may refer to. */
  directory?: string;
  /** The skill's directory relative to the working directory, if it is inside the project. */
  directoryInProject?: string;
}

const SKILL_FILE = "SKILL.md";

/** Finds and reads the skills called `names`. Throws a `UserError` if one does not exist or cannot be read. */
export function readSkills(directories: AppDirectories, names: string[], env: Environment = process.env): Skill[] {
  if (names.length === 0) return [];
  const files = new Map(getSkillDirectories(directories, env).flatMap(findSkills));
  return [...new Set(names)].map((requestedName) => {
    const name = findMatchingName([...files.keys()], requestedName);
    const file = files.get(name ?? "");
    if (name && file) return readSkill(name, file, directories);
    const fix =
      files.size > 0
        ? formatSuggestion(requestedName, [...files.keys()])
        : `Put it in .opencode/skills/NAME/${SKILL_FILE}.`;
    throw new UserError(`There is no skill "${toSingleLine(requestedName)}". ${fix}`, "not-found");
  });
}

/** In ascending order of precedence. */
function getSkillDirectories(directories: AppDirectories, env: Environment): string[] {
  const isDisabled = (name: string): boolean => /^(1|true)$/i.test(env[`OPENCODE_DISABLE_${name}`] ?? "");
  const toolDirectoryNames =
    isDisabled("CLAUDE_CODE") || isDisabled("CLAUDE_CODE_SKILLS") ? [".agents"] : [".claude", ".agents"];
  const baseDirectories = isDisabled("EXTERNAL_SKILLS")
    ? []
    : [directories.home, ...directories.projectConfigs.map((configDirectory) => dirname(configDirectory))];
  const openCodeDirectories = [join(directories.home, ".opencode"), ...listConfigDirectories(directories)];
  // 1.x has `skills.paths`, and 2.x a plain list.
  const configuredPaths = readHostConfigs(directories, env).flatMap(({ keys: { skills } }) =>
    isMap(skills) ? skills.paths : skills,
  );
  return [
    ...baseDirectories.flatMap((baseDirectory) =>
      toolDirectoryNames.map((tool) => join(baseDirectory, tool, "skills")),
    ),
    ...openCodeDirectories.flatMap((directory) => [join(directory, "skill"), join(directory, "skills")]),
    ...configuredPaths.flatMap((path) =>
      typeof path === "string" ? resolve(directories.directory, expandHome(path, directories.home)) : [],
    ),
  ];
}

function findSkills(directory: string): [name: string, file: string][] {
  if (!statSync(directory, { throwIfNoEntry: false })?.isDirectory()) return [];
  return listFilesRecursively(directory)
    .filter((file) => basename(file) === SKILL_FILE)
    .map((file) => {
      // An unparsable skill is named after its directory, and its error is reported when it is requested.
      const frontMatter = parseFrontMatterLeniently(readTextFile(file).value ?? "", file).value?.frontMatter;
      const name = frontMatter && getChildNode(frontMatter, ["name"]).value;
      return [typeof name === "string" && name.trim() ? name.trim() : basename(dirname(file)), file];
    });
}

function readSkill(name: string, file: string, { project, directory }: AppDirectories): Skill {
  const readResult = readTextFile(file);
  const { value, diagnostics } =
    readResult.value === undefined
      ? { ...readResult, value: undefined }
      : parseFrontMatterLeniently(readResult.value, file);
  if (!value) throw createDiagnosticsError(`The skill "${toSingleLine(name)}" cannot be read.`, diagnostics);
  const text = value.body.trim();
  if (!text) throw new UserError(`The skill "${toSingleLine(name)}" has no text. Write it in ${file}.`);
  const deniedTools = [getChildNode(value.frontMatter, ["disallowed-tools"]).value ?? []].flat().map(String);
  const { rules } = convertDeniedTools(deniedTools);
  const skillDirectory = dirname(file);
  if (readdirSync(skillDirectory).length === 1) return { name, text, rules };
  return {
    name,
    text,
    rules,
    directory: skillDirectory,
    directoryInProject: skillDirectory.startsWith(project + sep) ? relative(directory, skillDirectory) : undefined,
  };
}
