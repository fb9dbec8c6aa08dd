// Implements `Screen` for the TUI of OpenCode 1.x.
import type { TuiPluginApi } from "@opencode-ai/plugin/tui";
import type { Session } from "@opencode-ai/sdk/v2";
import { type Canvas, type DisplayedToolCall, openCanvas } from "../canvas";
import {
  type MenuCommand,
  type PanelRenderer,
  SCROLL_DIALOG_KEY_PRIORITY,
  type Screen,
  type ScrollDialogContent,
  SIDEBAR_WIDTH,
  sendAlert,
  TOAST_DURATION_MS,
  type ViewFactory,
} from "../screen";

/** Between the host's sidebar sections for context (100) and MCP servers (200). */
const SIDEBAR_ORDER = 150;

/** Returns the TUI plugin entry point for OpenCode 1.x, which calls `openView` with a `Screen` for that TUI. */
export function createOpenCode1TuiEntry(openView: ViewFactory): (api: TuiPluginApi) => Promise<void> {
  return async (api) => {
    const canvas = await openCanvas(() => {
      const { text, textMuted, primary, success, warning, error } = api.theme.current;
      return { text, muted: textMuted, active: primary, success, warning, error };
    });
    api.lifecycle.onDispose(openView(createScreen(api, canvas)));
  };
}

function createScreen(api: TuiPluginApi, canvas: Canvas): Screen {
  const { ui, route, state } = api;
  return {
    hasServerToasts: true,
    getSize: () => ({ width: api.renderer.width, height: api.renderer.height }),
    getCurrentSession: () => getDisplayedSession(api),
    getSessionLocation(id) {
      let session = id;
      while (session && state.session.get(session)?.parentID) session = state.session.get(session)?.parentID;
      return { session, directory: state.session.get(session ?? "")?.directory ?? state.path.directory };
    },
    mount: (panels, commands) => mountPanels(api, canvas, panels, commands),
    redraw: canvas.redraw,
    showToast: ({ title, message, variant }) => ui.toast({ title, message, variant, duration: TOAST_DURATION_MS }),
    showAlert: (alert) => sendAlert(api.attention, alert),
    choose: <T>(title: string, choices: { title: string; value: T }[]) =>
      showDialog<T>(api, (resolveDialog) =>
        ui.DialogSelect({
          title,
          // The host compares option values deeply, so it receives only their indexes.
          options: choices.map((choice, index) => ({ ...choice, value: index })),
          onSelect: ({ value }) => resolveDialog(choices[value]?.value),
        }),
      ),
    ask: ({ title, text, placeholder, value }) =>
      showDialog<string>(api, (onConfirm) =>
        ui.DialogPrompt({ title, placeholder, value, onConfirm, description: () => canvas.renderParagraph(text) }),
      ),
    showMessage: (title, message) => showDialog<void>(api, () => ui.DialogAlert({ title, message })),
    showScrollDialog: (content) => showScrollDialog(api, canvas, content),
    isDialogOpen: () => ui.dialog.open,
    openSession: (sessionID) => route.navigate("session", { sessionID }),
    getDefaultModel: (id) => formatSessionModel(state.session.get(id ?? "")) ?? state.config.model,
    async runCommand(id, command, text) {
      const sessionID = id ?? (await api.client.session.create({}, { throwOnError: true })).data.id;
      const session = state.session.get(sessionID);
      if (id === undefined) route.navigate("session", { sessionID });
      // Plugins cannot read the prompt's current selection, so the session's last message determines the agent and
      // model.
      const agentAndModel = {
        agent: session?.agent,
        model: formatSessionModel(session),
        variant: session?.model?.variant,
      };
      await api.client.session.command(
        { sessionID, command, arguments: text, ...agentAndModel },
        { throwOnError: true },
      );
    },
  };
}

function mountPanels(api: TuiPluginApi, canvas: Canvas, panels: PanelRenderer, commands: MenuCommand[]): void {
  type SlotProps = { session_id: string };
  api.slots.register({
    order: SIDEBAR_ORDER,
    slots: {
      app: () => canvas.hideTaskPrompts(() => getToolCalls(api, getDisplayedSession(api))),
      sidebar_content: (_: unknown, props: SlotProps) =>
        canvas.renderLines(() => panels.renderSidebar(props.session_id, SIDEBAR_WIDTH), panels.onClick),
      session_prompt_right: (_: unknown, props: SlotProps) =>
        canvas.renderLines(() => panels.renderBadge(props.session_id), panels.onClick),
    },
  });
  api.keymap.registerLayer({
    commands: commands.map(({ id, title, slash, run }) => ({
      name: id,
      title,
      slashName: slash,
      category: "Opun",
      namespace: "palette",
      run: () => void run(),
    })),
  });
}

function getDisplayedSession({ route: { current } }: TuiPluginApi): string | undefined {
  return current.name === "session" ? (current.params?.sessionID as string) : undefined;
}

function getToolCalls({ state }: TuiPluginApi, session = ""): DisplayedToolCall[] {
  return state.session
    .messages(session)
    .flatMap(({ id }) => state.part(id))
    .flatMap((part) => (part.type === "tool" ? { name: part.tool, input: part.state.input } : []));
}

function showDialog<T>(
  api: TuiPluginApi,
  render: (resolveDialog: (value?: T) => void) => unknown,
): Promise<T | undefined> {
  return new Promise((resolve) => {
    let closeTimer: NodeJS.Timeout | undefined;
    // Closing returns the focus to the prompt, so it is deferred: a dialog that opens immediately replaces this one
    // instead.
    const resolveDialog = (value?: T): void => {
      resolve(value);
      closeTimer ??= setTimeout(() => api.ui.dialog.clear());
    };
    const onClose = (): void => {
      clearTimeout(closeTimer);
      resolve(undefined);
    };
    api.ui.dialog.replace(() => render(resolveDialog), onClose);
    api.ui.dialog.setSize("large");
  });
}

async function showScrollDialog(
  api: TuiPluginApi,
  canvas: Canvas,
  content: ScrollDialogContent,
): Promise<number | undefined> {
  let unbind: (() => void) | undefined;
  const buttonIndex = await showDialog<number>(api, (resolveDialog) => {
    const { element, keys } = canvas.renderScrollDialog(content, resolveDialog);
    unbind?.();
    unbind = api.keymap.registerLayer({
      priority: SCROLL_DIALOG_KEY_PRIORITY,
      bindings: keys.map(([key, cmd]) => ({ key, cmd })),
    });
    return element;
  });
  unbind?.();
  return buttonIndex;
}

function formatSessionModel(session: Session | undefined): string | undefined {
  return session?.model && `${session.model.providerID}/${session.model.id}`;
}
