"""Test runners, and how each is made to report on every test and to go on after a failure."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from posixpath import basename

_WORD = re.compile(r"""&&|\|\||[;|\n]|(?:"(?:[^"\\]|\\.)*"|'[^']*'|\\.|&(?!&)|[^\s"'\\;|&])+""")
_VARIABLE = re.compile(r"[A-Za-z_]\w*=")
# Without an equals sign, any other option is taken for a switch.
_TAKES_VALUE = re.compile(
    r"""-[rRcgfstuO] | --(
        require | import | (experimental-)?loader | conditions | config | project | root(Dir)? | dir | env(ironment)?
        | env-file | opts | package | compilers | extension | file | ui | slow | retries | globals? | f?grep | ignore
        | exclude | match | helper | filter | spec | jobs | pool | mode | concurrency | node-(arg|option) | nyc-arg
        | reporters?(-options?)? | outputFile | maxWorkers | selectProjects | testRegex
        | testMatch | testPath(Ignore)?Patterns? | testEnvironment | coverage(Reporters|Directory|-report)
        | test-(reporter(-destination)?|concurrency|name-pattern) | (test-?)?[tT]imeout
    )""",
    re.VERBOSE,
)
_UNWANTED = re.compile(
    r"""-[RObw] | --(no-)?(
        bail | fail-fast | watch\w* | (check-|collect|experimental-test-|test-|show-full-)?[cC]overage.* | cov | 100
        | branches | functions | lines | statements | typecheck.* | (test-)?reporters?.* | outputFile.* | verbose
        | tap | json | colors? | parallel | jobs | maxWorkers | runInBand | (test-)?concurrency | random | run
        | silent | update-?[sS]napshots? | onlyChanged | forbid-pending | inspect.* | growl
    )""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Runner:
    options: str = ""  # That we add.
    unwanted: tuple[str, ...] = ()  # Words that mean something else to other runners.
    narrows: bool = True
    since: int = 0  # The major version that knows `options`.
    old_options: str = ""


# Left alone, most would start a process for every core.
RUNNERS = {
    "node": Runner("--test-reporter=tap --test-concurrency=2"),
    "jest": Runner("--verbose --reporters=default --no-bail --no-coverage --ci --runInBand --forceExit", ("-u", "-i")),
    "vitest": Runner(
        "--run --reporter=verbose --bail=0 --coverage.enabled=false --typecheck.enabled=false --no-file-parallelism",
        ("-u", "run", "watch", "dev"),
        since=1,
        old_options="--run --reporter=verbose --coverage.enabled=false --no-threads",
    ),
    "mocha": Runner("--reporter=tap --no-bail --no-parallel --exit", since=6, old_options="--reporter tap"),
    # It names a test after its file only when it runs several.
    "ava": Runner("--verbose --no-fail-fast --concurrency=2", ("-u", "-v", "-t"), narrows=False),
    "tape": Runner(),
    "tap": Runner(
        "--reporter=tap --no-bail --jobs=2 --disable-coverage --allow-empty-coverage",
        ("-J", "run"),
        since=18,
        old_options="--reporter=tap --no-bail --jobs=1 --no-coverage --no-check-coverage",
    ),
    "jasmine": Runner('--random=false ${JASMINE_REPORTER:+"--reporter=$JASMINE_REPORTER"}'),
    "uvu": Runner(),
}


@dataclass(frozen=True)
class Call:
    """One start of a runner. Its words are as a shell gets them, with their quotes."""

    runner: str
    start: tuple[str, ...]  # Variables and the program.
    options: tuple[tuple[str, ...], ...]  # Each with its value.
    targets: tuple[str, ...]

    def __str__(self) -> str:
        return " ".join([*self.start, *(word for option in self.options for word in option), *self.targets])

    def adding(self, options: str) -> "Call":
        return replace(self, options=(*self.options, *((word,) for word in options.split())))

    def plain(self) -> "Call":
        """Without the options that choose a report, stop early, watch, or demand coverage or types."""
        unwanted = RUNNERS[self.runner].unwanted
        names = ((option, option[0].partition("=")[0]) for option in self.options)
        return replace(
            self,
            options=tuple(option for option, name in names if not _UNWANTED.fullmatch(name) and name not in unwanted),
            targets=self.targets[1:] if self.targets and self.targets[0] in unwanted else self.targets,
        )


def steps_of(script: str) -> list[list[str]]:
    """The words of each command in a shell script, without those that only read another's output."""
    steps: list[list[str]] = [[]]
    is_kept = True
    for word in _WORD.findall(script):
        if word in ("&&", ";", "\n", "||", "|"):
            is_kept = word not in ("||", "|")
            steps.append([])
        elif is_kept and not re.match(r"\d?>", word):
            steps[-1].append(word)
        else:
            is_kept = False
    return [step for step in steps if step]


def unquoted(word: str) -> str:
    return "".join(shlex.split(word))


def split_variables(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The variables that a command sets, and the rest of it, without the programs that only start another."""
    variables, rest = [], list(words)
    while rest and (_VARIABLE.match(rest[0]) or rest[0] in ("cross-env", "env", "npx", "--no-install", "exec")):
        if _VARIABLE.match(word := rest.pop(0)):
            variables.append(word)
    return variables, rest


def call_in(words: Sequence[str]) -> Call | None:
    """Coverage tools around the runner are left out."""
    variables, rest = split_variables(words)
    programs = [_program(word) for word in rest]
    if programs and programs[0] in ("nyc", "c8", "istanbul"):
        inner = (place for place, name in enumerate(programs) if name in (*RUNNERS, "tsx"))
        return call_in([*variables, *rest[next(inner, len(rest)) :]])
    if programs and programs[0] == "tsx":  # Its own program needs a socket, which Landlock does not allow.
        return call_in([*variables, "node", "--import", "tsx", *rest[1:]])
    if not programs or programs[0] not in RUNNERS:
        return None
    place = 0
    if programs[0] == "node":
        scripts = (place for place, word in enumerate(rest) if "node_modules" in word and programs[place] in RUNNERS)
        place = next(scripts, 0)
    program = rest[: place + 1] if place else programs[:1]
    return Call(programs[place], (*variables, *program), *_options_and_targets(rest[place + 1 :]))


def _program(word: str) -> str:
    return re.sub(r"^_|\.[cm]?js$", "", basename(unquoted(word)))


def _options_and_targets(words: Sequence[str]) -> tuple[tuple[tuple[str, ...], ...], tuple[str, ...]]:
    options: list[tuple[str, ...]] = []
    targets, previous = [], ""
    for word in words:
        if word.startswith(("-", "${JASMINE_REPORTER")):
            options += [(word,)] if word != "--" else []
        elif previous.startswith("-") and "=" not in previous and (_TAKES_VALUE.fullmatch(previous) or word.isdigit()):
            options[-1] = (previous, word)
        else:
            targets.append(word)
        previous = word
    return tuple(options), tuple(targets)
