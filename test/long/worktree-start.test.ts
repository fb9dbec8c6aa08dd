import { expect, test } from "bun:test";
import { createHostToolCalls, runSyncTask } from "../support/delegation";
import { HOSTS, startHost } from "../support/harness";

test.each(HOSTS)("on OpenCode %d.x, a worktree opens without the npm registry", async (version) => {
  let requestCount = 0;
  const registry = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    fetch() {
      requestCount++;
      return new Response("{}", { status: 404 });
    },
  });
  const env = { npm_config_offline: "false", npm_config_registry: registry.url.href };
  const host = await startHost(version, { env, pluginConfig: {} });
  try {
    await runSyncTask(host, () => "fine");
    const initialRequestCount = requestCount;
    const answerChild = (request) => (request.step === 0 ? createHostToolCalls(host).write("new.txt", "x") : "done");
    const result = await runSyncTask(host, answerChild, { agent: "document-writer", isolate: true });
    expect(requestCount).toBe(initialRequestCount);
    expect(result).toContain("Note: Merged: new.txt\ndone");
  } finally {
    await host.close();
    await registry.stop(true);
  }
});
