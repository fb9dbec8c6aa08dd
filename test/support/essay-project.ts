// A project with two workflows and a subagent, for tests in which the `opun` command starts its own host.
import type { TestHost } from "./harness";
import type { ModelRequest } from "./model";

const ESSAY = `name: essay
command: write
variables:
  - {name: topic, required: true, description: What it is about}
agents:
  - {id: draft, prompt: "DRAFT on {{topic}}", output: draft.md}
  - {id: polish, prompt: "POLISH {{draft.output}}"}
`;

const TALK = `name: talk
agents:
  - {id: peek, prompt: PEEK}
  - {id: wonder, prompt: WONDER}
  - {id: chat, prompt: CHAT, settings: {interactive: true}}
`;

export const ESSAY_PROJECT = {
  plugin: false as const,
  serve: false,
  config: { permission: { question: "allow" } },
  files: {
    "secret.env": "WORD=quince\n",
    ".opencode/opun/workflows/essay.yaml": ESSAY,
    ".opencode/opun/workflows/talk.yaml": TALK,
    ".opencode/opun/subagents/critic.yaml": "name: critic\nmodel: mock/m2\nsystem_prompt: You find faults.\n",
  },
};

/** Returns the first word of each model request's prompt, which names its step. */
export const listRequestedSteps = (host: TestHost) =>
  host.model.requests.map(({ firstUser }) => firstUser.split(/\s/)[0]);

export const answerStep = ({ firstUser }: ModelRequest) =>
  firstUser.startsWith("DRAFT") ? "A rough text." : "A fine text.";
