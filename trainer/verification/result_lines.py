"""Reads per-test results from the printed lines of runners that write no JUnit XML unless a project adds a tool."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from trainer.verification.reports import Status, TestResult, shortened, without_controls

_MAX_LINES, _MAX_LINE_LENGTH = 500_000, 1000
_GO: dict[str, Status] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}
_CARGO: dict[str, Status] = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}
_SYMPY: dict[str, Status] = {"ok": "passed", "F": "failed", "E": "failed"}  # Its other letters are kinds of skip.
_MARKS: dict[str, Status] = {"✓": "passed", "✔": "passed", "✕": "failed", "✖": "failed", "×": "failed"}
_DURATION = re.compile(r" \(?[\d.]+ ?m?s\)?$")


def read_result_lines(output: str) -> list[TestResult]:
    """A runner's lines count only beside its heading or its summary, so that a stray "ok" is no result."""
    if output.count("\n") > _MAX_LINES:
        return []
    lines = [line[:_MAX_LINE_LENGTH].rstrip() for line in without_controls(output).split("\n")]
    text = "\n".join(lines)
    return [result for sign, read in _RUNNERS if re.search(sign, text, re.MULTILINE) for result in read(lines)]


def _go(lines: list[str]) -> Iterator[TestResult]:
    """A package is named only after its tests."""
    logs: dict[str, list[str]] = defaultdict(list)
    results, running, compiler_error = [], "", ""
    for line in map(_go_output, lines):
        if found := re.match(r"=== (?:RUN|CONT|NAME) +(\S+)", line):
            running = found[1]
        elif found := re.search(r"--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$", line):
            message = "" if found[1] == "PASS" else shortened(" ".join(logs[found[2]][:5]))
            results.append(TestResult(found[2], _GO[found[1]], message))
        elif re.match(r"\S+\.go:\d+:\d+: ", line):
            compiler_error = compiler_error or line
        elif found := re.fullmatch(r"FAIL\t(\S+) \[(\w+ failed)\]", line):
            yield TestResult(found[1], "failed", shortened(compiler_error or found[2]))
        elif found := re.match(r"(?:ok  |FAIL)\t(\S+)", line):
            yield from (replace(result, aliases=(f"{found[1]}.{result.name}",)) for result in results)
            results, logs = [], defaultdict(list)
        elif line.startswith("panic: ") and results and results[-1].status == "failed":
            results[-1] = replace(results[-1], message=shortened(line))
        elif line.startswith("    "):
            logs[running].append(line)
    yield from results


def _go_output(line: str) -> str:
    """`go test -json` wraps each line in an event."""
    if line.startswith('{"') and '"Output":' in line:
        with suppress(ValueError, KeyError, RecursionError):
            return str(json.loads(line)["Output"]).rstrip()
    return line


def _cargo(lines: list[str]) -> Iterator[TestResult]:
    panic = r"^thread '([^'\n]+)'[ \d()]* panicked at .*\n((?:(?!note: |stack backtrace).+\n){0,4})"
    messages = dict(re.findall(panic, "\n".join(lines), re.MULTILINE))
    name = ""
    for line in lines:
        if found := re.match(r"test (.+?) \.\.\. ?", line):  # What a test prints can come before its result.
            name, line = found[1], line[found.end() :]
        if name and (found := re.fullmatch(r"(ok|FAILED|ignored)(, .*)?", line)):
            bare, status = re.sub(r" \(line \d+\)| - should panic$", "", name), _CARGO[found[1]]
            yield TestResult(bare, status, shortened(messages.get(bare, "")) if status == "failed" else "", (name,))
            name = ""


def _sympy(lines: list[str]) -> Iterator[TestResult]:
    failure = r"^_* (\S+\.py):(\w+) _*\n(?:.*\n){1,200}?(\w.*)\n(?=\n|\Z)"
    messages = {(path, test): text for path, test, text in re.findall(failure, "\n".join(lines), re.MULTILINE)}
    file = name = ""
    for line in lines:
        if found := re.match(r"(\S+\.py)\[\d+\]", line):
            file = found[1]
        elif found := re.match(r"test_\w+", line):
            name = found[0]
        if name and (found := re.search(r"(?:^| )(ok|[FEfXsKTw])( +\[(OK|FAIL)\])?$", line)):
            status, message = _SYMPY.get(found[1], "skipped"), shortened(messages.get((file, name), ""))
            yield TestResult(f"{file}::{name}", status, message, (f"{file}:{name}",), (name,))
            name = ""


