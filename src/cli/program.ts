// Declares every command and flag. A command's implementation is imported only when it runs, so keep this file's static
// imports small.

import { statSync } from "node:fs";
import { resolve } from "node:path";
import { Argument, Command, InvalidArgumentError, Option } from "commander";
import { version } from "../../package.json" with { type: "json" };
import { formatSuggestion } from "../base/name-matching";
import { stripControlCharacters, toSingleLine } from "../base/text";
import { UsageError } from "./terminal/terminal";

const JSON_HELP = "print JSON";
const DETACH_HELP = "print the run's id, and continue in the background";
const ATTACH_HELP = "use this running OpenCode server instead of starting one";
const PROJECT_HELP = "in this project's library (.opencode/opun), not in ~/.opun";

/** Builds the commander program with all `opun` commands and flags. */
export function buildProgram(): Command {
  const program = new Command("opun")
    .description("Run workflows, prompts and subagents with OpenCode, Claude Code, Gemini CLI and Qwen Code.")
    .version(version)
    .option("--config <file>", "read this file instead of ~/.opun/config.yaml")
    .configureOutput({ outputError: (text, write) => write(stripControlCharacters(text)) })
    .showHelpAfterError("Add --help to see the command's arguments and options.")
    .exitOverride()
    .hook("preAction", (root, action) => applyConfigOption(root.opts().config, action.name() === "setup"));
  addPrimaryCommands(program);
  addLibraryCommands(program);
  addSubagentCommands(program.command("subagent").description("list, create, run and delete subagents"));
  addRunsCommands(
    program.command("runs").description("see and control runs and tasks, including those started in chat"),
  );
  addManifestCommands(program.command("manifest").description("list, update and remove installed manifests"));
  addMcpCommands(program.command("mcp").description("serve your workflows, prompts, tools and subagents over MCP"));
  addMaintenanceCommands(program);
  for (const group of program.commands) group.hook("preSubcommand", rejectUnknownCommand);
  return program;
}

/**
 * Without this check, a group's default command would treat the unknown word as an argument and report a misleading
 * error.
 */
function rejectUnknownCommand(group: Command, subcommand: Command): void {
  const [word] = group.args;
  if (word === undefined || word.startsWith("-") || [subcommand.name(), ...subcommand.aliases()].includes(word)) return;
  const names = group.commands.map((command) => command.name());
  throw new UsageError(
    `There is no command "opun ${group.name()} ${toSingleLine(word)}". ${formatSuggestion(word, names)}`,
  );
}

/**
 * Returns a commander action that imports a module and calls its export `exportName` with commander's arguments: the
 * positional ones, then the options.
 */
function createLazyAction<Name extends string>(
  loadModule: () => Promise<Record<NoInfer<Name>, (...args: never[]) => unknown>>,
  exportName: Name,
): (...args: unknown[]) => Promise<void> {
  return async (...args) => Reflect.apply((await loadModule())[exportName], undefined, args);
}

