import { expect, test } from "bun:test";
import { join } from "node:path";
import { resolveAppDirectories } from "../../../src/config/directories";
import { buildStepTree } from "../../../src/engine/run-view";
import { JobStore } from "../../../src/store/job-store";
import { listBatchItems } from "../../support/batches";
import { createOpunCli } from "../../support/cli";
import {
  callToolInSession,
  createGate,
  createHostToolCalls,
  getChildRequests,
  getParentRequests,
  isChildRequest,
  waitForParentText,
} from "../../support/delegation";
import { waitUntil } from "../../support/driver";
import { combineToolCalls, createToolCall, NO_RESPONSE } from "../../support/model";
import { describeEachHost, selectTestForHost } from "../../support/suite";

const getStepName = (request) => /brief:([\w./]+)/.exec(request.firstUser)?.[1];
const listStepNames = (host) => getChildRequests(host).map(getStepName);
const extractRunId = (text: string) => /run_[0-9a-z]{8}/.exec(text)[0];
const BAD_REQUEST = { error: { status: 400, message: "No can do" } };
const FILES = Array.from({ length: 4 }, (_, index) => `lib/f${index}.txt`);

const AUDIT_WORKFLOW = `
name: audit
variables:
  - {name: target, required: true}
  - {name: angles, default: "safety,speed"}
settings: {output_dir: "./audits/{{timestamp}}", stop_on_error: false, timeout: 600}
agents:
  - id: survey
    provider: claude
    model: sonnet
    prompt: brief:survey {{target}}
    output: survey.md
    settings: {temperature: 0.25, max_tokens: 777, quality_mode: deep-think}
  - id: safety-check
    depends_on: [survey]
    condition: "survey.success && '{{angles}}'.includes('safety')"
    prompt: brief:safety {{survey.output}}
    output: safety.md
    settings: {tools: [read_file, say], mcp_servers: [notes]}
  - id: speed-check
    depends_on: [survey]
    condition: "'{{angles}}'.includes('speed')"
    prompt: brief:speed
    output: speed.md
    settings: {continue_on_error: true, tools: [read_file]}
    on_failure: [{type: log, message: Speed is left out.}]
  - id: verdict
    depends_on: [safety-check, speed-check]
    prompt: "brief:verdict {{safety-check.output}} and {{speed-check.output}}"
    output: verdict.md
    settings: {wait_for_file: "./audits/{{timestamp}}/speed.md"}
    on_success: [{type: execute, data: {command: "cp ./audits/{{timestamp}}/verdict.md latest.md"}}]
`;

const MIGRATE_WORKFLOW = {
  settings: { max_concurrent: 3 },
  agents: [
    { id: "list", run: "ls lib/*.txt" },
    { id: "port", for_each: "list.output", isolate: true, prompt: "brief:{{item}}", verify: "grep -q new {{item}}" },
  ],
};

