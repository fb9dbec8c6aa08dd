// Runs a workflow on the fake host in a process of its own, which a test can kill. Its argument is the run's request as
// JSON. It prints the run's ID, and then its outcome as JSON.
import { App } from "../../src/app/app";
import { resolveAppDirectories } from "../../src/config/directories";
import { startRun } from "../../src/operations/start-run";
import { readRawText } from "../../src/store/outputs";
import { prepareRun } from "../../src/workflow/launch/prepare";
import { FakeHost } from "../support/fake-host";
import { createAgentScript } from "../support/forge-agents";

const directory = process.cwd();
const rules = [{ action: "*", resource: "*", effect: "allow" }];
const host = new FakeHost(createAgentScript());
const app = await App.open(host, resolveAppDirectories(directory, process.env), process.env);
host.catalog.agents = app.initialSettings.agentRegistry.map(({ name }) => ({
  name,
  description: "",
  mode: "all",
  rules,
}));
const caller = {
  ...{
    session: "ses_parent",
    root: "ses_parent",
    agent: "orchestrator",
    signal: new AbortController().signal,
    directory,
  },
  ...{ model: host.info.model, agentRules: rules, sessionRules: [], attended: false, background: true },
};
const request = JSON.parse(process.argv[2]);
const job = await startRun(await prepareRun(app, caller, request), request);
console.log(job.id);
await job.done;
const { outcome } = app.store.read(job.id);
console.log(JSON.stringify({ ...outcome, text: readRawText(outcome) }));
app.close();
process.exit();
