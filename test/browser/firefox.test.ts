// Playwright drives only its own build of Firefox, so this test uses WebDriver BiDi with the installed one.
import { expect, test } from "bun:test";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";
import { findOnPath } from "../../src/base/process/executables";
import { renderRunPage, runLargeFixture } from "../support/reports";
import { useWorkflowProjects } from "../support/workflows";

const createProject = useWorkflowProjects();
const firefox = findOnPath("firefox-esr", process.env) ?? findOnPath("firefox", process.env);

async function connectBidi(child) {
  for await (const line of createInterface(child.stderr)) {
    const address = /listening on (ws:\S+)/.exec(line)?.[1];
    if (!address) continue;
    const socket = new WebSocket(`${address}/session`);
    await once(socket, "open");
    return async (method, params = {}) => {
      socket.send(JSON.stringify({ id: 1, method, params }));
      const [{ data }] = await once(socket, "message");
      return JSON.parse(data).result;
    };
  }
  throw new Error("Firefox exited before it accepted a WebDriver BiDi connection.");
}

test.skipIf(!firefox)("in Firefox, a link expands the collapsed sections that contain its row", async () => {
  const { project, id } = await runLargeFixture(createProject, "steps");
  const home = join(project.directory, "..", "browser");
  mkdirSync(home);
  writeFileSync(join(home, "user.js"), 'user_pref("network.dns.disabled", true);\n');
  writeFileSync(join(home, "report.html"), renderRunPage(project, id));
  const args = ["--headless", "--offline", "--profile", home, "--remote-debugging-port", "0"];
  const child = spawn(firefox, args, {
    env: { HOME: home, PATH: process.env.PATH },
    stdio: ["ignore", "ignore", "pipe"],
  });
  try {
    const sendCommand = await connectBidi(child);
    await sendCommand("session.new", { capabilities: {} });
    const { context } = await sendCommand("browsingContext.create", { type: "tab" });
    await sendCommand("browsingContext.navigate", {
      context,
      url: pathToFileURL(join(home, "report.html")).href,
      wait: "complete",
    });
    const expression = `(async () => {
      const row = document.getElementById("s300");
      const before = row.checkVisibility();
      const arrived = new Promise((resolve) => addEventListener("hashchange", resolve));
      document.querySelector('.diagram a[href="#s300"]').dispatchEvent(new MouseEvent("click"));
      await arrived;
      const { top } = row.getBoundingClientRect();
      return [before, row.checkVisibility(), top >= 0 && top < innerHeight].join();
    })()`;
    const { result } = await sendCommand("script.evaluate", { expression, target: { context }, awaitPromise: true });
    expect(result.value).toBe("false,true,true");
  } finally {
    child.kill();
    await once(child, "exit");
  }
});