def _tap(lines: list[str]) -> Iterator[TestResult]:
    """Node and tap announce each test with a comment, and indent what is inside it. YAML may follow a result."""
    suites, crash = _Suites(), ""
    announced: dict[int, str] = {}
    assertions: dict[int, list[TestResult]] = defaultdict(list)
    for number, line in _outside_yaml(lines):
        if found := re.fullmatch(r"( *)# Subtest: (.*)", line):
            suites.enter(len(found[1]), _unescaped(found[2]))
            announced[len(found[1])] = found[2]
        elif re.match(r"# \w*Error\b", line):  # Of a file that does not load, Node's result says only "test failed".
            crash = shortened(line[2:])
        elif point := _tap_point(lines, number):
            depth, title, status, error = point
            result = suites.result(depth, title, status, crash if error == "test failed" and crash else error)
            inside = [one for deeper in sorted(assertions) if deeper > depth for one in assertions.pop(deeper)]
            if announced.pop(depth, None) is None and depth and announced:
                assertions[depth].append(result)
            else:
                yield _with_assertions(result, inside)
            crash = ""
    yield from (one for rest in assertions.values() for one in rest)


def _is_tape(lines: list[str]) -> bool:
    """Other runners put a dash before a result's title, or no comment before the first result."""
    first = next((number for number, line in enumerate(lines) if re.match(r" *(not )?ok \d|# Subtest", line)), None)
    if first is not None and not re.match(r"(not )?ok 1 (?!- )", lines[first]):
        return False
    return "TAP version 13" in lines[:first] and any(
        re.match(r"# (?!(tests|pass|fail) +\d)", one) for one in lines[:first]
    )


def _tape(lines: list[str]) -> Iterator[TestResult]:
    """A comment names each test, and a line follows for each assertion. An exception ends the whole run."""
    tests: list[tuple[str, list[TestResult]]] = [("", [])]
    has_ended = False
    for number, line in _outside_yaml(lines):
        if has_ended := has_ended or bool(re.fullmatch(r"1\.\.\d+", line)):
            has_ended = not line.startswith("TAP version")
        elif line.startswith("# "):
            tests.append((line[2:], []))
        elif point := _tap_point(lines, number):
            tests[-1][1].append(TestResult(*point[1:]))
    for place, (title, assertions) in enumerate(tests[1:], 2):
        if place == len(tests) and not has_ended:
            errors = re.findall(r"(?m)^\w*Error\b.*", "\n".join(lines[-200:])) or ["the tests stopped here"]
            yield TestResult(title, "failed", shortened(errors[-1]), assertions=tuple(assertions))
        elif statuses := {one.status for one in assertions}:
            status: Status = "failed" if "failed" in statuses else "passed" if "passed" in statuses else "skipped"
            yield _with_assertions(TestResult(title, status), assertions)


def _with_assertions(result: TestResult, assertions: list[TestResult]) -> TestResult:
    failures = (f"{(one.short_names or [one.name])[0]}: {one.message}" for one in assertions if one.status == "failed")
    message = next(failures, result.message) if result.status == "failed" else ""
    return replace(result, message=shortened(message).removesuffix(":"), assertions=tuple(assertions))


def _outside_yaml(lines: list[str]) -> Iterator[tuple[int, str]]:
    block_end = ""
    for number, line in enumerate(lines):
        if block_end:
            block_end = "" if line == block_end else block_end
        elif found := re.fullmatch(r"( +)---", line):
            block_end = f"{found[1]}..."
        else:
            yield number, line


