// Generated libraries, workflows and repositories.
import { stringify } from "yaml";

type Files = Record<string, string>;

const LIBRARY = ".opencode/opun";

const generateProse = (topic: number, count: number): string =>
  Array.from({ length: count }, (_, line) => `Check rule ${line} of area ${topic}, and cite the lines.`).join("\n");

/**
 * Returns `count` library files, named `item-N`. Every ten are four prompts, four five-step workflows, a subagent and a
 * tool.
 */
export function generateLibraryFiles(count: number): Files {
  return Object.fromEntries(Array.from({ length: count }, (_, index) => generateLibraryFile(index)));
}

function generateLibraryFile(index: number): [string, string] {
  const metadata = { name: `item-${index}`, description: `Looks after area ${index} of the billing service` };
  const createYamlEntry = (directory: string, keys: object): [string, string] => [
    `${LIBRARY}/${directory}/${metadata.name}.yaml`,
    stringify({ ...metadata, ...keys }),
  ];
  const kindIndex = index % 10;
  if (kindIndex < 4) {
    const text = `---\n${stringify({ ...metadata, tags: ["billing"] })}---\nLook at {{topic}}.\n${generateProse(index, 15)}\n`;
    return [`${LIBRARY}/promptgarden/${metadata.name}.md`, text];
  }
  if (kindIndex === 8)
    return createYamlEntry("subagents", { capabilities: [`area-${index}`], system_prompt: generateProse(index, 15) });
  if (kindIndex === 9) return createYamlEntry("tools", { id: metadata.name, command: `echo area ${index}` });
  const agents = Array.from({ length: 5 }, (_, step) => ({
    id: `s${step}`,
    prompt: `${step === 0 ? "{{topic}}" : `{{s${step - 1}.output}}`}\n${generateProse(index, 4)}`,
  }));
  return createYamlEntry("workflows", { variables: [{ name: "topic", default: "invoices" }], agents });
}

export function createWorkflowFile(name: string, agents: object[]): Files {
  return { [`${LIBRARY}/workflows/${name}.yaml`]: stringify({ name, agents }, { aliasDuplicateObjects: false }) };
}

export function generateSourceFiles(count: number): Files {
  const files = Array.from({ length: count }, (_, i) => [`src/part${i % 200}/file${i}.txt`, generateProse(i, 10)]);
  return Object.fromEntries(files);
}
