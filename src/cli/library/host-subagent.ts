// `opun subagent info` for an agent that is defined only in OpenCode. `opun subagent execute` can run such an agent
// too.
import { findMatchingName } from "../../base/name-matching";
import { findOpenCode } from "../../hosts/opencode-server";
import { withLauncher } from "../terminal/foreground";
import { getCurrentDirectories, type JsonOption, printJson, printStdout } from "../terminal/terminal";

/**
 * Queries OpenCode for the agent `agentName` and prints its name and model. Rethrows `notFoundError` if OpenCode has no
 * such agent either.
 */
export async function showHostSubagent(agentName: string, notFoundError: unknown, { json }: JsonOption): Promise<void> {
  const directories = getCurrentDirectories();
  if (!findOpenCode(directories, process.env)) throw notFoundError;
  const { agents, host } = await withLauncher(directories, undefined, (launcher) => launcher.getHostInfo());
  const agent = agents.find(({ name, source }) => source === "host" && findMatchingName([name], agentName));
  if (!agent) throw notFoundError;
  if (json) return printJson(agent);
  const fields = {
    name: agent.name,
    from: `${host}, whose config has its settings`,
    model: agent.problem ?? agent.models[0],
  };
  printStdout(
    Object.entries(fields)
      .map(([key, value]) => `${`${key}:`.padEnd(14)}${value}`)
      .join("\n"),
  );
}
