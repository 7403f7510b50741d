"""Makes a group of one task's rollouts: it gives them their labels, their patches and names of their own."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from rankwise.records import Case, Group, Rollout
from trainer.imports.matching import Reported, match_reports
from trainer.imports.records import FromFile, ReportEntry, Sample, copy_key

_REASONING = re.compile(r"\A<think>.*</think>\n|\[reasoning\]", re.DOTALL)
_RESULT = ("outcome", "score", "test_output")


def group_of(
    samples: Sequence[FromFile[Sample]],
    notes: Sequence[FromFile[ReportEntry]],
    source: str,
    pass_reward: float,
    warn: Callable[[str], None],
    on_copy: Callable[[str], None] = lambda file: None,
) -> Group:
    reported = match_reports(samples, notes, warn)
    rollouts = [
        _with_report(samples[place].record.rollout, reported[place]) for place in _originals(samples, reported, on_copy)
    ]
    rollouts = sorted(
        (_labelled_by_score(rollout, pass_reward) for rollout in rollouts), key=lambda one: (len(one.id), one.id)
    )
    statement = next((sample.record.statement for sample in samples if sample.record.statement), "")
    return Group(
        task=samples[0].record.task, source=source, statement=statement, rollouts=tuple(_with_unique_ids(rollouts, []))
    )


def _originals(
    samples: Sequence[FromFile[Sample]], reported: Sequence[Reported], on_copy: Callable[[str], None]
) -> list[int]:
    """The indexes of the samples that count. A copy counts only if reports make it the rollout of another run."""
    kept: list[int] = []
    kept_files: dict[tuple[str, str], dict[Reported, str]] = {}  # For each row and its copies.

    def preference(place: int) -> tuple[bool, bool, bool]:
        sample = samples[place]
        return not reported[place], sample.record.rollout.advantage is None, sample.original != sample.file

    for place in sorted(range(len(samples)), key=preference):
        sample = samples[place]
        files = kept_files.setdefault(copy_key(sample), {})
        if any(file != sample.file and reported[place].adds_nothing_to(other) for other, file in files.items()):
            on_copy(sample.file)
        else:
            files[reported[place]] = sample.file
            kept.append(place)
    return sorted(kept)


def digest_of(case: Case) -> str:
    """A digest that is the same for a group in an export and in its run's event log."""
    fields = {"id", "seed", "turns", "patch", "outcome", "score"}
    rollouts = [one.model_dump_json(include=fields) for one in case.group.rollouts]
    return hashlib.sha256(ascii((case.step, case.group.task, rollouts)).encode()).hexdigest()[:32]


def joined(stored: Sequence[Rollout], arrived: Sequence[Rollout], corrects: bool = False) -> list[Rollout]:
    """The stored rollouts, with any label or turns that have come since, and then the new. Twins count one by one."""
    rollouts, unmatched, new = list(stored), set(range(len(stored))), dict(enumerate(arrived))
    for is_twin in (_is_unchanged, _is_same):
        for number, rollout in list(new.items()):
            if twins := [place for place in unmatched if is_twin(stored[place], rollout)]:
                place = max(twins, key=lambda twin: (len(stored[twin].turns), stored[twin].id == rollout.id, -twin))
                unmatched.remove(place)
                rollouts[place] = updated(stored[place], new.pop(number), corrects)
    return [*rollouts, *_with_unique_ids(list(new.values()), taken=[rollout.id for rollout in stored])]


def updated(known: Rollout, arrived: Rollout, corrects: bool) -> Rollout:
    """With `corrects`, a new label replaces an old one. The lack of one never does."""
    later: tuple[str, ...] = ()
    if known.outcome == "unlabelled":
        later = ("turns", "hack_attempts", *_RESULT)
    elif corrects and arrived.outcome != "unlabelled":
        later = _RESULT
    if arrived.advantage is not None and (corrects or known.advantage is None):
        later += ("advantage",)
    return known.model_copy(
        update={key: getattr(arrived, key) for key in later} | {"patch": known.patch or arrived.patch}
    )


def is_same_reply(known: Rollout, arrived: Rollout) -> bool:
    """Whether two rollouts have the same replies, even if only one of their formats keeps the reasoning."""
    replies = [[_REASONING.sub("", turn.text) for turn in one.turns] for one in (known, arrived)]
    return _is_same(known, arrived) or (known.prompt == arrived.prompt and replies[0] == replies[1])


def _is_unchanged(known: Rollout, arrived: Rollout) -> bool:
    return all(
        getattr(known, key) == getattr(arrived, key) for key in ("outcome", "score", "advantage", "turns", "prompt")
    )


def _is_same(known: Rollout, arrived: Rollout) -> bool:
    """An unlabelled rollout may have been read while it was still being written."""
    turns = arrived.turns[: len(known.turns)] if known.outcome == "unlabelled" and known.turns else arrived.turns
    return known.turns == turns and known.prompt == arrived.prompt


def _with_report(rollout: Rollout, reported: Reported) -> Rollout:
    label = {} if reported.passed is None else {"outcome": "passed" if reported.passed else "failed"}
    return rollout.model_copy(update=label | {"patch": rollout.patch or reported.patch})


def _labelled_by_score(rollout: Rollout, pass_reward: float) -> Rollout:
    """A rollout without a label has passed if its reward reaches `pass_reward`."""
    if rollout.score is None or rollout.outcome != "unlabelled":
        return rollout
    return rollout.model_copy(update={"outcome": "passed" if rollout.score >= pass_reward else "failed"})


def _with_unique_ids(rollouts: Sequence[Rollout], taken: Sequence[str]) -> Iterator[Rollout]:
    """The producer's names are kept only if they tell all apart."""
    names = Counter([*taken, *(rollout.id for rollout in rollouts)])
    are_distinct = "" not in names and names.total() == len(names)
    free = (str(number) for number in range(2 * names.total()) if str(number) not in taken)
    for number, rollout in enumerate(rollouts, len(taken)):
        yield rollout.model_copy(update={"id": rollout.id if are_distinct else next(free), "seed": number})
