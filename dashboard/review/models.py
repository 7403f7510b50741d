from typing import Self

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.urls import reverse

from dashboard.accounts.models import User
from dashboard.fields import AnyTextField
from dashboard.rollouts.models import Group, Rollout
from dashboard.runs.models import Run


class Label(models.Model):
    """A retired label stays on what it was given to, and is offered no more."""

    name = AnyTextField(unique=True)
    description = AnyTextField(default="")
    retired = models.BooleanField(default=False)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class AnnotationQuerySet(models.QuerySet["Annotation"]):
    def with_context(self) -> Self:
        """All that showing one needs, without the transcript."""
        return self.select_related("author", "label", "rollout").defer("rollout__record_json")


class Annotation(models.Model):
    """A label, a comment or both. Each is a row of its own, so people who work at once overwrite nothing."""

    group = models.ForeignKey(Group, models.CASCADE, related_name="annotations")
    rollout = models.ForeignKey(Rollout, models.CASCADE, null=True)
    turn = models.PositiveIntegerField(null=True)
    path = AnyTextField(default="")
    line = models.PositiveIntegerField(null=True)
    side = models.CharField(default="new")
    label = models.ForeignKey(Label, models.PROTECT, null=True)
    text = AnyTextField(default="")
    author = models.ForeignKey(User, models.PROTECT)
    created_at = models.DateTimeField(auto_now_add=True)

    objects = AnnotationQuerySet.as_manager()

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.text or str(self.label)

    def get_absolute_url(self) -> str:
        view = {"view": "transcript" if self.turn else "patch", "show": self.rollout.label} if self.rollout else {}
        return reverse("group", args=[self.group_id], query=view, fragment=f"note-{self.pk}")

    @property
    def place(self) -> str:
        """The annotation's place within its rollout, as a grader would cite it."""
        if self.turn:
            return f"turn {self.turn}"
        return self.path and f"{self.path}:{'-' * (self.side == 'old')}{self.line}"


class Sight(models.TextChoices):
    """What a person had seen of a group's verdict, or of other people's rankings of it."""

    BLIND = "blind", "Blind"
    UNKNOWN = "unknown", "Not known to be blind"  # It went to a program or a file of theirs, or nobody kept track.
    SEEN = "seen", "Not blind"  # A page showed it to them, or they had ranked the group before.


class Sighting(models.Model):
    group = models.ForeignKey(Group, models.CASCADE, related_name="sightings")
    person = models.ForeignKey(User, models.CASCADE)
    sight = models.CharField(choices=Sight)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["group", "person", "sight"], name="one_sighting")]

    def __str__(self) -> str:
        return f"sighting of group {self.group_id}"


class Ranking(models.Model):
    """A person has at most two rankings of a group: a first that is or may be blind, and the last that is not."""

    group = models.ForeignKey(Group, models.CASCADE, related_name="rankings")
    author = models.ForeignKey(User, models.PROTECT)
    order = models.JSONField()  # Ties of rollout ids, best first.
    sight = models.CharField(choices=Sight)
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ["pk"]
        constraints = [models.UniqueConstraint(fields=["group", "author", "sight"], name="one_ranking_per_sight")]

    def __str__(self) -> str:
        return f"ranking of group {self.group_id}"

    @property
    def blind(self) -> bool:
        return self.sight == Sight.BLIND

    @property
    def ranks(self) -> dict[str, int]:
        """The ranks by the rollouts' names in their group, as a verdict has them."""
        names = {rollout.pk: rollout.name for rollout in self.group.rollouts.all()}
        return {names[pk]: 1 + sum(map(len, self.order[:place])) for place, tie in enumerate(self.order) for pk in tie}


class QueueKind(models.TextChoices):
    RANDOM = "random", "A random sample"
    MOVED = "moved", "Most credit moved"
    FALLBACKS = "fallbacks", "Fallbacks"
    HACKS = "hacks", "Suspected hacks"
    DISPUTED = "disputed", "Graders that disagree"


class Queue(models.Model):
    run = models.ForeignKey(Run, models.CASCADE)
    kind = models.CharField(choices=QueueKind)
    group_ids = ArrayField(models.BigIntegerField())  # In the order of review.
    opinions = models.PositiveIntegerField()  # Rankings wanted for each group.
    owner = models.ForeignKey(User, models.PROTECT)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.get_kind_display()


class Claim(models.Model):
    """A queue handed this group to this person."""

    queue = models.ForeignKey(Queue, models.CASCADE, related_name="claims")
    group = models.ForeignKey(Group, models.CASCADE)
    person = models.ForeignKey(User, models.CASCADE)
    held_until = models.DateTimeField()
    skipped = models.BooleanField(default=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["queue", "group", "person"], name="one_claim_per_person")]

    def __str__(self) -> str:
        return f"claim on group {self.group_id}"