describeEachHost(
  "workflows",
  {
    files: {
      ".opencode/opun/workflows/audit.yaml": AUDIT_WORKFLOW,
      ".opencode/opun/workflows/migrate.yaml": MIGRATE_WORKFLOW,
      ...Object.fromEntries(FILES.map((file) => [file, "old\n"])),
    },
    homeFiles: {
      ".opun/tools/say.yaml": { command: "echo" },
      ".opun/config.yaml": {
        mcp_servers: [
          { name: "notes", command: "node", args: [join(import.meta.dirname, "../../support/tool-server.mjs")] },
        ],
      },
    },
    pluginConfig: { providers: { claude: "mock/m2" } },
  },
  (host) => {
    const testOnHost2 = selectTestForHost(host, 2);
    const runWorkflow = async (args, answerChild, session?) =>
      callToolInSession(
        host,
        session ?? (await host.createSession()),
        createToolCall("workflow_run", args),
        answerChild,
      );
    const formatFinding = (request) => `${getStepName(request)} finding`;

    test("steps overlap, get their settings and earlier outputs, and wake the parent once", async () => {
      const overlapGate = createGate();
      const startMessage = await runWorkflow({ name: "audit", variables: { target: "main.go" } }, async (request) => {
        if (["safety", "speed"].every((name) => listStepNames(host).includes(name))) overlapGate.open();
        if (getStepName(request) !== "survey") await overlapGate.opened;
        return formatFinding(request);
      });
      expect(startMessage).toStartWith("Started run_");
      const wakeRequest = await waitForParentText(host, "verdict finding");
      const [survey] = getChildRequests(host, "survey");
      const [safety] = getChildRequests(host, "safety");
      const [speed] = getChildRequests(host).filter((request) => getStepName(request) === "speed");
      expect([
        survey.model,
        survey.body.temperature,
        survey.body.max_tokens ?? survey.body.max_completion_tokens,
      ]).toEqual(["m2", 0.25, 777]);
      expect(survey.system).toContain("deep-think");
      expect([safety.model, speed.tools]).toEqual(["m1", ["read"]]);
      expect(safety.tools).toEqual(expect.arrayContaining(["read", "say"]));
      expect(JSON.stringify([safety.body.tools, safety.system])).toContain("find_notes");
      expect([survey, speed].map(({ system }) => system.includes("skill tool"))).toEqual([true, false]);
      expect(JSON.stringify(survey.body.tools)).not.toContain("Task tool instead");
      expect(safety.transcript).toContain("survey finding");
      expect(getChildRequests(host)).toHaveLength(4);
      expect(getParentRequests(host)).toHaveLength(3);
      expect(wakeRequest.lastUser).toMatch(/- survey: completed \(mock\/m2; .*\$0\.0001; audits\/.*\/survey\.md\)/);
      expect(host.sandbox.read("latest.md")).toBe("verdict finding");
    });

    test("a batch ends with the reply that has its last edits, unless an edit fails or an answer is missing", async () => {
      const { write, edit } = createHostToolCalls(host);
      const names = ["a1", "a2", "b1", "b2", "c1", "c2"];
      const step = { id: "edit", for_each: names, batch: 2, prompt: "brief:batch {{item}}" };
      const text = await runWorkflow({ steps: [step], sync: true }, ({ firstUser, step: callIndex }) => {
        if (callIndex > 0) return '<answer n="1-2">Second reply.</answer>';
        const [first, second] = listBatchItems(firstUser);
        const secondCall = second === "b2" ? edit("missing.txt", "old", "new") : write(`${second}.txt`, "new");
        return {
          ...combineToolCalls(write(`${first}.txt`, "new"), secondCall),
          text: `<answer n="${first === "c1" ? "1" : "1-2"}">First reply.</answer>`,
        };
      });
      expect(text).toContain("## a1, a2\n\nFirst reply.\n\n## b1, b2, c1, c2\n\nSecond reply.");
      expect(getChildRequests(host)).toHaveLength(5);
      expect(["a1.txt", "a2.txt"].map((file) => host.sandbox.read(file))).toEqual(["new", "new"]);
    });

    test.each([
      ["safety", ["survey", "safety", "verdict"], '"speed-check" was skipped'],
      ["speed", ["survey", "speed", "verdict"], "No can do"],
      ["it's none", ["survey", "verdict"], '"safety-check" was skipped'],
    ])("with the angle %p, and the speed step failing", async (angles, expected, note) => {
      const answerChild = (request) => (getStepName(request) === "speed" ? BAD_REQUEST : formatFinding(request));
      const text = await runWorkflow({ name: "audit", variables: { target: "x", angles }, sync: true }, answerChild);
      expect(text).toContain('state="completed"');
      expect([...new Set(listStepNames(host))]).toEqual(expected);
      expect(getChildRequests(host).at(-1).firstUser).toContain(note);
    });

    test("a run that cannot start, and a dry run, call no model", async () => {
      expect(await runWorkflow({ name: "audit" }, formatFinding)).toContain("target is required");
      expect(await runWorkflow({ name: "audit", variables: { target: "x" }, dry_run: true }, formatFinding)).toContain(
        "on mock/m2",
      );
      expect(getChildRequests(host)).toEqual([]);
    });

    test("inline steps branch on repaired JSON, and a command gets a model's text as data", async () => {
      const shellSensitiveText = "it's `touch no` $HOME\nsecond line";
      const steps = [
        { id: "gate", prompt: "brief:gate", output_schema: { type: "object", required: ["go", "note"] } },
        { id: "keep", condition: "gate.data.go", run: "printf %s {{gate.data.note}} > note.txt" },
      ];
      const answerChild = ({ step }) =>
        step === 0
          ? "Fine by me."
          : `Here:\n\`\`\`json\n${JSON.stringify({ go: true, note: shellSensitiveText })}\n\`\`\``;
      expect(await runWorkflow({ steps, sync: true }, answerChild)).toContain("2 completed");
      expect([host.sandbox.read("note.txt"), host.sandbox.exists("no")]).toEqual([shellSensitiveText, false]);
    });

    test("a workflow that is added mid-session runs, and its approval prompts the user", async () => {
      host.sandbox.write({
        ".opencode/opun/workflows/ship.yaml": { agents: [{ approve: "Ship it?", run: "touch shipped" }] },
      });
      await runWorkflow({ name: "ship" }, formatFinding);
      const request = await waitUntil(async () => (await host.listPendingRequests())[0]);
      expect([request.resources, host.sandbox.exists("shipped")]).toEqual([["Ship it?"], false]);
      await host.answer(request, { allow: true });
      await waitForParentText(host, 'state="completed"');
      expect(host.sandbox.exists("shipped")).toBe(true);
    });

    test("an interactive step waits for the user", async () => {
      await runWorkflow({ steps: [{ prompt: "brief:draft", settings: { interactive: true } }] }, formatFinding);
      await host.answer(await waitUntil(async () => (await host.listPendingRequests())[0]), { allow: true });
      await waitForParentText(host, "draft finding");
    });

    test("from Plan, neither a step's agent nor a command can write", async () => {
      const runs = [[{ run: "touch planned" }], [{ prompt: "brief:write" }]].map((steps) => ({ steps, sync: true }));
      host.model.script((request) => {
        if (isChildRequest(request))
          return request.step === 0 ? createHostToolCalls(host).write("planned", "x") : "tried";
        return runs[request.step] ? createToolCall("workflow_run", runs[request.step]) : "noted";
      });
      await host.prompt(await host.createSession(), "go", { agent: "plan" });
      expect(getParentRequests(host).at(-1).toolResults[0].text).toContain("may not edit files");
      expect(host.sandbox.exists("planned")).toBe(false);
    });

    test("a cancel closes the step's request", async () => {
      const session = await host.createSession();
      const id = extractRunId(
        await runWorkflow({ steps: [{ prompt: "brief:hang" }, { run: "touch late" }] }, () => NO_RESPONSE, session),
      );
      const hangingRequest = await waitUntil(() => getChildRequests(host)[0]);
      await callToolInSession(host, session, createToolCall("background_cancel", { task_id: id }));
      await waitUntil(() => hangingRequest.closed);
      expect(host.sandbox.exists("late")).toBe(false);
    });

    test("the opun command cancels a run that the host owns", async () => {
      const id = extractRunId(await runWorkflow({ steps: [{ prompt: "brief:hang" }] }, () => NO_RESPONSE));
      const hangingRequest = await waitUntil(() => getChildRequests(host)[0]);
      const result = await createOpunCli(host.sandbox).run("runs", "cancel", id);
      expect(result).toMatchObject({
        code: 0,
        stdout: `${id} cancelled. To go on: opun run --resume ${id}\n`,
        stderr: "",
      });
      await waitUntil(() => hangingRequest.closed);
    });

    test("a killed migration resumes: no finished item runs again, and no edit is lost", async () => {
      const [flakyFile, stuckFile] = [FILES[1], FILES[2]];
      // On OpenCode 2.x the prompt is not the first message of a session in a worktree, so this searches the
      // transcript.
      const getItemFile = (request) => /brief:(lib\S+)/.exec(request.transcript)?.[1];
      const createScript = (args, hangingFile?) => (request) => {
        const file = getItemFile(request);
        if (!file) return request.step === 0 ? createToolCall("workflow_run", args) : "noted";
        if (request.toolResults.length > 0) return file === hangingFile ? NO_RESPONSE : "ported";
        return file === flakyFile && request.step === 0
          ? "ported"
          : createHostToolCalls(host).write(file, `new ${file}\n`);
      };
      host.sandbox.write({ "notes.txt": "mine" });
      host.model.script(createScript({ name: "migrate" }, stuckFile));
      await host.prompt(await host.createSession(), "go");
      const id = extractRunId(host.model.requests.findLast((request) => !getItemFile(request)).toolResults[0].text);
      const interruptedRequest = await waitUntil(() =>
        host.model.requests.find((request) => getItemFile(request) === stuckFile && request.step > 0),
      );
      const readJob = new JobStore(
        resolveAppDirectories(host.sandbox.project, host.sandbox.env).data,
      ).createIncrementalReader(id);
      const listCompletedItems = () =>
        buildStepTree(readJob())[1].children.filter(({ state }) => state === "completed");
      await waitUntil(() => listCompletedItems().length === FILES.length - 1);
      await host.kill();
      await host.start();
      expect(host.sandbox.read(stuckFile)).toBe("old\n");
      host.model.script(createScript({ resume: id, sync: true }));
      await host.prompt(await host.createSession(), "go on");
      const { text } = host.model.requests.at(-1).toolResults[0];
      expect(text).toContain(`1 of its ${FILES.length} parts failed or are unfinished (${stuckFile})`);
      expect(text).toContain('state="completed"');
      expect(host.model.requests.filter(getItemFile).map(({ session }) => session)).toEqual([
        interruptedRequest.session,
      ]);
      for (const file of FILES) expect(host.sandbox.read(file)).toBe(`new ${file}\n`);
      expect(host.sandbox.read("notes.txt")).toBe("mine");
    });

    testOnHost2("a headless run neither waits for the user nor approves", async () => {
      const steps = [
        { prompt: "brief:draft", settings: { interactive: true } },
        { approve: "Go?", run: "touch went" },
      ];
      host.model.script((request) => {
        if (isChildRequest(request)) return formatFinding(request);
        return request.step === 0 ? createToolCall("workflow_run", { steps }) : "noted";
      });
      expect((await host.run("go")).code).toBe(0);
      expect(getParentRequests(host).at(-1).transcript).toContain("It needs a person's approval: Go?");
      expect(host.sandbox.exists("went")).toBe(false);
    });
  },
);
