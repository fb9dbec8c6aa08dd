import { join } from "node:path";
import type { Plugin } from "@opencode/plugin";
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

type Sessions = Plugin.Context["session"];
type Session = Awaited<ReturnType<Sessions["get"]>>;
type StoredMessage = Awaited<ReturnType<Sessions["context"]>>[number];
type Permission = { id: string; sessionID: string; action: string; resources: string[] };
type Form = { id: string; sessionID: string; fields: { description?: string }[] };
type Page<T> = { data: T[]; cursor?: { next?: string | null } };

const PASSWORD = "dummy";
const RENAMED_ACTIONS = [
  ["bash", "shell"],
  ["task", "subagent"],
];

export function createOpenCode2Driver(sandbox: Sandbox): Driver {
  const binary = join(REPOSITORY_ROOT, "node_modules/@opencode/cli/bin/opencode.exe");
  const headlessRuns = new Set<HostProcess>();
  let server: HostProcess | undefined;
  let url = "";

  const getLog = () => (server ? server.output.stdout + server.output.stderr : "");

  const createHeaders = (directory: string) => ({
    "content-type": "application/json",
    authorization: `Basic ${btoa(`opencode:${PASSWORD}`)}`,
    "x-opencode-directory": encodeURIComponent(directory),
  });

  async function callApi<T>(method: string, path: string, body?: unknown, directory = sandbox.project): Promise<T> {
    const headers = createHeaders(directory);
    const response = await fetch(url + path, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${path} returned HTTP ${response.status}: ${text}`);
    return text ? JSON.parse(text) : undefined;
  }

  const getData = async <T>(path: string, directory?: string) =>
    (await callApi<{ data: T }>("GET", path, undefined, directory)).data;
  const postToSession = (session: string, route: string, body: unknown = {}) =>
    callApi<void>("POST", `/api/session/${session}/${route}`, body);
  const waitForSession = (session: string) => callApi<void>("POST", `/api/experimental/session/${session}/wait`);
  // The list is empty until the directory's plugins have loaded.
  const waitForPlugins = () => waitUntil(async () => (await getData<unknown[]>("/api/plugin")).length > 0);

  async function getAllPages<T>(path: string, filter = ""): Promise<T[]> {
    const items: T[] = [];
    for (let query: string | undefined = `order=asc${filter}`; query;) {
      const page: Page<T> = await callApi("GET", `${path}?limit=200&${query}`);
      items.push(...page.data);
      query = page.data.length === 200 && page.cursor?.next ? `cursor=${page.cursor.next}` : undefined;
    }
    return items;
  }

  /** On 2.x the agent and the model belong to the session, not to the message. */
  async function selectAgentAndModel(session: string, { agent, model, variant }: PromptOptions = {}) {
    if (agent) await postToSession(session, "agent", { agent });
    if (!model && !variant) return;
    const [providerID, ...modelIdParts] = model?.split("/") ?? [];
    const selectedModel = model
      ? { providerID, id: modelIdParts.join("/") }
      : ((await getData<Session>(`/api/session/${session}`)).model ??
        (await getData<Session["model"]>("/api/model/default")));
    await postToSession(session, "model", {
      model: { providerID: selectedModel?.providerID, id: selectedModel?.id, variant },
    });
  }

  async function sendPrompt(session: string, text: string, options: PromptOptions = {}) {
    await selectAgentAndModel(session, options);
    await postToSession(session, "prompt", {
      text,
      files: options.files?.map(({ name, url }) => ({ name, uri: url })),
      agents: (options.mentions ?? []).map((name) => ({ name })),
    });
  }

  /** Returns the session's messages. Those still queued in the inbox come last, as in the TUI. */
  async function listMessages(session: string): Promise<Message[]> {
    const inboxMessages = await getData<{ id: string; type: string; payload: object }[]>(
      `/api/session/${session}/inbox`,
    );
    const storedMessages = await getAllPages<StoredMessage>(`/api/session/${session}/message`);
    const unreadMessages = inboxMessages.filter(({ id }) => !storedMessages.some((message) => message.id === id));
    return [
      ...storedMessages,
      ...unreadMessages.map(({ type, payload }) => ({ type, ...payload }) as StoredMessage),
    ].flatMap(toDriverMessages);
  }

  async function listActiveSessions(): Promise<string[]> {
    return Object.keys(await getData<object>("/api/session/active"));
  }

  return {
    binary,
    api: callApi,
    watch: () => watchEvents(`${url}/api/event`, createHeaders(sandbox.project)),
    log: getLog,
    send: sendPrompt,
    messages: listMessages,
    pid: () => server?.child.pid,
    async start() {
      const env = { ...sandbox.env, OPENCODE_PASSWORD: PASSWORD };
      const args = ["serve", "--hostname", "127.0.0.1", "--port", "0", "--print-logs"];
      const serverProcess = launchProcess(binary, args, { ...sandbox, env });
      server = serverProcess;
      url = await waitUntil(() => {
        if (serverProcess.child.exitCode !== null) throw new Error(`OpenCode did not start:\n${getLog()}`);
        return /listening on (http:\S+)\s/.exec(serverProcess.output.stdout)?.[1];
      });
      await waitForPlugins();
    },
    kill: async () => server?.end("SIGKILL"),
    async stop() {
      await Promise.all([server, ...headlessRuns].map((process) => process?.end("SIGTERM")));
    },
    async reload() {
      await callApi("POST", "/api/location/reload");
      await waitForPlugins();
    },
    async createSession({ title = "Test", rules } = {}) {
      const permissions = rules?.map((rule) => ({
        ...rule,
        action: RENAMED_ACTIONS.find(([legacyAction]) => legacyAction === rule.action)?.[1] ?? rule.action,
      }));
      const body = { title, permissions, location: { directory: sandbox.project } };
      return (await callApi<{ data: Session }>("POST", "/api/session", body)).data.id;
    },
    async prompt(session, text, options) {
      await sendPrompt(session, text, options);
      await waitForSession(session);
      return (await listMessages(session)).findLast(({ role }) => role === "assistant")?.text ?? "";
    },
    async command(session, name, text = "", options = {}) {
      await selectAgentAndModel(session, options);
      await postToSession(session, "command", { name, text });
      await waitForSession(session);
    },
    async children(session) {
      const children = await getAllPages<Session>("/api/session", `&parentID=${session}`);
      return children
        .sort((a, b) => a.time.created - b.time.created)
        .map(({ id, title = "", agent, location }) => ({ id, title, agent, directory: location.directory }));
    },
    isBusy: async (session) => (await listActiveSessions()).includes(session),
    interrupt: (session) => postToSession(session, "interrupt"),
    delete: (session) => callApi("DELETE", `/api/session/${session}`),
    async compact(session) {
      await postToSession(session, "compact");
      await waitForSession(session);
    },
    async listPendingRequests() {
      const sessions = await Promise.all(
        (await listActiveSessions()).map((id) => getData<Session>(`/api/session/${id}`)),
      );
      const directories = [...new Set([sandbox.project, ...sessions.map(({ location }) => location.directory)])];
      const listInAllDirectories = async <T>(path: string) =>
        (await Promise.all(directories.map((directory) => getData<T[]>(path, directory)))).flat();
      return [
        ...(await listInAllDirectories<Permission>("/api/permission/request")).map(
          ({ id, sessionID, action, resources }) => {
            const legacyAction = RENAMED_ACTIONS.find(([, name]) => name === action)?.[0] ?? action;
            return { id, session: sessionID, kind: "permission" as const, action: legacyAction, resources };
          },
        ),
        ...(await listInAllDirectories<Form>("/api/form")).map(({ id, sessionID, fields }) => {
          const resources = fields.map(({ description = "" }) => description);
          return { id, session: sessionID, kind: "question" as const, action: "question", resources };
        }),
      ];
    },
    async answer({ id, session, kind }, { allow, text }) {
      if (kind === "permission")
        await postToSession(session, `permission/${id}/reply`, { decision: allow ? "once" : "reject", message: text });
      else if (allow) await postToSession(session, `form/${id}/reply`, { answer: { q0: text ?? "" } });
      else await callApi("DELETE", `/api/session/${session}/form/${id}`);
    },
    async run(text, { agent, model, args = [] } = {}) {
      const flags = [...(agent ? ["--agent", agent] : []), ...(model ? ["--model", model] : []), ...args];
      const run = launchProcess(binary, ["run", "--standalone", ...flags], sandbox, text);
      headlessRuns.add(run);
      return run.ended.finally(() => headlessRuns.delete(run));
    },
  };
}

function toDriverMessages(message: StoredMessage): Message[] {
  if (message.type === "user") return [{ role: "user", text: message.text, synthetic: false, tools: [] }];
  // A note for the user has a description and no text.
  if (message.type === "synthetic")
    return [{ role: "user", text: message.text || (message.description ?? ""), synthetic: true, tools: [] }];
  if (message.type !== "assistant") return [];
  const { agent, model, content, error } = message;
  const tools = content
    .filter((part) => part.type === "tool")
    .map(({ name, state }): Message["tools"][number] => {
      if (state.status === "error") return { name, input: state.input, state: "error", output: state.error.message };
      if (state.status !== "completed") return { name, input: state.input, state: "running", output: "" };
      return { name, input: state.input, state: "completed", output: joinTextParts(state.content) };
    });
  return [
    {
      role: "assistant",
      text: joinTextParts(content),
      synthetic: false,
      agent,
      model: `${model.providerID}/${model.id}`,
      variant: model.variant === "default" ? undefined : model.variant,
      tools,
      error: error && `${error.type}: ${error.message}`,
    },
  ];
}

function joinTextParts(parts: readonly { type: string; text?: string }[]): string {
  return parts.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n");
}