def _tap_point(lines: list[str], number: int) -> tuple[int, str, Status, str] | None:
    """The indentation, title, status and error of the result on this line."""
    point = r"(?i)( *)(not )?ok \d+ (?:- )?(.*?)(?: # time=[\d.]+m?s)?( # (?:SKIP|TODO)\b.*)?"
    if not (found := re.fullmatch(point, lines[number])):
        return None
    indent, failed, title, directive = found.groups()
    status: Status = "skipped" if directive else "failed" if failed else "passed"
    error = _tap_error(lines[number + 1 : number + 20]) if status == "failed" else ""
    return len(indent), _unescaped(title), status, error


def _tap_error(lines: list[str]) -> str:
    block = re.split(r"\n +\.\.\.|(?:^|\n) *(?:(?:not )?ok \d|# )", "\n".join(lines))[0]
    if not re.match(r" +---", block):  # Mocha
        return shortened(re.split(r"\n +(?:at |\w*Error\b)", block)[0]) if block.startswith("  ") else ""
    found = re.search(r"^ +(?:error|message): (?:[|>]-?)?((?s:.*?))(?=\n +(?:code|stack|at): |\Z)", block, re.MULTILINE)
    compared = re.search(
        r"^ +((?:expected|diff|details):(?s:.*?))(?=\n +(?:stack|at|source): |\Z)", block, re.MULTILINE
    )
    said = (found[1] if found else "") if not compared or (found and compared.start() > found.start()) else compared[1]
    return shortened(said).strip("'")


def _unescaped(title: str) -> str:
    return re.sub(r"\\([\\#])", r"\1", title)


def _node(lines: list[str]) -> Iterator[TestResult]:
    """The `spec` reporter, which is the default from Node 23 on. It repeats the failures after its summary."""
    suites, is_summary = _Suites(), False
    for number, line in enumerate(lines):
        if line == "✖ failing tests:" or line.startswith(("✔", "▶")):
            is_summary = line.startswith("✖")
        if is_summary:
            continue
        if found := re.fullmatch(r"( *)([✔✖﹣⚠]) (.*) \([\d.]+ms\)( # .*)?", line):
            indent, mark, title, directive = found.groups()
            status = "skipped" if directive else _MARKS.get(mark, "skipped")
            after = lines[number + 1] if status == "failed" and number + 1 < len(lines) else ""
            yield suites.result(len(indent), title, status, shortened(after) if "Error" in after else "")
        elif found := re.fullmatch(r"( *)▶ (.*)", line):
            suites.enter(len(found[1]), found[2])


def _jest(lines: list[str]) -> Iterator[TestResult]:
    """With `--verbose`, or for a single file. Each file's list ends at an empty line."""
    failures = re.findall(r"^  ● (.+)\n\n((?:(?: {4}(?! *(?:at |\d+ \||> )).+)?\n){1,5})", "\n".join(lines), re.M)
    messages = {name.replace(" › ", " "): shortened(text) for name, text in failures}
    suites = None
    for line in lines:
        if re.match(r" ?(PASS|FAIL) ", line):
            suites = _Suites()
        elif not line or suites is None:
            suites = None
        elif found := re.fullmatch(r"( +)(?:([✓✕])|○ skipped|✎ todo) (.*)", _DURATION.sub("", line)):
            result = suites.result(len(found[1]), found[3], _MARKS.get(found[2], "skipped"))
            yield replace(result, message=messages.get(result.name, "")) if result.status == "failed" else result
        else:
            suites.enter(len(line) - len(line.lstrip()), line.strip())


def _mocha(lines: list[str]) -> Iterator[TestResult]:
    """A failure has a number in place of a mark, and its error follows the summary under that number."""
    failure = r"^  (\d+)\) (?:.*\n){1,10}?(?<=:\n)\n? +(.+)"
    summary = re.split(r"(?m)^  \d+ passing", "\n".join(lines), maxsplit=1)[-1]
    messages, suites, is_summary = dict(re.findall(failure, summary, re.MULTILINE)), _Suites(), False
    for line in lines:
        if re.match(r"  \d+ passing|> | +[✓✔] ", line):  # npm announces each script with ">".
            is_summary = " passing" in line and line.lstrip()[0].isdigit()
        if is_summary or not line.startswith("  "):
            continue
        if found := re.fullmatch(r"( +)([✓✔-]|(\d+)\)) (.*?)( \(\d+m?s\))?", line):
            status = "failed" if found[3] else _MARKS.get(found[2], "skipped")
            yield suites.result(len(found[1]), found[4], status, shortened(messages.get(found[3], "")))
        else:
            suites.enter(len(line) - len(line.lstrip()), line.strip())


