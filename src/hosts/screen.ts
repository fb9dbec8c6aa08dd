// The interface that the TUI view requires from a host. All text passed to it is displayed literally, never as markup.

export type TextTone = "text" | "muted" | "active" | "success" | "warning" | "error";

export interface TextSpan {
  text: string;
  tone: TextTone;
  bold?: boolean;
}

export interface ScreenLine {
  spans: TextSpan[];
  /** Key of the row that this line belongs to. */
  row?: string;
}

export interface DialogChoice<T> {
  title: string;
  value: T;
  description?: string;
  /** Displayed at the right edge. */
  footer?: string;
  category?: string;
}

export interface DialogQuestion {
  title: string;
  text: string;
  placeholder?: string;
  value?: string;
}

/** The content of a scrollable text dialog. */
export interface ScrollDialogContent {
  title: string;
  text: string;
  footer: string;
  /** The labels of the buttons below the text. Without any, Enter closes the dialog. */
  buttons: string[];
  /** Number of visible text rows. */
  rows: number;
}

/** A desktop notification and sound, sent by the host if the user's host settings allow them. */
export interface Alert {
  title: string;
  message: string;
  sound: "done" | "error" | "question";
}

export interface Toast {
  title: string;
  message: string;
  variant: "info" | "success" | "warning" | "error";
  session?: string;
}

export interface MenuCommand {
  id: string;
  title: string;
  /** Without the slash. */
  slash: string;
  run(): Promise<void>;
}

/** Each render function is called again after `redraw`. No function may throw. */
export interface PanelRenderer {
  renderSidebar(session: string, width: number): ScreenLine[];
  /** Renders the status beside the prompt, which stays visible in a narrow terminal. */
  renderBadge(session: string): ScreenLine[];
  onClick(row?: string): void;
}

export interface Screen {
  /** Whether the plugin's server side can show toasts by itself. */
  hasServerToasts: boolean;
  getSize(): { width: number; height: number };
  /** Returns the ID of the displayed session, if any. */
  getCurrentSession(): string | undefined;
  /**
   * Returns the root session of `session` and its working directory. Without `session`, returns the directory that a
   * new session would use.
   */
  getSessionLocation(session?: string): { session?: string; directory: string };
  mount(panels: PanelRenderer, commands: MenuCommand[]): void;
  redraw(): void;
  showToast(toast: Toast): void;
  /** Notifies a user whose focus is in another window. Never throws. */
  showAlert(alert: Alert): void;
  /** Dialogs resolve to undefined when they are dismissed. */
  choose<T>(title: string, choices: DialogChoice<T>[]): Promise<T | undefined>;
  ask(question: DialogQuestion): Promise<string | undefined>;
  showMessage(title: string, text: string): Promise<void>;
  /** Resolves to the index of the button that the user pressed, or to 0 for Enter in a dialog without buttons. */
  showScrollDialog(content: ScrollDialogContent): Promise<number | undefined>;
  isDialogOpen(): boolean;
  openSession(session: string): void;
  /** Returns the model that `runCommand` would use for work that specifies no model, if known. */
  getDefaultModel(session?: string): string | undefined;
  /** Runs a slash command of the plugin's server side. Opens a new session if `session` is undefined. */
  runCommand(session: string | undefined, command: string, text: string): Promise<void>;
}

/** Opens the view on `screen`, and returns a function that closes it. */
export type ViewFactory = (screen: Screen) => () => void;

interface AttentionApi {
  notify(
    options: Omit<Alert, "sound"> & { notification: { when: "blurred" }; sound: { name: Alert["sound"] } },
  ): Promise<unknown>;
}

/**
 * Sends a desktop notification with a sound through the `attention` API, which is the same on both hosts. The
 * notification appears only while the terminal is unfocused. Failures are ignored.
 */
export function sendAlert(attention: AttentionApi, { title, message, sound }: Alert): void {
  // A toast shows the same text, so a failed notification loses no information.
  attention.notify({ title, message, notification: { when: "blurred" }, sound: { name: sound } }).catch(() => {});
}

/** Higher than the priority of every key binding layer of the hosts. */
export const SCROLL_DIALOG_KEY_PRIORITY = 1000;
export const TOAST_DURATION_MS = 8_000;
/** The sidebar's 42 columns on both hosts, minus its padding and scroll bar. */
export const SIDEBAR_WIDTH = 36;
