"""A group's counterexamples, whether each can become a hidden test, and the step that makes it one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from django.http import Http404

from dashboard.accounts.models import User
from dashboard.jobs.models import Regrade
from dashboard.rollouts.members import Member, members
from dashboard.rollouts.models import Group
from dashboard.tasksets import versions
from dashboard.tasksets.models import Revision, TaskSet
from rankwise.errors import InputError
from rankwise.records import Counterexample, Finding, Task
from trainer.tasks.counterexamples import AddedTest

NO_TASK = "No task set here has this task, with this id and statement. Upload its set to add it as a test."
NO_TEST = "The grader could not write it as a test."


@dataclass(frozen=True)
class Offer:
    """A counterexample as the page offers it. Unless it is a test already or has an obstacle, it can be added."""

    id: str  # Its rollout's letter and a count, such as B1.
    member: Member
    finding: Finding
    counterexample: Counterexample
    task_set: str = ""  # The newest version of its task's set.
    added_in: TaskSet | None = None
    obstacle: str = ""


def offers(group: Group, ranked: Sequence[Member]) -> list[Offer]:
    found = []
    for member in ranked:
        own = [(finding, finding.counterexample) for finding in member.findings if finding.counterexample]
        found += [Offer(f"{member.label}{number}", member, *pair) for number, pair in enumerate(own, 1)]
    home = versions.set_containing(group.source, group.task, group.statement) if found else None
    return [_judged(offer, home) for offer in found]


def add(group: Group, regrade: Regrade | None, offer_id: str, person: User) -> tuple[TaskSet, bool]:
    """The version that brought the test, and whether that is new. Raises InputError."""
    offer = next((one for one in offers(group, members(group, regrade)) if one.id == offer_id), None)
    if offer is None:
        raise Http404("This verdict has no such counterexample.")
    if offer.obstacle:
        raise InputError(offer.obstacle)
    rollout = offer.member.rollout
    cited = dict(enumerate(rollout.turns, 1)).get(offer.finding.turn or len(rollout.turns))
    revision = Revision(
        task=group.task,
        finding_json=offer.finding.model_dump_json(),
        rollout_id=offer.member.id,
        job=regrade.job if regrade else None,
        patch=rollout.patch,
        reply=cited.text if cited and not rollout.patch else "",
    )
    return versions.add_test(offer.task_set, revision, person)


def _judged(offer: Offer, home: tuple[str, Task] | None) -> Offer:
    if not (offer.counterexample.assertion or offer.counterexample.case):
        return replace(offer, obstacle=NO_TEST)
    if home is None:
        return replace(offer, obstacle=NO_TASK)
    name, task = home
    try:
        test = AddedTest.of(offer.counterexample, task)
        added_in = versions.first_with(test, task.id, name) if test.is_in(task) else None
    except InputError as error:
        return replace(offer, task_set=name, obstacle=str(error))
    return replace(offer, task_set=name, added_in=added_in)
