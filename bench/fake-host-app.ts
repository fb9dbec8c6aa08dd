// Opens the product's `App` in a sandbox, with a fake host that answers immediately.

import { App } from "../src/app/app";
import { resolveAppDirectories } from "../src/config/directories";
import type { Caller } from "../src/jobs/caller";
import { FakeHost, type FakeHostScript } from "../test/support/fake-host";
import type { Sandbox } from "../test/support/sandbox";

export async function withFakeHostApp<T>(
  sandbox: Sandbox,
  callback: (app: App, caller: Caller) => Promise<T>,
  script: FakeHostScript = () => "Done.",
): Promise<T> {
  const host = new FakeHost(script);
  const app = await App.open(host, resolveAppDirectories(sandbox.project, sandbox.env), sandbox.env);
  try {
    const rules = [{ action: "*", resource: "*", effect: "allow" }];
    host.catalog.agents = app.initialSettings.agentRegistry.map(({ name, mode }) => ({
      name,
      mode,
      rules,
      description: "",
    }));
    const { signal } = new AbortController();
    return await callback(app, await app.resolveCaller({ session: "ses_earlier", agent: "orchestrator", signal }));
  } finally {
    app.close();
  }
}
