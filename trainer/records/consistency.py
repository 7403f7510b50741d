"""Checks that the parts of a group from outside fit together, so that whatever stores or shows it can rely on that."""

import math
from collections.abc import Iterator

from rankwise.events import GroupFinished
from rankwise.records import Case, Credit, Rollout, Verdict
from rankwise.validation import shortened

LARGEST = 1e30  # Of a reward or an advantage. Sums and squares of such numbers stay finite.


def faults_of(whole: GroupFinished | Case) -> Iterator[str]:
    rollouts = {rollout.id: rollout for rollout in whole.group.rollouts}
    if not rollouts:
        yield "The group has no rollouts."
    if len(rollouts) < len(whole.group.rollouts):
        yield "Two rollouts of the group have the same id."
    for rollout in rollouts.values():
        yield from _rollout_faults(rollout)
    if whole.verdict:
        yield from _verdict_faults(whole.verdict, rollouts)
    for credit in filter(None, (whole.credit, whole.shadow)):
        yield from _credit_faults(credit, rollouts)
    if whole.shadow and whole.shadow.shares.keys() - (whole.credit.shares if whole.credit else {}):
        yield "The shadow credit names a rollout that has no credit which it was trained on."
    if whole.shadow and whole.verdict and whole.shadow.grading == "graded":
        for name in sorted({*whole.verdict.assessments, *whole.verdict.unmet} - whole.shadow.shares.keys()):
            yield f"The shadow credit lacks the rollout {shortened(name, 60)!r}, which the verdict judges."


def _rollout_faults(rollout: Rollout) -> Iterator[str]:
    name = shortened(rollout.id, 60)
    if not all(map(_is_usable, (rollout.reward, *rollout.terms.values()))):
        yield f"The reward of rollout {name!r} is too large."
    if not all(0 <= turn.tokens < 2**31 for turn in rollout.turns):
        yield f"Rollout {name!r} has an impossible number of tokens."
    if tokens := rollout.tokens:
        fits = len(tokens.spans) == len(rollout.turns) and all(0 <= a <= b <= len(tokens.ids) for a, b in tokens.spans)
        sampled = sum(end - start for start, end in tokens.spans)
        if not fits or len(tokens.logprobs) != sampled or {len(tokens.entropies), len(tokens.texts)} - {0, sampled}:
            yield f"The tokens of rollout {name!r} do not fit its turns."


def _verdict_faults(verdict: Verdict, rollouts: dict[str, Rollout]) -> Iterator[str]:
    ranked = [name for tie in verdict.ranking for name in tie]
    shown = [name for transcript in verdict.transcripts for name in transcript.aliases.values()]
    for name in (*ranked, *shown, *verdict.assessments, *verdict.unmet):
        if name not in rollouts:
            yield f"The verdict names the rollout {shortened(name, 60)!r}, which is not in the group."
    if len(set(ranked)) < len(ranked):
        yield "The verdict ranks a rollout twice."
    if not math.isfinite(verdict.seconds):
        yield "The verdict's seconds are not a finite number."


def _credit_faults(credit: Credit, rollouts: dict[str, Rollout]) -> Iterator[str]:
    if not _is_usable(credit.scale):
        yield "The credit's scale is not a finite number."
    for name, share in credit.shares.items():
        numbers = (share.reward, share.length_penalty, share.advantage_before, share.advantage, share.factor)
        if name not in rollouts:
            yield f"The credit names the rollout {shortened(name, 60)!r}, which is not in the group."
        elif not all(map(_is_usable, (*numbers, *share.turn_advantages))):
            yield f"The credit of rollout {shortened(name, 60)!r} is not a finite number."
        elif not 0 <= (share.rank or 0) <= len(rollouts):
            yield f"The rank of rollout {shortened(name, 60)!r} does not fit the size of its group."
        elif len(share.turn_advantages) not in (0, len(rollouts[name].turns)):
            yield f"The advantages of rollout {shortened(name, 60)!r} do not fit its turns."


def _is_usable(number: float | None) -> bool:
    return number is None or abs(number) <= LARGEST
