// Corrects the hosts' texts that send a model to a tool that its session does not have.

const SKILL_LIST_PATTERN =
  /^Skills provide specialized instructions and workflows.*?^(<\/available_skills>|No skills are currently available\.)\n*/ms;

/** Removes the list of skills from `systemPrompt`. The hosts include it by the agent's rules, and ignore the session's. */
export function omitSkillList(systemPrompt: string): string {
  return systemPrompt.replace(SKILL_LIST_PATTERN, "");
}

/**
 * Makes the advice to use another tool conditional in the `description` of glob or grep. OpenCode 1.x does not say
 * which agent a description is for, so the advice cannot be removed for only some.
 */
export function qualifyToolAdvice(description: string): string {
  return description.replace(/\buse the (Task|Bash) tool\b/g, "$& (if you have it)");
}
