// A project with a test suite in TAP format, which a shell runs in milliseconds and which counts its runs.
import { existsSync, mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { useIsolatedProjects } from "./isolated-project";
import { writeFileTree } from "./repository";

/** Each line of a file in tests/ is one test: its name, a colon, and a command that passes or fails it. */
const RUNNER = `echo "$(cat tests/* | grep -c .)" >> "$HOME/suite-runs"
echo "TAP version 13"; count=0; failed=0
for file in tests/*; do
  while IFS=: read -r name command; do
    count=$((count + 1))
    if [ "$command" = " skip" ]; then echo "ok $count - $name # SKIP"
    elif sh -c "$command" </dev/null; then echo "ok $count - $name"
    else echo "not ok $count - $name"; failed=1; fi
  done < "$file"
done
echo "1..$count"; exit $failed
`;

export const PASSING_TESTS = "counts: grep -q one lib.js\nexists: test -f lib.js\n";

export function useCheckedProjects() {
  const createProject = useIsolatedProjects();
  return async (workflow, { checks = {}, files = {}, ...options } = {}) => {
    const config = JSON.stringify({ checks: { test: "sh run-tests.sh", ...checks } });
    const projectFiles = { "run-tests.sh": RUNNER, "lib.js": "one\n", "tests/a": PASSING_TESTS, ...files };
    const project = await createProject(workflow, {
      ...options,
      files: { ".opencode/oh-my-opencode-lite.json": config, ...projectFiles },
    });
    const { HOME } = project.app.env;
    mkdirSync(HOME, { recursive: true });
    const logFile = join(HOME, "suite-runs");
    return Object.assign(project, {
      countSuiteRuns: () => (existsSync(logFile) ? readFileSync(logFile, "utf8").trim().split("\n").length : 0),
      readFile: (path: string) => readFileSync(join(project.directory, path), "utf8"),
    });
  };
}

/** Returns a script that writes the files and gives the answer of one entry of `turns` in each turn. */
export function scriptTurns(...turns: { files?: Record<string, string>; answer?: string }[]) {
  let index = 0;
  return ({ spec }) => {
    const { files = {}, answer = "Done." } = turns[Math.min(index++, turns.length - 1)];
    writeFileTree(spec.directory, files);
    return answer;
  };
}
