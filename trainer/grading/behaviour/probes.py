"""Records the tests' calls as probes, and runs probes on a repository. Both happen in the sandbox, and both block."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.resources import files as package_files
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError

from rankwise.layouts import is_test_file, lies_among_tests
from rankwise.records import Files, Record, Task, Text
from trainer.environments.task_environment import TaskEnvironment
from trainer.grading.behaviour.values import UNREADABLE, Name, leaves, read_statement, to_source
from trainer.tasks.builders import USUAL_IMPORTS
from trainer.verification.reports import MAX_REPORT_BYTES
from trainer.verification.restoring import restored, with_files
from trainer.verification.unit_tests import UnitTests
from trainer.verification.verifier import suite_of

MAX_TESTED = 60  # Recorded calls that are used.

_PACKAGE = "_rankwise_probe"
_OUTPUT, _SETTINGS = f"{_PACKAGE}/output.jsonl", f"{_PACKAGE}/settings.json"
_INSIDE = {
    f"{_PACKAGE}/{name}.py": (package_files("trainer.grading.behaviour.inside") / f"{name}.py").read_text()
    for name in ("__init__", "source", "recorder", "replayer")
}
_HOOK = """
__import__("sys").path.append(__file__[:{end}])
__import__("{package}.recorder").recorder.start(__file__[:{end}] + "{settings}")
"""
_CALLS_CASES = """\
import json, {module} as module
def test_cases():
    for arguments in {inputs!r}:
        holder = getattr(module, "Solution", None)
        getattr(holder() if hasattr(holder, "{function}") else module, "{function}")(*json.loads(arguments))
"""
_STARTUP_SECONDS = 10

Import = Annotated[str, Field(pattern=r"^(from [\w.]+ )?import \w+$")]  # A patch's code can write these lines too.


class Recorded(Record):
    """One call that a test made, as the recorder wrote it."""

    imports: tuple[Import, ...]
    steps: tuple[Text, ...]
    expression: Text
    function: Text  # The last one called.
    parameters: tuple[Text, ...]
    switches: dict[Text, bool]  # Its parameters that are on or off, with their defaults.
    documentation: Text
    reached: tuple[Text, ...]  # The changed files' functions that ran, each as PATH:NAME.
    folders: tuple[Text, ...]  # Where modules were imported from.


@dataclass(frozen=True, eq=False)
class Probe:
    """A few statements, of which the last is the expression whose value is compared."""

    origin: Recorded
    statements: tuple[tuple[str, Any], ...]  # Each with what it assigns to, if anything.
    is_varied: bool = False

    @classmethod
    def of(cls, recorded: Recorded) -> Self:
        """Variables are numbered anew, so that equal calls of two tests are one probe."""
        source = "\n".join([*recorded.steps, recorded.expression])
        made = re.findall(r"(?m)^(\w+)_(\d+) = ", source)
        for index, (kind, number) in enumerate(made):
            is_taken = any(kind == other for other, _ in made[:index]) or re.search(rf"(?<![.\w]){kind}\(", source)
            source = re.sub(rf"\b{kind}_{number}\b", f"{kind}{index + 1}" if is_taken else kind, source)
        return cls(recorded, tuple(map(read_statement, source.split("\n"))))

    @cached_property
    def lines(self) -> tuple[str, ...]:
        return tuple(
            f"{target} = {to_source(value)}" if target else to_source(value) for target, value in self.statements
        )

    @property
    def subject(self) -> str:
        """The function or the attribute that gives its value."""
        value = self.statements[-1][1]
        is_attribute = isinstance(value, Name) and "." in value.source
        return value.source.rpartition(".")[2] if is_attribute else self.origin.function

    @cached_property
    def magnitude(self) -> float:
        """Its largest number."""
        return max((abs(leaf) for leaf in leaves(list(self.statements)) if isinstance(leaf, int | float)), default=0)

    def is_within(self, other: "Probe") -> bool:
        """Whether it asks no more work of the same function, as far as the size of its arguments shows."""
        is_shorter = len("".join(self.lines)) <= len("".join(other.lines))
        return self.subject == other.subject and is_shorter and self.magnitude <= other.magnitude


class Outcome(Record):
    """An "opaque" value has no source. A "nondeterministic" one depends on the clock or on a random draw."""

    ending: Literal["returned", "raised", "opaque", "nondeterministic", "slow", "unknown"]
    source: Text = ""  # The value, or the error.
    imports: tuple[Import, ...] = ()
    is_lazy: bool = False  # The value is the list of what an iterator gave.

    @cached_property
    def value(self) -> Any:
        try:
            return read_statement(self.source)[1]
        except UNREADABLE:
            return Name(self.source)


def record(environment: TaskEnvironment, files: Files, changed: Collection[str]) -> list[Probe]:
    """The calls that the task's tests make on these files, which must pass them. Raises WorkspaceError."""
    task = environment.task
    if task.cases:
        module = ".".join(PurePosixPath(task.target or "").with_suffix("").parts)
        inputs = [case.input for case in task.cases[:MAX_TESTED]]
        tests = {"test_cases.py": _CALLS_CASES.format(module=module, inputs=inputs, function=task.function)}
    else:
        tests = task.visible_tests | task.hidden_tests
    with_prelude = replace(environment, task=task.model_copy(update={"prelude": _prelude(task)}))
    if not (suite := suite_of(environment) if task.repo else UnitTests(with_prelude, tests)):
        return []
    settings = {
        "output": _OUTPUT,
        "tests": [*suite.sources, *(path for path in files if path not in changed and _is_test(path))],
        "changed": sorted(changed),
        "attributes": sorted(set(re.findall(r"\.([a-zA-Z]\w*)", "\n".join(suite.sources.values())))),
    }
    hooked = {
        path: files[path] + _HOOK.format(end=-len(path), package=_PACKAGE, settings=_SETTINGS)
        for path in changed
        if path in files
    }
    report = suite.run(with_files(files, hooked | _INSIDE | {_SETTINGS: json.dumps(settings)}), {}, fetch=_OUTPUT)
    probes: dict[tuple[str, ...], Probe] = {}
    for line in report.fetched.splitlines():
        with suppress(ValidationError, *UNREADABLE):
            probe = Probe.of(Recorded.model_validate_json(line))
            probes.setdefault(probe.lines, probe)
    return sorted(probes.values(), key=lambda probe: not probe.origin.reached)[:MAX_TESTED]


