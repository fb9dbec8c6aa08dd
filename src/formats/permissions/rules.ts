import { coversPattern, matchesWildcard, overlapsPattern } from "../../base/wildcard";

export type PermissionEffect = "allow" | "ask" | "deny";

/**
 * An entry of an ordered list in which the last match wins. `*` and `?` are wildcards in `action` and `resource`.
 * Actions use their OpenCode 1.x names (`bash`, `task`, `edit`); the other host adapters translate them.
 */
export interface PermissionRule {
  action: string;
  resource: string;
  effect: PermissionEffect;
}

/** The hosts' behavior when no rule matches. */
const DEFAULT_RULE: PermissionRule = { action: "*", resource: "*", effect: "ask" };

/** Creates a permission rule that applies `effect` to `action` on every resource. */
export function createRule(action: string, effect: PermissionEffect): PermissionRule {
  return { action, resource: "*", effect };
}

/** Returns the effect of the last rule that matches `action` and `resource`, or `ask` if none does. */
export function evaluatePermission(rules: PermissionRule[], action: string, resource: string): PermissionEffect {
  return (findMatchingRule(rules, action, resource) ?? DEFAULT_RULE).effect;
}

/** Evaluates `action` on each of `resources` and returns the strictest effect. */
export function evaluateStrictestPermission(
  rules: PermissionRule[],
  action: string,
  resources: string[],
): PermissionEffect {
  return resources.map((resource) => evaluatePermission(rules, action, resource)).reduce(getStricterEffect, "allow");
}

/** Returns the last rule that matches `action` and `resource`, which is the one that takes effect. */
export function findMatchingRule(
  rules: PermissionRule[],
  action: string,
  resource: string,
): PermissionRule | undefined {
  return rules.findLast(
    (rule) => matchesRulePattern(rule.action, action) && matchesRulePattern(rule.resource, resource),
  );
}

/**
 * Whether a rule's wildcard `pattern` matches `text` under the hosts' semantics: paths are normalized, and `git *` also
 * matches `git`.
 */
export function matchesRulePattern(pattern: string, text: string): boolean {
  const normalizedText = normalizeRuleText(text);
  return getEquivalentPatterns(pattern).some((variant) => matchesWildcard(variant, normalizedText));
}

/**
 * Returns the rules to append to `baseRules` to enforce `restrictions` too, so that the result is never more permissive
 * than either list. An `allow` in `restrictions` is an exception to the restrictions before it, and restores the effect
 * of `baseRules`.
 */
export function narrowRules(baseRules: PermissionRule[], restrictions: PermissionRule[]): PermissionRule[] {
  const addedRules: PermissionRule[] = [];
  for (const restriction of restrictions) {
    if (restriction.effect === "deny") addedRules.push(restriction);
    else if (restriction.effect === "ask" || addedRules.some((rule) => doRulesOverlap(rule, restriction)))
      addedRules.push(...intersectRules(baseRules, restriction));
  }
  return removeShadowedRules(addedRules);
}

/**
 * Removes each rule that a later rule completely overrides. The later rule's action must be identical or `*`: a pattern
 * such as `task *` does not remove `task` rules.
 */
export function removeShadowedRules(rules: PermissionRule[]): PermissionRule[] {
  return rules.filter(
    (rule, index) => !rules.some((laterRule, laterIndex) => laterIndex > index && doesOverride(laterRule, rule)),
  );
}

/** Returns `baseRules` limited to what `restriction` matches, each at least as strict as `restriction`. */
function intersectRules(baseRules: PermissionRule[], restriction: PermissionRule): PermissionRule[] {
  let intersections: PermissionRule[] = [];
  for (const rule of [DEFAULT_RULE, ...baseRules].filter((candidate) => doRulesOverlap(candidate, restriction))) {
    const action = getNarrowerPattern(rule.action, restriction.action);
    const resource = getNarrowerPattern(rule.resource, restriction.resource);
    if (action !== undefined && resource !== undefined) {
      intersections.push({ action, resource, effect: getStricterEffect(rule.effect, restriction.effect) });
    } else if (rule.effect === "deny") {
      // The patterns overlap partially, like `git *` and `* --force`, and no single pattern describes the intersection,
      // so choose the stricter result.
      intersections.push({ action: action ?? rule.action, resource: resource ?? rule.resource, effect: "deny" });
    } else {
      intersections = intersections.map((intersection) => ({
        ...intersection,
        effect: getStricterEffect(intersection.effect, rule.effect),
      }));
    }
  }
  return intersections;
}

