# Written by opencode-opun. What is installed from the checkout is imported from this worktree, and what pip installs
# stays with this worktree. Python imports this module once it has read the .pth files, where editable installs are.
# SOURCES, WORKTREE, PRIVATE and INSTALLED are set in front of this text.
import os
import site
import sys

_INSTALLING = "OPUN_PIP_INSTALLING"


def _is_in(directory, path):
    return (path + os.sep).startswith(directory + os.sep)


def _moved(path):
    if not isinstance(path, str) or _is_in(WORKTREE, path):
        return path
    for source in SOURCES:
        if _is_in(source, path):
            there = WORKTREE + path[len(source):]
            # An environment that the worktree was not given stays where it is.
            return path if "site-packages" in path and not os.path.exists(there) else there
    return path


def _redirect_imports():
    here = os.path.dirname(__file__)
    sys.path[:] = [_moved(path) for path in sys.path if path != here]
    for name, module in list(sys.modules.items()):
        tables = []
        if name.startswith("__editable__"):
            tables = [getattr(module, "MAPPING", {}), getattr(module, "NAMESPACES", {})]
        elif name == "editables.redirector":
            tables = [module.RedirectingFinder._redirections]
        for table in tables:
            for key, value in table.items():
                table[key] = [_moved(one) for one in value] if isinstance(value, list) else _moved(value)


def _is_the_users():
    """An environment that the task has made, as tox and pre-commit do, is its own to fill."""
    if any(_is_in(directory, sys.prefix) for directory in PRIVATE) or not os.path.lexists(sys.executable or ""):
        return False
    return os.lstat(sys.executable).st_mtime <= os.stat(__file__).st_mtime


def _packages():
    if os.name == "nt":
        return os.path.join(INSTALLED, "Lib", "site-packages")
    return os.path.join(INSTALLED, "lib", "python%d.%d" % sys.version_info[:2], "site-packages")


def _import_what_was_installed():
    if not os.path.isdir(_packages()):
        return
    count = len(sys.path)
    site.addsitedir(_packages())
    added = sys.path[count:]
    del sys.path[count:]
    others = [at for at, path in enumerate(sys.path) if path.endswith(("site-packages", "dist-packages"))]
    at = others[0] if others else count
    sys.path[at:at] = added


def _install_apart():
    """To pip this is now a virtual environment that sees the user's packages, which it then leaves alone."""
    os.makedirs(_packages(), exist_ok=True)
    with open(os.path.join(INSTALLED, "pyvenv.cfg"), "w") as settings:
        settings.write("include-system-site-packages = true\n")
    os.environ[_INSTALLING] = sys.executable
    os.environ["PYTHONUSERBASE"] = site.USER_BASE = sys.prefix = sys.exec_prefix = INSTALLED
    site.USER_SITE = _packages()
    site.PREFIXES[:] = [INSTALLED]
    if _packages() not in sys.path:
        _import_what_was_installed()
    sys.modules.pop("sysconfig", None)


class _PipWatcher:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name == "pip._internal":
            _install_apart()


def _start():
    if _is_the_users():
        _import_what_was_installed()
        # Pip leaves some installs to a setup.py that it starts.
        if os.environ.get(_INSTALLING) == sys.executable:
            _install_apart()
        else:
            sys.meta_path.insert(0, _PipWatcher)
    _redirect_imports()

    # The environment may have a module of this name too.
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = ours
    return ours


# Without a reference, Python would clear this module's names once another has taken its place.
_PipWatcher.module = _start()
