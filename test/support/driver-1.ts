import { join } from "node:path";
import type * as Api from "@opencode-ai/sdk/v2";
import {
  type Driver,
  type HostProcess,
  launchProcess,
  type Message,
  type PromptOptions,
  waitUntil,
  watchEvents,
} from "./driver";
import { REPOSITORY_ROOT, type Sandbox } from "./sandbox";

type StoredMessage = { info: Api.Message; parts: Api.Part[] };

export function createOpenCode1Driver(sandbox: Sandbox): Driver {
  const binary = join(REPOSITORY_ROOT, "node_modules/opencode-ai/bin/opencode.exe");
  const headlessRuns = new Set<HostProcess>();
  let server: HostProcess | undefined;
  let url = "";

  const getLog = () => (server ? server.output.stdout + server.output.stderr : "");

  async function callApi<T>(method: string, path: string, body?: unknown): Promise<T> {
    const headers = { "content-type": "application/json" };
    const response = await fetch(url + path, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${path} returned HTTP ${response.status}: ${text}`);
    return text ? JSON.parse(text) : undefined;
  }

  return {
    binary,
    api: callApi,
    watch: () => watchEvents(`${url}/event`),
    log: getLog,
    pid: () => server?.child.pid,
    async start() {
      const serverProcess = launchProcess(
        binary,
        ["serve", "--hostname", "127.0.0.1", "--port", "0", "--print-logs"],
        sandbox,
      );
      server = serverProcess;
      url = await waitUntil(() => {
        if (serverProcess.child.exitCode !== null) throw new Error(`OpenCode did not start:\n${getLog()}`);
        return /listening on (http:\S+)\s/.exec(serverProcess.output.stdout)?.[1];
      });
      await callApi("GET", "/agent");
    },
    kill: async () => server?.end("SIGKILL"),
    async stop() {
      await Promise.all([server, ...headlessRuns].map((process) => process?.end("SIGTERM")));
    },
    async reload() {
      const countInstanceLoads = () => getLog().match(/creating instance/g)?.length ?? 0;
      const previousLoadCount = countInstanceLoads();
      await callApi("POST", "/instance/dispose");
      // The host responds before it disposes of the instance. A request for /agent in between would cache a stale agent
      // list.
      await waitUntil(() => callApi("GET", "/path").then(() => countInstanceLoads() > previousLoadCount));
      await callApi("GET", "/agent");
    },
    async createSession({ title = "Test", rules } = {}) {
      const permission = rules?.map((rule) => ({
        permission: rule.action,
        pattern: rule.resource,
        action: rule.effect,
      }));
      return (await callApi<Api.Session>("POST", "/session", { title, permission })).id;
    },
    async prompt(session, text, options) {
      return toDriverMessage(
        await callApi<StoredMessage>("POST", `/session/${session}/message`, createPromptBody(text, options)),
      ).text;
    },
    send: (session, text, options) =>
      callApi("POST", `/session/${session}/prompt_async`, createPromptBody(text, options)),
    async command(session, command, text = "", { agent, model, variant } = {}) {
      await callApi("POST", `/session/${session}/command`, { command, arguments: text, agent, model, variant });
    },
    messages: async (session) =>
      (await callApi<StoredMessage[]>("GET", `/session/${session}/message`)).map(toDriverMessage),
    async children(session) {
      const children = await callApi<Api.Session[]>("GET", `/session/${session}/children`);
      return children
        .sort((a, b) => a.time.created - b.time.created)
        .map(({ id, title, agent, directory }) => ({ id, title, agent, directory }));
    },
    isBusy: async (session) => session in (await callApi<object>("GET", "/session/status")),
    interrupt: (session) => callApi("POST", `/session/${session}/abort`),
    delete: (session) => callApi("DELETE", `/session/${session}`),
    async compact(session) {
      const { model } = await callApi<Api.Session>("GET", `/session/${session}`);
      await callApi("POST", `/session/${session}/summarize`, { providerID: model?.providerID, modelID: model?.id });
    },
    async listPendingRequests() {
      const permissions = await callApi<Api.PermissionRequest[]>("GET", "/permission");
      const questions = await callApi<Api.QuestionRequest[]>("GET", "/question");
      return [
        ...permissions.map(({ id, sessionID, permission, patterns, metadata }) => {
          // The plugin requests permission under a display name, and puts the action in `metadata.action`.
          const metadataAction = (metadata.action as string | undefined) ?? permission;
          const action = permission.startsWith(metadataAction) ? permission : metadataAction;
          return { id, session: sessionID, kind: "permission" as const, action, resources: patterns };
        }),
        ...questions.map(({ id, sessionID, questions }) => {
          const resources = questions.map(({ question }) => question);
          return { id, session: sessionID, kind: "question" as const, action: "question", resources };
        }),
      ];
    },
    async answer({ id, kind }, { allow, text }) {
      if (kind === "permission")
        await callApi("POST", `/permission/${id}/reply`, { reply: allow ? "once" : "reject", message: text });
      else if (allow) await callApi("POST", `/question/${id}/reply`, { answers: [[text ?? ""]] });
      else await callApi("POST", `/question/${id}/reject`);
    },
    async run(text, { agent, model, args = [] } = {}) {
      const flags = [...(agent ? ["--agent", agent] : []), ...(model ? ["--model", model] : []), ...args];
      const run = launchProcess(binary, ["run", ...flags], sandbox, text);
      headlessRuns.add(run);
      return run.ended.finally(() => headlessRuns.delete(run));
    },
  };
}

function createPromptBody(text: string, { agent, model, variant, files = [], mentions = [] }: PromptOptions = {}) {
  const [providerID, ...modelIdParts] = model?.split("/") ?? [];
  return {
    agent,
    variant,
    model: model && { providerID, modelID: modelIdParts.join("/") },
    parts: [
      { type: "text", text },
      ...files.map(({ name, mime, url }) => ({ type: "file", filename: name, mime, url })),
      ...mentions.map((name) => ({ type: "agent", name })),
    ],
  };
}

function toDriverMessage({ info, parts }: StoredMessage): Message {
  const texts = parts.filter((part) => part.type === "text");
  const { providerID, modelID, variant } = info.role === "user" ? info.model : info;
  const error = info.role === "assistant" ? info.error : undefined;
  return {
    role: info.role,
    text: texts.map(({ text }) => text).join("\n"),
    synthetic: info.role === "user" && texts.every((part) => part.synthetic || part.ignored),
    agent: info.agent,
    model: `${providerID}/${modelID}`,
    variant,
    tools: parts
      .filter((part) => part.type === "tool")
      .map(({ tool, state }) => ({
        name: tool,
        input: state.input,
        state: state.status === "pending" ? "running" : state.status,
        output: state.status === "completed" ? state.output : state.status === "error" ? state.error : "",
      })),
    error: error && `${error.name}: ${"message" in error.data ? error.data.message : ""}`,
  };
}
