// Lists running processes through procfs, `ps` or PowerShell.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { spawnSync } from "cross-spawn";

/**
 * The task marker: an environment variable with the comma-separated IDs of the tasks that a process was started for,
 * outermost first. Child processes inherit it.
 */
export const TASKS_VARIABLE = "OPUN_TASKS";

const QUERY_TIMEOUT_MS = 20_000;

export interface RunningProcess {
  pid: number;
  parentPid: number;
  /** 0 on Windows, which has no process groups. */
  groupId: number;
  /** Clock ticks since boot on Linux, and epoch milliseconds elsewhere. */
  startTime: number;
  hasTerminal: boolean;
  /** From the task marker. Empty on Windows, which does not expose a process's environment. */
  taskIds: string[];
}

/** Lists all running processes, or only the one with `pid`. Returns undefined if the query fails. */
export function listProcesses(pid?: number): RunningProcess[] | undefined {
  if (process.platform === "linux") return listFromProcfs(pid);
  return process.platform === "win32" ? listWithPowerShell(pid) : listWithPs(pid);
}

function listFromProcfs(pidFilter?: number): RunningProcess[] {
  const pids = pidFilter === undefined ? readdirSync("/proc").map(Number).filter(Number.isInteger) : [pidFilter];
  return pids.flatMap((pid) => {
    const stat = readProcFile(pid, "stat");
    // Skip the program name, which is in parentheses and may contain any character.
    const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    const [state, parentPid, groupId, , terminal] = fields;
    if (!stat || state === "Z") return [];
    return {
      pid,
      parentPid: Number(parentPid),
      groupId: Number(groupId),
      startTime: Number(fields[19]),
      hasTerminal: terminal !== "0",
      taskIds: pidFilter === undefined ? parseTaskIds(readProcFile(pid, "environ")) : [],
    };
  });
}

function readProcFile(pid: number, name: string): string {
  try {
    return readFileSync(`/proc/${pid}/${name}`, "latin1");
  } catch {
    // The process has just exited, or belongs to another user.
    return "";
  }
}

function listWithPs(pid?: number): RunningProcess[] | undefined {
  // On macOS, -E appends the environment to the command column.
  const selectionArguments = pid === undefined ? ["-A", "-E"] : ["-p", String(pid)];
  const columns = ["pid", "ppid", "pgid", "stat", "tty", "lstart", "command"].flatMap((name) => ["-o", `${name}=`]);
  const output = runQuery("/bin/ps", [...selectionArguments, "-ww", ...columns], { LC_ALL: "C", TZ: "UTC" });
  return output === undefined ? undefined : parsePsOutput(output);
}

/** Parses the `ps` output that `listWithPs` requests, skipping zombies. */
export function parsePsOutput(output: string): RunningProcess[] {
  const rows = output.matchAll(/^ *(\d+) +(\d+) +(\d+) +([^Z\s]\S*) +(\S+) +(\w{3} \w{3} +\d+ [\d:]{8} \d{4})(.*)/gm);
  return [...rows].map(([, pid, parentPid, groupId, , terminal = "", startTime, command = ""]) => ({
    pid: Number(pid),
    parentPid: Number(parentPid),
    groupId: Number(groupId),
    startTime: Date.parse(`${startTime} UTC`),
    hasTerminal: !terminal.startsWith("?"),
    taskIds: parseTaskIds(command),
  }));
}

function listWithPowerShell(pid?: number): RunningProcess[] | undefined {
  const filter = pid === undefined ? "" : `-Filter 'ProcessId=${pid}'`;
  const rowFormat = "'{0} {1} {2:o}' -f $_.ProcessId, $_.ParentProcessId, $_.CreationDate.ToUniversalTime()";
  const script = `Get-CimInstance Win32_Process ${filter} | Where-Object CreationDate | ForEach-Object { ${rowFormat} }`;
  const program = getSystem32Path("WindowsPowerShell\\v1.0\\powershell.exe");
  const output = runQuery(program, ["-NoProfile", "-NonInteractive", "-Command", script], process.env);
  return output ? parsePowerShellOutput(output) : undefined;
}

/** Parses the "PID PARENT_PID START_TIME" lines that `listWithPowerShell` requests. */
export function parsePowerShellOutput(output: string): RunningProcess[] {
  return [...output.matchAll(/^(\d+) (\d+) (\S+)/gm)].map(([, pid, parentPid, startTime = ""]) => ({
    pid: Number(pid),
    parentPid: Number(parentPid),
    groupId: 0,
    startTime: Date.parse(startTime),
    hasTerminal: false,
    taskIds: [],
  }));
}

/**
 * Returns the absolute path of a Windows system program, so that neither the project nor PATH can substitute another.
 */
export function getSystem32Path(name: string): string {
  return join(process.env.SystemRoot ?? "C:\\Windows", "System32", name);
}

function runQuery(program: string, args: string[], env: NodeJS.ProcessEnv): string | undefined {
  const limits = { timeout: QUERY_TIMEOUT_MS, maxBuffer: 2 ** 28 };
  const { error, stdout } = spawnSync(program, args, { ...limits, env, encoding: "latin1", windowsHide: true });
  return error ? undefined : stdout;
}

function parseTaskIds(environment: string): string[] {
  const assignments = [...environment.matchAll(new RegExp(`(?:^|[\\0 ])${TASKS_VARIABLE}=([\\w.,]+)`, "g"))];
  // Use the last match, because `ps` prints the arguments before the environment.
  return assignments.at(-1)?.[1]?.split(",") ?? [];
}
