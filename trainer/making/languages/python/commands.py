"""The commands that may run a Python project's tests, and the same for only some files."""

import configparser
import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import PurePosixPath

from rankwise.records import Files
from trainer.environments.packages.requirements import LINTERS, PYTEST_FILES, SIDE_CODE
from trainer.environments.task_environment import TaskEnvironment
from trainer.files.toml import toml_tables

_PYTEST, _UNITTEST = "python -m pytest", "python -m unittest"
# Options that stop early, choose tests by chance or by the last run, start workers, lint, or write reports.
_UNWANTED_WITH_VALUE = re.compile(
    r"-n|--(maxfail|numprocesses|maxprocesses|dist|tx|cov-(report|config|fail-under|context)|junit-?xml|html|reruns"
    r"|randomly-seed|random-order-(seed|bucket)|durations(-min)?|color|basetemp|report-log|result-?log|mypy-[\w-]*file)"
)
_UNWANTED = re.compile(
    rf"-[vqsl]*x[vqsl]*|-n\w+|--({LINTERS}|cov|no-cov|random|exitfirst|stepwise|sw|lf|last-failed|ff|failed-first|nf"
    r"|new-first|pdb|looponfail|testmon|forked|self-contained-html|json-report|force-sugar|checkdocs)\b.*"
)
_UNWANTED_PLUG_INS = re.compile(rf"(pytest_)?({LINTERS}|randomly|random_order|sugar|enabler)\b.*")
_DOCTESTS = re.compile(r"--doctest-(modules|glob|plus|rst)\b.*")
_WITH_VALUE = re.compile(
    r"-[cokmprW]|--(cov|doctest-glob|import-mode|ignore(-glob)?|deselect|ds|dc|tb|rootdir|timeout|capture|asyncio-mode)"
)
_WITHOUT_VALUE = re.compile(
    r"-[vqslx]+|-r\w+|--[\w-]+=.*|--(continue-on-[\w-]+|strict[\w-]*|verbose|quiet|doctest-modules)"
)
_HOLDS_TESTS = re.compile(r"^\s*(async )?def test|^class \w+\(.*Test", re.MULTILINE)
_USUAL_NAMES, _OTHER_NAMES = ("test_*.py", "*_test.py"), ("test*.py", "*_tests.py", "*Test*.py")
_DJANGO_SETTINGS = re.compile(r"""(?:DJANGO_SETTINGS_MODULE["']?\]? *[=:,]|--settings[= ]|--ds[= ]) *["']?(\w[\w.]*)""")

Settings = dict[str, list[str]]


def test_commands(environment: TaskEnvironment) -> Iterator[str]:
    return iter(dict.fromkeys(_commands(environment.task.files, environment.pins)))


def narrowed(command: str, test_files: Collection[str]) -> str:
    files = sorted(path for path in test_files if path.endswith(".py") and not path.startswith("-"))
    if not files or re.search(r"[;&|<>`$\n]", command):
        return command
    try:
        words = shlex.split(command)
    except ValueError:
        return command
    modules = [path.removesuffix(".py").replace("/", ".") for path in files]
    if runner := next((at + 1 for at, word in enumerate(words) if word in ("pytest", "py.test")), 0):
        options = _without_paths(words[runner:])
        return command if options is None else shlex.join([*words[:runner], *options, *files])
    if command.startswith(f"{_UNITTEST} discover") and words[4:] in ([], ["-t", ".", "-s", words[-1]]):
        return f"{_UNITTEST} {shlex.join(modules)}"
    if re.fullmatch(r"python (manage\.py|-m django) test( --[\w-]+(=\S+)?)*", command):
        return f"{command} {shlex.join(modules)}"
    return command


def _commands(files: Files, pins: Collection[str]) -> Iterator[str]:
    settings = _pytest_settings(files)
    patterns = (*_USUAL_NAMES, *_OTHER_NAMES, *settings.get("python_files", ()))
    tests = [path for path, text in files.items() if _is_named(path, patterns) and _HOLDS_TESTS.search(text)]
    installed = {pin.partition("==")[0] for pin in pins}
    django = list(_django_commands(files)) if "django" in installed else []
    pytest = _pytest_command(files, settings, tests)
    if "pytest-django" not in installed:
        yield from django
    elif "DJANGO_SETTINGS_MODULE" not in settings and "--ds" not in pytest and (module := _django_settings(files)):
        yield _pytest_command(files, settings, tests, f"--ds={module}")
    if tests:
        yield pytest
        yield from django
        yield _pytest_command(files, settings | {"addopts": []}, tests, "--override-ini=filterwarnings=", bare=True)
        folder = min(tests, key=lambda path: (path.count("/"), path)).rpartition("/")[0]
        is_package = f"{folder}/__init__.py" in files
        yield f"{_UNITTEST} discover" + (f"{' -t .' * is_package} -s {shlex.quote(folder)}" if folder else "")
        yield from _own_runners(files)


