import { FakeHost } from "../../support/fake-host";
import { defineHostContractTests } from "../../support/host-contract";

const host = new FakeHost();
const model = host.catalog.defaultModel;
const abortControllers = new Map<string, AbortController>();

const probe = {
  run(session, { abort, text = "Go." }) {
    const controller = new AbortController();
    abortControllers.set(session, controller);
    if (abort === "before") controller.abort();
    const { signal } = controller;
    return host.run(session, { text, files: [], model, signal, onProgress() {}, guard: async () => undefined });
  },
  abort: (session) => abortControllers.get(session).abort(),
};

defineHostContractTests({
  call: async (method, ...args) => (method in probe ? probe : host)[method](...args),
  child: (spec) => host.open({ title: "Child", agent: "worker", model, rules: [], directory: ".", ...spec }),
  createSession: async () => `ses_${crypto.randomUUID()}`,
  script(getAnswer) {
    host.turns.length = 0;
    host.script = ({ text }) => getAnswer(text);
  },
  getRequestCount: () => host.turns.length,
});