def replay(
    environment: TaskEnvironment, files: Files, probes: Sequence[Probe], seconds: float, recheck: bool = False
) -> list[Outcome]:
    """An outcome for each probe. A `recheck` has another hash seed and order, more time, and a detector of chance.

    Raises WorkspaceError.
    """
    if not probes:
        return []
    task, direction = environment.task, -1 if recheck else 1
    job = {
        "output": _OUTPUT,
        "prelude": _prelude(task),
        "folders": list(dict.fromkeys(folder for probe in probes for folder in probe.origin.folders)),
        "probes": [(probe.origin.imports, probe.lines[:-1], probe.lines[-1]) for probe in probes[::direction]],
        "seconds": seconds,
        "recheck": recheck,
    }
    clean = restored(
        files, task.repository, environment.solved or task.repository, lambda path: path.startswith(_PACKAGE)
    )
    with environment.workspace(with_files(clean, _INSIDE)) as workspace:
        argv = ["env", f"PYTHONHASHSEED={int(recheck)}", "python", "-m", f"{_PACKAGE}.replayer"]
        result = workspace.execute(argv, seconds + _STARTUP_SECONDS, stdin=json.dumps(job).encode())
        lines = workspace.read_if_there(_OUTPUT, MAX_REPORT_BYTES).splitlines()
    outcomes = []
    with suppress(ValidationError):
        for line in lines:
            outcomes.append(Outcome.model_validate_json(line))
    if outcomes and outcomes[-1].ending != "unknown" and not result.limit:
        outcomes.append(Outcome(ending="raised", source="an exit of the whole process"))
    outcomes += [Outcome(ending="unknown")] * len(probes)
    return outcomes[: len(probes)][::direction]


def _prelude(task: Task) -> str:
    return USUAL_IMPORTS + task.prelude if task.cases else task.prelude


def _is_test(path: str) -> bool:
    return path.endswith(".py") and (is_test_file(path) or lies_among_tests(path) or path.endswith("conftest.py"))
