// A project whose inputs are all small or all large, with a method for each interface: tool, slash command, CLI and
// MCP.
import type { Client } from "@modelcontextprotocol/client";
import { stringify } from "yaml";
import { startRun } from "../../src/operations/start-run";
import { prepareRun } from "../../src/workflow/launch/prepare";
import { createHostToolCalls, getBriefName, isChildRequest } from "../../test/support/delegation";
import { waitUntil } from "../../test/support/driver";
import type { TestHost } from "../../test/support/harness";
import { callTool, connectMcp } from "../../test/support/mcp";
import { createToolCall, type ModelAnswer, type ModelRequest } from "../../test/support/model";
import { getCliScriptPath, runNode } from "../command-line";
import { withFakeHostApp } from "../fake-host-app";
import { createWorkflowFile, generateLibraryFiles, generateSourceFiles } from "../inputs";

/** The two sizes of each input. `library`, `steps`, `history` and `repository` are required. */
export type ScaleInputs = Record<string, { small: number; large: number; unit: string }>;

const RUN_END_PATTERN = /<opun-run[^>]*state="(completed|failed|cancelled)"/;
const RUN_TIMEOUT_MS = 120_000;

export class ScaleProject {
  /** The id of the first past run. */
  oldRunId = "";
  private session = "";
  private address = "";
  private client?: Client;
  private nextAnswer?: ModelAnswer;
  private lastParentInput = "";
  private editCount = 0;

  constructor(
    readonly host: TestHost,
    /** The size of each input in this project. */
    readonly sizes: Record<string, number>,
  ) {}

  async open(): Promise<void> {
    const { host } = this;
    await this.addHistory();
    host.sandbox.write({ ...this.createFiles(), ...generateSourceFiles(this.sizes.repository) });
    host.sandbox.git("add", "--all");
    host.sandbox.git("-c", "gc.auto=0", "commit", "--quiet", "--message", "Grow");
    await this.prepareHost();
    host.model.script((request) => this.answerRequest(request));
    await host.start();
    Object.assign(host.sandbox.env, { OPUN_OPENCODE: host.binary, OPENCODE_PASSWORD: "dummy" });
    this.address = /listening on (http:\S+)\s/.exec(host.log())[1];
    await this.startSession();
    await host.prompt(this.session, "Hello.");
  }

  async close(): Promise<void> {
    await this.client?.close();
  }

  async startSession(): Promise<void> {
    this.session = await this.host.createSession();
  }

  /** Runs a turn in which the model calls the tool `name`, and returns the tool's result. */
  async callTool(name: string, args: object): Promise<string> {
    this.nextAnswer = createToolCall(name, args);
    await this.host.prompt(this.session, "Go on.");
    return this.lastParentInput;
  }

  /** Runs a slash command, and returns the text of the session's messages. */
  async runSlashCommand(name: string, text: string): Promise<string> {
    await this.host.command(this.session, name, text).catch(() => {
      // On 1.x a command that makes no model call ends as an HTTP error.
    });
    return (await this.host.messages(this.session)).map(({ text }) => text).join("\n");
  }

  /** Calls `startRun`, which starts a run in the session, allows its approvals, and returns the notification of its end. */
  async runToEnd(startRun: () => Promise<unknown>): Promise<string> {
    const { host } = this;
    await startRun();
    return waitUntil(async () => {
      for (const request of await host.listPendingRequests()) await host.answer(request, { allow: true });
      return (await host.messages(this.session)).find(({ text }) => RUN_END_PATTERN.test(text))?.text;
    }, RUN_TIMEOUT_MS);
  }

  runCli(line: string): Promise<string> {
    return runNode(this.host.sandbox, getCliScriptPath(), ...line.split(" "));
  }

  runAttachedCli(line: string): Promise<string> {
    return this.runCli(`${line} --attach ${this.address}`);
  }

  async getMcpClient(): Promise<Client> {
    const elicit = () => ({ action: "accept" as const, content: { allow: true } });
    this.client ??= (await connectMcp("stdio", this.host.sandbox, { args: ["--attach", this.address], elicit })).client;
    return this.client;
  }

  async callMcpTool(name: string, args: Record<string, unknown> = {}): Promise<string> {
    return (await callTool(await this.getMcpClient(), name, args)).text;
  }

  /** Called when the files are committed, before the host starts. */
  protected async prepareHost(): Promise<void> {}

  protected answerRequest(request: ModelRequest): ModelAnswer | string {
    return isChildRequest(request) ? this.answerChild(request) : this.answerParent(request);
  }

  private answerParent({ newResults, lastUser }: ModelRequest): ModelAnswer | string {
    const answer = this.nextAnswer ?? "Noted.";
    this.nextAnswer = undefined;
    this.lastParentInput = newResults[0]?.text ?? lastUser;
    return answer;
  }

  private answerChild(request: ModelRequest): ModelAnswer | string {
    const brief = getBriefName(request);
    if (brief === "result") return `${"A finding. ".repeat(9)}\n`.repeat(10 * this.sizes.result);
    if (request.step > 0) return "Done.";
    if (brief === "edit") return createHostToolCalls(this.host).write(`notes${this.editCount++}.txt`, "A note.\n");
    return brief === "search" ? createToolCall("grep", { pattern: "rule 9 of area 7," }) : "Done.";
  }

  private async addHistory(): Promise<void> {
    const steps = [{ id: "earlier", prompt: "Look." }];
    await withFakeHostApp(this.host.sandbox, async (app, caller) => {
      for (let count = 0; count < this.sizes.history; count++) {
        const session = `ses_earlier${count}`;
        const run = startRun(await prepareRun(app, { ...caller, session, root: session }, { steps }), {});
        await run.done;
        this.oldRunId ||= run.id;
      }
    });
  }

  /** All steps of the long workflow but the last are skipped, so that it measures the engine rather than a shell. */
  protected createFiles(): Record<string, string> {
    const skipped = Array.from({ length: this.sizes.steps - 1 }, (_, i) => ({
      id: `s${i}`,
      condition: `${i} < 0`,
      run: `echo ${i}`,
    }));
    const prompts = [{ name: "shared", content: "Look at {{topic}}." }];
    return {
      ...generateLibraryFiles(this.sizes.library),
      ...createWorkflowFile("long", [...skipped, { id: "last", run: "echo finished" }]),
      ...createWorkflowFile("short", [{ id: "only", run: "echo finished" }]),
      ...createWorkflowFile("bulky", [{ id: "only", prompt: "brief:result" }]),
      ...createWorkflowFile("editing", [{ id: "only", prompt: "brief:edit", isolate: true }]),
      ...createWorkflowFile("searching", [{ id: "only", prompt: "brief:search", subagent: "explore" }]),
      "extra.yaml": stringify({ name: "extra", agents: [{ id: "only", run: "true" }] }),
      "kit.yaml": stringify({ name: "kit", version: "1.0.0", imports: { prompts } }),
    };
  }
}
