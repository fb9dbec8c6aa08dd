// Records what each agent step's answer depends on and, with `--changed`, reuses an earlier answer if none of that has
// changed.

import { relative, resolve } from "node:path";
import type { Agent } from "../agents/agent";
import type { App } from "../app/app";
import { isAtOrInside, isInside, toRelativeIfInside } from "../base/paths";
import { getErrorMessage } from "../base/user-error";
import type { StepResult } from "../engine/run";
import type { ToolUse } from "../hosts/host";
import { readRawText } from "../store/outputs";
import { readRawData } from "../store/result-data";
import {
  type AgentRequest,
  type EffectInterceptor,
  getScopeChain,
  type RunContext,
  type StepEffect,
} from "../workflow/context";
import { computeDigest } from "../workflow/digest";
import { getStepOutputPath } from "../workflow/outputs/template-values";
import { type Fingerprint, FingerprintScanner } from "./fingerprints";
import { RunHistory } from "./history";
import { type PreviousResult, PreviousResultIndex, type StepObservation, saveObservation } from "./observations";
import {
  computeRequestDigests,
  createReadToolUse,
  hashHostContext,
  listAncestorInstructionFiles,
} from "./request-digests";

type ReuseServices = Pick<App, "directories" | "env" | "store">;

type PerformEffect = Parameters<EffectInterceptor>[1];

/** What is known about a step before it runs. */
interface PreRunState extends Pick<StepObservation, "request"> {
  outputs: string;
  /** Why the step runs every time. */
  rerunReason?: string;
}

/**
 * Creates the effect interceptor of one run. It records what each agent step depends on, for later runs. With
 * `isReuseEnabled`, it also returns the earlier results of unchanged steps without calling a model.
 */
export function createReuseInterceptor(services: ReuseServices, isReuseEnabled = false): EffectInterceptor {
  let reuser: ResultReuser | undefined;
  return (effect, perform) => {
    reuser ??= new ResultReuser(services, effect.instance.scope.run, isReuseEnabled);
    if (effect.agentRequest) return reuser.reuseOrRun(effect, effect.agentRequest, perform);
    if (isReuseEnabled && effect.kind === "shell") effect.task.addNote("rerun", "it is a command");
    return perform();
  };
}

class ResultReuser {
  private readonly outputDirectory: string;
  private readonly scanner: FingerprintScanner;
  private readonly previousResults: PreviousResultIndex;
  private readonly hostContextHashes = new Map<string, Promise<string>>();

  constructor(
    private readonly services: ReuseServices,
    private readonly run: RunContext,
    private readonly isReuseEnabled: boolean,
  ) {
    const header = run.job.state.run;
    if (!header) throw new Error("The run has not started.");
    const history = new RunHistory(services, header);
    history.add(run.job.id, header);
    this.outputDirectory = header.outputFolder;
    this.scanner = new FingerprintScanner(services.directories, history.getOutputDirectories());
    this.previousResults = new PreviousResultIndex(services.store, run.job.id, history);
  }

  async reuseOrRun(effect: StepEffect, agentRequest: AgentRequest, perform: PerformEffect): Promise<StepResult> {
    const { task } = effect;
    const preRunState = await this.getPreRunState(effect, agentRequest);
    const match = this.isReuseEnabled
      ? (preRunState.rerunReason ?? (await this.findReusableResult(effect, preRunState)))
      : undefined;
    if (typeof match === "object") {
      const { result, observation, runId } = match;
      saveObservation(this.run.job, task.id, { ...observation, fingerprint: this.relocateFingerprint(match) });
      task.addNote("reused", `The result is from ${runId}.`);
      return { state: "completed", text: readRawText(result), data: readRawData(result) };
    }
    if (match) task.addNote("rerun", match);
    const { result, fingerprint } = preRunState.rerunReason
      ? { result: await perform(), fingerprint: { never: preRunState.rerunReason, inputs: [] } }
      : await this.performAndRecord(effect, agentRequest, perform);
    const hasSearchedOutputs = fingerprint.inputs.some(
      ({ access, path }) => access === "search" && isInside(path, this.outputDirectory),
    );
    const observation = {
      request: preRunState.request,
      fingerprint,
      outputs: hasSearchedOutputs ? preRunState.outputs : undefined,
    };
    if (result.state === "completed") saveObservation(this.run.job, task.id, observation);
    return result;
  }

  private async getPreRunState(effect: StepEffect, agentRequest: AgentRequest): Promise<PreRunState> {
    const rerunReason = getRerunReason(effect);
    if (rerunReason) return { request: {}, outputs: "", rerunReason };
    try {
      const request = computeRequestDigests(
        this.services.directories.data,
        effect,
        agentRequest,
        await this.getHostContextHash(agentRequest.role.agent),
      );
      const isInProject = !isInside(this.services.directories.data, this.outputDirectory);
      return { request, outputs: isInProject ? hashSavedResults(effect) : "" };
    } catch (error) {
      return { request: {}, outputs: "", rerunReason: `its instructions cannot be checked: ${getErrorMessage(error)}` };
    }
  }

