"""What can be checked about each passer of a group. Facts are findings, with no score and no rank."""

from trainer.agent.environment import Environment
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
from trainer.records import Finding, Group, Task

Facts = dict[str, list[Finding]]  # By rollout id.

STATIC_NOTE = "The task could not be run, so only static facts were checked."


async def gather_facts(group: Group, environment: Environment | None, max_reverts: int) -> Facts:
    task = (
        environment.task if environment else Task(id=group.task, statement=group.statement, files={}, hidden_tests={})
    )
    hunks = {
        rollout.id: [part for hunk in hunks_of(rollout.patch) for part in separable(hunk)] for rollout in group.scorable
    }
    # What every rollout did separates nothing. A harness's own file may differ a little in each.
    common = set.intersection(*({_content(hunk) for hunk in own} for own in hunks.values()))
    created_by_all = set.intersection(*({hunk.path for hunk in own if hunk.creates} for own in hunks.values()))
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
            *size_findings(whole, sizes),
            *passer.hack_attempts,
            *process_habits(passer.turns),
        ]
    return facts


def _content(hunk: Hunk) -> tuple[object, ...]:
    return hunk.path, hunk.removed, hunk.added