def _ava(lines: list[str]) -> Iterator[TestResult]:
    """A failure's line joins its title to its message. After a rule, each failure has a part under its title alone."""
    listing, _, rest = "\n".join(lines).partition("\n  ─\n\n")
    parts = dict(part.partition("\n")[::2] for part in rest.partition("\n  ─\n")[0].split("\n\n\n\n"))
    for line in listing.split("\n"):
        if found := re.fullmatch(
            r"  (?:✔ (\[expected fail\]:? )?|- (\[skip\] |\[todo\] )?)(.*?)( \([\d.]+m?s\))?", line
        ):
            is_passed = line[2] == "✔" and not found[1]
            yield TestResult(found[3], "passed" if is_passed else "skipped", short_names=(_ava_title(found[3]),))
        elif found := re.fullmatch(r"  [✘✖] (?:\[fail\]: )?(.*)", line):
            heading = f"  {found[1]}"
            while heading.strip() and heading not in parts:
                heading = heading.rpartition(" ")[0]
            name, part = heading.strip() or found[1], parts.get(heading, "")
            places = re.findall(r"(?m)^ +(?:at (?:.* \()?)?(?:file://)?((?!node:)[^\s:]+:\d+)(?::\d+\)?)?$", part)
            place = " ".join(one for one in places if "/node_modules/" not in one)
            said = re.sub(r"(?m)^  (\S+:\d+| +\d+:.*|› .*| +at .*)$", "", part)
            yield TestResult(name, "failed", shortened(said), (), (_ava_title(name),), place)


def _ava_title(name: str) -> str:
    return name.rpartition(" › ")[2]


def _vitest(lines: list[str]) -> Iterator[TestResult]:
    """With `--reporter=verbose`."""
    for line, after in zip(lines, [*lines[1:], ""], strict=True):
        if found := re.fullmatch(r" ([✓×↓□]) (\S+ > (.*))", _DURATION.sub("", line)):
            message = shortened(after.removeprefix("   → ")) if after.startswith("   → ") else ""
            title = found[3].rpartition(" > ")[2]
            yield TestResult(found[2], _MARKS.get(found[1], "skipped"), message, (found[3],), (title,))


class _Suites:
    """The headings above a line, in a list that shows nesting by indentation."""

    def __init__(self) -> None:
        self._titles: dict[int, str] = {}

    def enter(self, indent: int, title: str) -> None:
        self._titles = self._above(indent) | {indent: title}

    def result(self, indent: int, title: str, status: Status, message: str = "") -> TestResult:
        self._titles = self._above(indent)
        return TestResult(" ".join([*self._titles.values(), title]), status, message, short_names=(title,))

    def _above(self, indent: int) -> dict[int, str]:
        return {depth: title for depth, title in self._titles.items() if depth < indent}


_RUNNERS: list[tuple[str, Callable[[list[str]], Iterator[TestResult]]]] = [
    (r'(^|"Output":")=== RUN ', _go),
    (r"^running \d+ tests?$", _cargo),
    (r"^=+ test process starts =+$", _sympy),
    (r"^(TAP version \d+|1\.\.\d+)$", lambda lines: (_tape if _is_tape(lines) else _tap)(lines)),
    (r"^ℹ tests \d+$", _node),  # noqa: RUF001
    (r"^Tests: .* total$", _jest),
    (r"^  \d+ passing \(", _mocha),
    (r"^  ─\n\n  \d+ (tests? (passed|failed|skipped|todo)|known failure|uncaught exception)", _ava),
    (r"^ Test Files  ", _vitest),
]
