"""Decides which of a task's rollouts a SWE-bench report speaks of: the one of its run and its model.

A run is known by its folder. A report is of a run if it lies in that folder, or if its own name or path has the run's.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import takewhile
from pathlib import PurePosixPath

from trainer.imports.records import FromFile, ReportEntry, Sample, copy_key, original_name

_PLAIN_FOLDER = re.compile(
    r"/|(run_|eval_)?(eval(uation)?|log|output|pred(iction)?|report|result|rollout|run|traj|trajector(y|ie))s?|out"
)
_ADVICE = "Put each report in its run's folder, under the name MODEL.RUN.json or report.json."


class _Relation(IntEnum):
    """How closely a report belongs to a rollout. The higher wins."""

    ABOVE = 0  # It names no run, and lies outside that of the rollout.
    INSIDE = 1
    NAMED = 2


@dataclass(frozen=True)
class Reported:
    """What the reports say of one rollout."""

    passed: bool | None = None
    patch: str = ""
    is_in_doubt: bool = False  # A report may be of it, or of another.

    def __bool__(self) -> bool:
        return self.passed is not None or bool(self.patch)

    def adds_nothing_to(self, other: "Reported") -> bool:
        is_covered = self.passed in (None, other.passed) and self.patch in ("", other.patch)
        return is_covered and (other.is_in_doubt or not self.is_in_doubt)


@dataclass(frozen=True)
class _Claim:
    note: FromFile[ReportEntry]
    relation: _Relation
    run: tuple[str, ...]  # The folders that name the rollout's run, below the one that holds both.
    nearness: tuple[int, int, bool]


def match_reports(
    samples: Sequence[FromFile[Sample]], notes: Sequence[FromFile[ReportEntry]], warn: Callable[[str], None]
) -> list[Reported]:
    """What the reports say of each sample. Where one stays unlabelled, a warning says why a report was not used."""
    claims: list[list[_Claim]] = [[] for _ in samples]
    reasons: list[list[str]] = [[] for _ in samples]
    doubted = set[int]()
    for note in sorted(notes, key=lambda one: one.record.passed is not None):  # Predictions tell a model's other names.
        offers = {place: _claim(note, sample, claims[place]) for place, sample in enumerate(samples)}
        valid = {place: offer for place, offer in offers.items() if isinstance(offer, _Claim)}
        closest = max((claim.relation for claim in valid.values()), default=None)
        best = {place: claim for place, claim in valid.items() if claim.relation == closest}
        rivals = {(copy_key(samples[place]), claim.run) for place, claim in best.items()}
        if len(rivals) == 1 and len({samples[place].file for place in best}) == len(best):
            for place, claim in best.items():
                claims[place].append(claim)
        elif note.record.passed is not None:
            doubted.update(best)
            tied = f"several rollouts of {note.record.task} lie equally near it"
            for place in best or offers:
                reasons[place].append(f"{note.file}: not used, since {tied if best else offers[place]}. {_ADVICE}")
    reported = [_nearest_report(own, place in doubted, reasons[place].append) for place, own in enumerate(claims)]
    for sample, one, why in zip(samples, reported, reasons, strict=True):
        if one.passed is None and sample.record.rollout.outcome == "unlabelled" and sample.record.rollout.score is None:
            for reason in why:
                warn(reason)
    return reported


def _nearest_report(claims: Sequence[_Claim], is_doubted: bool, warn: Callable[[str], None]) -> Reported:
    ordered = sorted(claims, key=lambda claim: claim.nearness, reverse=True)
    patch = next((claim.note.record.patch for claim in ordered if claim.note.record.patch), "")
    labelling = [claim for claim in ordered if claim.note.record.passed is not None]
    labels = {one.note.record.passed: one.note for one in labelling if one.nearness == labelling[0].nearness}
    if len(labels) > 1:
        one, other = labels.values()
        warn(f"{one.file}: not used for {one.record.task}, since {other.file} says the opposite. Keep one of them.")
    return Reported(next(iter(labels)) if len(labels) == 1 else None, patch, is_doubted and not labels)


def _claim(note: FromFile[ReportEntry], sample: FromFile[Sample], earlier: Sequence[_Claim]) -> _Claim | str:
    """The report's claim on this rollout, or else the reason why the report is not about it."""
    if not sample.file.startswith(note.scope):
        return f"it lies with the run in {note.scope}"
    here, there = PurePosixPath(note.file).parent.parts, PurePosixPath(sample.file).parent.parts
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(here, there, strict=False))))
    makers = [(_as_in_path(model), _as_in_path(run)) for model, run in note.record.makers if _names([model], "")]
    made_by = {name for maker in makers for name in maker}
    run, around = _names(there[shared:], sample.record.task), _names(there, sample.record.task)
    side = [name for name in _names(here[shared:], sample.record.task) if name not in made_by]
    runs = _names([run for _, run in makers], "")
    is_named = bool(run) and run[-1] in (*side, *made_by) and set(side) <= set(around)
    if is_named or (not side and not set(runs).isdisjoint(around)):
        relation = _Relation.NAMED
    elif not run:
        relation = _Relation.INSIDE
    elif side or (runs and not note.record.was_named):
        spelt = {_as_in_path(name): name for name in (*here, *there, *(run for _, run in note.record.makers))}
        own, other = (spelt.get(name, name) for name in ((side or runs)[-1], run[-1]))
        return f'it is of the run "{own}", and the trajectories are in "{other}"'
    else:
        relation = _Relation.ABOVE
    models = _models_of(sample.record, earlier)
    is_of_model = not (makers and models) or any(_is_model(model, (*models, *around)) for model, _ in makers)
    if not is_of_model and not _has_patch(sample.record, note.record):
        return f'it is of the model "{note.record.makers[-1][0]}", and the trajectories are by "{models[0]}"'
    return _Claim(note, relation, run, (shared, relation, not side))


def _models_of(sample: Sample, claims: Sequence[_Claim]) -> list[str]:
    """A prediction that was found to be of a rollout may have another name for its model."""
    others = (model for claim in claims if claim.note.record.passed is None for model, _ in claim.note.record.makers)
    return [model for model in (sample.model, *others) if model]


def _has_patch(sample: Sample, note: ReportEntry) -> bool:
    return bool(note.patch) and (note.patch or "").split() == sample.rollout.patch.split()


def _is_model(model: str, names: Sequence[str]) -> bool:
    """Whether a name is the model's, with or without a provider or an agent's name before it."""
    own = model.rpartition("__")[2]
    others = (_as_in_path(name).rpartition("__")[2] for name in names)
    return any(own == other or own.endswith(("_" + other, "-" + other, "." + other)) for other in others)


def _names(folders: Sequence[str], task: str) -> tuple[str, ...]:
    """The folders that may name a run. "logs", "trajs" or the task's own name could be in any."""
    names = (_as_in_path(original_name(folder).removesuffix(".zip")) for folder in folders)
    return tuple(name for name in names if name not in ("", _as_in_path(task)) and not _PLAIN_FOLDER.fullmatch(name))


def _as_in_path(name: str) -> str:
    """The name as SWE-bench's harness writes it in a path."""
    return name if name == "/" else name.lower().replace("/", "__")
