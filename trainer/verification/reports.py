"""Per-test results, how they are read from JUnit XML, and which of them a listed name stands for."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import junitparser

from trainer.environments.sandbox import CommandResult

Status = Literal["passed", "failed", "skipped"]  # An expected failure is "skipped", and an error is "failed".

MAX_REPORT_BYTES = 2**25
MAX_MESSAGE_LENGTH = 300

_MAX_ELEMENTS, _MAX_SUITE_LENGTH = 500_000, 1000
_CONTROLS = re.compile(r"(\x1b|#x1B)\[[\d;]*[A-Za-z]|[\x00-\x08\x0b-\x1f]")  # pytest spells the escape out.
_NODE_ID = re.compile(r"([^\[:]+?)(?:\.py)?((?:::[^\[:]+)+)(\[.*)?", re.DOTALL)
_METHOD_AND_CLASS = re.compile(r"(\w+) ?\(([\w.$<>]+)\)")
_PYTHON_NAME = re.compile(r"(?:[^\[\s]*\.)?(\w+)(\[.*)?", re.DOTALL)


@dataclass(frozen=True)
class TestResult:
    __test__ = False  # pytest would take it for a test.

    name: str  # In full, as a person would write it.
    status: Status
    message: str = ""  # Why it failed or was skipped, in the runner's words.
    aliases: tuple[str, ...] = ()  # Other full names of this test.
    short_names: tuple[str, ...] = ()  # What published lists cut its name to. Other tests may share them.
    place: str = ""  # Where it failed, as one "path:line" or more. Only for AVA, whose failures have no heading.
    assertions: tuple["TestResult", ...] = ()  # Where the runner reports each, under a title that may hold any value.


@dataclass(frozen=True)
class Report:
    results: tuple[TestResult, ...]
    command: CommandResult
    fetched: str = ""  # The text of a file that the tests left, if one was asked for.

    def named(self, test: str) -> list[TestResult]:
        """All the results that a listed name stands for. Short names are tried only if no full name matches."""
        names, spellings, short_names = self._indexes
        found = names.get(test) or spellings.get(_normalised(test))
        if not found and self._assertions:
            found = self._assertions.named(test)
        return list(found or short_names.get(_normalised(test), []))

    @cached_property
    def _assertions(self) -> "Report | None":
        assertions = tuple(one for result in self.results for one in result.assertions)
        return Report(assertions, self.command) if assertions else None

    @cached_property
    def _indexes(self) -> tuple[dict[str, list[TestResult]], ...]:
        names, spellings, short_names = defaultdict(list), defaultdict(list), defaultdict(list)
        for result in self.results:
            names[result.name].append(result)
            for spelling in set(map(_normalised, (result.name, *result.aliases))):
                spellings[spelling].append(result)
            for short_name in set(map(_normalised, result.short_names)):
                short_names[short_name].append(result)
        return names, spellings, short_names


def read_junit(xml: str) -> list[TestResult]:
    """Gives no results if the XML is broken, too large, or declares entities."""
    if len(xml) > MAX_REPORT_BYTES or xml.count("<") > _MAX_ELEMENTS:
        return []
    xml = re.sub(r"^[\ufeff\s]*(<\?xml[^>]*>\s*)?(<!--(?s:.*?)-->\s*)*", "", without_controls(xml))
    if not xml.startswith("<testsuite"):  # Entities can only be declared before the first element.
        return []
    try:
        return list(_results_in(junitparser.JUnitXml.fromstring(xml), ""))
    except (junitparser.JUnitXmlError, SyntaxError, ValueError, RecursionError):  # The XML parser raises SyntaxError.
        return []


def without_controls(text: str) -> str:
    """Runners leave colours in their reports, where XML does not allow them."""
    return _CONTROLS.sub("", text)


def shortened(message: str) -> str:
    return " ".join(message[: 10 * MAX_MESSAGE_LENGTH].split())[:MAX_MESSAGE_LENGTH]


def _results_in(suite: junitparser.JUnitXml | junitparser.TestSuite, path: str) -> Iterator[TestResult]:
    """`path` holds the names of the suites around it. Node puts tests directly under the root."""
    for case in suite.iterchildren(_Case):
        name, *aliases = _names(case, path)
        short_names = {short for full in (name, *aliases) for short in _shortened_names(full)}
        short_names |= {case.title, case.title.rpartition(" > ")[2]}
        yield TestResult(name, *_outcome(case), tuple(aliases), tuple(sorted(short_names - {name})))
    for inner in suite.iterchildren(junitparser.TestSuite):
        yield from _results_in(inner, f"{path}{inner.name or ''} "[:_MAX_SUITE_LENGTH])


class _Case(junitparser.TestCase):
    file = junitparser.Attr()
    status = junitparser.Attr()

    @property
    def title(self) -> str:
        return str(self.name or "").strip()

    @property
    def aliases(self) -> list[str]:
        """Our reporter for Python gives them as properties."""
        properties = self.child(junitparser.Properties) or ()
        return [one.value for one in properties if one.name == "alias" and one.value]


def _names(case: _Case, suites: str) -> list[str]:
    """The full name, then its aliases. Each runner has its own use for `classname`."""
    title, owner, file = case.title, (case.classname or "").strip(), case.file or ""
    module = file.removesuffix(".py").replace("/", ".")
    if file.endswith(".py") and f"{owner}.".startswith(f"{module}."):  # pytest names the file in its older format.
        return ["::".join([file, *owner.removeprefix(module).split(".")[1:], title])]
    if owner and suites.startswith("pytest "):
        return [f"{owner}.{title}"]
    if owner in ("", title):
        return [title, *case.aliases]
    if owner == "test":  # Node
        return [suites + title]
    if re.search(r"\.[cm]?[jt]sx?$", owner):  # Vitest
        return [f"{owner} > {title}", title]
    if "::" in title.partition("[")[0]:  # nextest
        return [f"{owner} {title}", title, f"{owner}::{title}"]
    return [f"{owner}.{title}", f"{owner}.{title.removesuffix('()')}", f"{owner} {title}", f"{owner}#{title}"]


def _outcome(case: _Case) -> tuple[Status, str]:
    failures = [*case.iterchildren(junitparser.Failure), *case.iterchildren(junitparser.Error)]
    skip = case.child(junitparser.Skipped)
    if skip is not None and (not failures or skip.type == "todo"):  # Node's name for an expected failure.
        return "skipped", shortened(skip.message or "")
    if failures:
        return "failed", shortened(_reason(failures[0].message or "", failures[0].text or ""))
    return ("skipped" if case.status in ("notrun", "disabled", "skipped") else "passed"), ""


def _reason(message: str, details: str) -> str:
    if message in ("collection failure", "test setup failure", "test teardown failure"):  # pytest
        return next(reversed(re.findall(r"^E +(\S.*)", details, re.MULTILINE)), details or message)
    if message in ("", "Failed"):  # Jest and gotestsum
        return re.sub(r"^(=== |--- | +at ).*", "", details, flags=re.MULTILINE).strip() or message
    return message


def _normalised(name: str) -> str:
    """One spelling for the ways in which runners write the same name."""
    if found := _NODE_ID.fullmatch(name):
        path, inner, parameters = found.groups("")
        return path.removeprefix("./").replace("/", ".") + inner.replace("::()", "").replace("::", ".") + parameters
    if found := _METHOD_AND_CLASS.fullmatch(name):
        method, owner = found.groups()
        return f"{owner.removesuffix(f'.{method}')}.{method}"  # From Python 3.11 on, the method is named twice.
    return re.sub(r" [>›](?= )| \(line \d+\)", "", name)  # A patch moves Rust's doctests to other lines.


def _shortened_names(name: str) -> list[str]:
    """SWE-bench cuts a Python test's name at its first space, and a path among its parameters to the last part."""
    if not (found := _PYTHON_NAME.fullmatch(plain := _normalised(name))):
        return []
    function, parameters = found.groups("")
    to_space = plain.split()[0]
    return [function + parameters, to_space, re.sub(r"^([^\[]*)\[/(?!/)[^*]*/([^*/]*\])$", r"\1[/\2", to_space)]
