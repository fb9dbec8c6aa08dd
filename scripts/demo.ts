// The main job with no API key: `npm run demo`, or `npm run demo -- 1` for OpenCode 1.x.
import { getBriefName, isChildRequest } from "../test/support/delegation";
import { type HostVersion, startHost } from "../test/support/harness";
import type { ModelAnswer } from "../test/support/model";
import { createDemoScript, DEMO_REQUEST, readSampleRepository } from "./demo/scenario";

const AGENTS: Record<string, string> = { find: "explore", docs: "librarian", readme: "document-writer" };
const version: HostVersion = process.argv[2] === "1" ? 1 : 2;
const demoScript = createDemoScript(version);

function describeAnswer(answer: ModelAnswer | string): string[] {
  if (typeof answer === "string") return answer.replaceAll(`${host.sandbox.project}/`, "").split("\n");
  return (answer.tools ?? []).map(({ name, args }) => {
    const { agent, description, pattern, path, filePath } = args as Record<string, string>;
    return `> ${name} ${agent ? `${agent}: ${description}` : (pattern ?? path ?? filePath ?? "")}`;
  });
}

console.log(`The model is SCRIPTED. OpenCode ${version}.x, the plugin, the tools and the repository are real.\n`);
const host = await startHost(version, {
  files: readSampleRepository(),
  providers: { scripted: { "not-a-real-model": {} } },
  serve: false,
  async script(request) {
    const answer = await demoScript(request);
    const speaker = isChildRequest(request) ? `  ${AGENTS[getBriefName(request)]}` : "orchestrator";
    for (const line of describeAnswer(answer)) console.log(`${speaker.padEnd(18)} ${line}`);
    return answer;
  },
});
try {
  console.log(`${"you".padEnd(18)} ${DEMO_REQUEST}`);
  const { code, stderr } = await host.run(DEMO_REQUEST);
  console.log(code === 0 ? `\n${host.sandbox.git("diff")}` : stderr);
  process.exitCode = code ?? 1;
} finally {
  await host.close();
}