function getStricterEffect(first: PermissionEffect, second: PermissionEffect): PermissionEffect {
  return first === "deny" || second === "allow" ? first : second;
}

function getNarrowerPattern(first: string, second: string): string | undefined {
  if (coversRulePattern(first, second)) return second;
  return coversRulePattern(second, first) ? first : undefined;
}

function doesOverride(laterRule: PermissionRule, rule: PermissionRule): boolean {
  return (
    (laterRule.action === "*" || laterRule.action === rule.action) &&
    coversRulePattern(laterRule.resource, rule.resource)
  );
}

function doRulesOverlap(first: PermissionRule, second: PermissionRule): boolean {
  return overlapsRulePattern(first.action, second.action) && overlapsRulePattern(first.resource, second.resource);
}

function coversRulePattern(outerPattern: string, innerPattern: string): boolean {
  if (outerPattern === innerPattern || outerPattern === "*") return true;
  if (haveDifferentPrefixes(outerPattern, innerPattern)) return false;
  return getEquivalentPatterns(innerPattern).every((inner) =>
    getEquivalentPatterns(outerPattern).some((outer) => coversPattern(outer, inner)),
  );
}

function overlapsRulePattern(first: string, second: string): boolean {
  if (first === second || first === "*" || second === "*") return true;
  if (haveDifferentPrefixes(first, second)) return false;
  return getEquivalentPatterns(first).some((firstVariant) =>
    getEquivalentPatterns(second).some((secondVariant) => overlapsPattern(firstVariant, secondVariant)),
  );
}

/**
 * Whether two patterns differ before either has a wildcard. This fast path decides nearly every pair in a long list.
 */
function haveDifferentPrefixes(first: string, second: string): boolean {
  let index = 0;
  while (index < first.length && first[index] === second[index] && first[index] !== "*") index++;
  const [firstCharacter = "*", secondCharacter = "*"] = [first[index], second[index]];
  return (
    firstCharacter !== "*" &&
    firstCharacter !== "?" &&
    secondCharacter !== "*" &&
    secondCharacter !== "?" &&
    normalizeRuleText(firstCharacter) !== normalizeRuleText(secondCharacter)
  );
}

/** The hosts also match `git *` against `git` without arguments. */
function getEquivalentPatterns(pattern: string): string[] {
  const text = normalizeRuleText(pattern);
  return text.endsWith(" *") ? [text, text.slice(0, -2)] : [text];
}

/** Normalizes a pattern or path for rule matching: converts backslashes to slashes and, on Windows, lowercases it. */
export function normalizeRuleText(text: string): string {
  return (process.platform === "win32" ? text.toLowerCase() : text).replaceAll("\\", "/");
}

type ResourceEffects = PermissionEffect | Record<string, PermissionEffect>;

/** Converts a config's `permission` value to a list of rules. A bare effect applies to every action or resource. */
export function parsePermissionConfig(
  permission: PermissionEffect | Record<string, ResourceEffects | undefined> = {},
): PermissionRule[] {
  return Object.entries(toPatternMap(permission)).flatMap(([action, effects = {}]) =>
    Object.entries(toPatternMap(effects)).map(([resource, effect]) => ({ action, resource, effect })),
  );
}

function toPatternMap<T>(effects: PermissionEffect | Record<string, T>): Record<string, T | PermissionEffect> {
  return typeof effects === "string" ? { "*": effects } : effects;
}
