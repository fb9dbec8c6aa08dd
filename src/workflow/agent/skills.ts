// Puts the skills that a step names at the start of its prompt.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { isPermitted } from "../../actions/permissions/access";
import type { AccessContext } from "../../actions/permissions/authorize";
import { UserError } from "../../base/user-error";
import { evaluatePermission, type PermissionRule } from "../../formats/permissions/rules";
import type { Skill } from "../../library/skills";

/** Throws if `rules` deny one of `skills`. For a skill with an `ask` rule, the user is asked when its step starts. */
export function requireSkillsAllowed(skills: Skill[], rules: PermissionRule[]): void {
  const deniedSkill = skills.find(({ name }) => evaluatePermission(rules, "skill", name) === "deny");
  if (deniedSkill) throw createSkillDeniedError(deniedSkill);
}

/**
 * Checks the permission for each of `skills`, and returns their text. It goes before the prompt, so that all items of a
 * step share a prefix. `directory` is the agent's working directory.
 */
export async function renderSkillsPreamble(
  skills: Skill[],
  { access, directory }: { access: AccessContext; directory: string },
): Promise<string> {
  for (const skill of skills) {
    const request = { action: "skill", resources: [skill.name], detail: skill.name };
    if (!(await isPermitted(access, request))) throw createSkillDeniedError(skill);
  }
  return skills
    .map(({ name, text, directory: skillDirectory, directoryInProject }) => {
      // If the worktree has its own copy of the skill, the agent must use that copy.
      const hasCopy = directoryInProject !== undefined && existsSync(join(directory, directoryInProject));
      const filesNote = skillDirectory
        ? ` Its other files are in ${hasCopy ? directoryInProject : skillDirectory}.`
        : "";
      return `Follow the skill ${JSON.stringify(name)}, which is loaded here in full.${filesNote}\n<skill>\n${text}\n</skill>\n\n`;
    })
    .join("");
}

function createSkillDeniedError({ name }: Skill): UserError {
  return new UserError(
    `The "skill" permission does not allow "${name}". Only the user can change that.`,
    "not-permitted",
  );
}
