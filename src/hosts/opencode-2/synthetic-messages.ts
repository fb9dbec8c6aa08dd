// Synthetic messages: notifications for the model, and notes that only the user sees.
import type { SessionNotification } from "../host";
import type { OpenCode2Context } from "./api";

export class SyntheticMessageStore {
  constructor(private readonly getContext: () => OpenCode2Context) {}

  /**
   * A busy session reads the notification at its next step. An idle session reads it in its next turn, which
   * `shouldWake` starts.
   */
  async postNotification(
    sessionID: string,
    { key, text, label, report }: SessionNotification,
    shouldWake: boolean,
  ): Promise<void> {
    const { session, storage } = this.getContext();
    // The next message makes the host delete everything stored since an undo, which would include this notification.
    if ((await session.get({ sessionID })).revert) throw new Error("the session has undone messages.");
    await session.synthetic({
      sessionID,
      text,
      description: report ?? label,
      metadata: { opun: key },
      resume: shouldWake,
    });
    // Store a receipt, since plugins can read neither queued messages nor messages from before a compaction.
    await storage.set(getReceiptKey(sessionID, key), true);
  }

  async hasNotification(sessionID: string, key: string): Promise<boolean> {
    const { session, storage } = this.getContext();
    if (await storage.get(getReceiptKey(sessionID, key))) return true;
    // The host may have been killed between storing the notification and storing its receipt.
    return (await session.context({ sessionID })).some(({ metadata }) => metadata?.opun === key);
  }

  /**
   * The transcript shows the message's `description`. The message has no text, so `isUserOnlyNote` excludes it from
   * model requests.
   */
  async postNote(sessionID: string, text: string): Promise<void> {
    await this.getContext().session.synthetic({ sessionID, text: "", description: text, resume: false });
  }

  async deleteReceipts(sessionID: string): Promise<void> {
    const { storage } = this.getContext();
    for (;;) {
      const { entries } = await storage.scan({ prefix: getReceiptKey(sessionID, "") });
      if (entries.length === 0) return;
      for (const { key } of entries) await storage.remove(key);
    }
  }
}

/** Whether a message is a note from `postNote`: a user message without text, which must not be sent to the model. */
export function isUserOnlyNote({ role, content }: { role: string; content: readonly object[] }): boolean {
  return role === "user" && content.every((part) => "text" in part && part.text === "");
}

function getReceiptKey(sessionID: string, key: string): string {
  return `notice/${sessionID}/${key}`;
}
