"""Which files of a repository are tests, their settings, or scripts that run them, in the usual layouts."""

import posixpath
import re
from collections.abc import Collection, Iterator
from functools import lru_cache

from rankwise.layouts import is_setting, is_test_file, lies_among_tests
from rankwise.records import Files, Repo

DOCTEST = re.compile(r"""(?m)^ *>>> .*\n(?: *\.\.\.(?: .*)?\n)*(?P<output>(?:(?! *>>>| *["']{3}) *\S.*\n)*)""")

_SCRIPT = re.compile(
    r"(?i)(^|[/_.-])((run_?|self)?tests?|checks?|spec|verify|grade|ci|expected|run\.(ba)?sh)([/_.-]|$)"
)
_RUNS_SCRIPTS = re.compile(r"\.(ba)?sh$|(^|/)[^.]*$|package\.json$")
_READ_BY = {"make": "Makefile", "npm": "package.json", "yarn": "package.json", "pnpm": "package.json"}


def scripts_of(command: str, files: Files) -> set[str]:
    """The tests and scripts that a command names, and those that they name in turn. It may also name the program."""
    found: set[str] = set()
    pending = [command]
    while pending:
        for path in set(files_named_in(pending.pop(), files)) - found:
            is_doctest = "doctest" in command and not path.endswith(".py") and DOCTEST.search(files[path])
            if is_test_file(path) or is_setting(path) or _SCRIPT.search(path) or is_doctest:
                found.add(path)
                if _RUNS_SCRIPTS.search(path):
                    pending.append(files[path])
    return found


def deciding_tests(repo: Repo, start: Files, patched: Files) -> set[str]:
    """The starting files that show the tests which must turn green. `patched` is what the test patch writes.

    A file that the test patch changes is harmless as it was, unless it already holds one of those tests unchanged.
    """
    if not repo.fail_to_pass:
        if repo.test_patch:
            return set()
        named = {path for path in scripts_of(repo.test_command, start) if not is_setting(path)}
        names_tests = not all(map(_RUNS_SCRIPTS.search, named))
        return named if names_tests else named | set(filter(is_test_file, start))

    tests = [path for path in start if is_test_file(path) or lies_among_tests(path)]
    found = set()
    for test in repo.fail_to_pass:
        for path in _files_with(test, start, tests, patched):
            if path not in patched or _is_unchanged(test, start[path], patched[path]):
                found.add(path)
    return found


def function_of(test: str) -> str:
    """The test's own name, without its file, class or parameters."""
    if unittest_name := re.match(r"(\w+) ?\([\w.]+\)", test):
        return unittest_name[1]
    return re.split(r"::|\.|#", test.partition("[")[0])[-1]


def files_named_in(text: str, files: Files) -> Iterator[str]:
    for word in set(re.findall(r"[\w./-]+", text)):
        path = posixpath.normpath(word)
        spellings = (path, _READ_BY.get(word), *_modules_in(word))
        yield from (one for one in spellings if one and one in files)


def _modules_in(dotted: str) -> Iterator[str]:
    """The files that a name such as tests.test_calc.TestAdd may lie in."""
    parts = dotted.split(".")
    return ("/".join(parts[:end]) + ".py" for end in range(len(parts), 0, -1))


def _files_with(test: str, start: Files, tests: Collection[str], patched: Files) -> list[str]:
    """The files that hold a test: by the path or the module in its name, or else by searching for it."""
    if (path := re.split(r"::| > ", test)[0]).count(".") and (path in start or path in patched):
        return [path] if path in start else []
    dotted = re.sub(r"^\w+ \((.*)\)$", r"\1", test)
    for module in _modules_in(dotted):
        if module != f"{dotted}.py" and module in start and "test" in module:
            return [module]
        if paths := [path for path in {*tests, *patched} if f"/{path}".endswith(f"/{module}")]:
            return [path for path in paths if path in start]
    if any(_mentions(text, test) for text in patched.values()):
        tests = patched.keys() & tests
    return [path for path in tests if _mentions(start[path], test)]


def _mentions(source: str, test: str) -> bool:
    """Whether the source defines the test, as a function or under the title that ends a JavaScript test's name."""
    name = function_of(test).partition("/")[0]
    if name.isidentifier() and name in source and re.search(rf"\b(def|func|fn|void|fun) {name}\b", source):
        return True
    return f" {test}".endswith(_titles(source))


@lru_cache(maxsize=4096)
def _titles(source: str) -> tuple[str, ...]:
    return tuple(f" {title}" for title in re.findall(r"""\b(?:it|test)\(\s*["'`](.+?)["'`]\s*,""", source))


def _is_unchanged(test: str, before: str, after: str) -> bool:
    definition = _definition(test, before)
    return bool(definition) and definition == _definition(test, after)


def _definition(test: str, source: str) -> str:
    """The text of a Python test function from the blank line before it, so with its decorators. Or else ""."""
    found = re.search(rf"(?m)^( *)(?:async )?def {re.escape(function_of(test))}\(.*\n(?:\1[ )].*\n|\n)*", source + "\n")
    return source[: found.start()].rpartition("\n\n")[2] + found[0].rstrip() if found else ""
