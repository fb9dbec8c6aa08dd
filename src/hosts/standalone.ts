// The host for work that does not need OpenCode: shell steps and agent CLIs, under the permissions in OpenCode's
// config.
import * as z from "zod";
import type { Agent, HostAgent } from "../agents/agent";
import type { Environment } from "../base/environment";
import { expandShellHome } from "../base/paths";
import { UserError } from "../base/user-error";
import type { AppDirectories } from "../config/directories";
import { findHostAgentFiles, readHostConfigs } from "../config/host-config";
import { readConfigText } from "../config/layer";
import { formatDiagnostic } from "../formats/diagnostic";
import { createRule, narrowRules, type PermissionRule, parsePermissionConfig } from "../formats/permissions/rules";
import { permissionSchema, ruleListSchema } from "../formats/permissions/schema";
import { createErrorAt, formatKeyPath, type SourceNode } from "../formats/source";
import type { Host } from "./host";
import { fromOpenCode2Rules } from "./opencode-2/api";

const HOST_DEFAULT_RULES: PermissionRule[] = parsePermissionConfig({
  "*": "allow",
  external_directory: "ask",
  read: { "*.env": "ask", "*.env.*": "ask", "*.env.example": "allow" },
});

/** `permissions` and `agents` are the 2.x key names; `tools` is the oldest form. */
const permissionKeysSchema = z.object({
  tools: z.record(z.string(), z.boolean()).optional(),
  permission: permissionSchema.optional(),
  permissions: ruleListSchema.optional(),
});
const agentConfigSchema = permissionKeysSchema.extend({
  model: z.unknown().optional(),
  disable: z.boolean().optional(),
});
const agentMapSchema = z.record(z.string(), agentConfigSchema).optional();
const hostConfigSchema = permissionKeysSchema.extend({ agent: agentMapSchema, agents: agentMapSchema });

export interface StandaloneOptions {
  /** Returns the plugin's agents, as they would be registered with a host. */
  getAgents(): Agent[];
  /** OpenCode is installed, but this host cannot list its providers, so the catalog is incomplete. */
  partial: boolean;
  warn(text: string): void;
}

/**
 * Creates a `Host` that works without OpenCode. It reads agents' permissions from OpenCode's config files, has no
 * models, and throws a `UserError` on an attempt to open or run a session.
 */
export function createStandaloneHost(directories: AppDirectories, env: Environment, options: StandaloneOptions): Host {
  const rejectSessionCall = async (): Promise<never> => {
    throw new UserError("Agent sessions require OpenCode, which is not running.");
  };
  return {
    name: "no OpenCode",
    async getCatalog() {
      const registeredAgents = options.getAgents();
      const configs = readHostConfigs(directories, env).map(({ source }) =>
        validatePermissionConfig(source, hostConfigSchema),
      );
      for (const { name, file } of findHostAgentFiles(directories, env))
        if (registeredAgents.some((agent) => agent.name === name))
          configs.push({ agent: { [name]: await readAgentFile(file) } });
      const agents = registeredAgents.flatMap((agent) => toHostAgent(agent, configs, directories.home) ?? []);
      return { agents, models: [], mcpServers: [], partial: options.partial };
    },
    inspect: async () => ({ agent: "", rules: [], attended: false, background: false }),
    getPastedAttachments: async () => [],
    notify: async () => {},
    hasNotification: async () => true,
    warn: options.warn,
    open: rejectSessionCall,
    run: rejectSessionCall,
    reply: rejectSessionCall,
    steer: async () => false,
    release: async () => {},
  };
}

async function readAgentFile(file: string): Promise<z.output<typeof agentConfigSchema>> {
  const { parseFrontMatter } = await import("../formats/yaml/front-matter");
  const { value, diagnostics } = parseFrontMatter(readConfigText(file), file);
  if (!value) throw new UserError(diagnostics.map(formatDiagnostic).join("\n"));
  return validatePermissionConfig(value.frontMatter, agentConfigSchema);
}

function validatePermissionConfig<T>(source: SourceNode, schema: z.ZodType<T>): T {
  const { data, error } = schema.safeParse(source.value);
  if (!error) return data;
  const path = error.issues[0]?.path ?? [];
  const cause = `"${formatKeyPath(path)}" cannot be read as permissions.`;
  throw new UserError(formatDiagnostic(createErrorAt(source, path, cause, 'Each must be "allow", "ask" or "deny".')));
}

function toHostAgent(agent: Agent, configs: z.output<typeof hostConfigSchema>[], home: string): HostAgent | undefined {
  const { name, description, mode, hidden = false } = agent;
  const baseRules = [...HOST_DEFAULT_RULES, ...configs.flatMap(getConfiguredRules)];
  const agentConfigs = configs
    .flatMap((config) => Object.entries({ ...config.agent, ...config.agents }))
    .flatMap(([key, agentConfig]) => (key === name ? agentConfig : []));
  if (mode === "subagent" && agentConfigs.findLast(({ disable }) => disable !== undefined)?.disable) return undefined;
  // A configured OpenCode model is then missing from this host's catalog, which routes the work to OpenCode.
  const configuredModel = agentConfigs.findLast(({ model }) => model)?.model;
  const [provider = "", ...idParts] = String(configuredModel).split("/");
  const rules = [...baseRules, ...narrowRules(baseRules, agent.rules), ...agentConfigs.flatMap(getConfiguredRules)].map(
    (rule) => ({
      ...rule,
      resource: expandShellHome(rule.resource, home),
    }),
  );
  return {
    name,
    description,
    mode,
    hidden,
    native: false,
    rules,
    model: configuredModel ? { provider, id: idParts.join("/") } : undefined,
  };
}

function getConfiguredRules({
  tools = {},
  permission,
  permissions = [],
}: z.output<typeof permissionKeysSchema>): PermissionRule[] {
  const toolRules = Object.entries(tools).map(([tool, isEnabled]) =>
    createRule(/^(write|patch|multiedit)$/.test(tool) ? "edit" : tool, isEnabled ? "allow" : "deny"),
  );
  return fromOpenCode2Rules([...toolRules, ...parsePermissionConfig(permission), ...permissions]);
}
