// The config, agents and models of one host instance, which are constant until the instance is disposed.
import type { Agent, Config, Provider } from "@opencode-ai/sdk/v2";
import type { HostCatalog, HostModel } from "../../agents/agent";
import type { ModelRef } from "../../formats/model";
import { fromOpenCode1Rules, type OpenCode1Api } from "./api";

export class HostInstanceConfig {
  config: Config = {};
  /**
   * Agents whose model comes from the plugin's config. They are registered before the host can report whether it has
   * that model.
   */
  agentsWithPluginModel = new Set<string>();
  private catalogPromise?: Promise<HostCatalog>;

  constructor(private readonly api: OpenCode1Api) {}

  getCatalog(): Promise<HostCatalog> {
    this.catalogPromise ??= this.loadCatalog().catch((error) => {
      this.catalogPromise = undefined;
      throw error;
    });
    return this.catalogPromise;
  }

  /** Returns the default model if the plugin assigned `model` to `agent` and the host lacks that model. */
  async getFallbackModel(agent: string, model: ModelRef): Promise<ModelRef | undefined> {
    if (!this.agentsWithPluginModel.has(agent) || this.config.agent?.[agent]?.model !== `${model.provider}/${model.id}`)
      return;
    const { models, defaultModel } = await this.getCatalog();
    return includesModel(models, model) ? undefined : defaultModel;
  }

  /**
   * The host reports a cost of 0 for a model without prices. A model for which the user configured a cost of 0 counts
   * as priced.
   */
  isPriced({ providerID, id, cost }: Provider["models"][string]): boolean {
    return cost.input > 0 || cost.output > 0 || this.config.provider?.[providerID]?.models?.[id]?.cost !== undefined;
  }

  /**
   * The host treats a user-configured model without a `temperature` key as not supporting one, although that is
   * unknown.
   */
  supportsTemperature({ providerID, id, capabilities }: Provider["models"][string]): boolean {
    const modelConfig = this.config.provider?.[providerID]?.models?.[id];
    const isUnknown = modelConfig !== undefined && modelConfig.temperature === undefined && !capabilities.reasoning;
    return capabilities.temperature || isUnknown;
  }

  private async loadCatalog(): Promise<HostCatalog> {
    const [agents, providerList] = await Promise.all([
      this.api<Agent[]>("GET", "/agent"),
      this.api<{ providers: Provider[]; default: Record<string, string> }>("GET", "/config/providers"),
    ]);
    const models = providerList.providers.flatMap((provider) =>
      Object.entries(provider.models).map(([id, model]) => ({
        provider: provider.id,
        id,
        variants: Object.keys(model.variants ?? {}),
        released: model.release_date || undefined,
        isUnpriced: !this.isPriced(model) || undefined,
      })),
    );
    const [provider, ...idParts] = this.config.model?.split("/") ?? Object.entries(providerList.default)[0] ?? [];
    return {
      models,
      defaultModel: provider ? { provider, id: idParts.join("/") } : undefined,
      mcpServers: Object.keys(this.config.mcp ?? {}),
      marksLastReply: true,
      agents: agents.map(({ name, description = "", mode, hidden, native, model, variant, permission }) => {
        const modelRef = model && { provider: model.providerID, id: model.modelID, variant: variant ?? undefined };
        return {
          name,
          description,
          mode,
          hidden: Boolean(hidden),
          native: Boolean(native),
          model:
            modelRef && (!this.agentsWithPluginModel.has(name) || includesModel(models, modelRef))
              ? modelRef
              : undefined,
          rules: fromOpenCode1Rules(permission),
        };
      }),
    };
  }
}

function includesModel(models: HostModel[], { provider, id }: ModelRef): boolean {
  return models.some((model) => model.provider === provider && model.id === id);
}
