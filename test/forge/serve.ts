// Starts the GitHub stand-in for a repository that has no remote, to try the jobs by hand:
//   npx bun test/forge/serve.ts PROJECT DIRECTORY [SETUP.ts]
// DIRECTORY gets the bare remote and `bin/gh`. The default export of SETUP.ts gets the `GitHubStandIn`, to add issues,
// pull requests and checks. Whenever that file is saved, it is called again.
import { mkdirSync, watchFile, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { startGitHub } from "../support/github-remote";

const [project, directory, setupFile] = process.argv.slice(2).map((path) => resolve(path));
mkdirSync(directory, { recursive: true });
const github = await startGitHub(directory, project);
const stateFile = join(directory, "issues.json");
github.onWrite = () => writeFileSync(stateFile, JSON.stringify(github.issues, null, 2));
if (setupFile) {
  const runSetup = async () => (await import(`${setupFile}?${Date.now()}`)).default(github);
  await runSetup();
  watchFile(setupFile, () => runSetup().catch(console.error));
}
console.log(`Put ${join(directory, "bin")} first on PATH. What gh writes is saved in ${stateFile}.`);