function addPrimaryCommands(program: Command): void {
  program
    .command("setup")
    .description("register the plugin with OpenCode, choose models, and import other tools' files")
    .addOption(
      new Option("-p, --provider <name>", "the default provider, which opun chat opens").choices([
        "opencode",
        "claude",
        "gemini",
        "qwen",
      ]),
    )
    .option("--mcp <names>", "MCP servers to add: memory, sequential-thinking, context7", collectCommaSeparatedOption)
    .option("--fast <model>", "the model for searching and easy steps")
    .option("--strong <model>", "the model for planning and judging")
    .option("--remove", "unregister the plugin, and delete all stored runs")
    .option("--force", "with --remove: delete unmerged work too")
    .option("-y, --yes", "ask nothing, and change only what the flags say")
    .action(createLazyAction(() => import("./setup/setup"), "setUpPlugin"));
  program
    .command("chat")
    .description("open OpenCode, or an agent CLI with your library attached")
    .usage("[opencode|claude|gemini|qwen] [-- args]")
    .argument("[words...]", "the provider, then after -- the arguments to pass on")
    .action(createLazyAction(() => import("./commands/chat"), "runChatCommand"));
  addRunOptions(program.command("run"))
    .description("run a workflow")
    .usage("[name|file] [--<variable> value]... [options]")
    .argument("[workflow...]", "a name or a file; then its variables, by name or in order")
    .option("--resume <id>", "continue a run in its original directory")
    .action(createLazyAction(() => import("./runs/run"), "runWorkflowCommand"));
  addRunOptions(program.command("refactor"))
    .description('run the workflow named "refactor", or another')
    .argument("[variables...]", "its variables, by name or in order")
    .option("-w, --workflow <name|file>", "the workflow to run", "refactor")
    .option("-o, --output <directory>", "copy the steps' outputs here")
    .option("-i, --interactive", "ask for optional variables too")
    .addOption(new Option("--enable-mcp").hideHelp())
    .addOption(new Option("--mcp-port <port>").hideHelp())
    .action(createLazyAction(() => import("./runs/run"), "runRefactorCommand"));
  addVariableOptions(program.command("prompt"))
    .description("print a prompt with its variables filled in")
    .usage("[name] [--<variable> value]... [options]")
    .argument("[prompt...]", "a name; then its variables, by name or in order")
    .action(createLazyAction(() => import("./commands/prompt"), "printRenderedPrompt"));
}

function addVariableOptions(command: Command): Command {
  return command
    .allowUnknownOption()
    .option("-v, --var <name=value>", "set a variable; may be repeated", collectRepeatedOption)
    .option("--json", JSON_HELP);
}

function addRunOptions(command: Command): Command {
  return addVariableOptions(command)
    .option("--model <model>", "run every step on this model")
    .option("--changed", "reuse the steps whose inputs are unchanged")
    .option("--detach", DETACH_HELP)
    .option("--land <how>", "work in one worktree, then merge, hold or branch")
    .option("--branch <name>", "commit the work to this new branch")
    .option("--onto <branch>", "commit the work to this existing branch")
    .option("--from-step <step>", "in a resume, rerun this step and all after it")
    .option("--approve [step]", "approve this step in advance; may be repeated", collectCommaSeparatedOption)
    .option("--max-cost <dollars>", "stop the run once it has spent this much")
    .option("--dry-run", "show the steps, models and prompts, and start nothing")
    .option("--attach <url>", ATTACH_HELP);
}

function addLibraryCommands(program: Command): void {
  program
    .command("list")
    .description("list workflows, prompts, subagents and tools")
    .argument("[kind]", "workflows, prompts, subagents, tools or actions")
    .option("-w, --workflows", "list workflows")
    .option("-p, --prompts", "list prompts")
    .option("-a, --actions", "list tools")
    .option("-s, --search <words>", "only those that mention all of these")
    .option("--json", JSON_HELP)
    .action(createLazyAction(() => import("./library/list"), "listLibraryItems"));
  program
    .command("show")
    .description("print an item's file, or a built-in job")
    .usage("[kind] [name]")
    .argument("[workflow...]", "its kind, if it is needed, and then its name")
    .action(createLazyAction(() => import("./library/items"), "showLibraryItem"));
  addItemOptions(program.command("add"))
    .usage("[kind] [file|directory|job] [options]")
    .description("add files to the library, copy a built-in job, or install a manifest")
    .option("--path <file>", "the file or directory to add")
    .option("--url <url>", "the manifest to install")
    .option("--sha256 <hash>", "refuse a manifest with any other hash")
    .option("--dry-run", "only show what would be added, or what the manifest can do")
    .option("-y, --yes", "approve what the manifest can do")
    .option("-f, --force", "replace items of the same name, and accept a missing inner workflow")
    .action(createLazyAction(() => import("./library/items"), "runAddCommand"));
  addItemOptions(program.command("update"))
    .usage("[kind] [name] [file] [options]")
    .description("replace an item with a file's content")
    .option("--path <file>", "the new content")
    .action(createLazyAction(() => import("./library/items"), "runUpdateCommand"));
  addItemOptions(program.command("delete"))
    .usage("[kind] [name] [options]")
    .description("delete an item")
    .option("-f, --force", "do not ask first")
    .action(createLazyAction(() => import("./library/items"), "runDeleteCommand"));
  const capability = program.command("capability").description("list or search items and MCP servers");
  for (const command of [capability.command("list", { isDefault: true }), capability.command("search")]) {
    const isSearch = command.name() === "search";
    if (isSearch) command.argument("<words...>");
    command
      .description(isSearch ? "search items and MCP servers" : "list items and MCP servers")
      .option("-t, --type <type>", "workflow, prompt, subagent, tool, action or mcp")
      .option("-p, --provider <name>", "only those that can be used with this provider")
      .option("--json", JSON_HELP)
      .action(
        createLazyAction(() => import("./library/capability"), isSearch ? "searchCapabilities" : "listCapabilities"),
      );
  }
}

