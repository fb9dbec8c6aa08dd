// A seeded pseudo-random number generator.
import { createHash } from "node:crypto";

export type Random = ReturnType<typeof createRandom>;

export function createRandom(seed: number) {
  let drawCount = 0;
  const drawFraction = () => createHash("sha256").update(`${seed}:${drawCount++}`).digest().readUInt32BE() / 2 ** 32;
  /** Both bounds are inclusive. */
  const drawInteger = (min: number, max: number) => min + Math.floor(drawFraction() * (max - min + 1));
  return {
    drawInteger,
    drawBoolean: (probability: number) => drawFraction() < probability,
    drawElement: <const T>(list: readonly T[]): T => list[drawInteger(0, list.length - 1)],
  };
}
