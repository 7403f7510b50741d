"""Records who was shown which group's verdict. Any code that shows one must call this, or rankings pass as blind."""

from collections.abc import Iterable

from dashboard.accounts.models import User
from dashboard.review.models import Sight, Sighting
from dashboard.rollouts.models import Group, Judgement


def mark_shown(person: User, group_ids: Iterable[int], sight: Sight) -> None:
    rows = (Sighting(group_id=group, person=person, sight=sight) for group in sorted(set(group_ids)))
    Sighting.objects.bulk_create(rows, ignore_conflicts=True, batch_size=5000)


def mark_verdicts_shown(person: User, group_ids: Iterable[int], sight: Sight) -> None:
    """Records that the groups' own verdicts were shown. A group without a usable verdict gives nothing away."""
    judged = Group.objects.filter(pk__in=group_ids).exclude(verdict_json="").exclude(grading="fallback")
    mark_shown(person, judged.values_list("pk", flat=True), sight)


def mark_page_shown(person: User, group: Group, regrade: Judgement | None, with_rankings: bool = False) -> None:
    """Records a visit to the group page, which also shows what a grader wrote on its way to an unusable verdict."""
    verdict = (regrade or group).verdict
    told = verdict and (verdict.assessments or verdict.unmet or any(one.turns for one in verdict.transcripts))
    if told or with_rankings or (regrade and group.grading == "graded"):
        mark_shown(person, [group.pk], Sight.SEEN)


def next_sight(group: Group, person: User) -> Sight:
    """How blind a ranking would be if the person made it now."""
    sights = set(group.sightings.filter(person=person).values_list("sight", flat=True))
    if Sight.SEEN in sights or group.rankings.filter(author=person).exists():
        return Sight.SEEN
    return Sight.UNKNOWN if sights else Sight.BLIND
