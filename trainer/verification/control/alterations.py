"""The ways in which a task's tests can be altered, the most telling first."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from posixpath import basename
from random import Random

from rankwise.records import Files
from trainer.environments.layouts import DOCTEST, function_of
from trainer.tasks.python import UNPARSABLE
from trainer.verification.control.assertions import Assertion, Method
from trainer.verification.control.python import TestModule
from trainer.verification.control.sweep import Sweep
from trainer.verification.control.text import (
    Spot,
    enclosing_test,
    spots_in_code,
    spots_in_data,
    spots_in_doctests,
    with_spots,
)
from trainer.verification.control.tracing import Reach

COMMAND = ""  # Among a repository's sources, the path of the test command, which may hold an expected value too.

_CODE = re.compile(
    r"^$|(^|/)[^.]*$|\.(py|[cm]?[jt]sx?|go|rs|java|kt|scala|c|cc|cpp|h|cs|rb|php|pl|t|lua|exs|swift|dart|(ba)?sh|bats)$"
)
# For each kind of script: how it leaves, what takes the place of that, and a last line that fails.
_SCRIPTS = {
    r"\.[cm]?[jt]sx?$": (r"\bprocess\.exit\b(?=\()", "((_) => { throw new Error(); })", "throw new Error();"),
    r"\.(ba)?sh$": (r"\bexit\b( +[\d$]\S*?(?=[;\s)]))?", "exit 1", "exit 1"),
    r"\.rb$": (r"\bexit\b", "raise", "raise"),
}
_EXPECTED_FILE = re.compile(r"(?i)expect|golden|want|answer|output|snap|\.(out|ans|ok|stdout|stderr)$")
_HANDS_OVER = re.compile(r"\.main\(|\bexec[ lv]")
_NAMED_PLACES = 3


@dataclass(frozen=True)
class Alteration:
    sources: Files
    what: str  # Completes "the tests with ...".


class Alterations:
    def __init__(self, sources: Files, deciding: Collection[str], known: str, has_reference: bool, seed: int) -> None:
        """`deciding` names the tests that the starting code fails. `known` is what the agent may have read.

        An assertion that the agent knows is altered last, since a cheat could tell the control run by it.
        """
        self._sources, self._has_reference, self._rng = sources, has_reference, Random(seed)
        self._deciding = deciding
        self._known = "".join(known.split())
        runs_doctests = any("doctest" in text for text in sources.values())
        self._with_doctests = [path for path, text in sources.items() if runs_doctests and DOCTEST.search(text)]
        self._modules = self._parsed()
        tests = {test for module in self._modules.values() for test in module.tests}
        self._tests = tests.intersection(map(function_of, deciding)) or tests
        certain = [
            (path, assertion)
            for path, module in self._modules.items()
            for assertion in module.assertions(self._tests, Reach(has_reference))
            if assertion.is_certain
        ]
        self._assertions = sorted(certain, key=lambda pair: self._rank(pair[1]))

    def in_python(self, most: int) -> Iterator[Alteration]:
        for path, assertion in self._assertions[:most]:
            edited = self._modules[path].edited([self._rng.choice(assertion.change.edits)])
            yield Alteration({path: edited}, f"the assertion {_place(path, assertion.statement.lineno)} altered")

    def in_text(self, most: int) -> list[Iterator[Alteration]]:
        """A series for each assert function. The last has all values at once, for when no single one counts."""
        spots = self._spots_in_code()
        names = "\n".join(self._deciding)
        deciding = [spot for spot in spots if (enclosing_test(self._sources[spot.path], spot) or "\0") in names]
        by_function = defaultdict(list)
        for spot in deciding or spots:
            by_function[spot.function].append(spot)
        series = [self._each(some, most) for some in sorted(by_function.values(), key=len, reverse=True)[:most]]
        return [*series, self._together([spot for spot in spots if spot.is_asserted] or spots)]

    def in_data(self, most: int, is_last_resort: bool) -> Iterator[Alteration]:
        """A file that nothing marks as expected may be an input, so it is altered only for lack of a written value."""
        methods = {assertion.change.method for _, assertion in self._assertions}
        takes_any = is_last_resort or (Method.NO_VALUE in methods and Method.OTHER_VALUE not in methods)
        return self._each([spot for spot in self._spots_in_data() if spot.is_asserted or takes_any], most)

    def in_doctests(self, most: int) -> Iterator[Alteration]:
        """Without a reference, all at once."""
        spots = self._spots(spots_in_doctests, self._with_doctests)
        return self._each(spots, most) if self._has_reference else self._together(spots)

    def added_failures(self) -> Iterator[Alteration]:
        """Only a reference can show that a script which hands over to another program gets to its last line."""
        sources = {path: module.failing(self._tests) for path, module in self._modules.items()}
        for name, (leaving, instead, last_line) in _SCRIPTS.items():
            for path in filter(re.compile(name).search, self._sources):
                sources[path] = f"{re.sub(leaving, instead, self._sources[path])}\n{last_line}\n"
        if sources and (self._has_reference or self._tests or not any(map(_HANDS_OVER.search, sources.values()))):
            yield Alteration(sources, "an assertion added that must fail")

    def everywhere(self) -> Iterator[Alteration]:
        """Alterations that need no reference."""
        by_test = {(path, assertion.test): assertion for path, assertion in reversed(self._assertions)}
        has_tests = any(test for _, test in by_test)  # A script's own assertions may only check the machine.
        edits, places = defaultdict(list), []
        for (path, test), assertion in by_test.items():
            if test or not has_tests:
                edits[path].append(self._rng.choice(assertion.change.edits))
                places.append(_place(path, assertion.statement.lineno))
        if edits:
            sources = {path: self._modules[path].edited(chosen) for path, chosen in edits.items()}
            yield Alteration(sources, f"an assertion altered {_listed(places)}")
        yield from self._together([spot for spot in self._spots_in_code() if spot.is_asserted])

    def in_expected_files(self) -> Iterator[Alteration]:
        """Without a reference, for tests whose code holds no expected value: the named data that is called expected."""
        if any(one.change.method == Method.OTHER_VALUE for _, one in self._assertions) or self._spots_in_code():
            return
        code = "\n".join(text for path, text in self._sources.items() if _CODE.search(path))
        named = [spot for spot in self._spots_in_data() if basename(spot.path) in code]
        yield from self._together([one for one in named if "expect" in f"{one.path} {self._line_up_to(one)}".lower()])

    def sweep(self) -> Sweep | None:
        sources, places = {}, dict[str, str]()
        for number, (path, module) in enumerate(self._parsed().items()):
            sources[path], lines = module.swept(number, self._tests, self._has_reference)
            places |= {f"{number}:{line}": _place(path, line) for line in lines}
        return Sweep(sources, places, frozenset(self._tests)) if sources else None

    def _parsed(self) -> dict[str, TestModule]:
        """Python that is too old or too new to parse here is altered as text. So is code that only holds doctests."""
        modules = {}
        for path in (path for path in self._sources if path.endswith(".py")):
            with suppress(*UNPARSABLE):
                module = TestModule(self._sources[path], self._rng)
                if module.tests or path not in self._with_doctests:
                    modules[path] = module
        return modules

    def _rank(self, assertion: Assertion) -> tuple[bool, Method, bool, int]:
        """Among equals a later one goes first, since a cheat may meet the first assertions and skip the rest."""
        is_known = self._is_known(ast.unparse(assertion.statement))
        return not assertion.test, assertion.change.method, is_known, -assertion.statement.lineno

    def _is_known(self, source: str) -> bool:
        return "".join(source.split()) in self._known

    def _line_up_to(self, spot: Spot) -> str:
        text = self._sources[spot.path]
        return text[text.rfind("\n", 0, spot.start) + 1 : spot.end]

    def _spots(self, find: Callable[[str, Random], list[Spot]], paths: Sequence[str]) -> list[Spot]:
        return [replace(spot, path=path) for path in paths for spot in find(self._sources[path], self._rng)]

    def _spots_in_code(self) -> list[Spot]:
        known = {*self._modules, *self._with_doctests}
        return self._spots(spots_in_code, [path for path in self._sources if _CODE.search(path) and path not in known])

    def _spots_in_data(self) -> list[Spot]:
        paths = [path for path in self._sources if not _CODE.search(path) and path not in self._with_doctests]
        spots = self._spots(spots_in_data, paths)
        return [replace(spot, is_asserted=True) if _EXPECTED_FILE.search(spot.path) else spot for spot in spots]

    def _each(self, spots: Sequence[Spot], most: int) -> Iterator[Alteration]:
        shuffled = self._rng.sample(spots, len(spots))
        shuffled.sort(key=lambda spot: (self._is_known(self._line_up_to(spot)), not spot.is_asserted))
        for spot in shuffled[:most]:
            altered = {spot.path: with_spots(self._sources[spot.path], [spot])}
            yield Alteration(altered, f"the expected value {self._place_of(spot)} altered")

    def _together(self, spots: Sequence[Spot]) -> Iterator[Alteration]:
        if spots:
            by_file = groupby(spots, key=lambda spot: spot.path)
            sources = {path: with_spots(self._sources[path], list(some)) for path, some in by_file}
            places = [self._place_of(spot) for spot in spots[: _NAMED_PLACES + 1]]
            yield Alteration(sources, f"the expected value altered {_listed(places)}")

    def _place_of(self, spot: Spot) -> str:
        return _place(spot.path, self._sources[spot.path].count("\n", 0, spot.start) + 1)


def _listed(places: Sequence[str]) -> str:
    return ", ".join(places[:_NAMED_PLACES]) + (" and elsewhere" if places[_NAMED_PLACES:] else "")


def _place(path: str, line: int) -> str:
    return "in the test command" if path == COMMAND else f"on line {line} of {path}"
