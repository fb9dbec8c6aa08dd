import { expect, test } from "bun:test";
import { createOpunCli } from "../../support/cli";
import { createSandbox } from "../../support/sandbox";

const MANIFEST = `name: kit
imports:
  workflows:
    - name: race
      steps:
        - id: try
          for_each: [one, two]
          prompt: Try {{item}}.
          files: [notes/plan.md]
          skill: house-style
          escalate: acme/large
          pick: {run: "node measure.js $BENCH_HOST", prompt: The shortest., model: acme/judge}
`;

test("a manifest's review shows a pick's command, a step's files and skills, and every model", async () => {
  const sandbox = createSandbox("http://127.0.0.1:1", { plugin: false, files: { "kit.yaml": MANIFEST } });
  try {
    const { stdout, stderr } = await createOpunCli(sandbox).run("add", "kit.yaml", "--dry-run");
    const capabilities = [
      "node measure.js $BENCH_HOST",
      "variable: BENCH_HOST",
      "notes/plan.md",
      "house-style",
      "acme/large",
      "acme/judge",
    ];
    expect(capabilities.filter((capability) => !`${stdout}${stderr}`.includes(capability))).toEqual([]);
  } finally {
    sandbox.remove();
  }
});