function addItemOptions(command: Command): Command {
  return command
    .argument("[words...]", "its kind (workflow, prompt, subagent, tool or action), then its name or file")
    .option("--workflow", "it is a workflow")
    .option("--prompt", "it is a prompt")
    .option("--action", "it is a tool")
    .option("--name <name>", "its name")
    .option("--project", PROJECT_HELP);
}

function addSubagentCommands(subagent: Command): void {
  subagent
    .command("list", { isDefault: true })
    .description("list the built-in subagents and your own")
    .option("--json", JSON_HELP)
    .action(createLazyAction(() => import("./library/subagent"), "listSubagents"));
  subagent
    .command("info [subagent]")
    .description("show a subagent's settings and prompt")
    .option("--json", JSON_HELP)
    .action(createLazyAction(() => import("./library/subagent"), "showSubagent"));
  subagent
    .command("create [file]")
    .description("create a subagent from a file, from flags, or by answering questions")
    .option("-n, --name <name>", "its name")
    .option("-p, --provider <name>", "claude, gemini, qwen or an OpenCode provider")
    .option("-m, --model <model>", "its model")
    .option("-c, --capabilities <a,b>", "what routing may choose it for", collectCommaSeparatedOption)
    .option("-s, --strategy <strategy>", "explicit, automatic or proactive")
    .option("--description <text>", "when to use it")
    .option("--prompt <text>", "its system prompt")
    .option("--project", PROJECT_HELP)
    .option("-f, --force", "replace a subagent of the same name")
    .action(createLazyAction(() => import("./library/subagent"), "createSubagent"));
  subagent
    .command("execute [subagent] [task...]")
    .description("give a subagent a task, and print its answer")
    .option("-t, --timeout <seconds>", "give up after this long", parsePositiveNumber)
    .option("-c, --context <a=b,c=d>", "facts to add to the task; may be repeated", collectRepeatedOption)
    .option("-i, --input <file>", "read the task, or more of it, from this file")
    .option("-o, --output <file>", "write the answer here")
    .option("--model <model>", "run it on this model")
    .option("--isolate", "edit in a git worktree, merged on success")
    .addOption(
      new Option("--land <how>", "isolate, and then do this with the work").choices(["merge", "hold", "branch"]),
    )
    .option("--branch <name>", "commit the work to this new branch")
    .option("--onto <branch>", "commit the work to this existing branch")
    .option("--attach <url>", ATTACH_HELP)
    .option("--json", JSON_HELP)
    .action(createLazyAction(() => import("./commands/execute"), "executeSubagent"));
  subagent
    .command("delete [subagent]")
    .description("delete one of your subagents")
    .option("--project", PROJECT_HELP)
    .option("-f, --force", "do not ask first")
    .action(createLazyAction(() => import("./library/subagent"), "deleteSubagent"));
}