def _pytest_command(files: Files, settings: Settings, tests: list[str], *more: str, bare: bool = False) -> str:
    """Doctests are left out: they would show the agent the tests that decide its reward, inside the code itself."""
    given = settings.get("addopts", [])
    kept = list(_wanted_options(given))
    options = ["--continue-on-collection-errors", *more]
    if kept != given or bare:
        options.append(f"--override-ini=addopts={shlex.join(kept)}")
    if "required_plugins" in settings:
        options.append("--override-ini=required_plugins=")
    if any(map(_UNWANTED_PLUG_INS.match, (key.replace("_", "-") for key in settings))):  # Settings that nothing reads.
        options.append("-Wignore::pytest.PytestConfigWarning")
    own = [path for path in tests if not SIDE_CODE.search(path)] or tests
    if "python_files" not in settings and not all(_is_named(path, _USUAL_NAMES) for path in own):
        names = [
            one for one in _OTHER_NAMES if any(_is_named(p, [one]) and not _is_named(p, _USUAL_NAMES) for p in own)
        ]
        options.append(f"--override-ini=python_files={' '.join((*_USUAL_NAMES, *names))}")
    paths = sorted({path.partition("/")[0] for path in own}) if own != tests and "testpaths" not in settings else []
    return f"{_PYTEST} {shlex.join([*options, *(path for path in paths if not path.startswith('-'))])}"


def _wanted_options(words: list[str]) -> Iterator[str]:
    """Without paths, too, since those would be run beside the files of a narrowed command."""
    rest = list(words)
    while rest:
        word = rest.pop(0)
        name = word.partition("=")[0]
        has_value = bool(rest) and not rest[0].startswith("-") and not _WITHOUT_VALUE.fullmatch(word)
        value = [rest.pop(0)] if word.startswith("-") and has_value else []
        is_unwanted = _UNWANTED_WITH_VALUE.fullmatch(name) or _UNWANTED.fullmatch(word) or _DOCTESTS.fullmatch(word)
        loads_unwanted = word == "-p" and value and _UNWANTED_PLUG_INS.fullmatch(value[0])
        if word.startswith("-") and not (is_unwanted or loads_unwanted or name in ("--pyargs", "--strict-config")):
            yield from (word, *value)


def _without_paths(words: list[str]) -> list[str] | None:
    """None where a word may be either a path or the value of an unknown option."""
    options = []
    for before, word in zip(["-q", *words], words, strict=False):
        if word.startswith("-") or _WITH_VALUE.fullmatch(before) or _UNWANTED_WITH_VALUE.fullmatch(before):
            options.append(word)
        elif before.startswith("-") and not _WITHOUT_VALUE.fullmatch(before) and not re.match(r"-\w.", before):
            return None
    return None if "--pyargs" in options else options


def _pytest_settings(files: Files) -> Settings:
    """From the first file that has any, as pytest does it."""
    for name in filter(files.__contains__, PYTEST_FILES):
        with suppress(KeyError, ValueError, TypeError, AttributeError, configparser.Error):
            if name.endswith(".toml"):
                tables = toml_tables(files[name])
                table = (tables["tool"] if name == "pyproject.toml" else tables)["pytest"]
                table = table.get("ini_options", table)
            else:
                (ini := configparser.ConfigParser(interpolation=None, strict=False)).optionxform = str  # type: ignore[assignment,method-assign]
                ini.read_string(files[name])
                table = ini["tool:pytest" if name == "setup.cfg" else "pytest"]
            return {key: _words(value) for key, value in table.items()}
    return {}


def _words(value: object) -> list[str]:
    if isinstance(value, list):
        return list(map(str, value))
    try:
        return shlex.split(str(value))
    except ValueError:  # Free text, as in the descriptions of markers.
        return str(value).split()


def _is_named(path: str, patterns: Collection[str]) -> bool:
    return path.endswith(".py") and any(fnmatch(PurePosixPath(path).name, one.rpartition("/")[2]) for one in patterns)


def _own_runners(files: Files) -> list[str]:
    return [f"python {path}" for path in ("runtests.py", "run_tests.py", "tests/runtests.py") if path in files]


def _django_commands(files: Files) -> Iterator[str]:
    if "manage.py" in files:
        yield "python manage.py test --noinput"
    if module := _django_settings(files):
        yield f"python -m django test --noinput --settings={module}"
    yield from _own_runners(files)
    if "tests/manage.py" in files:
        yield "python tests/manage.py test --noinput"


def _django_settings(files: Files) -> str:
    """The module that the project's own scripts name for tests, or else one in a usual place."""
    scripts = ("tox.ini", "pyproject.toml", "noxfile.py", "Makefile", "runtests.py", "tests/runtests.py", "manage.py")
    named = [module for path in scripts for module in _DJANGO_SETTINGS.findall(files.get(path, ""))]
    for module in (*named, "tests.settings", "tests.test_settings", "test_settings"):
        path = module.replace(".", "/")
        if {f"{path}.py", f"{path}/__init__.py"} & files.keys():
            return module
    return ""
