"""Columns hold what lists sort and filter by. The records themselves are kept exactly, as JSON text."""

from collections.abc import Iterable
from functools import cached_property

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import HashIndex
from django.db import models
from django.db.models import Q
from django.urls import reverse

from dashboard.fields import AnyTextField
from dashboard.runs.models import EventRow
from rankwise import records

# Of these groups one can ask what GAGAR would have changed.
WITHOUT_GAGAR = Q(is_shadow=True) | Q(use="imported") | Q(use="trained", kind="mixed", grading="skipped")


class Judgement(models.Model):
    """A verdict on a group, and the credit that follows from it."""

    LARGE_FIELDS: tuple[str, ...] = ("verdict_json", "credit_json")  # Lists leave them in the database.

    verdict_json = models.TextField(default="")
    credit_json = models.TextField(default="")

    class Meta:
        abstract = True

    @cached_property
    def verdict(self) -> records.Verdict | None:
        return records.Verdict.model_validate_json(self.verdict_json) if self.verdict_json else None

    @cached_property
    def credit(self) -> records.Credit | None:
        return records.Credit.model_validate_json(self.credit_json) if self.credit_json else None


class Group(EventRow, Judgement):
    """`credit` is what was trained on. In shadow mode, `tiers`, `grading`, `moved` and `scale` are `shadow`'s."""

    LARGE_FIELDS = (*Judgement.LARGE_FIELDS, "shadow_json")

    step = models.BigIntegerField()
    use = models.CharField()
    superseded = models.BooleanField(default=False)
    task = AnyTextField()
    source = AnyTextField()
    harness = AnyTextField(default="", db_default="")  # Empty in a run that names none.
    statement = AnyTextField()
    kind = models.CharField()
    outcomes = ArrayField(models.CharField())
    passed = models.PositiveIntegerField()
    scored = models.PositiveIntegerField()  # Rollouts that are not broken.
    reward_sum = models.FloatField()  # Of those, before grading.
    tiers = ArrayField(models.CharField())  # Those that occur in it.
    # Those that occur in it: the grader's flags, "hack_attempt", "counterexample".
    flags = ArrayField(models.CharField())
    grading = models.CharField()
    moved = models.FloatField()
    scale = models.FloatField(null=True)
    is_shadow = models.BooleanField(default=False, db_default=False)  # Its trainer kept its own advantages.
    shadow_json = models.TextField(default="", db_default="")

    class Meta(EventRow.Meta):
        indexes = [
            models.Index(fields=["run", "step"]),
            models.Index(fields=["run", "use", "number"], condition=Q(superseded=False), name="current_groups"),
            models.Index(fields=["run"], condition=WITHOUT_GAGAR, name="groups_without_gagar"),
            HashIndex(fields=["task"]),
        ]

    def __str__(self) -> str:
        return f"step {self.step} · {self.task}"

    def get_absolute_url(self) -> str:
        return reverse("group", args=[self.pk])

    @cached_property
    def shadow(self) -> records.Credit | None:
        """What GAGAR would have given, in shadow mode. Without a verdict, these are plain advantages."""
        return records.Credit.model_validate_json(self.shadow_json) if self.shadow_json else None

    @property
    def has_given_advantages(self) -> bool:
        """Of an imported group: whether its file gave them. Otherwise they were computed here."""
        return any(rollout.advantage is not None for rollout in self.rollouts.all())

    def record_with(self, rollouts: Iterable[records.Rollout]) -> records.Group:
        return records.Group(
            task=self.task, source=self.source, statement=self.statement, rollouts=tuple(rollouts), harness=self.harness
        )

    @property
    def task_url(self) -> str:
        return reverse("run_task", args=[self.run_id], query={"source": self.source, "task": self.task})


class Rollout(models.Model):
    group = models.ForeignKey(Group, models.CASCADE, related_name="rollouts")
    name = AnyTextField()  # The record's id, by which verdicts name it.
    label = models.CharField()  # A letter, in the order of sampling.
    outcome = models.CharField()
    tier = models.CharField(default="")
    advantage = models.FloatField(null=True)  # Only where it was trained on.
    record_json = models.TextField()  # Without the per-token arrays.

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("group", args=[self.group_id], query={"show": self.label})

    @cached_property
    def record(self) -> records.Rollout:
        return records.Rollout.model_validate_json(self.record_json)


class TokenArrays(models.Model):
    """A rollout's per-token arrays, compressed, in a table that reading a transcript never touches."""

    rollout = models.OneToOneField(Rollout, models.CASCADE, primary_key=True, related_name="token_arrays")
    blob = models.BinaryField()

    def __str__(self) -> str:
        return f"tokens of rollout {self.pk}"
