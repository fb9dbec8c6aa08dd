// Implements `Screen` for the TUI of OpenCode 2.x.
import type { Plugin } from "@opencode/plugin/tui";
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

type TuiContext = Plugin.Context;

/** Returns the TUI plugin entry point for OpenCode 2.x, which calls `openView` with a `Screen` for that TUI. */
export function createOpenCode2TuiEntry(openView: ViewFactory): (context: TuiContext) => Promise<() => void> {
  return async (context) => {
    const canvas = await openCanvas(() => {
      const { text, hue } = context.theme;
      const { success, warning, error } = text.feedback;
      const feedback = { success: success.base, warning: warning.base, error: error.base };
      return { text: text.base, muted: text.muted, active: hue.interactive[200], ...feedback };
    });
    return openView(createScreen(context, canvas));
  };
}

function createScreen(context: TuiContext, canvas: Canvas): Screen {
  const { ui, data } = context;
  const enlargeDialog = <T>(dialogResult: Promise<T>): Promise<T> => {
    ui.dialog.set({ size: "large" });
    return dialogResult;
  };
  return {
    hasServerToasts: false,
    getSize: () => ({ width: context.renderer.width, height: context.renderer.height }),
    getCurrentSession: () => getDisplayedSession(context),
    getSessionLocation(id) {
      const session = id && data.session.root(id);
      return {
        session,
        directory: (data.session.get(session ?? "")?.location ?? getNewSessionLocation(context)).directory,
      };
    },
    mount: (panels, commands) => mountPanels(context, canvas, panels, commands),
    redraw: canvas.redraw,
    showToast: ({ session, ...toast }) => ui.toast.show({ ...toast, sessionID: session, duration: TOAST_DURATION_MS }),
    showAlert: (alert) => sendAlert(context.attention, alert),
    async choose(title, choices) {
      // The host compares option values deeply, so it receives only their indexes.
      const options = choices.map((choice, index) => ({ ...choice, value: index }));
      return choices[(await enlargeDialog(ui.dialog.select({ title, options }))) ?? -1]?.value;
    },
    ask: ({ text, ...question }) => enlargeDialog(ui.dialog.prompt({ ...question, description: text })),
    showMessage: (title, message) => enlargeDialog(ui.dialog.alert({ title, message })),
    showScrollDialog: (content) => enlargeDialog(showScrollDialog(context, canvas, content)),
    isDialogOpen: () => context.keymap.mode.current() === "modal",
    openSession: (sessionID) => ui.router.navigate({ type: "session", sessionID }),
    getDefaultModel() {
      const model = ui.model.current();
      return model && `${model.providerID}/${model.modelID}`;
    },
    runCommand: (session, name, text) => runSlashCommand(context, session, name, text),
  };
}

function mountPanels(context: TuiContext, canvas: Canvas, panels: PanelRenderer, commands: MenuCommand[]): void {
  const { ui, keymap } = context;
  ui.slot({
    append: "app",
    render: () => canvas.hideTaskPrompts(() => getToolCalls(context, getDisplayedSession(context))),
  });
  ui.slot({
    append: "sidebar.content",
    render: (props) => canvas.renderLines(() => panels.renderSidebar(props.sessionID, SIDEBAR_WIDTH), panels.onClick),
  });
  ui.slot({
    append: "prompt.footer.status",
    render: (props) =>
      canvas.renderLines(() => (props.sessionID ? panels.renderBadge(props.sessionID) : []), panels.onClick),
  });
  keymap.layer(() => ({
    mode: "global",
    commands: commands.map(({ slash, ...command }) => ({
      ...command,
      group: "Opun",
      palette: true,
      slash: { name: slash },
    })),
  }));
}

function showScrollDialog(
  { ui, keymap }: TuiContext,
  canvas: Canvas,
  content: ScrollDialogContent,
): Promise<number | undefined> {
  return new Promise((resolve) => {
    const render = (): object => {
      const { element, keys } = canvas.renderScrollDialog(content, (buttonIndex) => {
        resolve(buttonIndex);
        ui.dialog.clear();
      });
      // The key layer is removed together with the dialog.
      const commands = keys.map(([bind, run]) => ({ bind, run }));
      keymap.layer(() => ({ mode: "global", priority: SCROLL_DIALOG_KEY_PRIORITY, commands }));
      return element;
    };
    ui.dialog.show(render, () => resolve(undefined));
  });
}

async function runSlashCommand(context: TuiContext, id: string | undefined, name: string, text: string): Promise<void> {
  const { client, ui } = context;
  const selectedModel = ui.model.current();
  const model = selectedModel && {
    providerID: selectedModel.providerID,
    id: selectedModel.modelID,
    variant: selectedModel.variant,
  };
  const sessionID = id ?? (await client.session.create({ location: getNewSessionLocation(context), model })).id;
  if (id === undefined) ui.router.navigate({ type: "session", sessionID });
  // Switch the model as the host's own prompt does, except while a child session is displayed: the selected model is
  // then the child's.
  else if (model && getDisplayedSession(context) === id) await client.session.switchModel({ sessionID, model });
  await client.session.command({ sessionID, name, text });
}

function getDisplayedSession({ ui }: TuiContext): string | undefined {
  const route = ui.router.current();
  return route.type === "session" ? route.sessionID : undefined;
}

function getToolCalls({ data }: TuiContext, session = ""): DisplayedToolCall[] {
  return data.session.message
    .list(session)
    .flatMap((message) => (message.type === "assistant" ? message.content : []))
    .flatMap((part) => (part.type === "tool" ? { name: part.name, input: part.state.input } : []));
}

function getNewSessionLocation({ location, data }: TuiContext): { directory: string } {
  return location ?? data.location.default();
}
