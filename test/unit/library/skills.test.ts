import { expect, test } from "bun:test";
import { join } from "node:path";
import { ALLOW_ALL, useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const createSkillText = (text, name = "tidy") => `---\nname: ${name}\ndescription: Use when: tidying\n---\n${text}\n`;
const steps = [{ id: "a", skill: "tidy", prompt: "Do it." }];

test.each([
  ".opencode/skills/x",
  ".opencode/skill/deep/x",
  ".claude/skills/x",
  ".agents/skills/x",
  "../home/.claude/skills/x",
  "../home/.config/opencode/skills/x",
  "team/x",
])("a skill in %s is inserted verbatim before the prompt", async (directory) => {
  const files = {
    [`${directory}/SKILL.md`]: createSkillText("Keep {{this}}."),
    "opencode.json": '{"skills": {"paths": ["team"]}}',
  };
  const project = await createProject({ files });
  await project.run({ steps });
  expect(project.prompts()).toEqual([
    expect.stringMatching(/^Follow the skill "tidy".*\n<skill>\nKeep {{this}}\.\n<\/skill>\n\nDo it\.$/),
  ]);
});

test("the project's skill takes precedence, and the prompt names the directory of its other files", async () => {
  const project = await createProject({
    files: {
      "../home/.claude/skills/tidy/SKILL.md": createSkillText("Mine"),
      ".claude/skills/tidy/SKILL.md": createSkillText("The project's"),
      ".claude/skills/tidy/list.txt": "",
    },
  });
  await project.run({ steps });
  expect(project.prompts()[0]).toContain(`are in ${join(".claude", "skills", "tidy")}.\n<skill>\nThe project's\n`);
});

test("a missing or denied skill rejects the run before any step starts", async () => {
  const files = { ".claude/skills/x/SKILL.md": createSkillText("Text") };
  const agentRules = [ALLOW_ALL, { action: "skill", resource: "ti*", effect: "deny" }];
  const project = await createProject({ files, caller: { agentRules } });
  const runWithSkill = (name) => project.run({ steps: [{ prompt: "First" }, { skill: name, prompt: "x" }] });
  await expect(runWithSkill("tydy")).rejects.toThrow('There is no skill "tydy". Did you mean "tidy"?');
  await expect(runWithSkill("tidy")).rejects.toThrow('The "skill" permission does not allow "tidy"');
  expect(project.prompts()).toEqual([]);
});

test("a resume reruns a step only if its skill was edited", async () => {
  const file = ".claude/skills/x/SKILL.md";
  const project = await createProject({ files: { [file]: createSkillText("Old") } });
  const { id } = await project.run({ steps: [...steps, { run: "false" }] });
  await project.run({ resume: id });
  expect(project.prompts()).toHaveLength(1);
  project.write(file, createSkillText("New"));
  await project.run({ resume: id });
  expect(project.prompts().slice(1)).toEqual([expect.stringContaining("\nNew\n")]);
});

test("a skill's disallowed-tools are denied to the step's agent", async () => {
  const text = "---\nname: tidy\ndisallowed-tools: Write, Bash(git push:*)\n---\nText\n";
  const project = await createProject({ files: { ".claude/skills/x/SKILL.md": text } });
  await project.run({ steps });
  expect(project.host.turns[0].spec.rules).toEqual(
    expect.arrayContaining([
      { action: "edit", resource: "*", effect: "deny" },
      { action: "bash", resource: "git push *", effect: "deny" },
    ]),
  );
});
