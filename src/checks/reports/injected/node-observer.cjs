// Written by opencode-opun, and loaded through NODE_OPTIONS. If this process runs node:test, Mocha, Jest or Vitest, it
// saves their results beside this file. It only observes, so the project's own reporters and options still apply.
const EventEmitter = require("node:events");
const { readFileSync, realpathSync, writeFileSync } = require("node:fs");
const Module = require("node:module");
const { basename, join, resolve } = require("node:path");
const { pathToFileURL } = require("node:url");

/** Set for the processes that a runner starts. Runners among them are part of a test, and are not reported. */
const NESTED_VARIABLE = basename(__dirname);
const STOPPED_EARLY = "stopped before it had run every test";

/** Wraps `action` so that an error in it cannot affect the process. */
function ignoreErrors(action) {
  return (...args) => {
    try {
      action(...args);
    } catch {}
  };
}

/** Saves an unfinished report now, in case the process is killed, and the result of `getResults` when it exits. */
function startReport(runner, getResults) {
  const { env } = process;
  const file = join(__dirname, `${process.hrtime.bigint()}-${process.pid}.json`);
  const header = { runner, directory: process.cwd(), script: env.npm_lifecycle_event };
  const saveReport = ({ tests, problem }) =>
    writeFileSync(file, JSON.stringify({ ...header, tests, problems: problem ? [`${runner} ${problem}`] : [] }));
  env[NESTED_VARIABLE] = "1";
  env.NODE_OPTIONS = (env.NODE_OPTIONS ?? "").replace(new RegExp(` ?--require "[^"]*${NESTED_VARIABLE}[^"]*"`), "");
  if (!env.NODE_OPTIONS) delete env.NODE_OPTIONS;
  saveReport({ tests: [], problem: STOPPED_EARLY });
  // A listener for "exit" would precede those in which node:test finishes its report.
  const { emit } = process;
  const saveResults = ignoreErrors(() => saveReport(getResults()));
  process.emit = function (event, ...args) {
    try {
      return emit.call(this, event, ...args);
    } finally {
      if (event === "exit") saveResults();
    }
  };
  // A listener that calls process.exit, as Mocha's does, prevents `emit` from returning.
  process.on("exit", saveResults);
}

function describeError(error) {
  const message = String(error?.message ?? error ?? "");
  const stack = String(error?.stack ?? "");
  return (stack.includes(message) ? stack : `${message}\n${stack}`).slice(0, 10_000);
}

function observeNodeTest(stream) {
  const tests = [];
  const suiteNames = [];
  const errorOutputs = new Map();
  let isFinished = false;
  let problem;
  startReport("node", () => ({ tests, problem: isFinished ? problem : STOPPED_EARLY }));
  const addListener = (event, listener) => stream.on(event, ignoreErrors(listener));
  const addResult = ({
    name,
    nesting,
    file,
    entryFile = file,
    skip,
    todo,
    expectFailure,
    details: { type, error },
  }) => {
    const isFile = nesting === 0 && resolve(name) === file;
    if (type === "suite" && (!error || error.failureType === "subtestsFailed")) return;
    // A file with no tests is reported as a passing test. It counts only if it is a script of assertions.
    if (isFile && !error && !/^(await )?assert\b/m.test(readFileSync(file, "utf8"))) return;
    if (isFile && error && tests.some((test) => test.file === file)) problem = STOPPED_EARLY;
    const isSkipped = [skip, todo, expectFailure].some((reason) => reason !== undefined && reason !== false);
    tests.push({
      file: entryFile,
      path: isFile ? [] : [...suiteNames.slice(0, nesting), name],
      status: isSkipped ? "skipped" : error ? "failed" : "passed",
      message: error && ((isFile && errorOutputs.get(file)) || describeError(error.cause ?? error)),
      isLoadFailure: (isFile || type === "suite") && Boolean(error),
    });
  };
  addListener("test:start", ({ name, nesting }) => suiteNames.splice(nesting, Infinity, name));
  addListener("test:stderr", ({ file, message }) =>
    errorOutputs.set(resolve(file), ((errorOutputs.get(resolve(file)) ?? "") + message).slice(-3000)),
  );
  addListener("test:pass", addResult);
  addListener("test:fail", addResult);
  addListener("test:plan", ({ nesting }) => {
    isFinished ||= nesting === 0;
  });
}

function observeMocha(runner) {
  const results = new Map();
  let isFinished = false;
  let hasBailed = false;
  startReport("mocha", () => ({
    tests: [...results.values()],
    problem: (!isFinished || (hasBailed && results.size !== runner.total)) && STOPPED_EARLY,
  }));
  for (const [event, status] of Object.entries({ pass: "passed", fail: "failed", pending: "skipped" })) {
    const addResult = (test, error) => {
      const file = test.file ?? test.parent?.file;
      const path = test.titlePath();
      const isLoadFailure = status === "failed" && test.type !== "test";
      results.set(test, { file, path, status, message: error && describeError(error), isLoadFailure });
      hasBailed ||= status === "failed" && Boolean(test.parent?._bail ?? runner.suite._bail);
    };
    runner.on(event, ignoreErrors(addResult));
  }
  runner.on("end", () => {
    isFinished = true;
  });
}

