// The tests of the `Host` contract that need no tools. They run against both adapters and the fake host, so that tests
// on the fake host cannot depend on behaviour that no real host has.
import { expect, test } from "bun:test";
import { evaluatePermission } from "../../src/formats/permissions/rules";
import { waitUntil } from "./driver";
import type { Probe } from "./probe";

export interface HostContractSubject extends Pick<Probe, "call" | "child"> {
  /** Creates a top-level session. */
  createSession(): Promise<string>;
  /** Sets what the model answers to the newest message. */
  script(answer: (text: string) => string | Promise<string>): void;
  /** Returns the number of model requests since the last call of `script`. */
  getRequestCount(): number;
}

export function defineHostContractTests({
  call,
  child,
  createSession,
  script,
  getRequestCount,
}: HostContractSubject): void {
  test("a turn returns the answer, and a blank answer is a failure", async () => {
    const session = await child();
    script((text) => (text.includes("First.") ? "One." : " \n"));
    expect(await call("run", session, { text: "First." })).toEqual({ ok: true, text: "One." });
    expect(await call("run", session, { text: "Second." })).toMatchObject({ ok: false, reason: "empty" });
  });

  test("inspect reports a child's parent and agent, and the new rules after it is reopened", async () => {
    const parent = await createSession();
    const rules = [{ action: "bash", resource: "git *", effect: "deny" as const }];
    const session = await child({ parent });
    script(() => "Done.");
    await call("run", session, {});
    await call("release", session);
    expect(await child({ parent, existingSessionId: session, rules })).toBe(session);
    const sessionInfo = await call("inspect", session);
    expect(sessionInfo).toMatchObject({ parent, agent: "worker" });
    expect(evaluatePermission(sessionInfo.rules, "bash", "git push")).toBe("deny");
    expect(await call("run", session, {})).toEqual({ ok: true, text: "Done." });
  });

  test("a session that is not stored cannot be continued", async () => {
    await expect(child({ existingSessionId: "ses_missing" })).rejects.toThrow(/ses_missing/);
  });

  test("steer succeeds during a turn, and returns false after it", async () => {
    const firstAnswer = Promise.withResolvers<string>();
    script((text) => (text.includes("Use blue.") ? "Blue." : firstAnswer.promise));
    const session = await child();
    const result = call("run", session, {});
    await waitUntil(getRequestCount);
    expect(await call("steer", session, "Use blue.")).toBe(true);
    firstAnswer.resolve("Red.");
    expect(await result).toEqual({ ok: true, text: "Blue." });
    expect(await call("steer", session, "Too late.")).toBe(false);
    expect(getRequestCount()).toBe(2);
  });

  test("an abort before the turn sends no model request", async () => {
    script(() => "Too late.");
    expect(await call("run", await child(), { abort: "before" })).toMatchObject({ ok: false, reason: "aborted" });
    expect(getRequestCount()).toBe(0);
  });

  test("an abort ends a turn whose model hangs, and the session stays usable", async () => {
    script((text) => (text.includes("Again.") ? "Whole." : new Promise<string>(() => {})));
    const session = await child();
    const result = call("run", session, {});
    await waitUntil(getRequestCount);
    await call("abort", session);
    expect(await result).toMatchObject({ ok: false, reason: "aborted" });
    expect(await call("run", session, { text: "Again." })).toEqual({ ok: true, text: "Whole." });
  });

  test("hasNotification is true after notify, only in the notified session", async () => {
    const [session, otherSession] = [await createSession(), await createSession()];
    const notification = { key: crypto.randomUUID(), text: "News.", label: "A notice" };
    expect(await call("hasNotification", session, notification.key)).toBe(false);
    await call("notify", session, notification, false);
    expect([
      await call("hasNotification", session, notification.key),
      await call("hasNotification", otherSession, notification.key),
    ]).toEqual([true, false]);
  });
}
