// An HTML template tag that escapes every interpolated value, unless the value is itself `Html`.
import { stripControlCharacters } from "../../base/text";

export interface Html {
  readonly markup: string;
}

export type HtmlContent = Html | string | number | false | undefined | HtmlContent[];

/**
 * Template tag that builds `Html`, escaping interpolated text. A line break in the template and the indentation after
 * it become one space.
 */
export function html(parts: TemplateStringsArray, ...values: HtmlContent[]): Html {
  return { markup: parts.map((part, index) => part.replace(/\n */g, " ") + toMarkup(values[index])).join("") };
}

function toMarkup(content: HtmlContent): string {
  if (content === undefined || content === false) return "";
  if (Array.isArray(content)) return content.map(toMarkup).join("");
  if (typeof content === "object") return content.markup;
  return stripControlCharacters(String(content)).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}