/** The event sources of node:test and Mocha are not exported, but each passes through `EventEmitter.init`. */
function observeEventEmitters() {
  const { init } = EventEmitter;
  const observeEmitter = ignoreErrors((emitter) => {
    if (process.env[NESTED_VARIABLE]) return;
    if (emitter.constructor.name === "TestsStream") observeNodeTest(emitter);
    else if ("grepTotal" in emitter && "runSuite" in emitter) observeMocha(emitter);
  });
  EventEmitter.init = function (...args) {
    init.apply(this, args);
    observeEmitter(this);
  };
}

function listJestTests({ testFilePath: file, testResults, testExecError, failureMessage, displayName }) {
  const project = displayName?.name ? [displayName.name] : [];
  const tests = testResults.map(({ ancestorTitles, title, status, failing, failureMessages }) => ({
    file,
    path: [...project, ...ancestorTitles, title],
    // `test.failing` passes when its assertions do not.
    status: (status === "passed" && !failing) || status === "failed" ? status : "skipped",
    message: failureMessages?.join("\n"),
  }));
  const loadFailure = { file, path: project, status: "failed", message: failureMessage, isLoadFailure: true };
  return testExecError ? [...tests, loadFailure] : tests;
}

/** `--reporters` would replace the project's reporters, so this reads the object in which Jest collects its results. */
function observeJest() {
  const load = Module._load;
  const observeResults = ignoreErrors((results) => {
    if (process.env[NESTED_VARIABLE]) return;
    const getSortKey = (result) => `${result.testFilePath} ${result.displayName?.name}`;
    startReport("jest", () => ({
      tests: results.testResults.sort((a, b) => getSortKey(a).localeCompare(getSortKey(b))).flatMap(listJestTests),
      problem: results.testResults.length < results.numTotalTestSuites && STOPPED_EARLY,
    }));
  });
  Module._load = function (request, parent, ...args) {
    const exports = load.call(this, request, parent, ...args);
    if (request !== "@jest/test-result" || !/@jest[\\/]core/.test(parent?.filename)) return exports;
    const makeEmptyAggregatedTestResult = () => {
      const results = exports.makeEmptyAggregatedTestResult();
      observeResults(results);
      return results;
    };
    return { ...exports, makeEmptyAggregatedTestResult };
  };
}

function listVitestTests(task, file, path) {
  const { state, errors = [] } = task.result ?? {};
  const message = errors.map(describeError).join("\n");
  const status = { pass: task.fails ? "skipped" : "passed", fail: "failed" }[state] ?? "skipped";
  if (!task.tasks) return [{ file, path, status, message }];
  const tests = task.tasks.flatMap((child) => listVitestTests(child, file, [...path, child.name]));
  return errors.length > 0 ? [...tests, { file, path, status, message, isLoadFailure: true }] : tests;
}

/** `--reporter` would replace the project's reporters, so this reads the state of the Vitest instance. */
async function observeVitest(program) {
  let vitest;
  startReport("vitest", () => {
    const files = vitest?.state.getFiles() ?? [];
    const tests = files.flatMap((file) =>
      listVitestTests(file, file.filepath, file.projectName ? [file.projectName] : []),
    );
    if (vitest?.state.getUnhandledErrors().length > 0) return { tests, problem: "caught an error outside of a test" };
    const hasBailed =
      vitest?.config.bail > 0 && tests.filter(({ status }) => status === "failed").length >= vitest.config.bail;
    const isFinished = vitest && files.every(({ result }) => result?.state !== "run" && result?.state !== "queued");
    return { tests, problem: (hasBailed || !isFinished) && STOPPED_EARLY };
  });
  const { BaseSequencer, Logger } = await import(pathToFileURL(join(program, "../dist/node.js")).href);
  // Older versions export no Logger, and a project may replace the sequencer.
  for (const [prototype, name] of [
    [BaseSequencer?.prototype, "sort"],
    [Logger?.prototype, "printBanner"],
  ]) {
    const method = prototype?.[name];
    if (!method) continue;
    prototype[name] = function (...args) {
      vitest ??= this.ctx;
      return method.apply(this, args);
    };
  }
}

ignoreErrors(() => {
  if (process.env[NESTED_VARIABLE]) return;
  observeEventEmitters();
  if (process.execArgv.includes("--test")) return;
  const program = realpathSync(process.argv[1]);
  // A check that watches for changes would never end.
  if (/^(jest|vitest|mocha)\.m?js$/.test(basename(program)))
    process.argv = process.argv.filter(
      (argument, index) => !/^--watch(All)?(=true)?$/.test(argument) || /^(true|false)$/.test(process.argv[index + 1]),
    );
  if (basename(program) === "vitest.mjs") observeVitest(program).catch(() => {});
  else if (/node_modules.*[\\/](jest|react-scripts|craco|nx|cli-service|ng\b)/.test(program)) observeJest();
})();
