// Guard keys: keys that restrict a run or a subagent, such as `approve` and `budget`. Ignoring a misspelled one would allow
// what it was meant to prevent.
import { findClosestName } from "../../base/name-matching";
import { getKeys, type KeyPath, normalizeKey } from "../source";

export interface GuardKey {
  name: string;
  /** Where the key is valid, as a phrase for error messages. */
  validLocation: string;
  /** Alternative names that are too different to be detected as typos. Matched against the normalized key. */
  synonyms: RegExp;
}

const BUDGET: GuardKey = {
  name: "budget",
  validLocation: 'under the workflow\'s "settings"',
  synonyms: /budget|^(maxcost|costlimit)$/,
};

const TOOL_LIST_KEYS: Omit<GuardKey, "validLocation">[] = [
  { name: "tools", synonyms: /^(dis)?allowedtools$/ },
  { name: "mcp_servers", synonyms: /^mcps?$/ },
];

const SUBAGENT_GUARD_KEYS: GuardKey[] = [...TOOL_LIST_KEYS, { name: "permission", synonyms: /^permission/ }].map(
  (key) => ({ ...key, validLocation: "at the top level" }),
);

const GUARD_KEYS: GuardKey[] = [
  { name: "approve", validLocation: "on a step", synonyms: /approv|^confirm/ },
  { name: "isolate", validLocation: "on a step", synonyms: /^isolat|^worktree$/ },
  { name: "verify", validLocation: "on a step", synonyms: /^verif/ },
  { name: "condition", validLocation: "on a step", synonyms: /^condition|^(if|when|unless|onlyif|runif|skipif)$/ },
  { name: "depends_on", validLocation: "on a step", synonyms: /^depend|^(needs|after)$/ },
  { name: "land", validLocation: 'on a step, or under the workflow\'s "settings"', synonyms: /^land(ing|mode|as|on)$/ },
  BUDGET,
  { name: "deny_commands", validLocation: BUDGET.validLocation, synonyms: /^(denied|disallowed|blocked)commands$/ },
  ...TOOL_LIST_KEYS.map((key) => ({ ...key, validLocation: 'under a step\'s "settings"' })),
];

/** Like `findMisspelledGuardKey`, for the keys that restrict a subagent. */
export function findMisspelledSubagentKey(path: KeyPath, _value: unknown, validKeys: string[]): GuardKey | undefined {
  const key = String(path.at(-1));
  const closestKey = findClosestName(key, [...validKeys, ...SUBAGENT_GUARD_KEYS.map(({ name }) => name)]);
  return SUBAGENT_GUARD_KEYS.find(({ name, synonyms }) => name === closestKey || synonyms.test(normalizeKey(key)));
}

/**
 * Returns the guard key that the unknown key at the end of `path` was probably meant to be or to contain. `validKeys`
 * are the keys allowed in its map.
 */
export function findMisspelledGuardKey(path: KeyPath, value: unknown, validKeys: string[]): GuardKey | undefined {
  const key = String(path.at(-1));
  if (normalizeKey(String(path.at(-2))) === BUDGET.name) return BUDGET;
  const closestKey = findClosestName(key, [...validKeys, ...GUARD_KEYS.map(({ name }) => name)]);
  // At the top level of a file, keys such as `dependencies` and `when` are more likely documentation.
  const isSynonym = ({ synonyms }: GuardKey): boolean => path.length > 1 && synonyms.test(normalizeKey(key));
  const guard = GUARD_KEYS.find(({ name }) => name === closestKey) ?? GUARD_KEYS.find(isSynonym);
  if (guard || !closestKey) return guard;
  // Ignoring a misspelled `settings` would also drop the guard keys inside it.
  const childKeys = getKeys(value).map(normalizeKey);
  return GUARD_KEYS.find(({ name }) => childKeys.includes(normalizeKey(name)));
}
