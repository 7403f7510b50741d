from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q

from dashboard.accounts.models import User
from dashboard.fields import AnyTextField
from dashboard.rollouts.models import Rollout
from dashboard.runs.models import Run


class Passage(models.Model):
    """All the text of one kind in a rollout, as a search reads it."""

    rollout = models.ForeignKey(Rollout, models.CASCADE, related_name="passages")
    part = models.CharField()
    text = AnyTextField()
    is_indexed = models.BooleanField(default=False)  # An import leaves the indexing to a worker.

    class Meta:
        indexes = [
            GinIndex(
                fields=["text"], opclasses=["gin_trgm_ops"], condition=Q(is_indexed=True), name="passage_trigrams"
            ),
            models.Index(fields=["id"], condition=Q(is_indexed=False), name="waiting_passages"),
        ]

    def __str__(self) -> str:
        return f"{self.part} of rollout {self.rollout_id}"


class SavedSearch(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="searches")
    name = AnyTextField()
    query = models.JSONField()
    threshold = models.FloatField(null=True)  # The share of a step's rollouts at which it raises an alert.
    owner = models.ForeignKey(User, models.PROTECT)
    searched_through = models.BigIntegerField(default=0)  # The number of the last group's event.
    fault = AnyTextField(default="")  # Why it has stopped.
    matches = models.ManyToManyField(Rollout, related_name="saved_searches")

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.name