  private getHostContextHash(agent: Agent): Promise<string> {
    const hash = this.hostContextHashes.get(agent.name) ?? hashHostContext(this.services, this.scanner, agent);
    this.hostContextHashes.set(agent.name, hash);
    return hash;
  }

  /** Returns the latest result of the same request if it is still valid, or else why the step must run. */
  private async findReusableResult(
    { step, readPaths }: StepEffect,
    { request, outputs }: PreRunState,
  ): Promise<PreviousResult | string> {
    let latestReason: string | undefined;
    for (const previous of this.previousResults.findByStep(step)) {
      const { observation } = previous;
      const changedParts = Object.keys(request).filter((part) => request[part] !== observation.request[part]);
      if (changedParts.length === 0) {
        const staleReason = await this.scanner.describeChange(this.relocateFingerprint(previous));
        if (staleReason) return staleReason;
        return (observation.outputs ?? outputs) === outputs ? previous : "the outputs that it searched changed";
      }
      latestReason ??=
        (await this.describePromptFileChange(previous, readPaths)) ??
        `its ${changedParts.join(" and ").replace("working folder", "working directory")} changed`;
    }
    return latestReason ?? "it has no earlier result";
  }

  /** A changed file that was inserted into the prompt is a more specific reason than "its prompt changed". */
  private describePromptFileChange(previous: PreviousResult, readPaths: string[]): Promise<string | undefined> {
    return this.scanner.describeChange({
      inputs: this.relocateFingerprint(previous).inputs.filter(({ path }) => readPaths.includes(path)),
    });
  }

  /** Maps the paths that a step read in its own run's output directory to this run's output directory. */
  private relocateFingerprint({
    observation: { fingerprint },
    outputDirectory: previousDirectory,
  }: PreviousResult): Fingerprint {
    // A directory with a fixed name may also hold the user's files, which a later run would read at their original
    // paths.
    const isShared = isInside(previousDirectory, this.outputDirectory);
    const inputs = fingerprint.inputs.flatMap((input) => {
      if (!isAtOrInside(previousDirectory, input.path)) return input;
      const relocatedInput = { ...input, path: resolve(this.outputDirectory, relative(previousDirectory, input.path)) };
      return isShared ? [input, relocatedInput] : relocatedInput;
    });
    return { ...fingerprint, inputs };
  }

  private async performAndRecord(
    { instance, task, readPaths, model }: StepEffect,
    agentRequest: AgentRequest,
    perform: PerformEffect,
  ): Promise<{ result: StepResult; fingerprint: Fingerprint }> {
    const { directory } = this.run.caller;
    const outputPath = getStepOutputPath(instance);
    const recorder = this.scanner.createRecorder();
    let nonReusableReason = agentRequest.mayContinueSession
      ? "it went on from an attempt that did not finish"
      : undefined;
    let hasWritten = false;
    const onTool = async (use: ToolUse): Promise<void> => {
      const { access, paths, tool } = use;
      const isOutputFile = paths.length > 0 && paths.every((path) => path === outputPath);
      hasWritten ||= isOutputFile && access === "edit";
      if (isOutputFile && hasWritten) return;
      if (tool === "question") nonReusableReason ??= "it asked a person";
      if (access === "edit")
        nonReusableReason ??= `it wrote ${toRelativeIfInside(directory, paths.find((path) => path !== outputPath) ?? "files")}`;
      if (access === "search" && use.glob === undefined && /^([/\\~]|[a-z]:)|\.\.[/\\]/i.test(use.detail))
        nonReusableReason ??= `it used ${tool}`;
      if (paths.some((path) => isInside(directory, path) && isInside(path, this.outputDirectory)))
        nonReusableReason ??= "it looked among the outputs of earlier runs";
      const instructionFiles =
        access === "read" ? paths.flatMap((path) => listAncestorInstructionFiles(directory, path)) : [];
      if (!nonReusableReason) await recorder.recordToolUse({ ...use, paths: [...paths, ...instructionFiles] });
    };
    const promptPaths = [...readPaths, ...agentRequest.prompt.attachedOutputs.keys()];
    if (promptPaths.length > 0) await recorder.recordToolUse(createReadToolUse(promptPaths));
    const result = await perform(onTool);
    if (task.state?.model !== model) nonReusableReason ??= `a fallback model, ${task.state?.model}, answered it`;
    const isReusable = !nonReusableReason && result.state === "completed";
    return { result, fingerprint: isReusable ? await recorder.finish() : { never: nonReusableReason, inputs: [] } };
  }
}

function getRerunReason({ instance: { scope, step } }: StepEffect): string | undefined {
  if (step.spec.isolate || scope.directory !== scope.run.caller.directory) return "it works in a worktree";
  if (step.verify) return "it has a verify command";
  return step.spec.settings.interactive ? "it is interactive" : undefined;
}

/**
 * Searches exclude the output directories, since each run has a new one. This digest represents the contents of the
 * current run's.
 */
function hashSavedResults({ instance }: StepEffect): string {
  return computeDigest(
    getScopeChain(instance.scope).map(({ results }) => [...results].map(([id, result]) => id + result.digest).sort()),
  );
}
