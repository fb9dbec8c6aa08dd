// Converts prompts to and from MCP elicitation forms. This is the only path to an approval: no tool argument grants one.
import type { ClientCapabilities, ElicitRequestFormParams } from "@modelcontextprotocol/server";
import { stripControlCharacters } from "../base/text";
import type { PromptHandler } from "../operations/launch/follow";

type FormSchema = ElicitRequestFormParams["requestedSchema"];

export interface FormResponse {
  action: string;
  content?: Record<string, unknown>;
}

/** Delivers `form` to the client. Rejects when `signal` aborts. */
export type FormSender = (form: ElicitRequestFormParams, signal: AbortSignal) => Promise<FormResponse>;

/** Some clients auto-accept forms with their default values, so `allow` defaults to false. */
const APPROVAL_SCHEMA: FormSchema = {
  type: "object",
  properties: {
    allow: { type: "boolean", title: "Allow", default: false },
    text: { type: "string", title: "A note, or what to change" },
  },
  required: ["allow"],
};

const TEXT_SCHEMA: FormSchema = { type: "object", properties: { text: { type: "string", title: "Your answer" } } };

/** An `elicitation` capability that names no mode implies form mode. */
export function supportsFormElicitation({ elicitation }: ClientCapabilities = {}): boolean {
  return elicitation !== undefined && (elicitation.form !== undefined || elicitation.url === undefined);
}

export function createPromptHandler(sendForm: FormSender): PromptHandler {
  return async ({ on, title, detail }, signal) => {
    const isApproval = on === "permission" || on === "approval";
    const hint = on === "conversation" && "Leave the answer empty to let the run go on.";
    const message = stripControlCharacters([title, detail, hint].filter(Boolean).join("\n\n"));
    const requestedSchema = isApproval ? APPROVAL_SCHEMA : TEXT_SCHEMA;
    const { action, content } = await sendForm({ message, requestedSchema }, signal);
    if (action !== "accept") return { allow: false };
    return { allow: !isApproval || content?.allow === true, text: String(content?.text ?? "").trim() || undefined };
  };
}
