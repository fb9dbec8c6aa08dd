// A small project for the built-in jobs. Its tests are real, and print TAP as node:test does.
const TEST_RUNNER_SCRIPT = `status=0
for file in test/*.sh; do
  if sh "$file"; then echo "ok 1 - $file"; else echo "not ok 1 - $file"; status=1; fi
done
exit $status
`;

export const JOB_PROJECT = {
  Makefile: ".PHONY: test\ntest:\n\t@sh run-tests.sh\n",
  "run-tests.sh": TEST_RUNNER_SCRIPT,
  "src/a.txt": "old\n",
  "src/b.txt": "old\n",
  "src/c.txt": "old\n",
  "src/d.txt": "old\n",
  "test/sound.sh": "! grep -rq BROKEN src\n",
};

/** Returns a planner's JSON answer with one part for each name in `parts`. */
export function createPlanJson(parts: string[], overrides = {}) {
  const briefs = parts.map((name) => ({ title: `Add ${name}`, brief: `Write ${name}`, files: [`src/${name}.txt`] }));
  return JSON.stringify({
    title: "Add things",
    summary: "Adds things.",
    small: false,
    questions: [],
    parts: briefs,
    ...overrides,
  });
}
