// Runs a workflow on scripted answers, and records the path that it takes and every request that it would have sent.

import { mkdtempSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { replaceFile } from "../base/replace-file";
import type { AppDirectories } from "../config/directories";
import type { Job } from "../engine/job";
import type { StepChanges, StepResult } from "../engine/run";
import { buildStepTree, flattenStepTree, type StepView } from "../engine/run-view";
import { extractJson } from "../formats/schemas/json-schema";
import type { SecretMasker } from "../jobs/secret-masker";
import { createFailedResult, type StepEffect } from "../workflow/context";
import { callStepFunction, renderFunctionCall } from "../workflow/effects/functions";
import { describeVerify } from "../workflow/effects/verify";
import { launchRun } from "../workflow/launch/launch";
import { getStepOutputPath, hashStepDefinition } from "../workflow/outputs/template-values";
import { isRouted } from "../workflow/planning/roles";
import type { CommandServices } from "../workflow/services";
import { type OfflineSetup, prepareOfflineRun } from "./offline";
import { createPortableTextConverter, replaceSecretsWithPlaceholders, StepNames } from "./portable-names";
import { ReplayClock } from "./replay-clock";
import type { TestStep } from "./test-file";

const NO_ANSWER = "(The test has no answer for this step.)";

export type ScriptedAnswer = Omit<TestStep, "step" | "state" | keyof RenderedRequests>;
export type RenderedRequests = Pick<
  TestStep,
  "agent" | "prompt" | "run" | "uses" | "text" | "verify" | "question" | "hooks"
>;

/** Identifies a step instance by its name, and by its position, as in `review[0]`. */
export interface StepAddress {
  name: string;
  position: string;
}

/** Returns a step's scripted answer. Among concurrent steps, the one with the lowest `rank` ends first. */
export type AnswerLookup = (address: StepAddress) => { scriptedAnswer: ScriptedAnswer; rank: number } | undefined;

export interface ReplayedStep extends StepAddress {
  state: NonNullable<TestStep["state"]>;
  reason?: string;
  rendered: RenderedRequests;
  /** See `Step.definition`. Set only for a step that did work. */
  definition?: string;
  /** The data that `output_schema` extracted from the step's answer. */
  extractedData?: unknown;
}

export interface ReplayResult {
  outcome: string;
  cause?: string;
  /** Parents before their children. */
  steps: ReplayedStep[];
  /** Masks credentials in the same way as in the steps' rendered requests. */
  maskSecrets(text: string): string;
}

async function withScratchDirectory<T>(performWork: (scratchDirectory: string) => Promise<T>): Promise<T> {
  const scratchDirectory = realpathSync(mkdtempSync(join(tmpdir(), "opun-test-")));
  try {
    return await performWork(scratchDirectory);
  } finally {
    rmSync(scratchDirectory, { recursive: true, force: true });
  }
}

/**
 * Runs a workflow offline in a scratch directory, taking each step's answer from `lookUpAnswer`. Returns the outcome,
 * and each step's state and rendered requests.
 */
export function replayWorkflow(
  directories: AppDirectories,
  setup: OfflineSetup,
  lookUpAnswer: AnswerLookup,
): Promise<ReplayResult> {
  return withScratchDirectory(async (scratchDirectory) => {
    const clock = new ReplayClock();
    const prepared = await prepareOfflineRun(directories, setup, scratchDirectory, clock);
    const { app } = prepared.origin;
    // No effect occurs before `launchRun` has returned.
    const job = launchRun(prepared, (effect) => player.answerEffect(effect));
    const player: AnswerPlayer = new AnswerPlayer(job.state, job.secrets, app, clock, lookUpAnswer);
    await clock.runUntilJobEnds(job).finally(() => app.close());
    return player.buildResult();
  });
}

/** Converts a step's state to one of the states that an offline test can expect. */
export function toTestStepState({ state }: StepView): ReplayedStep["state"] {
  if (state === "pending" || state === "blocked") return "not run";
  if (state === "cancelled") return "failed";
  return state === "completed" || state === "failed" || state === "skipped" ? state : "interrupted";
}

class AnswerPlayer {
  private readonly stepRecords = new Map<
    string,
    Pick<ReplayedStep, "rendered" | "definition" | "extractedData"> & { attemptCount: number }
  >();
  private readonly names: StepNames;
  private readonly positions: StepNames;
  private patchCount = 0;
  private toPortableText?: (text: string) => string;

  constructor(
    private readonly job: Job,
    private readonly secrets: SecretMasker,
    private readonly services: CommandServices,
    private readonly clock: ReplayClock,
    private readonly lookUpAnswer: AnswerLookup,
  ) {
    this.names = StepNames.fromItemValues(job, (text) => this.normalizeText(text));
    this.positions = StepNames.fromItemIndexes(job);
  }

  async answerEffect({
    kind,
    step: key,
    prompt,
    instance,
    agentRequest: request,
    task,
  }: StepEffect): Promise<StepResult> {
    const { step } = instance;
    const stepRecord = this.stepRecords.get(key) ?? { rendered: {}, attemptCount: 0 };
    const { rendered } = stepRecord;
    this.stepRecords.set(key, stepRecord);
    if (kind === "hook") {
      rendered.hooks = [...(rendered.hooks ?? []), this.normalizeText(prompt)];
      return { state: "completed", text: "" };
    }
    let { scriptedAnswer = {}, rank = Infinity } = this.lookUpAnswer(this.getAddress(key)) ?? {};
    await this.clock.waitForRank(rank);
    if (kind === "approval") {
      rendered.question = this.normalizeText(prompt);
      if (scriptedAnswer.approved === false)
        return createFailedResult(`The user said no${scriptedAnswer.reply ? `: ${scriptedAnswer.reply}` : "."}`);
      return { state: "completed", text: scriptedAnswer.reply ?? "Approved." };
    }
    stepRecord.definition = hashStepDefinition(step);
    const call = step.run ? undefined : step.call;
    if (call?.definition.access === "none") {
      const computed = await callStepFunction(
        this.services,
        instance,
        task,
        call,
        renderFunctionCall(instance, call).inputs,
      );
      rendered.text = this.normalizeText(computed.text);
      if (computed.state !== "completed") return computed;
      scriptedAnswer = { ...scriptedAnswer, answer: computed.text, data: computed.data };
    } else rendered[call ? "uses" : kind === "shell" ? "run" : "prompt"] = this.normalizeText(prompt);
    // Routing depends on the prompt, which lacks its inserted files in a replay.
    if (step.spec.subagent !== undefined && !isRouted(step.spec)) rendered.agent ??= request?.role.agent.name;
    const isFailing = stepRecord.attemptCount++ < (scriptedAnswer.fail_times ?? Infinity);
    const schema = step.spec.output_schema;
    const extraction = schema && extractJson(scriptedAnswer.answer ?? "", schema);
    stepRecord.extractedData = extraction?.ok ? extraction.value : undefined;
    const result =
      kind === "shell" ? createCommandResult(scriptedAnswer, isFailing) : createAgentResult(scriptedAnswer, isFailing);
    if (result.state !== "completed") return { ...result, data: call && scriptedAnswer.data };
    if (extraction && !extraction.ok && scriptedAnswer.data === undefined)
      return createFailedResult(
        `The answer does not fit output_schema: ${extraction.problems.join("; ")}`,
        result.text,
      );
    const ownResult = {
      ...result,
      data: scriptedAnswer.data ?? stepRecord.extractedData,
      changes: this.createChanges(scriptedAnswer),
    };
    const file = kind === "agent" ? getStepOutputPath(instance) : undefined;
    if (step.verify)
      rendered.verify = this.normalizeText(describeVerify({ ...instance, ownResult: { ...ownResult, file } }));
    return ownResult;
  }

  buildResult(): ReplayResult {
    const steps = flattenStepTree(buildStepTree(this.job)).map((view): ReplayedStep => {
      const { key } = view.step;
      const reason = view.reason && this.normalizeText(view.reason);
      return {
        ...this.getAddress(key),
        state: toTestStepState(view),
        reason,
        rendered: {},
        ...this.stepRecords.get(key),
      };
    });
    const { state = "interrupted", cause } = this.job.outcome ?? {};
    return {
      outcome: state,
      cause: cause && this.normalizeText(cause),
      steps,
      maskSecrets: (text) => replaceSecretsWithPlaceholders(this.secrets, text),
    };
  }

  private createChanges({ files, diff, branch }: ScriptedAnswer): StepChanges | undefined {
    if (files === undefined && diff === undefined && branch === undefined) return undefined;
    const patch = join(this.services.directories.data, "diffs", `${this.patchCount++}.patch`);
    if (diff) replaceFile(patch, diff, { flush: false });
    return { files: files ?? [], branches: branch ? [branch] : [], patches: diff ? [patch] : [] };
  }

  private getAddress(key: string): StepAddress {
    return { name: this.names.getName(key), position: this.positions.getName(key) };
  }

  private normalizeText(text: string): string {
    this.toPortableText ??= createPortableTextConverter(this.services.directories, this.job);
    return this.toPortableText(replaceSecretsWithPlaceholders(this.secrets, text));
  }
}

function createAgentResult({ answer, fail, fail_times }: ScriptedAnswer, isFailing: boolean): StepResult {
  if (isFailing && (fail !== undefined || fail_times !== undefined))
    return createFailedResult(fail ?? "The test makes it fail.");
  return { state: "completed", text: answer ?? NO_ANSWER };
}

function createCommandResult(
  { answer: text = "", exit_code, fail, fail_times }: ScriptedAnswer,
  isFailing: boolean,
): StepResult {
  if (!isFailing || (fail === undefined && fail_times === undefined && !exit_code))
    return { state: "completed", text, exitCode: 0 };
  const exitCode = exit_code ?? 1;
  return { ...createFailedResult(fail ?? `The command exited with code ${exitCode}.`, text), exitCode };
}
