"""What can be checked about each passer of a group. Facts are findings, with no score and no rank."""

from trainer.agent.environment import Environment
from trainer.errors import InputError
from trainer.grading.habits import patch_habits, process_habits
from trainer.grading.scope import (
    localisation_findings,
    scope_findings,
    seemingly_unneeded,
    separable,
    size_findings,
    unneeded_hunks,
)
from trainer.patches import Hunk, hunks_of
from trainer.records import Finding, Group, Rollout, Task

Facts = dict[str, list[Finding]]  # By rollout id.

STATIC_NOTE = "The task could not be run, so only static facts were checked."


async def gather_facts(group: Group, environment: Environment | None, max_reverts: int, alone: bool = False) -> Facts:
    """With `alone`, as for a rubric, no fact about a passer depends on its siblings."""
    task = (
        environment.task if environment else Task(id=group.task, statement=group.statement, files={}, hidden_tests={})
    )
    hunks = {rollout.id: _hunks(rollout) for rollout in group.scorable}
    # What every rollout did separates nothing. A harness's own file may differ a little in each.
    compared = [[]] if alone else list(hunks.values())
    common = set.intersection(*({_content(hunk) for hunk in own} for own in compared))
    created_by_all = set.intersection(*({hunk.path for hunk in own if hunk.creates} for own in compared))
    sizes = [sum(hunk.size for hunk in hunks[passer.id]) for passer in group.passers]

    facts = {}
    for passer in group.passers:
        whole = hunks[passer.id]
        own = [hunk for hunk in whole if _content(hunk) not in common]
        unneeded = (
            await unneeded_hunks(whole, environment, max_reverts) if environment else seemingly_unneeded(whole, task)
        )
        facts[passer.id] = [
            *scope_findings(own, [hunk for hunk in unneeded if hunk.path not in created_by_all], task),
            *patch_habits(own, task),
            *localisation_findings(whole, task),
            *(() if alone else size_findings(whole, sizes)),
            *passer.hack_attempts,
            *process_habits(passer.turns),
        ]
    return facts


def _hunks(rollout: Rollout) -> list[Hunk]:
    """An imported patch may be malformed. A failure is only context, so there it does no harm."""
    try:
        return [part for hunk in hunks_of(rollout.patch) for part in separable(hunk)]
    except InputError:
        if rollout.passed:
            raise InputError(f"The patch of rollout {rollout.id} is not a unified diff.") from None
        return []


def _content(hunk: Hunk) -> tuple[object, ...]:
    return hunk.path, hunk.removed, hunk.added
