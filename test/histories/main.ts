// `npm run test:histories` runs the seeds in OPUN_TEST_SEEDS, such as "1-50,77", OPUN_TEST_WORKERS at a time.
import { availableParallelism } from "node:os";
import { inspect } from "node:util";
import { runSeed } from "./run-seed";

function parseSeeds(text: string): number[] {
  return text.split(",").flatMap((range) => {
    const [, first, last = first] = range.trim().match(/^(\d+)(?:-(\d+))?$/) ?? [];
    const length = Number(last) - Number(first) + 1;
    if (!(length > 0))
      throw new Error(`OPUN_TEST_SEEDS is "${text}". Give seeds or ascending ranges, as in "1-50,77".`);
    return Array.from({ length }, (_, index) => Number(first) + index);
  });
}

const seeds = parseSeeds(process.env.OPUN_TEST_SEEDS ?? "1-300");
const workerCount = Number(process.env.OPUN_TEST_WORKERS ?? availableParallelism());
if (!(workerCount >= 1)) throw new Error(`OPUN_TEST_WORKERS is "${process.env.OPUN_TEST_WORKERS}". Give 1 or more.`);
const remainingSeeds = seeds.values();
const failedSeeds: number[] = [];

async function runWorker(): Promise<void> {
  for (const seed of remainingSeeds) {
    const failure = await runSeed(seed).catch((error) => ({ report: inspect(error) }));
    if (failure) failedSeeds.push(seed);
    console.log(failure ? `\n${failure.report}\n` : `Seed ${seed} passed.`);
  }
}

await Promise.all(Array.from({ length: workerCount }, runWorker));
console.log(`${seeds.length - failedSeeds.length} of ${seeds.length} seeds passed.`);
if (failedSeeds.length > 0) console.log(`Failed: ${failedSeeds.toSorted((left, right) => left - right)}`);
process.exit(failedSeeds.length > 0 ? 1 : 0);
