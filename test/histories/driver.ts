// Performs the actions of a history with the built command, and reports what it observes. It judges nothing.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, globSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { getCacheDirectory } from "../support/cache";
import { getBuiltPlugin } from "../support/sandbox";
import { createInitialFiles, type Files, GIT_WRAPPER, renderWorkflow } from "./fixtures";
import type { Action, Breakpoint, Fault, History } from "./history";
import { Project, writeFiles } from "./project";

const COMMAND_TIMEOUT_MS = 180_000;
const POLL_INTERVAL_MS = 25;

export interface CommandResult {
  /** Null if a signal ended the command. */
  exitCode: number | null;
  /** What `--json` printed. A refused resume has both: its `error`, and the `state` from `runs show`. */
  json: { state?: string; error?: { code: string; message: string } };
  isBreakpointHit: boolean;
  isGitStateChanged: boolean;
}

export class Driver {
  readonly project: Project;
  /** Each command with its stderr. */
  readonly transcript: string[] = [];
  private readonly cliPath = join(getBuiltPlugin(), "dist/cli.js");

  constructor(history: History) {
    this.project = new Project(createInitialFiles(history));
    writeFiles(this.project.controlDirectory, { "bin/git": GIT_WRAPPER }, 0o755);
    writeFiles(this.project.root, { "workflow.yaml": renderWorkflow(history.workflow) });
    for (const fault of history.faults) writeFiles(this.project.controlDirectory, getControlFiles(fault));
  }

  /** Returns the result of the action's last opun command, if it has one. */
  async performAction(action: Action): Promise<CommandResult | undefined> {
    const { project } = this;
    switch (action.type) {
      case "run":
        return this.runCommand(["run", join(project.root, "workflow.yaml")], action.breakpoint);
      case "resume": {
        const flags = action.fromStep ? ["--from-step", action.fromStep] : [];
        const result = await this.runCommand(["run", "--resume", "last", ...flags], action.breakpoint);
        if (result.json.error?.code === "refused") {
          result.json.state = (await this.runCommand(["runs", "show", "last"])).json.state;
        }
        return result;
      }
      case "apply":
        if (action.killAtGitProcess) {
          const breakpoint = { position: action.killAtGitProcess, action: { type: "kill" } } as const;
          const result = await this.runCommand(["runs", "apply", "last"], breakpoint);
          if (!result.isBreakpointHit) return result;
        }
        return this.runCommand(["runs", "apply", "last"]);
      case "revert":
        if (action.isFirstTriedStashed && project.pushStash("--include-untracked")) {
          await this.runCommand(["runs", "revert", "last"]);
          project.runGit("stash", "pop");
        }
        return this.runCommand(["runs", "revert", "last"]);
      case "discard":
        return this.runCommand(["runs", "discard", "last"]);
      case "prune":
        return this.runCommand(["runs", "prune"]);
      case "prune-all":
        return this.runCommand(["runs", "prune", "--all"]);
      case "edit-workflow":
        writeFiles(project.root, { "workflow.yaml": renderWorkflow(action.workflow) });
        break;
      case "add-fault":
        writeFiles(project.controlDirectory, getControlFiles(action.fault));
        break;
      case "fix-fault": {
        const path = `faults/${action.fault.unit}`;
        for (const name of Object.keys(getControlFiles(action.fault))) rmSync(join(project.controlDirectory, name));
        if (action.fault.source === "project") rmSync(join(project.checkout, path));
        if (action.isCommitted) project.runGit("commit", "--message=Fix", "--", path);
        break;
      }
      default:
        project.performUserAction(action);
    }
    return undefined;
  }

  private async runCommand(args: string[], breakpoint?: Omit<Breakpoint, "unit"> & { unit?: string }) {
    const { project } = this;
    const { controlDirectory } = project;
    const env = { ...project.env, NODE_COMPILE_CACHE: join(getCacheDirectory(), "node") };
    for (const name of globSync("{breakpoint-*,count-git-after-*,git-count,killed}", { cwd: controlDirectory })) {
      rmSync(join(controlDirectory, name));
    }
    if (typeof breakpoint?.position === "number") {
      const trigger = breakpoint.unit ? `count-git-after-${breakpoint.unit}` : "git-count";
      writeFiles(controlDirectory, { [trigger]: "", [`breakpoint-git-${breakpoint.position}`]: "" });
      env.PATH = `${controlDirectory}/bin:${env.PATH}`;
    } else if (breakpoint) {
      writeFiles(controlDirectory, { [`breakpoint-${breakpoint.position}-${breakpoint.unit}`]: "" });
    }

    let gitState = project.readGitState();
    const child = spawn("node", [this.cliPath, ...args, "--json"], {
      cwd: project.checkout,
      env,
      stdio: ["ignore", "pipe", "pipe"],
      timeout: COMMAND_TIMEOUT_MS,
      killSignal: "SIGKILL",
    });
    const output = { stdout: "", stderr: "" };
    for (const name of ["stdout", "stderr"] as const) child[name].on("data", (data) => (output[name] += data));
    const closed = once(child, "close");

    const suspendedPath = join(controlDirectory, "suspended");
    const isRunning = () => child.exitCode === null && child.signalCode === null;
    while (breakpoint && isRunning() && !existsSync(suspendedPath)) await sleep(POLL_INTERVAL_MS);
    const action = isRunning() ? breakpoint?.action : undefined;
    try {
      if (action?.type === "kill") {
        writeFiles(controlDirectory, { killed: "" });
        child.kill("SIGKILL");
        await once(child, "exit");
      } else if (action?.type === "switch-branch") project.runGit("switch", "--force-create", "side");
      else if (action) {
        project.performUserAction(action);
        gitState = project.readGitState();
      }
    } finally {
      rmSync(suspendedPath, { force: true });
      await closed;
    }
    if (action?.type === "switch-branch") project.runGit("switch", "main");

    this.transcript.push(
      `$ opun ${args.join(" ")} (${child.signalCode ?? `exit ${child.exitCode}`})\n${output.stderr}`,
    );
    return {
      exitCode: child.exitCode,
      json: child.signalCode || !output.stdout ? {} : JSON.parse(output.stdout),
      isBreakpointHit: action !== undefined,
      isGitStateChanged: project.readGitState() !== gitState,
    };
  }
}

function getControlFiles({ unit, symptom, source, partner }: Fault): Files {
  if (partner) return { [`exclusive-${unit}`]: partner, [`exclusive-${partner}`]: unit };
  return source === "project" ? {} : { [`${source}-${unit}`]: symptom };
}
