import { isMap } from "../formats/source";

/** The event fields that hold free text. Ids, states and paths must not be transformed. */
const FREE_TEXT_FIELDS = new Set("text cause detail prompt title reason question command data variables".split(" "));

/**
 * Returns a deep copy of `value` (an event or part of one) with `transform` applied to every string and key inside its
 * `FREE_TEXT_FIELDS`.
 */
export function mapFreeText<T>(value: T, transform: (text: string) => string): T {
  const mapNode = (node: unknown, isFreeText: boolean): unknown => {
    if (typeof node === "string") return isFreeText ? transform(node) : node;
    if (Array.isArray(node)) return node.map((item) => mapNode(item, isFreeText));
    if (!isMap(node)) return node;
    const entries = Object.entries(node);
    return Object.fromEntries(
      entries.map(([key, item]) => [
        isFreeText ? transform(key) : key,
        mapNode(item, isFreeText || FREE_TEXT_FIELDS.has(key)),
      ]),
    );
  };
  return Object.assign({}, value, mapNode(value, false));
}
