// Loads the plugin as each OpenCode version does, with a stub host that accepts registrations and never responds to
// other calls.
import plugin from "../../src/index";

const hangForever = () => new Promise(() => {});
let fetchCount = 0;
globalThis.fetch = () => {
  fetchCount++;
  return hangForever();
};
const watchdogTimer = setTimeout(() => process.exit(1), 60_000);

const hooks = await plugin.server({ client: { _client: { request: hangForever } }, directory: process.cwd() });
const config = {};
await hooks.config(config);
await hooks.dispose();

const REGISTRATION_METHODS = ["transform", "hook"];
const domain = new Proxy(
  {},
  {
    get(_, method: string) {
      if (method === "subscribe") return () => ({ [Symbol.asyncIterator]: () => ({ next: hangForever }) });
      return REGISTRATION_METHODS.includes(method) ? async () => ({ dispose() {} }) : hangForever;
    },
  },
);
const location = { directory: process.cwd() };
const cleanup = await plugin.setup(new Proxy({}, { get: (_, key) => (key === "location" ? location : domain) }));
await cleanup();

clearTimeout(watchdogTimer);
console.log(JSON.stringify({ agent: config.default_agent, loaded: cleanup !== undefined, fetches: fetchCount }));
