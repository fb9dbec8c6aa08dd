// Adapts the plugin's tools to the tool API of OpenCode 1.x.
import { randomUUID } from "node:crypto";
import type { Hooks, ToolContext } from "@opencode-ai/plugin";
import type { Event, Session } from "@opencode-ai/sdk/v2";
import { evaluateStrictestPermission, type PermissionEffect } from "../../formats/permissions/rules";
import { CONFIRM_ACTION, formatPermissionRequest, type PermissionRequest, type ToolDefinition } from "../plugin";
import { qualifyToolAdvice } from "../tool-guidance";
import { fromOpenCode1Rules, getSessionApiPath, ignoreError, type OpenCode1Api } from "./api";
import { IS_HEADLESS } from "./headless";
import type { HostInstanceConfig } from "./instance-config";

export class OpenCode1ToolAdapter {
  /** For each of the plugin's open permission requests, whether the host has shown it to the user. */
  private readonly isShownByRequest = new Map<string, boolean>();
  isClosed = false;

  constructor(
    private readonly getApi: (directory: string) => OpenCode1Api,
    private readonly instanceConfig: HostInstanceConfig,
    private readonly definitions: ToolDefinition[],
  ) {}

  /** `args` would make every property required and drop constraints, so the schema is set through `tool.definition`. */
  createHooks(): Pick<Hooks, "tool" | "tool.definition"> {
    const tools = this.definitions.map((tool) => [
      tool.name,
      { description: tool.description, args: {}, execute: this.execute.bind(this, tool) },
    ]);
    return {
      tool: Object.fromEntries(tools),
      "tool.definition": async ({ toolID }, output) => {
        const tool = this.definitions.find(({ name }) => name === toolID);
        if (tool) Object.assign(output, { jsonSchema: tool.input });
        if (toolID === "glob" || toolID === "grep") output.description = qualifyToolAdvice(output.description);
      },
    };
  }

  onEvent(event: Event): void {
    if (event.type === "permission.asked" && this.isShownByRequest.has(event.properties.id))
      this.isShownByRequest.set(event.properties.id, true);
  }

  private async execute(
    tool: ToolDefinition,
    input: unknown,
    context: ToolContext,
  ): Promise<{ title: string; output: string }> {
    // The host also aborts its signal when the step succeeds, which must not cancel work that the call left running.
    const controller = new AbortController();
    const { signal } = controller;
    const abort = (): void => controller.abort();
    if (context.abort.aborted) abort();
    context.abort.addEventListener("abort", abort);
    // The host signals a denial by throwing.
    const ask = (request: PermissionRequest, dismissSignal?: AbortSignal): Promise<boolean> =>
      this.requestPermission(request, context, signal, dismissSignal).catch(() => false);
    try {
      const { title, text } = await tool.execute(input, {
        session: context.sessionID,
        agent: context.agent,
        signal,
        ask,
      });
      // The host looks up the agent when it receives a result. During shutdown, that would cache an agent list without
      // the plugin's agents.
      if (signal.aborted || this.isClosed) throw new Error(text);
      return { title, output: text };
    } finally {
      context.abort.removeEventListener("abort", abort);
    }
  }

  /**
   * The TUI describes a request by the arguments of the requesting tool, so a `bash` request would show no command. It
   * does print an unknown permission name, so this evaluates the rules itself and asks under a name that contains the
   * full request text.
   */
  private async requestPermission(
    request: PermissionRequest,
    context: ToolContext,
    signal: AbortSignal,
    dismissSignal?: AbortSignal,
  ): Promise<boolean> {
    const { action, resources } = request;
    const effect = await this.evaluateRequest(request, context);
    if (effect !== "ask" || signal.aborted || dismissSignal?.aborted) return effect === "allow";
    const id = `per_${randomUUID()}`;

    const permission = `${CONFIRM_ACTION} ${formatPermissionRequest(request)}`;
    const sendReply = (reply: "once" | "reject"): void =>
      void this.getApi(context.directory)("POST", `/permission/${id}/reply`, { reply }).catch(ignoreError);
    const withdrawRequest = (): void => sendReply("reject");
    // A rejection would also reject the session's other requests. This approval only removes the prompt.
    const dismissPrompt = (): void => sendReply("once");
    const hostRequest = { id, permission, patterns: resources, always: [], metadata: { action } };
    this.isShownByRequest.set(id, false);
    signal.addEventListener("abort", withdrawRequest);
    dismissSignal?.addEventListener("abort", dismissPrompt);
    try {
      await context.ask(hostRequest);
      // A session's own rule can allow any request without a prompt, which does not count as the user's approval.
      return this.isShownByRequest.get(id) === true && !dismissSignal?.aborted;
    } finally {
      this.isShownByRequest.delete(id);
      signal.removeEventListener("abort", withdrawRequest);
      dismissSignal?.removeEventListener("abort", dismissPrompt);
    }
  }

  private async evaluateRequest(
    { action, resources }: PermissionRequest,
    { agent, sessionID, directory }: ToolContext,
  ): Promise<PermissionEffect> {
    // `opencode run --auto` approves every request, which must not count as the user's confirmation.
    if (action === CONFIRM_ACTION) return IS_HEADLESS ? "deny" : "ask";
    const { agents } = await this.instanceConfig.getCatalog();
    const { permission } = await this.getApi(directory)<Session>("GET", getSessionApiPath(sessionID));
    const rules = [...(agents.find(({ name }) => name === agent)?.rules ?? []), ...fromOpenCode1Rules(permission)];
    return evaluateStrictestPermission(rules, action, resources);
  }
}