function addRunsCommands(runs: Command): void {
  runs
    .command("list", { isDefault: true })
    .description("list what is running, and the latest that ended")
    .option("-n, --limit <count>", "how many that have ended", parsePositiveNumber, 20)
    .option("--json", JSON_HELP)
    .action(createLazyAction(() => import("./runs/inspect"), "listRuns"));
  runs
    .command("show [id]")
    .description("show a run's steps and result, or a task's prompt and answer")
    .option("--json", JSON_HELP)
    .action(createLazyAction(() => import("./runs/inspect"), "showRun"));
  runs
    .command("events [id]")
    .description("print the journal of a run or a task as JSON lines")
    .action(createLazyAction(() => import("./runs/inspect"), "printRunEvents"));
  runs
    .command("watch [id]")
    .description("follow one run, or all of the project's work")
    .option("--exit", "end once nothing is running")
    .action(createLazyAction(() => import("./runs/inspect"), "runWatchCommand"));
  runs
    .command("report [id]")
    .description("write an HTML report of a run or a task")
    .option("-o, --output <file>", 'write it here, not in the data directory; "-" prints it')
    .action(createLazyAction(() => import("./runs/report"), "writeRunReport"));
  runs
    .command("cost")
    .description("total the spending by workflow, step, attempt, agent and model")
    .option("--since <when>", "a span such as 12h or 7d, or a day such as 2027-01-31")
    .option("--all", "in all projects")
    .option("--json", JSON_HELP)
    .action(createLazyAction(() => import("./runs/cost"), "printCostReport"));
  runs
    .command("cancel [id]")
    .description("stop a run or a task")
    .action(createLazyAction(() => import("./runs/control"), "cancelRun"));
  for (const verb of ["approve", "reject"] as const) {
    runs
      .command(`${verb} [id]`)
      .description(`${verb} what a run asks, and resume it if it has stopped`)
      .option("--step <step>", "which step, if several are asking")
      .option("-m, --message <text>", "an answer or a reason")
      .option("--detach", "resume a stopped run in the background")
      .option("--attach <url>", ATTACH_HELP)
      .option("--json", JSON_HELP)
      .action(createLazyAction(() => import("./runs/control"), verb === "approve" ? "approveRun" : "rejectRun"));
  }
  addRunOptions(runs.command("resume"))
    .description("continue a run, and keep its finished steps")
    .argument("[id...]", "the run; then any variables to change")
    .action(createLazyAction(() => import("./runs/run"), "runResumeCommand"));
  runs
    .command("diff [id]")
    .description("print isolated work as a patch")
    .action(createLazyAction(() => import("./runs/changes"), "printRunDiff"));
  runs
    .command("checkout [id]")
    .description("print the path of a worktree in which to edit held or unfinished work")
    .action(createLazyAction(() => import("./runs/changes"), "checkoutRunChanges"));
  for (const [verb, exportName, description] of [
    ["apply", "applyRunChanges", "land held or unfinished work"],
    ["discard", "discardRunChanges", "delete held or unfinished work"],
    ["revert", "revertRunChanges", "undo what an isolated task, or a whole run, merged"],
  ] as const) {
    runs
      .command(`${verb} [id]`)
      .description(description)
      .option("--json", JSON_HELP)
      .action(createLazyAction(() => import("./runs/changes"), exportName));
  }
  runs
    .command("save [id] [name]")
    .description("save the steps that a model planned as a project workflow")
    .action(createLazyAction(() => import("./runs/control"), "saveRunAsWorkflow"));
  runs
    .command("prune")
    .description("delete old runs, with their outputs and undo snapshots")
    .option("--older-than <days>", "only those that ended this long ago", parsePositiveNumber, 30)
    .addOption(new Option("--all", "whatever their age").conflicts("olderThan"))
    .option("-f, --force", "also those with an unread result, an open question or unmerged work")
    .option("--dry-run", "only say which, and how much disk space they take")
    .option("--json", JSON_HELP)
    .action(createLazyAction(() => import("./runs/prune"), "pruneRuns"));
}

