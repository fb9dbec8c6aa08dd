import { expect, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { App } from "../../../src/app/app";
import { waitUntil } from "../../support/driver";
import { useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const CONFIG_FILE = ".opencode/oh-my-opencode-lite.json";
const createConfigText = (model) =>
  JSON.stringify({
    agents: { oracle: { permission: { webfetch: "deny" }, modle: 1 } },
    presets: { p: { explore: model } },
    preset: "p",
  });

test("a later start uses the cached config, until the file changes or the cache is corrupt", async () => {
  const project = await createProject({ files: { [CONFIG_FILE]: createConfigText("mock/m1") } });
  const loadInitialSettings = async () => (await App.open(project.host, project.app.directories, {})).initialSettings;
  expect(project.app.initialSettings.diagnostics).toHaveLength(1);
  // A file is cached only after the file system's timestamp has advanced past its mtime, which can take 2 s.
  await waitUntil(async () => (await loadInitialSettings()).layers.length === 0);
  expect(await loadInitialSettings()).toEqual({ ...project.app.initialSettings, layers: [] });
  project.write(CONFIG_FILE, createConfigText("mock/other"));
  const getExploreModel = async () =>
    (await loadInitialSettings()).agentRegistry.find(({ name }) => name === "explore").model;
  expect(await getExploreModel()).toBe("mock/other");
  writeFileSync(join(project.app.directories.cache, "config.cache"), "{");
  expect(await getExploreModel()).toBe("mock/other");
});
