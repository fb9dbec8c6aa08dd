import { expect, test } from "bun:test";
import { createConfirmationRequest } from "../../../src/hosts/plugin";
import { withViewPreference } from "../../../src/jobs/approval-prompt";
import { withPagination } from "../../../src/jobs/permission-pages";
import { waitUntil } from "../../support/driver";

const APPROVAL = { ...createConfirmationRequest("Build this?"), task: "run_1.2" };

test("the host's prompt is withdrawn once a view is open, and closing the view rejects nothing", async () => {
  let isViewOpen = false;
  const prompts = [];
  const ask = withViewPreference(
    (_, signal) =>
      new Promise((resolve) => {
        prompts.push({ signal });
        signal.addEventListener("abort", () => resolve(false));
      }),
    () => isViewOpen,
  );
  const dismissController = new AbortController();
  const answer = ask(APPROVAL, dismissController.signal);
  isViewOpen = true;
  await waitUntil(() => prompts[0].signal.aborted);
  isViewOpen = false;
  expect(await Promise.race([answer, new Promise((resolve) => setImmediate(resolve, "pending"))])).toBe("pending");
  dismissController.abort();
  expect([await answer, prompts.length]).toEqual([false, 1]);
});

test("the host's prompt for a plan says how to send it back", async () => {
  const details = [];
  await withPagination(async ({ detail }) => details.push(detail) > 0, [])({ ...APPROVAL, canRevise: true });
  expect(details).toEqual([
    expect.stringMatching(/To send it back: opun runs reject run_1\.2 -m NOTE.*Build this\?$/s),
  ]);
});
