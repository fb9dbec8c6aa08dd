// Property test: random workflows of real commands are edited, failed, killed and resumed through the built CLI.
import { expect, test } from "bun:test";
import { readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createOpunCli } from "../support/cli";
import { createSandbox } from "../support/sandbox";
import { createSeededRandom } from "../support/simulation/machine";
import { selectCount } from "../support/test-scale";

const SEED_COUNT = Number(process.env.OPUN_TEST_SEEDS ?? selectCount(4, 12));

// A step's output file holds its version and a checksum of its dependencies' output files, which it reads from disk. A
// `.fail` or `.kill` file in the home directory injects a fault. The kill happens when the output is half written.
const STEP_SCRIPT = `file=made/$1.txt; version=$2; trap=$HOME/$3; shift 3
mkdir -p made; test -e $trap.fail && exit 1
echo half > $file
if test -e $trap.kill; then rm $trap.kill; kill -9 $(cat $HOME/pid); exit 1; fi
{ echo $version; for need; do cat made/$need*.txt 2>/dev/null; done | cksum; } > $file
`;

function generateSteps(random) {
  return Array.from({ length: 3 + random.nextInteger(4) }, (_, index) => ({
    id: `s${index}`,
    version: 0,
    needs: [
      ...new Set(
        [index - 1, random.nextInteger(index)].filter(
          (dependency) => index > 0 && dependency >= 0 && random.chance(0.8),
        ),
      ),
    ],
    kind: random.pick(["plain", "plain", "items", "rounds", "inner"]),
    items: ["x", "y"],
    isolate: random.chance(0.2),
    tolerated: random.chance(0.25),
  }));
}

function createWorkflowFiles(steps) {
  const files = {};
  const agents = steps.map(({ id, version, needs, kind, items, isolate, tolerated }) => {
    const depends_on = needs.map((dependency) => `s${dependency}`);
    const createCommand = (name, ...extraDependencies) =>
      ["sh work.sh", name, `v${version}`, id, ...depends_on, ...extraDependencies].join(" ");
    const innerSteps = [
      { run: createCommand(`${id}-first`).replace(/ v\d+ \w+/, " v0 none") },
      { run: createCommand(`${id}-second`, `${id}-first`) },
    ];
    if (kind === "inner") files[`.opencode/opun/workflows/${id}.yaml`] = { agents: innerSteps };
    const stepKeys = {
      plain: { run: createCommand(id) },
      items: { for_each: items, run: createCommand(`${id}-{{item}}`) },
      rounds: { repeat: { until: "round == 2", max: 2 }, run: createCommand(`${id}-{{round}}`) },
      inner: { workflow: id },
    }[kind];
    return { id, depends_on, isolate, ...stepKeys, settings: { continue_on_error: tolerated } };
  });
  return { ...files, ".opencode/opun/workflows/main.yaml": { settings: { parallel: true }, agents } };
}

function openProject() {
  const sandbox = createSandbox("http://127.0.0.1:9", { files: { "work.sh": STEP_SCRIPT } });
  async function runCli(...args) {
    const cliProcess = createOpunCli(sandbox).start(["run", ...args]);
    writeFileSync(join(sandbox.home, "pid"), String(cliProcess.child.pid));
    return cliProcess.ended;
  }
  const readOutputs = () =>
    Object.fromEntries(readdirSync(join(sandbox.project, "made")).map((name) => [name, sandbox.read(`made/${name}`)]));
  return { sandbox, runCli, readOutputs };
}

test.each(Array.from({ length: SEED_COUNT }, (_, seed) => seed + 1))(
  "history %d ends with the files that one clean run produces",
  async (seed) => {
    const random = createSeededRandom(seed);
    const steps = generateSteps(random);
    const [resumedProject, cleanProject] = [openProject(), openProject()];
    try {
      for (let iteration = 0; iteration < 4; iteration++) {
        const editedStep = random.pick(steps);
        if (random.chance(0.6)) editedStep.version++;
        else editedStep.items = [`n${iteration}`, ...editedStep.items.toReversed()];
        resumedProject.sandbox.write(createWorkflowFiles(steps));
        const faultFile = join(
          resumedProject.sandbox.home,
          `${random.pick(steps).id}.${random.pick(["fail", "kill"])}`,
        );
        writeFileSync(faultFile, "");
        await resumedProject.runCli(...(iteration === 0 ? ["main"] : ["--resume", "last"]));
        rmSync(faultFile, { force: true });
      }
      // The first resume may keep a `continue_on_error` failure, which the second resume then retries.
      await resumedProject.runCli("--resume", "last");
      await resumedProject.runCli("--resume", "last");
      expect((await resumedProject.runCli("--resume", "last")).stderr).toContain("has completed");

      cleanProject.sandbox.write(createWorkflowFiles(steps));
      expect((await cleanProject.runCli("main")).code).toBe(0);
      expect(resumedProject.readOutputs()).toEqual(cleanProject.readOutputs());
    } finally {
      resumedProject.sandbox.remove();
      cleanProject.sandbox.remove();
    }
  },
);
