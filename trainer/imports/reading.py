"""Finds each file's format and reads its groups. A bad row becomes a problem, and the rest is kept."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from trainer.errors import InputError
from trainer.imports import nemo_gym, rankwise
from trainer.records import Case
from trainer.rows import Row, RowError, read_file, read_rows

SUFFIXES = (".jsonl", ".jsonl.gz", ".json", ".json.gz")


@dataclass(frozen=True)
class Format:
    keys: frozenset[str]  # A row that has all of these is in this format.
    read: Callable[[Row], Case | None]
    joined: bool = False  # A row is one rollout, and the file's rows of one task are a group.


FORMATS = (
    Format(rankwise.EXPORT_KEYS, rankwise.read_export),
    Format(rankwise.EVENT_KEYS, rankwise.read_event),
    Format(nemo_gym.KEYS, nemo_gym.read_rollout, joined=True),
)


@dataclass(frozen=True)
class Imported:
    cases: list[Case]
    problems: list[str]


def read_rollouts(paths: Sequence[Path]) -> Imported:
    """A folder stands for the JSON files in it. Two files never share a group: they may come from different agents."""
    read = [parse_rollouts(read_file(file), str(file)) for path in paths for file in _files(path)]
    return Imported([case for one in read for case in one.cases], [problem for one in read for problem in one.problems])


def parse_rollouts(data: bytes, name: str) -> Imported:
    rows = read_rows(data, name)
    form = _detect(rows, name)
    cases, problems = list[Case](), list[str]()
    for row in rows:
        try:
            if row.fault:
                raise RowError(row.fault)
            cases += filter(None, [form.read(row)])
        except RowError as error:
            problems.append(f"{name}, line {row.line}: {error}")
    if not cases:
        raise InputError(problems[0] if problems else f"{name}: holds no groups yet.")
    return Imported(_join(cases) if form.joined else cases, problems)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if (log := path / "events.jsonl").is_file():  # A run's folder.
        return [log]
    if files := sorted(file for file in path.iterdir() if file.name.endswith(SUFFIXES)):
        return files
    raise InputError(f"{path}: holds no JSON files. Give the path of a file of rollouts.")


def _detect(rows: Sequence[Row], name: str) -> Format:
    if not rows:
        raise InputError(f"{name}: holds no rollouts. Write one JSON object on each line.")
    if not (objects := [row for row in rows if not row.fault]):
        raise InputError(f"{name}, line {rows[0].line}: {rows[0].fault}")
    for row in objects:
        if form := next((form for form in FORMATS if form.keys <= row.fields.keys()), None):
            return form
    raise InputError(
        f"{name}: not a known rollout format. Found the fields {', '.join(list(objects[0].fields)[:12]) or '(none)'}. "
        "Use groups.jsonl from a run's Export tab, a run's events.jsonl, or NeMo Gym's rollouts."
    )


def _join(cases: Sequence[Case]) -> list[Case]:
    by_task: dict[str, list[Case]] = {}
    for case in cases:
        by_task.setdefault(case.group.task, []).append(case)
    joined = []
    for parts in by_task.values():
        rollouts = sorted((rollout for case in parts for rollout in case.group.rollouts), key=lambda one: one.seed)
        if len({rollout.id for rollout in rollouts}) < len(rollouts):  # Unnumbered, or several files pasted together.
            rollouts = [rollout.model_copy(update={"id": str(number)}) for number, rollout in enumerate(rollouts)]
        joined.append(Case(group=parts[0].group.model_copy(update={"rollouts": tuple(rollouts)})))
    return joined
