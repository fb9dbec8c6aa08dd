// OpenCode 1.x's HTTP API. The plugin SDK's typed client is older than the host, and lacks required routes and fields.
import type { PluginInput } from "@opencode-ai/plugin";
import type {
  PermissionRule as HostPermissionRule,
  Message,
  Part,
  Session,
  SessionPromptData,
} from "@opencode-ai/sdk/v2";
import type { ModelRef } from "../../formats/model";
import type { PermissionRule } from "../../formats/permissions/rules";
import { createUnsupportedHostError } from "../unsupported-host";

export type OpenCode1Api = <T = unknown>(
  method: "GET" | "POST" | "PATCH" | "DELETE",
  path: string,
  body?: unknown,
  query?: object,
) => Promise<T>;

export interface OpenCode1Message {
  info: Message;
  parts: Part[];
}

export type PromptBody = NonNullable<SessionPromptData["body"]>;

interface Transport {
  request(options: object): Promise<{ data?: unknown; error?: unknown; response?: Response }>;
}

/**
 * Returns a function that sends HTTP requests through `client` to the host instance for `directory`. The function
 * rejects on an HTTP error.
 */
export function createOpenCode1Api(client: PluginInput["client"], directory: string): OpenCode1Api {
  const transport = (client as unknown as { _client?: Partial<Transport> })._client;
  const request = transport?.request?.bind(transport);
  if (!request) throw createUnsupportedHostError("its client has no `_client.request`");
  return async <T>(method: string, url: string, body?: unknown, query?: object): Promise<T> => {
    const headers = { "Content-Type": "application/json" };
    const { data, error, response } = await request({ method, url, body, headers, query: { ...query, directory } });
    if (!response) throw createUnsupportedHostError("its client's answers have no `response`");
    if (response.ok) return data as T;
    throw new Error(getApiErrorMessage(error) ?? `OpenCode answered ${method} ${url} with ${response.status}.`);
  };
}

export function getSessionApiPath(session: string): string {
  return `/session/${encodeURIComponent(session)}`;
}

export function getApiErrorMessage(error: unknown): string | undefined {
  const { data, message, name } = Object(error) as { data?: { message?: string }; message?: string; name?: string };
  return data?.message ?? message ?? name;
}

export function fromOpenCode1Rules(rules: HostPermissionRule[] = []): PermissionRule[] {
  return rules.map(({ permission, pattern, action }) => ({ action: permission, resource: pattern, effect: action }));
}

export function toOpenCode1Rules(rules: PermissionRule[]): HostPermissionRule[] {
  return rules.map(({ action, resource, effect }) => ({ permission: action, pattern: resource, action: effect }));
}

export function getSessionModel({ model }: Session): ModelRef | undefined {
  if (!model) return undefined;
  const { providerID: provider, id, variant } = model;
  return variant && variant !== "default" ? { provider, id, variant } : { provider, id };
}

/**
 * Returns the `agent`, `model` and `variant` fields of a prompt body. Every prompt must repeat them, or the host resets
 * the session to its defaults.
 */
export function toPromptAgentFields(agent?: string, model?: ModelRef): Pick<PromptBody, "agent" | "model" | "variant"> {
  return { agent, model: model && { providerID: model.provider, modelID: model.id }, variant: model?.variant };
}

/**
 * A no-op rejection handler, for a request whose failure is harmless, such as a reply to an already answered prompt.
 */
export function ignoreError(): void {}
