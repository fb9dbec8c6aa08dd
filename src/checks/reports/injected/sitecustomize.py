"""Written by opencode-opun, and loaded through PYTHONPATH. If this process runs pytest or unittest, it saves their
results beside this file. PYTEST_DONT_REWRITE"""
import os
import sys

_DIRECTORY = os.path.dirname(__file__)
# Set for the processes that a runner starts. Runners among them are part of a test, and are not reported.
_NESTED_VARIABLE = os.path.basename(_DIRECTORY)
_PLUGIN_NAME = "opun_test_reporter"
# Makes pytest name its passing tests when a command replaces PYTHONPATH, so that this module is not loaded.
_FALLBACK_OPTION = "-rpfE"


class _Report:
    def __init__(self, runner):
        import time

        os.environ[_NESTED_VARIABLE] = "1"
        self.file = os.path.join(_DIRECTORY, "%d-%d.json" % (time.monotonic() * 1e9, os.getpid()))
        self.header = {"runner": runner, "directory": os.getcwd(), "script": os.environ.get("npm_lifecycle_event")}
        self.tests = {}
        self.save(is_complete=False)

    def add_result(self, key, file, path, status, message="", is_load_failure=False):
        """A test has several results if it has subtests or fails in its teardown. Each failure is kept, so
        that one from before hides no other. Like a failed hook, a further one has no entry once it is repaired."""
        if status == "failed" and self.tests.get(key, {}).get("status") == "failed":
            key, is_load_failure = (key, len(self.tests)), True
        if self.tests.get(key, {}).get("status") != "failed":
            self.tests[key] = dict(file=file, path=path, status=status, message=message, isLoadFailure=is_load_failure)

    def save(self, is_complete):
        import json

        problems = [] if is_complete else [self.header["runner"] + " stopped before it had run every test"]
        try:
            with open(self.file, "w") as file:
                json.dump(dict(self.header, tests=list(self.tests.values()), problems=problems), file)
        except OSError:
            pass

    def finish(self, is_complete):
        self.save(is_complete)
        os.environ.pop(_NESTED_VARIABLE, None)


class _PytestPlugin:
    def __init__(self, config):
        self.root = str(getattr(config, "rootpath", None) or config.rootdir)
        self.report = _Report("pytest")

    def add_result(self, report, is_load_failure=False):
        address, bracket, parameters = report.nodeid.partition("[")
        file, *path = address.split("::")
        if path:
            path[-1] += bracket + parameters
        lines = report.longreprtext.splitlines() if report.failed else []
        message = [line for line in lines if line.startswith(("E ", "> "))] + lines[-1:]
        status = report.outcome if report.outcome in ("passed", "failed") else "skipped"
        file = os.path.join(self.root, file)
        self.report.add_result(report.nodeid, file, path, status, "\n".join(message), is_load_failure)

    def pytest_collectreport(self, report):
        if not report.passed:
            self.add_result(report, is_load_failure=report.failed)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.add_result(report)

    def pytest_sessionfinish(self, session, exitstatus):
        self.report.finish(exitstatus in (0, 1, 5) and not (session.shouldfail or session.shouldstop))


def pytest_configure(config):
    if _NESTED_VARIABLE not in os.environ:
        # Otherwise one file that cannot be imported prevents every test from running.
        config.option.continue_on_collection_errors = True
        config.pluginmanager.register(_PytestPlugin(config))


def _add_unittest_result(report, test, status, message=""):
    test = getattr(test, "test_case", test)
    module, class_name = type(test).__module__, type(test).__qualname__
    is_load_failure = status == "failed" and class_name in ("_FailedTest", "_ErrorHolder")
    if class_name == "_FailedTest":
        file, path = None, [test._testMethodName]
    elif module.startswith(("unittest.", "doctest")):
        file, path = None, [test.id()]
    else:
        file = getattr(sys.modules.get(module), "__file__", None)
        path = [class_name, test.id().rpartition(class_name + ".")[2]]
    report.add_result(id(test), file, path, status, message, is_load_failure)


def _observe_unittest(runner_class):
    make_result = runner_class._makeResult

    def make_observed_result(runner):
        result = make_result(runner)
        if _NESTED_VARIABLE in os.environ:
            return result
        report = _Report("unittest")
        passed_tests = []
        add_success, stop_test_run = result.addSuccess, result.stopTestRun

        def record_success(test):
            passed_tests.append(test)
            add_success(test)

        def finish_report():
            stop_test_run()
            is_complete = not result.shouldStop and sys.exc_info()[0] is None
            try:
                unexpected_successes = [(test, "Unexpected success") for test in result.unexpectedSuccesses]
                for status, entries in [
                    ("skipped", result.skipped + result.expectedFailures),
                    ("passed", [(test, "") for test in passed_tests]),
                    ("failed", result.errors + result.failures + unexpected_successes),
                ]:
                    for test, message in entries:
                        _add_unittest_result(report, test, status, "\n".join(message.splitlines()[-15:]))
            except (AttributeError, TypeError, ValueError):
                # A subclass of TestResult may store its results differently.
                is_complete = False
            report.finish(is_complete)

        result.addSuccess, result.stopTestRun = record_success, finish_report
        return result

    runner_class._makeResult = make_observed_result


class _ImportObserver:
    """Patches a runner when it imports a later module of its own, so that other programs import nothing more."""

    @classmethod
    def find_spec(cls, name, path=None, target=None):
        try:
            if name == "unittest.main":
                __import__("unittest.runner")
                _observe_unittest(sys.modules["unittest.runner"].TextTestRunner)
            elif name == "_pytest.freeze_support":
                sys.modules["_pytest.config"].default_plugins += (_PLUGIN_NAME,)
                os.environ["PYTEST_ADDOPTS"] = os.environ.get("PYTEST_ADDOPTS", "").replace(_FALLBACK_OPTION, "", 1)
        except (AttributeError, KeyError):
            pass


sys.meta_path.insert(0, _ImportObserver)
sys.path[:] = [path for path in sys.path if path != _DIRECTORY]
# The environment may have a module of this name too.
sys.modules[_PLUGIN_NAME] = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ImportError:
    sys.modules[__name__] = sys.modules[_PLUGIN_NAME]
