from django.db import models

from dashboard.fields import AnyTextField
from dashboard.jobs.changes import Change
from dashboard.rollouts.models import Group, Judgement
from dashboard.runs.models import EventRow, Run
from trainer.records import events


class JobCase(models.Model):
    """A group that a job works on."""

    job = models.ForeignKey(Run, models.CASCADE, related_name="cases")
    group = models.ForeignKey(Group, models.CASCADE)
    verdict_json = models.TextField(default="")  # The teacher's, when a grader learns from stored transcripts.

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"group {self.group_id} in job {self.job_id}"


class Regrade(Judgement):
    """Another verdict on a stored group. The group keeps the one that it was trained on."""

    ORDER = ("-error", "-shift", "pk")  # What a person should look at first.

    job = models.ForeignKey(Run, models.CASCADE)
    group = models.ForeignKey(Group, models.CASCADE, related_name="regrades")
    error = models.BooleanField()
    cause = AnyTextField(default="")  # Why it fell back, or else why its grading in the opposite order did.
    disputed = models.BooleanField()  # It orders some pair otherwise than the training record.
    shift = models.FloatField()  # The advantage that would move from the training record's. A fallback moves none.
    change_json = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["job", "group"], name="one_regrade_per_job_and_group")]

    def __str__(self) -> str:
        return f"group {self.group_id} by job {self.job_id}"

    @property
    def change(self) -> Change:
        return Change.model_validate_json(self.change_json)


class Effect(models.Model):
    """What GAGAR would have done to a mixed group, in columns that add up without reading a verdict."""

    source = models.ForeignKey(Run, models.CASCADE, db_index=False)  # A re-grade, or the group's run in shadow mode.
    group = models.ForeignKey(Group, models.CASCADE, related_name="effects")
    result = models.CharField()
    static = models.BooleanField()  # The task was not run.
    cause = AnyTextField()  # Of a fallback.
    credit = models.FloatField()
    moved = models.FloatField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["source", "group"], name="one_effect_per_source_and_group")]

    def __str__(self) -> str:
        return f"group {self.group_id} by run {self.source_id}"


class PaidHabit(models.Model):
    """A group's passers that had one kind of finding and got a positive advantage."""

    effect = models.ForeignKey(Effect, models.CASCADE, related_name="habits")
    kind = AnyTextField()
    passers = models.PositiveIntegerField()
    credit = models.FloatField()
    taken = models.FloatField()

    def __str__(self) -> str:
        return self.kind


class Exam(EventRow):
    step = models.BigIntegerField()
    record_json = models.TextField()

    def __str__(self) -> str:
        return f"After step {self.step}" if self.step else "Untuned"

    @property
    def record(self) -> events.Exam:
        return events.Exam.model_validate_json(self.record_json)