function addManifestCommands(manifest: Command): void {
  manifest
    .command("list", { isDefault: true })
    .description("list the installed manifests, with versions, hashes and sources")
    .option("--json", JSON_HELP)
    .action(createLazyAction(() => import("./library/manifests"), "printManifestList"));
  manifest
    .command("show [manifest]")
    .description("list a manifest's items, and which you have edited or deleted")
    .option("--project", PROJECT_HELP)
    .option("--json", JSON_HELP)
    .action(createLazyAction(() => import("./library/manifests"), "showManifest"));
  manifest
    .command("update [manifest]")
    .description("fetch one manifest or all again, and review what more they can do")
    .option("--project", PROJECT_HELP)
    .option("--sha256 <hash>", "refuse a manifest with any other hash")
    .option("--dry-run", "only show what would change")
    .option("-y, --yes", "approve the review")
    .option("-f, --force", "overwrite your own or edited files")
    .action(createLazyAction(() => import("./library/manifests"), "updateManifests"));
  manifest
    .command("remove [manifest]")
    .alias("delete")
    .description("delete a manifest's items, except those that you have edited")
    .option("--project", PROJECT_HELP)
    .option("-f, --force", "do not ask first")
    .action(createLazyAction(() => import("./library/manifests"), "uninstallManifest"));
}

function addMcpCommands(mcp: Command): void {
  mcp
    .command("stdio")
    .description("serve MCP over stdin and stdout")
    .option("--attach <url>", ATTACH_HELP)
    .addOption(new Option("--granted").hideHelp())
    .action(createLazyAction(() => import("./commands/mcp"), "runMcpStdioCommand"));
  mcp
    .command("serve")
    .description("serve MCP over HTTP on 127.0.0.1, with a token")
    .option("-p, --port <port>", "the port; 0 picks a free one", "3000")
    .option("--attach <url>", ATTACH_HELP)
    .option("--json", JSON_HELP)
    .action(createLazyAction(() => import("./commands/mcp"), "runMcpServeCommand"));
}

function addMaintenanceCommands(program: Command): void {
  program
    .command("graph [workflow]")
    .description("show a workflow's steps and what each waits for")
    .addOption(new Option("--mermaid", "print a Mermaid flowchart").conflicts("json"))
    .option("--json", JSON_HELP)
    .action(createLazyAction(() => import("./commands/graph"), "printWorkflowGraph"));
  program
    .command("check [files...]")
    .description("validate the library and the config, or these files")
    .option("--strict", "fail on warnings too")
    .option("--json", JSON_HELP)
    .action(createLazyAction(() => import("./commands/check"), "runCheckCommand"));
  program
    .command("test [tests...]")
    .description("replay saved runs as tests, with no model and no side effects")
    .option("--save <run>", 'make a test of this run, or of "last"')
    .option(
      "--env <name=value>",
      "with --save: a value for the test's environment; may be repeated",
      collectRepeatedOption,
    )
    .option("-f, --force", "with --save: replace a test of the same name")
    .option("-u, --update", "make the tests expect the path and prompts that they now get")
    .option("--json", JSON_HELP)
    .action(createLazyAction(() => import("./commands/test"), "runTestCommand"));
  program
    .command("doctor")
    .description("show the OpenCode in use, models, settings, disk use, and what to fix")
    .option("--attach <url>", ATTACH_HELP)
    .option("--json", JSON_HELP)
    .action(createLazyAction(() => import("./setup/doctor"), "runDoctorCommand"));
  program
    .command("completion")
    .description("print a shell's completion script")
    .addArgument(new Argument("<shell>").choices(["bash", "zsh", "fish", "powershell"]))
    .action(createLazyAction(() => import("./commands/completion"), "printCompletionScript"));
}

/** Stores `--config` in `OPUN_CONFIG_FILE`, so that an OpenCode or MCP server that the command starts inherits it. */
function applyConfigOption(file: string | undefined, allowMissing: boolean): void {
  if (file === undefined) return;
  if (!allowMissing && !statSync(file, { throwIfNoEntry: false })?.isFile())
    throw new UsageError(`--config names ${file}, which is not a file.`);
  process.env.OPUN_CONFIG_FILE = resolve(file);
}

function collectRepeatedOption(value: string, previousValues: string[] = []): string[] {
  return [...previousValues, value];
}

function collectCommaSeparatedOption(value: string, previousValues: string[] | true = []): string[] {
  return [...(previousValues === true ? [] : previousValues), ...value.split(",").flatMap((item) => item.trim() || [])];
}

function parsePositiveNumber(value: string): number {
  if (Number(value) > 0 && Number.isFinite(Number(value))) return Number(value);
  throw new InvalidArgumentError("Expected a number above 0.");
}
