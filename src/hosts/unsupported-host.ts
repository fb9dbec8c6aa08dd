/**
 * Creates the error for an OpenCode version that lacks an undocumented behaviour on which the plugin relies.
 * `difference` describes what is missing.
 */
export function createUnsupportedHostError(difference: string): Error {
  return new Error(
    `opencode-opun does not know this version of OpenCode: ${difference}. Update the plugin, or use OpenCode 1.19 or 2.2.`,
  );
}
