// `OPUN_TEST_FULL=1`, which `npm run test:full` sets, runs every test at full scale and on both hosts.
export const IS_FULL_SCALE = process.env.OPUN_TEST_FULL === "1";

/** Returns the number of seeds or items that a test uses: `fullCount` at full scale, and otherwise `defaultCount`. */
export function selectCount(defaultCount: number, fullCount: number): number {
  return IS_FULL_SCALE ? fullCount : defaultCount;
}
