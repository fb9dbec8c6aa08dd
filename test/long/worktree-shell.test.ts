import { expect, test } from "bun:test";
import { createHostToolCalls, getChildRequests, runSyncTask } from "../support/delegation";
import { HOSTS, startHost } from "../support/harness";

test.each(HOSTS)("on OpenCode %d.x, an isolated agent's shell has the worktree's environment", async (version) => {
  const host = await startHost(version, { serve: false, files: { "pnpm-lock.yaml": "", "pyproject.toml": "" } });
  try {
    host.sandbox.env.VIRTUAL_ENV = `${host.sandbox.project}/.venv`;
    await host.start();
    const printCommand = 'echo "$PWD|$VIRTUAL_ENV|$npm_config_package_import_method|$(ls "$PYTHONPATH")"';
    const answerChild = ({ step }) => (step === 0 ? createHostToolCalls(host).shell(printCommand) : "done");
    await runSyncTask(host, answerChild, { agent: "general", isolate: true });
    const [worktree, ...variables] = getChildRequests(host).at(-1).toolResults[0].text.split("\n")[0].split("|");
    expect(worktree).toContain("/opun-worktrees/");
    expect(variables).toEqual([`${worktree}/.venv`, "clone-or-copy", "sitecustomize.py"]);
  } finally {
    await host.close();
  }
});
