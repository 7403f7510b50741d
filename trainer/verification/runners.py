"""How the common test runners are recognised in a command, and told which tests to run."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

_WORD = r"""(?:[^\s;&|<>()'"\\]|\\.|'[^']*'|"(?:\\.|[^"\\])*")+"""
_TOKEN = re.compile(rf"(?P<skipped>#.*|\d*[<>]+&? *{_WORD})|(?P<word>{_WORD})|[;&|()\n]")
_HERE_DOCUMENT = re.compile(r"""<<-? *['"]?(\w+)['"]?(.*\n)(?s:.*?)^\s*\1$""", re.MULTILINE)
_KEYWORDS = ("if", "then", "else", "do", "{", "exec")
_NO_RUNNER = re.compile(r"echo|printf|command|which|grep|cat|rm|cp|mv|git|test|case|\[.*|pip3?|install|add")
_BUILDS = re.compile(
    r"""(tsc|babel|rollup|tsup|tsdown|esbuild|swc|unbuild|microbundle|tshy|coffee|mkdir|\S+\ build)(\ |$)
    | (node|tsx|ts-node|bash|sh)\ .*(build|compile|bundle|generate)""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Runner:
    start: str  # A pattern for the words that start it, up to its arguments.
    by_name: str  # The option that chooses tests by their name, with {} for the name or {pattern} for it as a pattern.
    # What it takes: any path, only test files, Django's dotted labels, Go's packages, or no place at all.
    places: Literal["paths", "files", "labels", "packages", "none"] = "paths"
    added: tuple[str, ...] = ()  # Options that make it report on every test.
    valued: tuple[str, ...] = ()  # Options whose value may be a path, and is then no test to run.
    dropped: tuple[str, ...] = ()  # Options that choose among the tests, each with a value.
    finds_tests: bool = False  # Whether it is best given no place, to run them all.

    def choosing(self, name: str) -> list[str]:
        pattern = re.sub(r"[\\^$.*+?()[\]{}|]", r"\\\g<0>", name)
        return [word.format(name, pattern=pattern) for word in self.by_name.split()]


@dataclass(frozen=True)
class Call:
    """A runner as a command starts it. Words are as the shell reads them, with their quotes."""

    runner: Runner
    program: str
    arguments: Sequence[str] = ()
    setup: Sequence[str] = ()
    folder: str = "."  # In which it runs.


_NODE_VALUED = ("-r", "--require", "--import", "--loader", "--experimental-loader", "-c", "--config")
_NODE_PROGRAM = r"(?:\S*/)?{0}(?:\.[cm]?js)?"

PYTEST = Runner(
    r"(?:\S*/)?py\.?test",
    "-k {}",
    added=("--continue-on-collection-errors",),
    valued=(
        *("-c", "-p", "--rootdir", "--confcutdir", "--cov", "--cov-config"),
        *("--ignore", "--ignore-glob", "--deselect"),
    ),
    dropped=("-k",),
)
RUNNERS = (
    PYTEST,
    Runner(r"-m unittest discover", "-k {}", "none", valued=("-s", "-t", "--start-directory"), dropped=("-k",)),
    Runner(r"-m unittest", "-k {}", "files", dropped=("-k",)),
    Runner(r"\S*tests/runtests\.py", "-k {}", "labels", dropped=("-k",)),
    Runner(r"(?:\S*/)?manage\.py test", "-k {}", dropped=("-k",)),
    Runner(r"(?:\./)?bin/test", "-k {}", added=("--verbose",), dropped=("-k",)),
    Runner(
        _NODE_PROGRAM.format("jest"),
        "--testNamePattern={pattern}",
        added=("--verbose",),
        valued=(*_NODE_VALUED, "--rootDir", "--roots"),
        dropped=("-t", "--testNamePattern", "--testPathPattern", "--testPathPatterns"),
        finds_tests=True,
    ),
    Runner(
        _NODE_PROGRAM.format("vitest") + "(?: run)?",
        "--testNamePattern={pattern}",
        added=("--run", "--reporter=verbose"),
        valued=(*_NODE_VALUED, "--root", "--dir", "--exclude"),
        dropped=("-t", "--testNamePattern"),
        finds_tests=True,
    ),
    Runner(
        _NODE_PROGRAM.format("_?mocha"),
        "--fgrep={}",
        "files",
        valued=(*_NODE_VALUED, "--file", "--ignore", "--exclude", "--opts"),
        dropped=("-g", "--grep", "-f", "--fgrep"),
    ),
    Runner(_NODE_PROGRAM.format("ava"), "--match=*{}*", valued=_NODE_VALUED, dropped=("-m", "--match")),
    Runner(_NODE_PROGRAM.format("jasmine"), "--filter={pattern}", "files", valued=_NODE_VALUED, dropped=("--filter",)),
    Runner(_NODE_PROGRAM.format("tape?"), "", "files", valued=_NODE_VALUED),
    Runner(
        r"(?:node|tsx)(?: \S+)*? --test",
        "--test-name-pattern={pattern}",
        "files",
        valued=_NODE_VALUED,
        dropped=("--test-name-pattern",),
    ),
    Runner("go test", "-run={pattern}", "packages", dropped=("-run",)),
    Runner("cargo test", "{}", "none", valued=("-p", "--package"), dropped=("--test",)),
)


def statements_of(script: str) -> Iterator[list[str]]:
    """The words of each simple command, without its redirections. A bracket is a command of its own."""
    words: list[str] = []
    for token in _TOKEN.finditer(_HERE_DOCUMENT.sub(r"\2", script.replace("\\\n", " ")) + "\n"):
        if token["word"] and (words or token[0] not in _KEYWORDS):
            words.append(token[0])
        elif not token["skipped"]:
            yield from filter(None, (words, [token[0]] if token[0] in "()" else []))
            words = []


def is_build_step(command: str) -> bool:
    """Whether a simple command makes files that JavaScript tests load."""
    return bool(_BUILDS.match(re.sub(r"^(\w+=\S* |npx )*", "", command)))


def direct_call(words: Sequence[str], folder: str) -> Call | None:
    for count in range(1, len(words) + 1):
        if _NO_RUNNER.fullmatch(words[count - 1]) and (count == 1 or words[count - 1] in ("install", "add")):
            return None
        program, rest = " ".join(words[:count]), words[count:]
        longer = " ".join(words[: count + 1])
        for runner in RUNNERS:
            ending = re.compile(rf"(?:^| )(?:{runner.start})$")
            if rest and ending.search(longer):  # As with `unittest discover`.
                break
            if ending.search(program):
                return Call(runner, program, rest, folder=folder)
    return None
